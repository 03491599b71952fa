"""The examples of the manual and the docstrings run, and print the figures that they state.

In the manual, a `print` whose trailing comment starts with numbers must print those numbers first:

    print(score, len(X))  # 0.97, 150 samples
    print(exponent)  # about 18 per second

A printed float may differ by one in the comment's last digit, and a printed integer must be equal.
After "about", which is for the results of chaotic runs, each may also differ by a tenth of itself.
"""

import ast
import doctest
import io
import re
import runpy
import shlex
import shutil
import sys
from decimal import Decimal
from importlib import import_module
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from matplotlib import pyplot

import kiii_torch
from kiii_torch.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("kiii_torch/**/*.py"))
    if ">>> " in path.read_text()
]
NUMBER = r"(?<![\w.])-?\d+(?:,\d{3}\b)*(?:\.\d*)?(?:e[-+]?\d+)?"
FIGURES = re.compile(rf"\s*# (about )?([\[(]*{NUMBER}(?:(?:[\s,%()\[\]]|and)+{NUMBER})*)", re.I)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def agrees(printed, stated, roughly):
    value, expected = (Decimal(text.replace(",", "")) for text in (printed, stated))
    tolerance = Decimal(10) ** expected.as_tuple().exponent if set(printed) & set(".e") else 0
    return abs(value - expected) <= max(tolerance, abs(expected) / 10 if roughly else 0)


def run_and_check(code, name, namespace):
    """Run a block, and compare what each line printed last with the figures in its comment."""
    outputs, lines = {}, code.splitlines()

    def recording_print(*values, **options):
        print(*values, **options | {"file": (text := io.StringIO())})
        outputs[sys._getframe(1).f_lineno] = text.getvalue()

    namespace["print"] = recording_print
    exec(compile(code, name, "exec"), namespace)
    for call in ast.walk(ast.parse(code)):
        if isinstance(call, ast.Call) and getattr(call.func, "id", None) == "print":
            line = lines[call.end_lineno - 1]
            if comment := FIGURES.match(line.encode()[call.end_col_offset :].decode()):
                output = outputs.get(call.lineno, "nothing")
                printed, stated = re.findall(NUMBER, output), re.findall(NUMBER, comment[2])
                matches = [agrees(*pair, comment[1]) for pair in zip(printed, stated)]
                assert sum(matches) == len(stated), f"{name}: `{line.strip()}` printed {output}"


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("print(0.9833)  # 0.99", "print(0.9799)  # 0.99"),
        ("print(torch.tensor(79.5))  # 80 Hz", "print(torch.tensor(78.0))  # 80 Hz"),
        ("print(-19.5)  # about -18", "print(19.5)  # about -18"),
        ("print(torch.ones(2, 30).shape)  # (2, 30)", "print((2, 31))  # (2, 30)"),
        ("print(1200, 0.5)  # 1,200 and 0.5", "print(1200)  # 1,200 and 0.5"),
        ("print(3)  # The 4 here is no figure.", "if False: print(3)  # 3"),
    ],
)
def test_a_wrong_figure_fails(right, wrong):
    run_and_check(right, "page", {"torch": torch})
    with pytest.raises(AssertionError, match="printed"):
        run_and_check(wrong, "page", {"torch": torch})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    namespace = {"__name__": "__main__"}
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            run_and_check(code, page.name, namespace)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *flags = shlex.split(line, comments=True)
            assert program == "kiii"
            assert main(flags) == 0, line


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstring_examples(name):
    """An example may use torch, np, the package's public names, and the names of its module."""
    public = {name: getattr(kiii_torch, name) for name in kiii_torch.__all__}
    failed, attempted = doctest.testmod(
        import_module(name),
        extraglobs=public | {"torch": torch, "np": np},
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
        verbose=False,
    )
    assert attempted
    assert not failed


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert script["PAGE"].read_text() == script["page"](), "Run python docs/make_api.py"
