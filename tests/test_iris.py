import json

import pytest

from kiii_torch.cli import main


def test_the_command_prints_the_tables_and_writes_its_files(tmp_path, capsys):
    report, figures = tmp_path / "iris.json", tmp_path / "figures"
    assert main(["iris", "--json", str(report), "--figures", str(figures)]) == 0
    printed = capsys.readouterr().out
    assert all(f"Table {n}." in printed for n in ("II", "III", "IV", "V", "VI", "VII", "VIII"))
    assert sorted(path.name for path in figures.iterdir()) == [f"figure{n}.png" for n in "2567"]

    methods = json.loads(report.read_text())["methods"]
    for name, published in {"sd": 83.67, "cepstrum": 89.0, "cepstrum_svm": 95.0}.items():
        method = methods[name]
        assert f"{method['accuracy']:.2f}" in printed
        assert method["accuracy"] >= published - 2
        assert method["accuracy"] > method["untrained"]
        assert min(method["strengthened"], method["habituated"]) > 0
        assert [sum(row) for row in method["confusion"]] == pytest.approx([100] * 3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--repeats", "0"], "repeats must be at least 1"),
        (["--json", "no/such/folder.json"], "there is no folder"),
        (["--device", "abacus"], "Cannot use device 'abacus'"),
    ],
)
def test_mistakes_get_one_line(flags, message, capsys):
    assert main(["iris", *flags]) == 1
    assert message in capsys.readouterr().err
