"""``kiii features``"""

import os
from pathlib import Path

from kiii_torch import arguments
from kiii_torch.estimators import KIIITransformer, load
from kiii_torch.extraction import extract
from kiii_torch.readers.samples import layout_of, read_like, read_unlabelled
from kiii_torch.readers.tables import Format


def features(
    data: Path,
    out: Path = Path("features"),
    model: Path | None = None,
    ignore: str | int = "",
    shard_rows: int | None = None,
    device: str = "cpu",
    delimiter: str = "",
    decimal: str = ".",
    header: bool | None = None,
    encoding: str = "utf-8",
) -> None:
    """Turn rows into a KIIITransformer's features, in shards. Run it again to resume.

    Under torchrun the ranks share the work. kiii_torch.read_features(OUT) reads the result.

    Args:
        data: A table, or a .npy of (samples, features), which may be larger than memory.
        out: The folder for the shards. All ranks must see the same one.
        model: A saved KIIITransformer, such as settings/transformer.kiii in an earlier OUT. The
            default is fitted to a sample of the data.
        ignore: Columns of a table to leave out, separated by commas.
        shard_rows: The rows in a shard. The default gives about four million input values.
        device: Where the network runs. With "cuda", each rank takes its own GPU.
        delimiter: The separator, "tab" or "whitespace", if it is not found by itself.
        decimal: The decimal mark.
        header: Whether the first row names the columns, if that is not found by itself.
        encoding: The text encoding, such as cp1252 or utf-16.
    """
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if device == "cuda" and "LOCAL_RANK" in os.environ:
        device = f"cuda:{os.environ['LOCAL_RANK']}"
    arguments.device(device)
    form = Format(delimiter, decimal, header, encoding)
    if model is None:
        samples = read_unlabelled(data, form, ignore)
    elif isinstance(transformer := load(model), KIIITransformer):
        samples = read_like(data, form, layout_of(transformer))
    else:
        raise ValueError(f"{model} holds a {type(transformer).__name__}, not a KIIITransformer.")
    written = extract(samples, out, model, shard_rows, device, rank, ranks)
    print(f"{f'Rank {rank} of {ranks}: ' * (ranks > 1)}{written} new shards in {out}.")
