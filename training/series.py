"""The series tables of docs/accuracy.md: python training/series.py DATA --aeon VENV/bin/python"""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
from accuracy import BENCHMARKS, COLUMNS, measure, show, summary
from jsonargparse import auto_cli

from kiii_torch import KIIISeriesClassifier

sys.path.insert(0, str(BENCHMARKS))
from series_sets import NOSES, SIX, read, ucr
from timing import header, row


def minirocket(python, data, seeds):
    """MiniROCKET's figures by data set, from benchmarks/minirocket.py in another environment."""
    command = [python, BENCHMARKS / "minirocket.py", data, str(seeds)]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    rows = [line.replace("|", " ").split() for line in lines.strip().splitlines()[2:]]
    return {name: list(map(float, figures)) for name, *figures in rows}


def main(data: Path, seeds: int = 3, device: str = "cpu", aeon: Path | None = None) -> None:
    """Score and time the series classifier, the same bypassed, and MiniROCKET.

    Args:
        data: The folder of .npz files that docs/accuracy.md describes.
        seeds: The number of random states. Scores are their mean, and times their minimum.
        device: Where the networks run.
        aeon: The Python of an environment that has aeon, for MiniROCKET's figures.
    """
    baseline = minirocket(aeon, data, seeds) if aeon else {}

    def compare(name):
        X, y, X_test, y_test = read(data, name)
        split = [np.split(np.arange(len(y) + len(y_test)), [len(y)])]
        problem = np.concatenate([X, X_test]), np.r_[y, y_test], split
        figures = [
            measure(
                [
                    KIIISeriesClassifier(random_state=s, bypass=b, device=device)
                    for s in range(seeds)
                ],
                *problem,
            )
            for b in (False, True)
        ]
        return show(name, "MiniROCKET", *figures, baseline.get(name, [np.nan] * 3))

    header(*COLUMNS)
    for title, names in ("six series sets", SIX), ("noses", NOSES):
        summary(title, "MiniROCKET", list(map(compare, names)))
    names = ucr(data)
    summary("UCR", "MiniROCKET", rows := list(map(compare, names)))
    scores = np.array([kiii[0] for kiii, _, _ in rows])
    if aeon:
        ratios = [sum(kiii[1:]) / sum(rocket[1:]) for kiii, _, rocket in rows]
        print(
            f"\nOn a UCR set, it takes {min(ratios):.2f} to {max(ratios):.2f} of MiniROCKET's time."
        )

    with (data / "ucr/published.csv").open() as file:
        published = {f"ucr/{line.pop('name')}": line for line in csv.DictReader(file)}
    header("published method", "mean, %", "KIII wins", "ties", "losses")
    for method in published[names[0]]:
        theirs = np.array([float(published[name][method]) for name in names])
        outcomes = np.sign((scores - theirs).round(1))
        row(method, f"{theirs.mean():.1f}", *(str(sum(outcomes == sign)) for sign in (1, 0, -1)))


if __name__ == "__main__":
    auto_cli(main)
