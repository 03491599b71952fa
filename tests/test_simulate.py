"""kiii simulate"""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from kiii_torch import KIII, KIIIParams, Noise
from kiii_torch.cli import main, simulate

SHORT = ["--before=40", "--stimulus=30", "--after=20"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_config_gives_the_traces_of_the_network_and_a_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(simulate, "_CHUNK", 100)
    config = "pattern: [1, 0, 0.5]\nparams:\n  w_mg: -2.5\nrecord: [E1]\nseed: 3\n"
    (tmp_path / "run.yaml").write_text(config)
    assert main(["simulate", "--config=run.yaml", *SHORT]) == 0

    inputs = torch.zeros(1, 90, 3)
    inputs[:, 40:70] = torch.tensor([1, 0, 0.5])
    net = KIII(3, KIIIParams(w_mg=-2.5), noise=Noise(seed=3))
    expected = net(inputs, record=["M1", "G1", "E1"])[0] | {"R": inputs}
    saved = np.load("simulation.npz")
    assert set(saved) == {"time", *expected}
    assert saved["time"].tolist() == list(range(1, 91))
    for name, trace in expected.items():
        np.testing.assert_array_equal(saved[name], trace[0])
    assert np.asarray(Image.open("simulation.png")).std() > 10
    stimulus = capsys.readouterr().out.splitlines()[2].split()
    assert stimulus[:3] == ["stimulus", "30", f"{expected['M1'][0, 40:70].mean():.3f}"]


def test_an_empty_value_in_a_config_is_not_taken_as_false(tmp_path, capsys):
    (tmp_path / "run.yaml").write_text("noise:\n")
    with contextlib.suppress(SystemExit):  # The parser may refuse it first.
        main(["simulate", "--config=run.yaml"])
    assert "noise" in capsys.readouterr().err
    assert not (tmp_path / "simulation.npz").exists()


def test_a_silent_k0_without_rest_can_be_drawn(tmp_path):
    flags = ["--model=K0", "--channels=1", "--noise=false", "--pattern=[0]", "--figure=a.svg"]
    assert main(["simulate", *flags, "--before=0", "--after=0", "--stimulus=8"]) == 0
    assert not np.load("simulation.npz")["X"].any()
    assert "<svg" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--channels=4", "--pattern=[1,2]"], "2 values, for 4 channels"),
        (["--pattern=[]"], "0 values"),
        (["--pattern=[.nan]"], "finite"),
        (["--params.w_xy=1"], "no parameter 'w_xy'"),
        (["--record=[Z]"], "record must name"),
        (["--before=-1"], "before"),
        (["--warmup=-1"], "warmup"),
        (["--sniffs=0"], "sniffs must be at least 1"),
        (["--sniffs=10000", "--gap=1e7"], "limit is 250,000,000"),
        (["--model=KII", "--preset=eeg"], "is for the KIII"),
        (["--before=0", "--stimulus=1", "--after=0"], "at least 8 frames"),
        (["--channels=100000"], "limit is 250,000,000"),
        (["--out=missing/a.npz"], "no folder"),
        (["--out=a.png"], "cannot both"),
        (["--figure=a.txt"], ".png, .pdf or .svg"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(flags, message, tmp_path, capsys):
    assert main(["simulate", *flags]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["run.npz", "run.png"])
def test_only_an_earlier_simulation_is_replaced_without_asking(name, tmp_path, capsys):
    np.savez("run.npz", time=[1], X=[2]) if name == "run.npz" else Image.new("L", (2, 2)).save(name)
    mine = (tmp_path / name).read_bytes()
    command = ["simulate", "--out=run.npz", "--model=KI", "--channels=1", *SHORT]
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [mine]
    assert main([*command, "--overwrite"]) == 0
    assert main(command) == 0


def test_a_train_of_sniffs_on_the_preset(capsys):
    flags = ["--preset=eeg", "--params.w_mml=1", "--pattern=[1,0]", "--sniffs=3", "--gap=10"]
    assert main(["simulate", *flags, *SHORT]) == 0

    inputs, onsets = torch.zeros(1, 170, 2), (40, 80, 120)
    for onset in onsets:
        inputs[:, onset : onset + 30, 0] = 1
    net = KIII(2, replace(KIIIParams.eeg(), w_mml=1), noise=Noise(seed=0))
    m1 = net(inputs, net(torch.zeros(1, 500, 2))[1])[0][0]
    saved = np.load("simulation.npz")
    np.testing.assert_array_equal(saved["R"], inputs[0])
    np.testing.assert_array_equal(saved["M1"], m1)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:-1]]
    assert [row[0] for row in rows] == ["before", "stimulus", "gap", "after"]
    sd = np.mean([m1[onset : onset + 30].std(0).mean() for onset in onsets])
    assert float(rows[1][3]) == pytest.approx(sd, abs=1e-3)
