"""Label files: delimited text, .mat and .npz."""

import logging
import re
from typing import Any

import pyarrow as pa
import scipy.sparse as sp

from graphemb.data.categories import Categories
from graphemb.data.names import validate_type_name
from graphemb.io.formats import arrays
from graphemb.io.formats.text.file import TextFile
from graphemb.io.formats.text.header import find_preamble
from graphemb.io.formats.text.rows import Rows
from graphemb.io.schema import heuristics, keywords
from graphemb.io.spelling import (
    format_fields_preview,
    format_option,
    prefix_errors,
    wrap_parser_errors,
)
from graphemb.storage.files import PathLike, get_format_suffix
from graphemb.storage.sources import open_input, resolve_single_file

logger = logging.getLogger("graphemb")


def _select_label_array(variables: Any, label: str | int | None) -> Any:
    column_names = list(variables)
    if label is None:
        if (matrix := arrays.get_npz_matrix(variables, "labels")) is not None:
            return matrix
        label = (
            "labels"
            if "labels" in column_names
            else keywords.guess_column(column_names, keywords.LABEL_WORDS)
        )
    index = keywords.find_column(column_names, "group" if label is None else label, "label")
    return variables[column_names[index]]


def _read_array_labels(path: PathLike, label: str | int | None) -> dict[str, list[str]]:
    suffix = get_format_suffix(path)[1:]
    with open_input(path, seekable=True) as file, wrap_parser_errors(path, suffix):
        variables: Any = arrays.load_matlab(file) if suffix == "mat" else arrays.load_npz(file)
        matrix = _select_label_array(variables, label)
    if not sp.issparse(matrix) and matrix.size == max(matrix.shape):
        texts = Categories.from_values(matrix.ravel().tolist()).tolist()
        return {str(row): [text] for row, text in enumerate(texts) if text}
    lists = sp.lil_array(matrix != 0).rows
    return {
        str(row): [str(column) for column in values] for row, values in enumerate(lists) if values
    }


def _infer_label_columns(
    column_names: list[str], label: str | int | None
) -> tuple[int, list[int] | None]:
    """Returns the node column and the label columns; None means all following columns."""
    named_columns = [
        index
        for index, column_name in enumerate(column_names)
        if not keywords.is_index(column_name)
    ]
    if len(named_columns) < 2:
        return 0, [label] if isinstance(label, int) else None
    label_column = None if label is None else keywords.find_column(column_names, label, "label")
    node_column = keywords.guess_column(column_names, keywords.ID_WORDS, [label_column])
    if node_column is None:
        node_column = next(index for index in named_columns if index != label_column)
    other_columns = [index for index in named_columns if index != node_column]
    if label_column is not None:
        return node_column, [label_column]
    if len(other_columns) == 1:
        # Under `node,labels` a row may have more labels than columns.
        return node_column, None if (node_column, len(column_names)) == (0, 2) else other_columns
    label_columns = [
        index
        for index in other_columns
        if keywords.is_named(column_names[index], keywords.LABEL_WORDS)
    ]
    if len({re.sub(r"[\W\d_]", "", column_names[index]).lower() for index in label_columns}) == 1:
        return node_column, label_columns
    raise ValueError(
        f"choose one of the columns {format_fields_preview(column_names)} with "
        f"{format_option('label')}"
    )


def _read_text_labels(
    file: TextFile, label: str | int | None, header: bool | None
) -> dict[str, list[str]]:
    preamble = find_preamble(file, header, [label] if isinstance(label, str) else [], ragged=True)
    column_names = preamble.columns or []
    with prefix_errors(file.path):
        node_column, columns = _infer_label_columns(column_names, label)

    def parse_block(rows: Rows) -> list[list[str]]:
        rows.get_column(node_column, "node")
        return rows.to_lists()

    rows = [row for block in preamble.map(parse_block) for row in block if row != column_names]
    names = pa.array([row[node_column] for row in rows], pa.large_string())
    preamble.check_comments(names)
    if any(map(len, preamble.doubted)):
        logger.warning("%s: %s", file.path, preamble.warnings[-1])
    labels: dict[str, dict[str, None]] = {}
    for name, row in zip((heuristics.whole_numbers(names) or names).to_pylist(), rows, strict=True):
        fields = (
            row[1:] if columns is None else [row[index] for index in columns if index < len(row)]
        )
        if any(fields):
            labels.setdefault(name, {}).update(dict.fromkeys(filter(None, fields)))
    if not labels:
        raise ValueError(f"{file.path} has no labels: a line should be `node label [label ...]`")
    return {name: list(values) for name, values in labels.items()}


def read_labels(
    path: PathLike,
    *,
    label: str | int | None = None,
    type: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    comments: bool | None = None,
    encoding: str | None = None,
) -> dict[str, list[str]]:
    """Reads node labels from lines of `node label [label ...]`, or from a .mat or .npz file.

    Args:
        path: a file, a pipe, or "-" for standard input. A node may have several lines.
        label: the label column or array, by name or index; by default inferred from the names.
        type: the node type that the file describes, so that `7` becomes `paper:7`.
        header, delimiter, comments, encoding: as for `read_graph`.

    Returns:
        The distinct labels of each node that has any, by node name.

    Raises:
        ValueError: if the file has no labels, or its label column is ambiguous.

    >>> _ = Path("labels.csv").write_text("id,class\\noak,tree\\nivy,vine\\n")
    >>> read_labels("labels.csv")
    {'oak': ['tree'], 'ivy': ['vine']}
    """
    with resolve_single_file(path) as member:
        if get_format_suffix(member) in (".mat", ".npz"):
            labels = _read_array_labels(member, label)
        else:
            file = TextFile(member, delimiter, encoding, comments, sheets={"label", "node"})
            labels = _read_text_labels(file, label, header)
    prefix = "" if type is None else f"{validate_type_name(type)}:"
    if all(name.startswith(prefix) for name in labels):
        return labels
    return {prefix + name: values for name, values in labels.items()}
