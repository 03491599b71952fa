"""The sliding windows of ``kiii predict --window``."""

import numpy as np

from kiii_torch.readers.samples import Samples


def cut_windows(samples: Samples, window: int, hop: int, notes: list[str]) -> Samples:
    """Each whole window of each series, with the first and last row and time that it covers."""
    # Arrays may be padded at the end with NaN.
    series = [one[: len(one) - np.isnan(one[::-1]).all(1).argmin()] for one in samples.X]
    spans = [(i, at) for i, one in enumerate(series) for at in range(0, len(one) - window + 1, hop)]
    if not spans:
        longest = max(map(len, series))
        raise ValueError(f"--window is {window:,}, but the longest recording has {longest:,} rows.")
    if short := sum(len(one) < window for one in series):
        notes.append(f"Left out {short:,} recordings that are shorter than the window.")

    origins = samples.origins
    if not origins and len(series) > 1:
        origins = {"series": range(1, len(series) + 1)}
    origins = {name: [cells[i] for i, _ in spans] for name, cells in origins.items()}
    frames = samples.frames or {"row": [np.arange(1, len(one) + 1) for one in series]}
    for name, positions in frames.items():
        origins[f"first {name}"] = [positions[i][at] for i, at in spans]
        origins[f"last {name}"] = [positions[i][at + window - 1] for i, at in spans]
    return Samples([series[i][at : at + window] for i, at in spans], origins=origins)
