"""Dense adjacency matrices as text, with optional row and column names."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from graphemb.data.names import Names
from graphemb.io.convert.matrices import convert_matrix
from graphemb.io.edges import Edges, validate_weights
from graphemb.io.formats.text.file import TextFile
from graphemb.io.formats.text.header import CELLS_JUDGED, header_remedy
from graphemb.io.formats.text.rows import Rows, parse_numbers
from graphemb.io.schema import heuristics
from graphemb.io.schema.columns import ColumnChoice
from graphemb.io.schema.delimiter import PREAMBLE_ROWS
from graphemb.io.spelling import prefix_errors


def _contains_text(fields: list[str]) -> bool:
    return not heuristics.are_numbers([field for field in fields if field])


def _count_title_rows(rows: heuristics.Sample, has_empty_fields: bool) -> int:
    """Counts the leading non-numeric rows whose width differs from the matrix's."""
    for index, row in enumerate(rows[: min(PREAMBLE_ROWS, len(rows) - 1)]):
        max_width = max(map(len, rows[index + 1 :]))
        is_mismatch = len(row) < max(2, max_width - 1) or (
            len(row) > max_width and not has_empty_fields
        )
        if not (is_mismatch and row[0] and _contains_text(row)):
            return index
    return min(PREAMBLE_ROWS, len(rows) - 1)


def _is_corner_field(column_names: list[str], row_names: list[str], sample: Rows) -> bool:
    """Whether an empty first field is the corner of row and column names, rather than a zero."""
    if _contains_text(column_names) or _contains_text(row_names):
        return True
    are_ids = (
        len(set(filter(heuristics.is_count, ids))) == len(ids) for ids in (column_names, row_names)
    )
    if not row_names or not all(are_ids):
        return False
    if (
        sample[1:2].get_optional_column(1)[0].as_py() == ""
    ):  # as on the diagonal of a table of distances
        raise ValueError(
            f"{sample.get_location(0)}: this could name the columns; {header_remedy()}"
        )
    return True


def read_dense(file: TextFile, choice: ColumnChoice, header: bool | None) -> Edges:
    title_row_count = _count_title_rows(file.sample.to_lists(CELLS_JUDGED), bool(file.delimiter))
    sample = file.sample[title_row_count:]
    first_row, row_names = sample[:1].to_lists()[0], heuristics.column(sample[1:].to_lists(1), 0)
    max_width = int(sample.widths[1:].max(initial=0))
    # `widths` excludes trailing empty fields, so take the first row's width from `starts`.
    raw_width = int(np.diff(sample.starts[:2]).max(initial=len(first_row)))
    if header is None:
        is_corner = first_row[0] == "" and _is_corner_field(first_row[1:], row_names, sample)
        lacks_corner = (
            max_width == len(first_row) + 1 and all(first_row) and raw_width == len(first_row)
        )
        header = is_corner or _contains_text(first_row[1:]) or lacks_corner
    has_corner = (
        header
        and max_width <= len(first_row)
        and (
            first_row[0] == ""
            or _contains_text(row_names)
            or first_row[1 : len(row_names) + 1] == row_names
        )
    )
    header_fields = first_row[1:] if has_corner else first_row
    column_names = header_fields if header else None
    is_named = _contains_text(row_names) or bool(
        has_corner or (column_names and max_width == len(column_names) + 1)
    )
    name_column_count = 1 if is_named else 0
    has_empty_fields = not column_names and "" in first_row
    width = (
        len(column_names)
        if column_names
        else (raw_width if has_empty_fields else len(first_row)) - name_column_count
    )

    def parse_block(rows: Rows) -> tuple[list[str], sp.csr_array]:
        entry_counts = rows.widths - name_column_count
        rows.require_all(
            entry_counts <= width
            if (column_names or has_empty_fields) and file.delimiter
            else entry_counts == width,
            lambda index: f"{entry_counts[index]} entries where {width} are expected",
        )
        fields, row_indices = rows.flatten_fields(name_column_count)
        # A spreadsheet's empty cell is a zero.
        nonzero_indices = np.flatnonzero(
            pc.invert(pc.is_in(fields, pa.array(["", "0"], fields.type)))
        )
        column_indices = nonzero_indices - np.searchsorted(
            row_indices, row_indices[nonzero_indices]
        )
        values = parse_numbers(
            fields.take(nonzero_indices),
            lambda index: rows.get_location(row_indices[nonzero_indices[index]]),
            "entry",
        )
        if choice.reads_weights:
            validate_weights(
                values,
                lambda index: rows.get_location(row_indices[nonzero_indices[index]]),
                choice.negative,
            )
        block = sp.csr_array(
            (values, (row_indices[nonzero_indices], column_indices)), (len(rows), width)
        )
        block.eliminate_zeros()
        return rows.get_column(0, "name").to_pylist() if is_named else [], block

    def classify_comments(lines: pa.Array, _: np.ndarray) -> np.ndarray:
        lacks_separator = [line[1:2] not in " #%" for line in lines.to_pylist()]
        return lacks_separator & (
            file.count_fields(lines) > (1 if column_names and file.delimiter else width - 1)
        )

    if header:
        last_line = int(sample.line_numbers[0])
    else:
        last_line = int(file.sample.line_numbers[title_row_count - 1]) if title_row_count else 0
    names, blocks = zip(
        *file.map_blocks(parse_block, last_line, None if file.comments else classify_comments),
        strict=True,
    )
    matrix = sp.vstack(blocks, "csr")
    if has_empty_fields and not is_named and matrix.shape[0] != width:  # empty rows were skipped
        raise ValueError(f"{file.path} has blanks and no names, and is not square; write its zeros")
    # pandas writes 0, 1, ... above unnamed columns.
    if (
        not header
        and matrix.shape[0] == width + 1
        and first_row == [str(index) for index in range(width)]
    ):
        matrix = matrix[1:]
    with prefix_errors(file.path):
        rows = Names.from_values([name for block in names for name in block]) if is_named else None
        edges = convert_matrix(
            matrix, choice.types, 0, rows, Names.from_values(column_names) if column_names else None
        )
    edges.warnings += file.warnings
    return edges
