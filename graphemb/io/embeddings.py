"""An `Embedding` from a module, a mapping, a data frame or a matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphemb.data.embedding import Embedding
from graphemb.data.names import Names


class RowIndexNames(Names):
    """Placeholder names "0", "1", ... for a matrix without names."""


def extract_named_rows(vectors: Any) -> tuple[list[Any], np.ndarray] | None:
    """Returns the names and matrix of a mapping or a data frame, and otherwise None."""
    if hasattr(vectors, "iloc"):
        return list(vectors.index), vectors.to_numpy(np.float32, copy=True)
    if not isinstance(vectors, Mapping):
        return None
    rows = [np.asarray(row) for row in vectors.values()]
    if len(shapes := {row.shape for row in rows}) > 1:
        raise ValueError(f"the vectors must have one shape, not {min(shapes)} and {max(shapes)}")
    return list(vectors), np.array(rows)


def as_embedding(vectors: Any, names: Names | None = None) -> Embedding:
    """Converts `vectors` to an `Embedding`.

    Args:
        vectors: an `Embedding`, a fitted module, a mapping from name to vector, a data frame
            indexed by name, or a matrix [rows, dim].
        names: the row names of a matrix; by default the row indices.

    Raises:
        ValueError: if the vectors differ in shape, or contain NaN or infinity.
    """
    if isinstance(vectors, torch.nn.Module):
        vectors = vectors.vectors
    if not isinstance(vectors, Embedding):
        named_rows = extract_named_rows(vectors) or (
            names or RowIndexNames.from_range(len(vectors)),
            vectors,
        )
        vectors = Embedding(*named_rows)
    if not vectors.tensor.isfinite().all():
        raise ValueError("the vectors hold NaN or infinity; all values must be finite")
    return vectors


def select_vectors(vectors: Any, names: Names) -> Tensor:
    """Returns a copy of the vectors of `names`, [len(names), dim], in that order.

    `vectors` is anything that `as_embedding` takes. Raises ValueError if a name has no vector.
    """
    embedding = as_embedding(vectors, names)
    if embedding.names == names:
        return embedding.tensor.clone()
    rows = embedding.names.find(names)
    if (rows < 0).any():
        raise ValueError(
            f"{(rows < 0).sum()} nodes have no vector, such as {names[rows.argmin()]!r}"
        )
    return embedding.tensor[rows]
