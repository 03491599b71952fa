"""Time every feature through every interface, at two sizes: python benchmarks/survey.py

Memory is read from /proc, so this needs Linux.
"""

import ctypes
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from cases import CASES, walks
from jsonargparse import auto_cli
from timing import best, header, row

RECORDINGS = "--recording id --time time"

# The job at scale 1, and its flags at scale k. `write_inputs` makes the files.
COMMANDS = [
    ("`iris`, **1** split", lambda k: f"iris --repeats {k}"),
    ("`fit`, **1,000** x 21", lambda k: f"fit {k}.csv"),
    ("`predict`, **1,000** x 21", lambda k: f"predict table.kiii {k}.csv"),
    ("`evaluate`, **1,000** x 21", lambda k: f"evaluate table.kiii {k}.csv"),
    ("`fit`, **60** recordings of 100 x 3", lambda k: f"fit long{k}.csv {RECORDINGS}"),
    ("`predict`, **60** recordings", lambda k: f"predict series.kiii long{k}.csv {RECORDINGS}"),
    ("`features`, **30,000** x 21", lambda k: f"features {k}.npy --out {time.time_ns()}"),
    ("`simulate`, **2.5 s**", lambda k: f"simulate --after {2500 * k - 1500}"),
    ("`texture`, **16** images", lambda k: f"texture --count {16 * k} --overwrite"),
    (
        "`texture`, a loop of **12** frames",
        lambda k: f"texture --out loop.gif --frames {12 * k} --size 256 --overwrite",
    ),
]

# Python's arguments for the processes that only start up
STARTS = {
    "(`import torch`)": ["-c", "import torch"],
    "(`import kiii_torch`)": ["-c", "import kiii_torch"],
    "`--help`": ["-m", "kiii_torch", "--help"],
    "`fit --help`": ["-m", "kiii_torch", "fit", "--help"],
}


def _status_mb(field, process="self"):
    return (
        int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1024
    )


def measure(function):
    """A call's time, the best of several if it is short, and how many MB it adds at its peak."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = _status_mb("VmRSS"), time.perf_counter()
    function()
    seconds, peak = time.perf_counter() - start, round(_status_mb("VmHWM") - before)
    return best(function, 0.2, runs=1) if seconds < 0.5 else seconds, peak


def library(only):
    header("job", "ms", "at 10x", "MB", "at 10x", "yardstick", "ours / it", "at 10x")
    for label, yardstick, case in CASES:
        if only not in label:
            continue
        results = []
        for scale in (1, 10):
            ours, theirs = case(scale)
            if scale == 1:
                for call in filter(callable, (ours, theirs)):
                    call()  # Compile and import what it needs.
            seconds, peak = measure(ours)
            other = measure(theirs)[0] if callable(theirs) else theirs
            results.append((1e3 * seconds, peak, seconds / other))
        times, memory, ratios = zip(*results)
        row(label, *times, *memory, yardstick, *ratios)


def _process(folder, *arguments, cache="cache"):
    """The seconds and the peak memory of a new Python process."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, cache))}
    options = {"cwd": folder, "env": environment, "stdout": subprocess.DEVNULL}
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, *arguments], **options) as child:
        while child.poll() is None:
            try:
                peak = _status_mb("VmHWM", child.pid)
            except TypeError:  # It has just ended.
                continue
            time.sleep(0.01)
    if child.returncode:
        raise RuntimeError(f"{arguments} failed.")
    return time.perf_counter() - start, round(peak)


def write_inputs(folder):
    """Tables, arrays and long tables of recordings at both scales, and a model for each kind."""
    for k in (10, 1):
        X = np.random.default_rng(0).normal(size=(30_000 * k, 21)).astype("float32")
        np.save(folder / f"{k}.npy", X)
        table = np.c_[X, X[:, :3].argmax(1)][: 1000 * k]
        np.savetxt(folder / f"{k}.csv", table, "%g", ",")
        series, labels = walks(60 * k, 100, 3)
        number, frame = np.indices(series.shape[:2]).reshape(2, -1)
        long = np.c_[number, frame, series.reshape(-1, 3), labels[number]]
        np.savetxt(folder / f"long{k}.csv", long, "%g", ",", header="id,time,a,b,c,y", comments="")
    for name, flags in ("table", "1.csv"), ("series", f"long1.csv {RECORDINGS}"):
        _process(folder, *f"-m kiii_torch fit {flags} --folds 0 --out {name}.kiii".split())


def commands(only):
    header("`kiii`", "cold (s)", "warm (s)", "at 10x", "MB", "at 10x")
    chosen = [(label, flags) for label, flags in COMMANDS if only in label]
    with tempfile.TemporaryDirectory() as folder:
        for label, arguments in STARTS.items():
            if only in label:
                seconds, peak = min(_process(folder, *arguments) for _ in range(3))
                row(label, "", seconds, "", peak, "")
        if chosen:
            write_inputs(Path(folder))
        for index, (label, flags) in enumerate(chosen):
            runs = [
                _process(folder, "-m", "kiii_torch", *flags(k).split(), cache=f"cache{index}")
                for k in (1, 1, 10)
            ]
            row(label, *(seconds for seconds, _ in runs), runs[1][1], runs[2][1])


def main(only: str = "") -> None:
    """Print a table for the library and one for the commands.

    Args:
        only: Run only the jobs whose label holds this text.
    """
    torch.manual_seed(0)
    library(only)
    commands(only)


if __name__ == "__main__":
    auto_cli(main)
