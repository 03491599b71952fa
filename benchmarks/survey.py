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
from cases import CASES
from jsonargparse import auto_cli
from timing import best, header, row

# The job at scale 1, and its flags at scale k. The files are made by `commands`.
COMMANDS = [
    ("`iris`, **10** splits", lambda k: f"iris --repeats {10 * k}"),
    ("`fit`, **1,000** x 21", lambda k: f"fit {k}.csv --out {k}.kiii"),
    ("`predict`, **1,000** x 21", lambda k: f"predict 1.kiii {k}.csv"),
    ("`features`, **100,000** x 21", lambda k: f"features {k}.npy --out {time.time_ns()}"),
    ("`simulate`, **2.5 s**", lambda k: f"simulate --after {2500 * k - 1500}"),
    ("`texture`, **16** images", lambda k: f"texture --count {16 * k} --overwrite"),
]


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
    return best(function, 0.4, runs=1) if seconds < 1 else seconds, peak


def library(only):
    header("job", "ms", "at 10x", "MB", "at 10x", "yardstick", "ours / it", "at 10x")
    for label, yardstick, case in CASES:
        if only not in label:
            continue
        results = []
        for scale in (1, 10):
            ours, theirs = case(scale)
            if scale == 1:
                ours()  # Compile and import what it needs.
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


def commands():
    header("`kiii`", "cold (s)", "warm (s)", "at 10x", "MB", "at 10x")
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for k in (1, 10):
            X = random.normal(size=(100_000 * k, 21)).astype("float32")
            np.save(Path(folder, f"{k}.npy"), X)
            table = np.c_[X, X[:, :3].argmax(1)][: 1000 * k]
            np.savetxt(Path(folder, f"{k}.csv"), table, "%g", ",")
        for module in ("torch", "kiii_torch"):
            seconds, peak = min(_process(folder, "-c", f"import {module}") for _ in range(5))
            row(f"(`import {module}`)", "", seconds, "", peak, "")
        for index, (label, flags) in enumerate(COMMANDS):
            runs = [
                _process(folder, "-m", "kiii_torch", *flags(k).split(), cache=f"cache{index}")
                for k in (1, 1, 10)
            ]
            row(label, *(seconds for seconds, _ in runs), runs[1][1], runs[2][1])


def main(only: str = "") -> None:
    """Print both tables, or `only` the rows of the first whose label has this text."""
    torch.manual_seed(0)
    library(only)
    if not only:
        commands()


if __name__ == "__main__":
    auto_cli(main)
