"""Vectors as CSV or TSV: a column of names, then one column for each dimension."""

import csv
import io
import re
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphemb.storage.csv_fields import format_fields, unescape_formulas
from graphemb.storage.sources import read_text_blocks
from graphemb.storage.vectors.metadata import UNKNOWN_METADATA, decode_from_numbers
from graphemb.storage.vectors.records import (
    RowBlocks,
    StoredVectors,
    VectorHeader,
    make_stored_names,
)
from graphemb.storage.vectors.word2vec import (
    read_word2vec_text,
    warn_if_unterminated,
    write_text_rows,
)


def write_csv_vectors(
    file: IO[bytes], header: VectorHeader, blocks: RowBlocks, *, delimiter: str
) -> None:
    _, dim, metadata = header
    file.write(f"{delimiter.join(['name', *(f'x{column}' for column in range(dim))])}\n".encode())
    for index, (names, rows) in enumerate(blocks):
        numbers = io.BytesIO()
        write_text_rows(
            numbers, [""] * len(rows), rows, metadata if index == 0 else UNKNOWN_METADATA
        )
        lines = numbers.getvalue().replace(b" ", delimiter.encode()).splitlines(keepends=True)
        pairs = zip(format_fields(names).to_pylist(), lines, strict=True)
        file.write(b"".join(name.encode() + line for name, line in pairs))


def read_csv_vectors(file: IO[bytes], *, delimiter: str) -> StoredVectors:
    from pyarrow import csv as arrow_csv

    content = "".join(read_text_blocks(file, "utf-8-sig", newline="")).lstrip("\r\n")
    first_line = re.split(r"[\r\n]", content[: 2**20], maxsplit=1)[0]
    if re.fullmatch(r"\d+ \d+", first_line):  # earlier versions wrote word2vec under any suffix
        return read_word2vec_text(read_text_blocks(io.BytesIO(content.encode()), "utf-8"))
    delimiter = max(f"{delimiter};\t,", key=first_line.count)
    column_names = next(csv.reader([first_line], delimiter=delimiter), [])
    if len(column_names) < 2:
        raise ValueError("line 1 should name a column of names and then those of numbers")
    is_unnamed = len(column_names) > 3 and column_names == [
        str(index) for index in range(len(column_names))
    ]
    if is_unnamed or column_names[:2] == ["x0", "x1"]:
        raise ValueError(
            f"its first column must hold the names, but its title is {column_names[0]!r}"
        )
    numbers = [
        column_name
        for column_name in column_names[1:]
        if re.fullmatch(r"[-+.\d][-+.,\deE]*", column_name)
    ]
    # pandas names unnamed columns 0, 1, ... The vector (0, 1) is plausible; (0, 1, 2) is not.
    is_range_header = column_names[1:] == [str(column) for column in range(len(column_names) - 1)]
    is_range_header &= len(column_names) > 3 or column_names[0] in ("", "name", "node", "id")
    has_header = len(numbers) < len(column_names) - 1 or is_range_header
    # Spreadsheets in locales with a decimal comma separate fields with semicolons or tabs.
    has_decimal_comma = re.search(r"[;\t]-?\d+,\d+([eE][-+]?\d+)?[;\t\r\n]", content[: 2**16])
    decimal_point = "," if delimiter != "," and has_decimal_comma else "."
    column_types = {
        str(column): pa.float32() if column else pa.large_string()
        for column in range(len(column_names))
    }
    table = arrow_csv.read_csv(
        pa.BufferReader(content.encode()),
        arrow_csv.ReadOptions(
            skip_rows=1 if has_header else 0, column_names=list(column_types), block_size=2**24
        ),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        ),
        arrow_csv.ConvertOptions(
            column_types=column_types, null_values=[""], decimal_point=decimal_point
        ),
    )
    # A trailing delimiter adds an unnamed, empty column.
    value_columns = table.columns[1:] if column_names[-1] else table.columns[1:-1]
    matrix = np.stack([column.to_numpy() for column in value_columns], 1)
    is_row = ~np.isnan(matrix).all(1) | (pc.binary_length(table[0]).to_numpy() > 0)
    if np.isnan(matrix := matrix[is_row]).any():
        raise ValueError(f"vector {np.isnan(matrix).any(1).argmax() + 1} lacks a number")
    warn_if_unterminated(content)
    names = make_stored_names(unescape_formulas(table[0].filter(is_row)).to_pylist())
    return StoredVectors(names, matrix, decode_from_numbers(content))
