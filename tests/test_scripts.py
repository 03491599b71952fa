"""Every script in training/ and benchmarks/ runs to its end, at a tiny size on made-up data.

A new script needs an entry in RUNS. Give it options for its size, so that the entry needs only
flags. The scripts run in this process, and `timing.best` calls each function just once.
"""

import ast
import io
import re
import runpy
import shlex
import shutil
import sys
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import made_up_data
import matplotlib
import pytest
import torch

from kiii_torch import KIII, analysis

ROOT = Path(__file__).parent.parent
SCRIPTS = [
    path.relative_to(ROOT).as_posix()
    for folder in ("training", "benchmarks")
    for path in sorted(ROOT.glob(f"{folder}/*.py"))
    if '__name__ == "__main__"' in path.read_text()
]


class Run(NamedTuple):
    """How to run a script.

    Attributes:
        flags: Its command line. DATA is the folder of made-up data.
        prints: A regular expression that its output must contain.
        constants: Values that replace the script's global ones, for sizes that have no flag.
        needs: An optional library. Without it the run is skipped. With it the run is in a forked
            process, so that the library's threads and settings stay out of the other tests.
    """

    flags: str
    prints: str
    constants: dict = {}  # noqa: RUF012
    needs: str = ""


def brief(function, **sizes):
    """The function with some arguments fixed, whatever its caller asks for."""
    return lambda *values, **options: function(*values, **options | sizes)


class BriefKIII(KIII):
    def present(self, patterns, duration=300.0, **options):
        return super().present(patterns, min(duration, 2000), **options)


BRIEF_ANALYSES = SimpleNamespace(
    **vars(analysis)
    | {
        "bifurcation": brief(analysis.bifurcation, duration=10, warmup=10),
        "fit_spectrum": brief(analysis.fit_spectrum, duration=50, generations=1),
        "lyapunov": brief(analysis.lyapunov, duration=10, warmup=10),
        "regime_map": brief(analysis.regime_map, duration=10, warmup=10, starts=1),
    }
)
BRIEF = {"analysis": BRIEF_ANALYSES, "KIII": BriefKIII}
RUNS = {
    "training/accuracy.py": Run(
        "DATA --config configs/accuracy.yaml --folds 2 --repeats 1 --seeds 1",
        r"mnist5k \| DCT, SVM \| 100",
    ),
    "training/digits.py": Run(
        "--config configs/digits.yaml --channels 8 --seeds 1 --epochs 2", r"KIIIFeatures +[5-9]\d"
    ),
    "training/dynamics.py": Run(". --scale 0.005", "40 Hz on 1/f: "),
    "training/dynamics_eeg.py": Run(
        "DATA --config configs/dynamics_eeg.yaml --generations 1 --figure eeg.png",
        r"fitted KIII: \d",
    ),
    "training/iris.py": Run("--config configs/iris.yaml --repeats 1", "SVM"),
    "training/nose.py": Run("DATA --draws 1", r"(?s)AUROC of novelty \| 1.000.*\| tea \| 100"),
    "training/olfaction.py": Run(
        ". --channels [16] --loads [2] --runs 1 --networks 1 --trials 2 --duration 500",
        r"Hebbian\(\), Table I \| 1.000",
    ),
    "training/olfaction_search.py": Run("--generations 1 --population 4", "median loss"),
    "training/recurrent.py": Run(
        "DATA --config configs/recurrent.yaml --only [JapaneseVowels] --models [BulbRNN] "
        "--adding [GRU] --adding_frames 4 --adding_limit 2 --protocol.parameters 200 "
        "--protocol.seeds 1 --protocol.layers 1",
        r"(?s)JapaneseVowels \| 25 \| 100.*adding \| GRU \| unsolved",
    ),
    "training/series.py": Run("DATA --seeds 1", r"MiniROCKET \| 50.0 \| 2 \| 0 \| 0"),
    "training/texture.py": Run(
        "--config configs/texture.yaml --figure paper.jpg --size 32 --images 10 --seeds 1 "
        "--timing_size 32",
        "Ours cost less",
    ),
    "training/texture_augmentation.py": Run(
        "--data [DATA/orl_faces.npz] --seeds 1 --steps 1 --learning_rates [0.01]",
        r"\| `RandomTextureBlend` \| \d",
    ),
    "training/texture_gallery.py": Run("--out . --size 16 --seeds 1 --images 2", r"count=3 \| \d"),
    "training/texture_pretraining.py": Run(
        "--data [DATA/orl_faces.npz] --seeds 1 --classes 2 --items 2 --steps 1 "
        "--learning_rates [0.01]",
        r"(?s)pixels \| 100.*\| 1/f noise, ",
    ),
    "benchmarks/analysis.py": Run("", "fit_spectrum", BRIEF | {"FRAMES": 10}),
    "benchmarks/bulb_rnn.py": Run(
        "--data DATA", r"(?s)\| 2 x 5 \|.*\| BulbRNN \| 1 \|", {"CASES": [(4, 3, 1, 2, 5)]}
    ),
    "benchmarks/minirocket.py": Run("DATA 1", "ucr/Second", needs="aeon"),
    "benchmarks/network.py": Run(
        "--size [2,2] --only forward --reference false", "geometric mean", needs="jax"
    ),
    "benchmarks/sheet.py": Run(
        "--side 4 --frames 5 --cases 1", r"\| 1 and 1 \| 1 \| \d", needs="jax"
    ),
    "benchmarks/survey.py": Run("--only SegmentSD", r"SegmentSD.* NumPy"),
    "benchmarks/texture.py": Run(
        "--size 16 --count 2 --compiled false --processes false", "DataLoader, 2 workers"
    ),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    made_up_data.write(folder := tmp_path_factory.mktemp("data"))
    return folder


@pytest.fixture(autouse=True)
def _script_environment(tmp_path, monkeypatch):
    matplotlib.use("agg")
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")

    def once(function, *_, **__):
        return timeit.timeit(function, number=1)

    monkeypatch.setattr(import_module("timing"), "best", once)
    yield
    torch.set_flush_denormal(False)


def output_of(script):
    """Run a script's definitions, replace its constants, and then run its last statement."""
    path, constants = ROOT / script, RUNS[script].constants
    *definitions, entry_point = ast.parse(path.read_text()).body
    namespace = {"__name__": "__main__", "__file__": str(path)}
    with redirect_stdout(io.StringIO()) as output:
        exec(compile(ast.Module(definitions, []), path, "exec"), namespace)
        assert constants.keys() <= namespace.keys()
        namespace.update(constants)
        exec(compile(ast.Module([entry_point], []), path, "exec"), namespace)
    return output.getvalue()


@pytest.mark.parametrize("script", sorted({*SCRIPTS, *RUNS}))
def test_script(script, data, monkeypatch):
    assert script in RUNS, f"Add {script} to RUNS in {Path(__file__).name}, at a tiny size."
    if script.startswith("benchmarks/") and sys.platform != "linux":
        pytest.skip("The benchmarks read their memory use from /proc.")
    run = RUNS[script]
    monkeypatch.syspath_prepend((ROOT / script).parent)
    monkeypatch.setattr(sys, "argv", [script, *shlex.split(run.flags.replace("DATA", str(data)))])
    if not run.needs:
        output = output_of(script)
    elif (library := find_spec(run.needs)) and library.origin:
        with ProcessPoolExecutor(1, get_context("fork")) as process:
            output = process.submit(output_of, script).result()
    else:
        pytest.skip(f"needs {run.needs}")
    assert re.search(run.prints, output), output
    assert not re.search(r"\b(nan|inf)\b", output), output


def test_every_model_of_the_recurrent_comparison_has_gradients():
    models = runpy.run_path(str(ROOT / "training/recurrent_models.py"))
    for name in ("LSTM", "GRU", "LSTM in block", "GRU in block", *models["CORES"]):
        rnn = models["build"](name, inputs=2, width=4, layers=1, frames=3, chrono=True)
        for module in rnn.modules():
            if hasattr(module, "backend"):
                module.backend = "torchdiffeq"  # Each wiring would need kernels of its own.
        x = torch.randn(2, 3, 2, requires_grad=True)
        [gradient] = torch.autograd.grad(rnn(x)[0][:, -1, 0].sum(), x)
        assert gradient.isfinite().all()
        assert gradient[:, 0].any() == (name != "no network"), name
