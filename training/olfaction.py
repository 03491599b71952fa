"""The pictures and figures of docs/olfaction.md: python training/olfaction.py docs/images"""

from pathlib import Path
from types import SimpleNamespace

import olfaction_activity as activity
import olfaction_memory as memory
import torch
from jsonargparse import auto_cli

from kiii_torch import files

EXPERIMENTS = (
    *(activity.eeg, activity.lesion, activity.wave),
    *(memory.patterns, memory.wings, memory.habituation),
    *(memory.classification, memory.resonance, memory.recall),
)


def main(
    folder: Path,
    only: str | None = None,
    channels: tuple[int, ...] = (16, 64, 256),
    loads: tuple[int, ...] = (4, 12, 24, 48),
    runs: int = 20,
    networks: int = 5,
    trials: int = 48,
    duration: float = 8000.0,
    seed: int = 0,
) -> None:
    """Print each experiment's figures, and write its picture to olfaction-NAME.png.

    Args:
        folder: Where the pictures go.
        only: The name of one experiment to run. None runs them all.
        channels: The network sizes at which the EEG is measured.
        loads: The numbers of odours that are taught, in rising order.
        runs: How many runs, each with its own noise, the EEG is measured over.
        networks: How many networks, each with its own odours, a learning experiment trains.
        trials: How many degraded odours each network classifies in each condition.
        duration: How long rest is measured, in ms.
        seed: The seed of the odours and the noise. The search used seeds above a million.
    """
    names = [experiment.__name__ for experiment in EXPERIMENTS]
    if only not in (None, *names):
        raise ValueError(f"only must be one of {', '.join(names)}, not {only!r}.")
    size = SimpleNamespace(channels=channels, loads=loads, runs=runs, networks=networks)
    size.trials, size.duration = trials, duration
    for name, experiment in zip(names, EXPERIMENTS):
        if only in (None, name):
            print(f"\n{name}")
            torch.manual_seed(seed)
            with files.atomic(folder / f"olfaction-{name}.png") as file:
                experiment(size).savefig(file, format="png", dpi=110)


if __name__ == "__main__":
    auto_cli(main)
