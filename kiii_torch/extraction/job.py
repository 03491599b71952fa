"""Transforming the input into shards of features. Each process writes its own shards."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from kiii_torch import arguments, files
from kiii_torch.estimators import KIIISeriesTransformer, KIIITransformer, load
from kiii_torch.estimators.model import Transformer
from kiii_torch.extraction import shards
from kiii_torch.readers.samples import Samples

_FIT_ROWS = 4096  # The default transformer is fitted to this many random rows.
_BLOCK_VALUES = 2**19  # This many input values are transformed at a time.
# By default, a shard holds the features of this many input values, or of this many series.
_SHARD_VALUES, _SHARD_SERIES = 2**22, 512


def _blocks(X: Any, rows: slice) -> Iterator[tuple[int, Any]]:
    """Some rows of X in blocks, each after the index of its first row.

    A memory-mapped file is mapped again for each block, so that its earlier pages are released.
    """
    if isinstance(X, list):
        yield rows.start, X[rows]
        return
    size = max(1, _BLOCK_VALUES // X.shape[1])
    for start in range(rows.start, rows.stop, size):
        source = np.load(X.filename, "r") if isinstance(X, np.memmap) and X.filename else X
        yield start, np.ascontiguousarray(source[start : min(start + size, rows.stop)])


def _scan(X: Any) -> tuple[str, Any]:
    """A hash of the input and a sample of its rows, or an error if a value is not finite."""
    chosen = np.sort(np.random.RandomState(0).randint(len(X), size=_FIT_ROWS))
    chosen = chosen if len(X) > _FIT_ROWS else np.arange(len(X))
    if isinstance(X, list):  # The transformer checks series itself.
        digest = hashlib.sha256(str([(one.dtype, one.shape) for one in X]).encode())
        for one in X:
            digest.update(one.tobytes())
        return digest.hexdigest(), [X[row] for row in chosen]
    digest, sample = hashlib.sha256(f"{X.dtype} {X.shape}".encode()), []
    for start, block in _blocks(X, slice(0, len(X))):
        if not np.isfinite(block).all():
            row, column = np.argwhere(~np.isfinite(block))[0]
            raise ValueError(f"The input is NaN or infinite at [{start + row}, {column}]. Fix it.")
        digest.update(block.data)
        sample.append(block[chosen[(chosen >= start) & (chosen < start + len(block))] - start])
    return digest.hexdigest(), np.concatenate(sample)


def _join_job(
    samples: Samples, folder: Path, model: Path | None, shard_rows: int | None, device: str
) -> tuple[Transformer, dict[str, Any]]:
    """The transformer and the job's description, which the first process stores in the folder.

    It is an error if the folder belongs to a job with other input or settings.
    """
    X, stored = samples.X, shards.transformer_path(folder)
    (digest, sample), series, width = _scan(X), isinstance(X, list), X[0].shape[-1]
    job = {
        "input": digest,
        "model": model and hashlib.sha256(model.read_bytes()).hexdigest(),
        "rows": len(X),
        "shard_rows": shard_rows or (_SHARD_SERIES if series else max(1, _SHARD_VALUES // width)),
    }
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.glob("shard-*.npy")) and not stored.exists():
        raise ValueError(f"{folder} has shards but not their settings. Choose another --out.")
    if not stored.exists():
        kind = KIIISeriesTransformer if series else KIIITransformer
        transformer = load(model, device) if model else kind(device=device).fit(sample)
        if transformer.n_features_in_ != width:
            raise ValueError(f"{model} needs {transformer.n_features_in_} columns, not {width}.")
        shards.publish(folder, transformer, {"job": job, "layout": samples.schema})

    transformer = load(stored, device)
    vars(transformer).pop("feature_names_in_", None)  # The reader has matched the names.
    stored_job = transformer.metadata_.get("job", {})
    if changed := [key for key in job if job[key] != stored_job.get(key)]:
        raise ValueError(
            f"{folder} holds features made with different settings or input "
            f"({', '.join(changed)}). Choose another --out, or delete that folder."
        )
    return transformer, job


def extract(
    samples: Samples,
    folder: Path,
    model: Path | None = None,
    shard_rows: int | None = None,
    device: str = "cpu",
    rank: int = 0,
    ranks: int = 1,
) -> int:
    """Write those of this process's shards that are not yet in the folder, and return how many.

    Args:
        samples: The rows or the series to transform.
        folder: The folder of the shards, which all processes share.
        model: The file of a fitted transformer. None fits a new one to a sample of the input.
        shard_rows: The number of rows in a shard. None chooses it from the width of the input.
        device: The device on which the network runs.
        rank: The number of this process, from 0. It takes every `ranks`-th shard from that one on.
        ranks: The number of processes.
    """
    X = samples.X
    if not isinstance(X, (np.ndarray, list)) or not len(X) or not X[0].size:
        raise ValueError("The input must be a table, recordings or an array, and not empty.")
    arguments.whole("RANK", rank, 0, arguments.whole("WORLD_SIZE", ranks) - 1)
    if shard_rows is not None:
        arguments.whole("shard_rows", shard_rows)
    transformer, job = _join_job(samples, folder, model, shard_rows, device)
    own = dict(list(shards.rows_by_path(folder, job).items())[rank::ranks])
    files.remove_partial(folder, {path.name for path in own})
    todo = {path: rows for path, rows in own.items() if not path.exists()}

    total = sum(rows.stop - rows.start for rows in todo.values())
    with tqdm(
        desc=f"Rank {rank}", total=total, unit=" rows", disable=None, position=rank % 8
    ) as bar:
        for path, rows in todo.items():
            shape = rows.stop - rows.start, transformer.n_features_out_
            with files.atomic(path) as file:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                for _, block in _blocks(X, rows):
                    file.write(np.ascontiguousarray(transformer.transform(block), "<f4").data)
                    bar.update(len(block))
    return len(todo)
