"""Features for more rows than one process, or its memory, can hold."""

from kiii_torch.extraction.job import extract
from kiii_torch.extraction.shards import read_features

__all__ = ["extract", "read_features"]
