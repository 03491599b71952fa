"""``kiii iris``"""

import json as json_format
from pathlib import Path

from kiii_torch import files
from kiii_torch.iris import draw_figures, format_tables, reproduce


def iris(
    repeats: int = 10,
    seed: int = 0,
    device: str = "cpu",
    json: Path | None = None,
    figures: Path | None = None,
) -> None:
    """Run the Iris protocol of Obayashi et al. (2016), and print its Tables II to VIII.

    Args:
        repeats: How many random splits into 40 training and 10 test flowers a class.
        seed: The seed of the splits.
        device: Where the networks run.
        json: Also write the results to this file.
        figures: Also draw the counterparts of Figures 2 and 5 to 7 into this folder.
    """
    if figures:
        figures.mkdir(parents=True, exist_ok=True)
    if json:
        files.writable(json)
    results = reproduce(repeats, seed, device, progress=True)
    if json:
        with files.atomic(json) as file:
            file.write(json_format.dumps(results, indent=2).encode())
    if figures:
        draw_figures(figures)
    print(format_tables(results))
