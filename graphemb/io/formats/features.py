"""Feature files: delimited text, JSON and matrix formats."""

import json
import re
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from graphemb.io.formats import arrays
from graphemb.io.formats.text.file import TextFile
from graphemb.io.formats.text.header import find_preamble
from graphemb.io.formats.text.rows import Rows, parse_numbers
from graphemb.io.schema import heuristics, keywords
from graphemb.io.spelling import wrap_parser_errors
from graphemb.storage.files import PathLike, get_format_suffix
from graphemb.storage.sources import MAX_MATRIX_EXPANSION_RATIO, open_input
from graphemb.storage.vectors.records import find_duplicate_name

_MATRIX_LOADERS = {
    ".npz": lambda file: arrays.load_npz_matrix(file, "attr")[0],
    ".npy": np.load,
    ".mtx": arrays.load_matrix_market,
}


def _read_text(file: TextFile) -> tuple[list[str], np.ndarray]:
    preamble = find_preamble(file, None)
    column_names = preamble.columns or []
    node_column = keywords.guess_column(column_names, {"id", "node", "name"}) or 0
    # A feature may be called "name", so a numeric column holds the ids only after an index column.
    if node_column and heuristics.are_numbers(heuristics.column(preamble.body, node_column)):
        node_column = 1 if node_column == 1 and keywords.is_index(column_names[0]) else 0
    first_column = 1 if node_column > 0 and keywords.is_index(column_names[0]) else 0
    columns = np.setdiff1d(np.arange(first_column, preamble.width), node_column)
    width = len(columns)
    if width < 1:
        raise ValueError(f"{file.path} has no features: a line should be `node f1 ... fn`")

    def parse_block(rows: Rows) -> tuple[pa.Array, np.ndarray]:
        rows.require_all(
            rows.widths == preamble.width,
            lambda index: (
                f"{rows.widths[index] - first_column - 1} features where {width} are expected"
            ),
        )
        fields = rows.fields.take((rows.starts[:, None] + columns).ravel())
        values = parse_numbers(
            fields, lambda index: rows.get_location(index // width), "feature"
        ).reshape(-1, width)
        is_finite = (np.abs(values) <= np.finfo(np.float32).max).all(1)
        rows.require_all(is_finite, lambda _: "a feature is not finite")
        return rows.get_column(node_column, "node"), values.astype(np.float32)

    blocks, values = zip(*preamble.map(parse_block), strict=True)
    names = pa.concat_arrays(blocks)
    preamble.check_comments(names)
    names = heuristics.whole_numbers(names) or names
    if (duplicate := find_duplicate_name(names)) is not None:
        raise ValueError(f"{file.path}: the node {duplicate!r} has more than one line")
    return names.to_pylist(), np.concatenate(values)


def _restore_integer(entry: Any) -> Any:
    return int(entry) if isinstance(entry, float) and entry.is_integer() else entry


def _convert_json_rows(rows: list[Any]) -> Any:
    """Converts rows that are lists of nonzero columns, {column: value} dicts, or dense vectors."""
    if not all(isinstance(row, list | dict) for row in rows):
        raise ValueError('it should be like {"node": [3, 17]}')
    if len(set(map(len, rows))) > 1:  # ragged rows list columns, so 3.0 is column 3
        rows = [row if isinstance(row, dict) else list(map(_restore_integer, row)) for row in rows]
    entries = list(chain.from_iterable(rows))
    if len({isinstance(entry, str) for entry in entries}) > 1:
        raise ValueError("its rows mix words and numbers")
    if all(isinstance(row, list) for row in rows):
        are_columns = all(isinstance(e, str) or (type(e) is int and e >= 0) for e in entries)
        duplicate_row_count = sum(len(set(row)) < len(row) for row in rows)
        is_rectangular = len(set(map(len, rows))) == 1 and not any(
            isinstance(e, str) for e in entries
        )
        is_binary = set(entries) == {0, 1} and len(rows[0]) > 1
        if not are_columns or (
            is_rectangular and (is_binary or 2 * duplicate_row_count > len(rows))
        ):
            if not is_rectangular:
                raise ValueError("its rows are neither columns from 0 nor vectors of one length")
            return np.array(rows, np.float32)
    rows = [row if isinstance(row, dict) else dict.fromkeys(row, 1) for row in rows]
    keys = [str(key) for row in rows for key in row]
    is_numbered = all(map(heuristics.is_count, keys))
    columns = np.array(keys, np.int64) if is_numbered else np.unique(keys, return_inverse=True)[1]
    values = np.array([value for row in rows for value in row.values()], np.float32)
    row_indices = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    return sp.coo_array(
        (values, (row_indices, columns)), (len(rows), int(columns.max(initial=0)) + 1)
    )


def read_features(
    path: PathLike, encoding: str | None, comments: bool | None
) -> tuple[list[str] | None, Any]:
    """Returns the node names, or None if the file has none, and the feature matrix."""
    suffix = get_format_suffix(path)
    if suffix in _MATRIX_LOADERS:
        with (
            open_input(path, seekable=True, ratio=MAX_MATRIX_EXPANSION_RATIO) as file,
            wrap_parser_errors(path, suffix[1:]),
        ):
            return None, _MATRIX_LOADERS[suffix](file)
    if suffix == ".json":  # often a single line longer than `MAX_LINE_LENGTH`
        with open_input(path) as file:
            text = file.read().decode(encoding or "utf-8-sig")
    else:
        table = TextFile(path, None, encoding, comments, is_matrix=True, sheets={"feature", "node"})
        if not re.match(r'\s*\{\s*"', table.head):
            return _read_text(table)
        text = table.read_whole_text()
    with wrap_parser_errors(path, "JSON"):
        rows = dict(json.loads(text))
        return list(rows), _convert_json_rows(list(rows.values()))
