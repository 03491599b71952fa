"""The series sets of docs/accuracy.md, for scripts in any environment that has NumPy."""

from pathlib import Path

import numpy as np

SIX = "GunPoint", "ItalyPowerDemand", "OSULeaf", "JapaneseVowels", "smellnet", "bonn_eeg"
NOSES = {  # The file, the array that divides it, and that array's values for training and testing
    "beverages:1": ("enose/beverages_4months", "batch", 2, 1),
    "beverages:3": ("enose/beverages_4months", "batch", 2, 3),
    "tea:2": ("enose/bme688_tea", "group", 1, 2),
    "tea:1": ("enose/bme688_tea", "group", 2, 1),
}


def ucr(folder):
    """The names of the sets from the UCR archive."""
    return sorted(f"ucr/{path.stem}" for path in Path(folder).glob("ucr/*.npz"))


def read(folder, name):
    """The training series and labels, and those of the test. Ragged series are padded with NaN."""
    file, key, *parts = NOSES.get(name, (name, "split", 0, 1))
    data = np.load(Path(folder) / f"{file}.npz")
    return [data[array][data[key] == part] for part in parts for array in "Xy"]
