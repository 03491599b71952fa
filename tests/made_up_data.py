"""Tiny stand-ins for the data sets that the scripts read, with the same names and arrays."""

import numpy as np

TABLES = "seeds", "glass", "ionosphere", "sonar", "enose/impulse_noise"
SERIES = "GunPoint", "ItalyPowerDemand", "OSULeaf", "ucr/First", "ucr/Second"
SERIES += "enose/beverages_4months", "enose/bme688_tea"


def write(folder):
    """Fill a folder. In every set the classes are easy to tell apart."""
    random = np.random.default_rng(0)
    (folder / "ucr").mkdir()
    (folder / "enose").mkdir()

    def save(name, shape, classes=2, each=6, parts=6, ragged=False, scale=1, **more):
        """Class k is a wave of k + 1 cycles along the first axis, in noise."""
        y = np.arange(2 * classes * each) % classes
        waves = np.sin(2 * np.pi * np.outer(y + 1, np.arange(shape[0])) / shape[0])
        noise = 0.1 * random.normal(size=(len(y), *shape))
        X = scale * (2 + waves.reshape(len(y), -1, *[1] * (len(shape) - 1)) + noise)
        if ragged:
            X[::3, -2:] = np.nan
        block = np.arange(len(y)) // classes
        more |= {"split": block % 2, "group": 1 + block % 2, "batch": 1 + block % parts}
        np.savez(folder / f"{name}.npz", X=X.astype("float32"), y=y, **more)

    for name in TABLES:
        save(name, (6,), each=10)
    save("gas_drift", (128,), each=15)
    for name in SERIES:
        save(name, (16, 1), parts=3)
    save("JapaneseVowels", (16, 2), ragged=True)
    save("smellnet", (16, 2), classes=5, each=4, ragged=True)
    save("bonn_eeg", (400, 1), class_names=["O_B_eyes_closed", "Z_A_eyes_open"])
    save("mnist5k", (28, 28), scale=60)
    save("orl_faces", (16, 12), scale=60)
    (folder / "ucr/published.csv").write_text("name,MiniROCKET\nFirst,50\nSecond,50\n")
