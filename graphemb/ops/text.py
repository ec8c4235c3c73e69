"""Native factorization of strings and formatting of vectors."""

from collections.abc import Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from graphemb.ops.extension import _C


def write_rows(file: IO[bytes], names: list[str], rows: Tensor) -> None:
    """Write lines of `name y1 ... yd`, with the fewest digits that round-trip in float32."""
    _C.write_rows(file, names, rows.to("cpu", torch.float32).contiguous(), torch.get_num_threads())


def factorize_strings(columns: Sequence[pa.Array]) -> tuple[pa.Array, list[np.ndarray]]:
    """Return the distinct strings in order of first appearance, and each column's int32 codes."""
    arrays = [column.cast(pa.large_string()) for column in columns]
    codes = [torch.empty(len(array), dtype=torch.int32, device="cpu") for array in arrays]
    offsets, text = _C.factorize_strings(
        [
            (
                array.buffers()[1].address + 8 * array.offset,
                array.buffers()[2].address,
                column_codes,
            )
            for array, column_codes in zip(arrays, codes, strict=True)
            if len(array)
        ]
    )
    buffers = pa.py_buffer(offsets), pa.py_buffer(text)
    distinct = pa.LargeStringArray.from_buffers(len(offsets) // 8 - 1, *buffers)
    return distinct, [column_codes.numpy() for column_codes in codes]
