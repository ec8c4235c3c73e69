"""Normalization of node labels, and their join to row indices."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from graphemb.data.categories import is_missing
from graphemb.data.names import Names
from graphemb.io.embeddings import RowIndexNames
from graphemb.io.formats.labels import read_labels
from graphemb.io.naming import infer_comments_option, join_names


def _validate_row_indices(rows: Names, keys: list[Any]) -> None:
    if (is_unknown := rows.find(keys) < 0).any():
        raise ValueError(
            f"a bare matrix has only the row numbers 0 to {len(rows) - 1}, and the labels name "
            f"{keys[is_unknown.argmax()]!r}; pass model.vectors, or Embedding(graph.names, matrix)"
        )


def _list_labels(value: Any) -> list[Any]:
    """Returns one node's labels as Python values, without missing values."""
    if type(value) in (str, int):
        return [value]
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.tolist()
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    items = value if is_collection else [value]
    scalars = (item.item() if isinstance(item, Tensor | np.generic) else item for item in items)
    labels = [label for label in scalars if not is_missing(label)]
    if isinstance(value, set | frozenset):
        labels.sort(key=lambda label: (isinstance(label, str), label))
    return labels


def normalize_labels(labels: Any, name: str = "labels") -> dict[str, list[Any]] | list[list[Any]]:
    """Converts node labels to one list of Python values for each node.

    Args:
        labels: a mapping or pandas Series from node name to a label or a collection of labels; a
            sequence or Arrow array of those in row order; or a 0/1 matrix [nodes, classes], whose
            labels are the column indices. None, NaN and `pandas.NA` are dropped.
        name: the parameter name in error messages.

    Returns:
        A dict by `str(node)` for a mapping, and otherwise a list in row order.

    Raises:
        TypeError: if `labels` is a table, a string or a scalar.
        ValueError: if a matrix has entries other than 0 and 1.

    >>> normalize_labels({7: "oak", 8: [1, 2], 9: None})
    {'7': ['oak'], '8': [1, 2], '9': []}
    """
    if isinstance(labels, pa.Array | pa.ChunkedArray):
        labels = labels.to_pylist()
    elif hasattr(labels, "columns"):
        raise TypeError(f'{name} cannot be a table; pass dict(zip(table["node"], table["label"]))')
    if hasattr(labels, "items"):
        return {str(node): _list_labels(value) for node, value in labels.items()}
    if getattr(labels, "ndim", 1) == 2 and labels.shape[1] > 1:
        matrix = torch.as_tensor(labels.toarray() if hasattr(labels, "toarray") else labels)
        if (is_invalid := (matrix != 0) & (matrix != 1)).any():
            raise ValueError(
                f"a matrix of {name} must hold 0 and 1, with a column for each class, "
                f"got {matrix[is_invalid][0].item()}"
            )
        return [row.nonzero()[:, 0].tolist() for row in matrix.cpu()]
    if isinstance(labels, str) or not hasattr(labels, "__len__"):
        raise TypeError(
            f"{name} must be a mapping, as `read_labels` gives, or one for each node, "
            f"got {type(labels).__name__}"
        )
    values = labels.tolist() if hasattr(labels, "tolist") else labels
    return [_list_labels(value) for value in values]


def join_labels(names: Names, labels: Any) -> tuple[np.ndarray, list[list[str]]]:
    """Joins labels to the rows of `names`.

    Args:
        names: the node names, in row order.
        labels: the path of a label file, or anything that `normalize_labels` takes.

    Returns:
        The ascending int64 indices of the labeled rows, and the labels of each as strings.

    Raises:
        ValueError: if no name matches, or a sequence does not have one entry for each row.
    """
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(labels, comments=infer_comments_option(names))
    if (
        isinstance(names, RowIndexNames)
        and hasattr(labels, "items")
        and not hasattr(labels, "columns")
    ):
        _validate_row_indices(names, list(labels.keys()))
    labels = normalize_labels(labels)
    if isinstance(labels, dict):
        pairs = zip(join_names(names, labels, "labels").tolist(), labels.values(), strict=True)
    elif len(labels) == len(names):
        pairs = zip(range(len(names)), labels, strict=True)
    else:
        raise ValueError(f"there are {len(labels)} labels for {len(names)} vectors")
    labeled = sorted((row, [*map(str, values)]) for row, values in pairs if row >= 0 and values)
    return np.array([row for row, _ in labeled], np.int64), [values for _, values in labeled]
