"""Files of named vectors: word2vec text and binary, CSV and TSV, NumPy's .npz, and Parquet."""

import csv
import io
import re
import zipfile
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import IO, NamedTuple

import numpy as np
import torch

from graphemb.storage.csv_fields import DELIMITERS
from graphemb.storage.files import PathLike, get_format_suffix, open_output
from graphemb.storage.sources import open_input, read_text_blocks
from graphemb.storage.vectors.delimited import read_csv_vectors, write_csv_vectors
from graphemb.storage.vectors.metadata import VectorMetadata
from graphemb.storage.vectors.npz import read_npz_vectors, write_npz_vectors
from graphemb.storage.vectors.parquet import read_parquet_vectors, write_parquet_vectors
from graphemb.storage.vectors.records import (
    RowBlocks,
    RowNames,
    RowSource,
    StoredVectors,
    VectorHeader,
)
from graphemb.storage.vectors.word2vec import (
    read_word2vec_binary,
    read_word2vec_text,
    write_word2vec,
)

_VALUES_PER_BLOCK = 2**21


def _read_text(file: IO[bytes]) -> StoredVectors:
    """Reads word2vec text, or CSV or TSV from a pipe, which has no suffix to identify it."""
    texts = read_text_blocks(file, "utf-8")
    first_text = next(texts, "")
    if re.match(r"\ufeff?name[,\t]x0\b", first_text):
        content = io.BytesIO("".join([first_text, *texts]).encode())
        delimiter = "," if "," in first_text.partition("\n")[0] else "\t"
        return read_csv_vectors(content, delimiter=delimiter)
    return read_word2vec_text(chain([first_text], texts))


class _VectorFormat(NamedTuple):
    suffix: str
    write: Callable[[IO[bytes], VectorHeader, RowBlocks], None]
    read: Callable[[IO[bytes]], StoredVectors]


_FORMATS = {
    "text": _VectorFormat(".txt", write_word2vec, _read_text),
    "binary": _VectorFormat(".bin", partial(write_word2vec, binary=True), read_word2vec_binary),
    "npz": _VectorFormat(".npz", write_npz_vectors, read_npz_vectors),
    "parquet": _VectorFormat(".parquet", write_parquet_vectors, read_parquet_vectors),
} | {
    suffix[1:]: _VectorFormat(
        suffix,
        partial(write_csv_vectors, delimiter=delimiter),
        partial(read_csv_vectors, delimiter=delimiter),
    )
    for suffix, delimiter in DELIMITERS.items()
}


def _resolve_format(path: PathLike, format: str | None) -> str:
    if format is not None and format not in _FORMATS:
        raise ValueError(f"format must be one of {', '.join(_FORMATS)}, not {format!r}")
    by_suffix = {entry.suffix: name for name, entry in _FORMATS.items()}
    return format or by_suffix.get(get_format_suffix(path), "text")


def write_vectors(
    path: PathLike,
    names: RowNames,
    dim: int,
    source: RowSource,
    format: str | None = None,
    *,
    purpose: str | None = None,
    halves: bool | None = None,
    is_supervised: bool = False,
) -> None:
    """Writes [len(names), dim] vectors, fetching them in blocks with `source(begin, end)`.

    `format` and the metadata are as for `Embedding.save`. Raises ValueError for NaN or infinity.
    """

    def generate_blocks() -> RowBlocks:
        count, block_rows = len(names.array), max(1, _VALUES_PER_BLOCK // dim)
        for begin in range(0, count, block_rows):
            rows = source(begin, min(count, begin + block_rows)).to("cpu", torch.float32)
            if not np.isfinite(rows.numpy()).all():
                raise ValueError(
                    f"{path} was not written: the vectors hold NaN or infinity; "
                    "if training diverged, lower the learning rate (lr)"
                )
            yield names.array[begin : begin + block_rows], rows.contiguous()

    write = _FORMATS[_resolve_format(path, format)].write
    header = VectorHeader(names, dim, VectorMetadata(purpose, halves, is_supervised))
    with open_output(path) as file:
        write(file, header, generate_blocks())


def read_vectors(path: PathLike, format: str | None = None) -> StoredVectors:
    """Reads names, matrix and metadata. `format` defaults to that of the suffix of `path`."""
    format = _resolve_format(path, format)
    with open_input(path, seekable=format in ("npz", "parquet")) as file:
        try:
            return _FORMATS[format].read(file)
        except (ValueError, KeyError, csv.Error, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a {format} file of vectors: {error}") from None
