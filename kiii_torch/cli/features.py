"""``kiii features``"""

import io
import os
import sys
from pathlib import Path
from typing import Any

from kiii_torch import files
from kiii_torch.cli import output
from kiii_torch.readers.formats import Format


def features(
    data: Path,
    out: Path = Path("features"),
    model: Path | None = None,
    ignore: str | int = "",
    include: str | int = "",
    shard_rows: int | None = None,
    device: str = "cpu",
    **table: Any,
) -> None:
    """Turn rows or recordings into features, in shards. Run it again to resume.

    Under torchrun the ranks share the work. kiii_torch.read_features(OUT) reads the result.

    Args:
        data: A table; a folder of recordings; or a .npy of (samples, features), which may be larger
            than memory.
        out: The folder for the shards. All ranks must see the same one.
        model: A saved KIIITransformer or KIIISeriesTransformer, such as
            settings/transformer.kiii in an earlier OUT. The default is fitted to part of the data.
        ignore: Columns of a table to leave out, separated by commas.
        include: Columns to use even if they look like counters, clocks or names.
        shard_rows: The rows in a shard. The default gives about four million values.
        device: The torch device, such as cpu or cuda. With "cuda", each rank takes its own GPU.
    """
    from kiii_torch import arguments
    from kiii_torch.cli.models import schema_of
    from kiii_torch.estimators import KIIISeriesTransformer, KIIITransformer, load
    from kiii_torch.extraction import extract
    from kiii_torch.readers.matching import read_like
    from kiii_torch.readers.training import Choices, read_training

    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if device == "cuda" and "LOCAL_RANK" in os.environ:
        device = f"cuda:{os.environ['LOCAL_RANK']}"
    arguments.device(device)
    with output.printed_notes(None if rank else sys.stderr) as notes:
        if model is None:
            choices = Choices(task=None, ignore=ignore, include=include)
            samples = read_training(data, Format(**table), choices, notes)
        elif isinstance(transformer := load(model), (KIIITransformer, KIIISeriesTransformer)):
            samples = read_like(data, Format(**table), schema_of(transformer), notes)
        else:
            raise ValueError(f"{model} holds a {type(transformer).__name__}, not a transformer.")

    index = out / "samples.csv"
    if samples.origins and index.exists() and not (out / "settings").exists():
        raise FileExistsError(
            f"{index} exists, and this command would write it. Choose another --out."
        )
    written = extract(samples, out, model, shard_rows, device, rank, ranks)
    shards = f"{written} new shard" + "s" * (written != 1)
    print(f"{f'Rank {rank} of {ranks}: ' * (ranks > 1)}{shards} in {out}.")
    if samples.origins and rank == 0 and not index.exists():
        output.write_csv(text := io.StringIO(), samples.origins.items())
        with files.atomic(index) as file:
            file.write(text.getvalue().encode(errors="backslashreplace"))
        print(f"{index} says where each row of features came from.")
