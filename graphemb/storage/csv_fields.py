"""Writes CSV and TSV fields, escaped against formula injection in spreadsheets."""

from collections.abc import Sequence
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

DELIMITERS = {".csv": ",", ".tsv": "\t"}

# Leading apostrophes match too, which makes the escape reversible.
FORMULA_PREFIX = r"'*[=+\-@\t\r]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_NEEDS_QUOTES = r"""^$|^[\s\p{Z}#%'\x{feff}]|[\s\p{Z}]$|[",;|\t\r\n]"""


def _make_scalar(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())


def format_fields(column: pa.Array) -> pa.Array:
    """Formats `column` as fields: text is quoted where needed, and formulas are escaped.

    >>> format_fields(pa.array(["oak", "-7", "=1+1", "Fox, Red"])).to_pylist()
    ['oak', '-7', '"\\'=1+1"', '"Fox, Red"']
    """
    fields = column.cast(pa.large_string()).fill_null("")
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return fields
    is_formula = pc.and_not(
        pc.match_substring_regex(fields, f"^{FORMULA_PREFIX}"),
        pc.match_substring_regex(fields, _NUMBER),
    )
    fields = pc.if_else(is_formula, pc.binary_replace_slice(fields, 0, 0, "'"), fields)
    escaped = pc.replace_substring(fields, '"', '""')
    quoted = pc.binary_join_element_wise(
        _make_scalar('"'), escaped, _make_scalar('"'), _make_scalar("")
    )
    return pc.if_else(pc.match_substring_regex(fields, _NEEDS_QUOTES), quoted, fields)


def unescape_formulas(texts: pa.Array) -> pa.Array:
    """Removes the apostrophe that `format_fields` puts before a formula."""
    return pc.replace_substring_regex(texts, f"^'({FORMULA_PREFIX})", r"\1", max_replacements=1)


def write_fields(file: IO[bytes], columns: Sequence[pa.Array], delimiter: str) -> None:
    """Writes a line for each row of `columns`."""
    lines = pc.binary_join_element_wise(*map(format_fields, columns), _make_scalar(delimiter))
    file.write("\n".join([*lines.to_pylist(), ""]).encode())


def write_delimited(file: IO[bytes], table: pa.Table, delimiter: str) -> None:
    """Writes the header and the rows of `table`."""
    write_fields(file, [pa.array([column_name]) for column_name in table.column_names], delimiter)
    for batch in table.to_batches(2**16):
        write_fields(file, batch.columns, delimiter)
