"""The types that the readers and writers of all vector formats share."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from torch import Tensor

from graphemb.storage.vectors.metadata import VectorMetadata

# Returns rows begin .. end, so that a large matrix is never materialized at once.
type RowSource = Callable[[int, int], Tensor]
type RowBlocks = Iterator[tuple[pa.Array, Tensor]]


class RowNames(Protocol):
    """Distinct strings, and the JSON of their types that .npz and Parquet files store."""

    @property
    def array(self) -> pa.Array: ...
    @property
    def kinds(self) -> str: ...


class StoredNames(NamedTuple):
    array: pa.Array
    kinds: str = ""


class StoredVectors(NamedTuple):
    names: StoredNames
    matrix: np.ndarray
    metadata: VectorMetadata


class VectorHeader(NamedTuple):
    """The content of a vector file, except for the matrix."""

    names: RowNames
    dim: int
    metadata: VectorMetadata


def find_duplicate_name(names: pa.Array) -> str | None:
    """Returns the most frequent of `names`, or None if all are distinct."""
    texts, counts = names.value_counts().flatten()
    return None if len(texts) == len(names) else texts[int(counts.to_numpy().argmax())].as_py()


def make_stored_names(names: list[str], kinds: str = "") -> StoredNames:
    array = pa.array(map(str, names), pa.large_string())
    if (duplicate := find_duplicate_name(array)) is not None:
        raise ValueError(f"the name {duplicate!r} is used twice")
    return StoredNames(array, kinds)
