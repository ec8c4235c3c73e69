"""Edges from data frames, Arrow tables and lists of pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphemb.data.categories import is_missing
from graphemb.data.names import STRING_ID_TYPE, Names
from graphemb.io.convert.matrices import as_numpy
from graphemb.io.edges import Edges
from graphemb.io.naming import pack_names
from graphemb.io.schema import endpoints
from graphemb.io.schema.columns import ColumnChoice, are_undirected, validate_not_timestamps
from graphemb.io.schema.heuristics import SAMPLE_ROWS
from graphemb.io.spelling import format_option


def _as_array(values: Any) -> pa.Array:
    """Converts `values` to Arrow. Python objects become strings unless all ints or floats."""
    if isinstance(values, list) or getattr(values, "dtype", None) == np.dtype(object):
        values = list(values)
        value_types = set(map(type, values)) - {type(None)}
        is_integral = all(issubclass(k, int | np.integer) and k is not bool for k in value_types)
        if is_integral and all(value is None or abs(value) < 2**63 for value in values):
            return pa.array([None if v is None else int(v) for v in values], pa.int64())
        if not all(issubclass(value_type, float | np.floating) for value_type in value_types):
            values = [None if is_missing(value) else str(value) for value in values]
    array = values if isinstance(values, pa.ChunkedArray) else pa.array(values, from_pandas=True)
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _as_non_null_array(values: Any, column_name: str) -> pa.Array:
    array = _as_array(values)
    if array.null_count:
        row = pc.index(array.is_null(), True).as_py()
        raise ValueError(f"row {row}: the column {column_name!r} has no value")
    return array


def _convert_ids(array: pa.Array) -> tuple[pa.Array, str]:
    """Returns ids and their type. Integral floats, as pandas leaves after NaN, become integers."""
    if pa.types.is_floating(array.type):
        values = array.to_numpy()
        if (np.abs(values) < 2**53).all() and not (values % 1).any():
            array = pa.array(values.astype(np.int64))
    if not pa.types.is_integer(array.type):
        return array, STRING_ID_TYPE
    return array, "uint64" if array.type == pa.uint64() else "int64"


def _sample_rows(columns: Sequence[Any]) -> list[list[str]]:
    samples = [getattr(values, "iloc", values)[:SAMPLE_ROWS] for values in columns]
    lists = [
        sample.to_pylist() if isinstance(sample, pa.ChunkedArray) else sample for sample in samples
    ]
    return [["" if v is None else str(v) for v in row] for row in zip(*lists, strict=True)]


def convert_table(
    column_names: Sequence[Any], columns: Sequence[Any], choice: ColumnChoice
) -> Edges:
    """Infers the role of each of `columns`, and converts them to edges."""
    warnings: list[str] = []
    column_names = [str(column_name) for column_name in column_names]
    source, target, weight, direction, is_assumed = choice.among(
        column_names, _sample_rows(columns), warnings
    )
    id_columns, id_types = zip(
        *(
            _convert_ids(_as_non_null_array(columns[index], column_names[index]))
            for index in (source, target)
        ),
        strict=True,
    )
    weights = None
    if weight is not None:
        try:
            weights = (
                _as_non_null_array(columns[weight], column_names[weight])
                .cast(pa.float64(), False)
                .to_numpy()
            )
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise ValueError(
                f"the weights in the column {column_names[weight]!r} are not all numbers; "
                f"ignore them with {format_option('weighted', False)}"
            ) from None
        if is_assumed:
            validate_not_timestamps(weights)
    if id_types == ("int64", "int64") and min(pc.min(ids).as_py() or 0 for ids in id_columns) >= 0:
        packed = np.stack([ids.to_numpy() for ids in id_columns], 1, dtype=np.int64).ravel()
    else:
        packed = pack_names(
            endpoints.interleave(*(ids.cast(pa.large_string()) for ids in id_columns))
        )
    edges = endpoints.edges_of_ends([packed], weights, warnings)
    common_id_type = id_types[0] if id_types[0] == id_types[1] else STRING_ID_TYPE
    edges.names = Names(endpoints.names_of(edges).array, (), [common_id_type])
    endpoints.settle_types(
        edges, choice.types, (column_names[source], column_names[target]), id_types
    )
    if direction is not None:
        directions = _as_array(columns[direction]).cast(pa.large_string()).fill_null("")
        edges.add_reverse_arcs(are_undirected(directions))
    return edges


def convert_pairs(pairs: Sequence[Sequence[Any]], choice: ColumnChoice) -> Edges:
    """Converts `(source, target)` tuples, with an optional weight or NetworkX attribute dict."""
    if (widths := set(map(len, pairs))) not in ({2}, {3}):
        raise ValueError(
            f"every edge is (source, target), or every one (source, target, weight); "
            f"these have {' and '.join(map(str, sorted(widths)))} entries"
        )
    columns: list[Any] = [list(column) for column in zip(*pairs, strict=True)]
    if len(columns) == 3 and all(isinstance(last_field, Mapping) for last_field in columns[2]):
        key, attributes = choice.weight or "weight", columns.pop()
        if any(key in entry for entry in attributes):
            columns.append([entry.get(key, 1) for entry in attributes])
    elif choice.weight is not None:
        columns[2:] = [as_numpy(choice.weight)]
        if columns[2].shape != (len(pairs),):
            raise ValueError(f"weight must be [{len(pairs)}], not {list(columns[2].shape)}")
    weighted = True if choice.weight is not None and choice.weighted is None else choice.weighted
    choice = replace(choice, weight=None, weighted=weighted)
    return convert_table(range(len(columns)), columns, choice)
