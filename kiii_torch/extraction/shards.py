"""A folder of features: settings/transformer.kiii, and shard-000000.npy onwards.

The settings are published once and never change, and a shard appears only when it is whole. So the
files that are there are the only record of progress, and any process may make any shard.
"""

import os
import secrets
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from kiii_torch.estimators import load
from kiii_torch.estimators.model import Transformer


def transformer_path(folder: Path) -> Path:
    """The file of a folder's fitted transformer, whose metadata describe the job."""
    return folder / "settings" / "transformer.kiii"


def publish(folder: Path, transformer: Transformer, metadata: dict[str, Any]) -> None:
    """Store the settings, unless another process has done so first.

    They are written to a temporary folder, whose renaming fails if the final folder has contents.
    """
    final = transformer_path(folder)
    draft = folder / f".settings.{secrets.token_hex(4)}"
    draft.mkdir()
    try:
        transformer.save(draft / final.name, metadata)
        draft.rename(final.parent)
    except OSError:
        if not final.exists():
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def rows_by_path(folder: Path, job: dict[str, Any]) -> dict[Path, slice]:
    """Each shard's file and its rows, in order."""
    size, total = job["shard_rows"], job["rows"]
    starts = enumerate(range(0, total, size))
    return {folder / f"shard-{i:06d}.npy": slice(at, min(total, at + size)) for i, at in starts}


def read_features(folder: str | os.PathLike[str]) -> np.ndarray:
    """Read all of the features that ``kiii features`` wrote into a folder.

    Args:
        folder: The ``--out`` folder of a finished job.

    Returns:
        A float32 array of (rows, features), in the order of the job's input.

    Example:
        >>> from kiii_torch.cli import main
        >>> np.save("rows.npy", np.random.default_rng(0).normal(size=(100, 5)))
        >>> status = main(["features", "rows.npy", "--out", "features", "--shard_rows", "40"])
        3 new shards in features.
        >>> len(read_features("features"))
        100
    """
    folder = Path(folder)
    if not transformer_path(folder).is_file():
        raise FileNotFoundError(
            f"{folder} is not a folder that kiii features wrote: it has no "
            f"{transformer_path(Path())}."
        )
    transformer = load(transformer_path(folder))
    job = transformer.metadata_["job"]
    shards = rows_by_path(folder, job)
    if missing := [path.name for path in shards if not path.exists()]:
        raise FileNotFoundError(
            f"{folder} lacks {len(missing)} of its {len(shards)} shards, from {missing[0]} on. Run "
            "the same kiii features command again to finish it."
        )
    features = np.empty((job["rows"], transformer.n_features_out_), np.float32)
    for path, rows in shards.items():
        try:
            features[rows] = np.load(path).reshape(features[rows].shape)
        except (ValueError, EOFError) as error:
            raise ValueError(f"{path} is damaged. Delete it, and run the command again.") from error
    return features
