"""Maps names to row indices: factorizes text columns, and joins names to a graph."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphemb.data.names import Names
from graphemb.io.spelling import format_label_type_hint, format_option
from graphemb.ops.text import factorize_strings

logger = logging.getLogger("graphemb")

# A column of names: integers if every name is a canonical decimal, and otherwise strings.
type PackedNames = np.ndarray | pa.Array


def pack_names(column: pa.Array) -> PackedNames:
    """Returns `column` as integers if every name is a canonical decimal, or else unchanged."""
    if len(column) == 0:
        return np.empty(0, np.int32)
    if pc.all(pc.ascii_is_decimal(column)).as_py():
        digit_counts = pc.binary_length(column).to_numpy()
        if digit_counts.max() <= 18:
            numbers = column.cast(pa.int64()).to_numpy()
            minimum_by_digit_count = np.array([0, 0, *(10**width for width in range(1, 18))])
            if (numbers >= minimum_by_digit_count[digit_counts]).all():
                return numbers.astype(np.int32) if digit_counts.max() <= 9 else numbers
    return column


def factorize_names(columns: Sequence[PackedNames]) -> tuple[Names, list[np.ndarray]]:
    """Returns the distinct names, and each of `columns` as indices into them.

    All-integer names are sorted numerically, and others by first appearance.
    """
    if all(isinstance(column, np.ndarray) for column in columns):
        return _factorize_integers(columns)
    unique_names, rows = factorize_strings(
        [pa.array(c) if isinstance(c, np.ndarray) else c for c in columns]
    )
    return Names(unique_names), rows


def _factorize_integers(columns: Sequence[np.ndarray]) -> tuple[Names, list[np.ndarray]]:
    size = max(int(column.max(initial=0)) for column in columns) + 1
    if size > 4 * sum(map(len, columns)) + 2**16:
        encoded = pc.dictionary_encode(pa.array(np.concatenate(columns)))
        numbers = encoded.dictionary.to_numpy()
        order = numbers.argsort()
        rows = order.argsort().astype(np.int32)[encoded.indices.to_numpy()]
        return Names(pa.array(numbers[order])), np.split(rows, np.cumsum([*map(len, columns)])[:-1])
    is_present = np.zeros(size, bool)
    for column in columns:
        is_present[column] = True
    names = Names(pa.array(np.flatnonzero(is_present)))
    if len(names) == size:
        return names, list(columns)
    lookup = is_present.cumsum(dtype=np.int32) - 1
    return names, [lookup[column] for column in columns]


def infer_comments_option(names: Names) -> bool | None:
    """Returns the `comments` option for a file about `names`: False if one starts with # or %."""
    has_comment_prefix = pc.match_substring_regex(names.array, "^([^:]*:)?[#%]")
    return False if pc.any(has_comment_prefix).as_py() else None


def _infer_node_type(names: Names, keys: list[Any], description: str) -> str | None:
    """Returns the only type that has any of `keys` as ids, or else the one with exactly those."""
    names_by_type = {type: names.of_type(type)[1] for type in names.list_prefixes()}
    match_count = {type: int((ids.find(keys) >= 0).sum()) for type, ids in names_by_type.items()}
    matching_types = [type for type in names_by_type if match_count[type]]
    exact_types = [
        type
        for type in matching_types
        if match_count[type] == len(names_by_type[type]) == len(keys)
    ]
    if len(matching_types) > 1 and len(exact_types) != 1:
        hint = (
            format_option("feature_type") if description == "features" else format_label_type_hint()
        )
        raise ValueError(
            f"the {description} have ids such as {keys[0]!r}, which could be of the types "
            f"{', '.join(matching_types)}; say which with {hint}"
        )
    return next(iter(exact_types or matching_types), None)


def join_names(
    names: Names, keys: Iterable[Any], description: str, type: str | None = None
) -> np.ndarray:
    """Returns the row index in `names` of each of `keys`, or -1, and logs unmatched counts.

    Ids without a prefix are joined to `type`, or to the only type that matches. `description` names
    the data in messages.
    """
    keys = list(keys)
    rows, node_count = names.find(keys), len(names)
    if (
        type is None
        and keys
        and (rows < 0).all()
        and (type := _infer_node_type(names, keys, description))
    ):
        logger.warning("%s: joined to the nodes of type %s", description, type)
    if type is not None:
        node_count = len(names.find_rows_of_type(type))
        rows = names.find(f"{type}:{str(name).removeprefix(f'{type}:')}" for name in keys)
    match_count = int((rows >= 0).sum())
    if match_count == 0:
        raise ValueError(
            f"no name in the {description} matches: they have names such as {keys[:3]}, "
            f"and the nodes such as {names[:3]}"
        )
    if type is None and names.type_ids is not None:  # other types are not expected to have any
        type_ids = names.type_ids.numpy()
        node_count = int(np.isin(type_ids, type_ids[rows[rows >= 0]]).sum())
    if match_count < max(len(rows), node_count):
        logger.warning(
            f"{description}: {len(rows) - match_count:,} for unknown nodes ignored, "
            f"{node_count - match_count:,} of {node_count:,} nodes have none"
        )
    return rows
