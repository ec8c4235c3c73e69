"""A fast path for blocks of text that contain only integers."""

import re

import numpy as np
import pyarrow as pa
from pyarrow import csv

_ZERO = ord("0")


def parse_integer_columns(text: str, delimiter: str | None, width: int) -> list[np.ndarray] | None:
    """Returns `width` int64 columns, or None unless all fields are canonical decimals < 10**18."""
    separator = delimiter or ("\t" if "\t" in text else " ")
    if separator not in (*" \t,;|",) or not re.fullmatch(f"[0-9\n{separator}]+", text[:256]):
        return None
    # An Arrow-owned buffer, which Arrow's threads can release without the GIL.
    buffer = pa.array([f"\n{text}\n"], pa.large_binary()).buffers()[2]
    codes = np.frombuffer(buffer, np.uint8)
    is_digit = codes - np.uint8(_ZERO) < 10
    is_plain = (is_digit | (codes == ord(separator)) | (codes == ord("\n"))).all()
    if not is_plain or (~is_digit[:-2] & (codes[1:-1] == _ZERO) & is_digit[2:]).any():
        return None
    column_names = [str(index) for index in range(width)]
    try:
        table = csv.read_csv(
            pa.BufferReader(buffer),
            csv.ReadOptions(use_threads=False, block_size=len(codes), column_names=column_names),
            csv.ParseOptions(delimiter=separator, quote_char=False),
            csv.ConvertOptions(
                column_types=dict.fromkeys(column_names, pa.int64()), null_values=[]
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.to_numpy() for column in table.columns]
    return columns if all(column.max(initial=0) < 10**18 for column in columns) else None
