"""The text and binary formats of word2vec."""

import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from graphemb.ops.text import write_rows
from graphemb.storage.vectors.metadata import (
    UNKNOWN_METADATA,
    VectorMetadata,
    decode_from_numbers,
    decode_trailer,
    encode_in_number,
    encode_trailer,
)
from graphemb.storage.vectors.records import (
    RowBlocks,
    StoredVectors,
    VectorHeader,
    make_stored_names,
)

_NEEDS_QUOTES = r'^$|^"|[\s\p{Z}\x00-\x1f\x85]'
_PACKAGE_DIRECTORY = str(Path(__file__).parents[2])


def quote_names(names: pa.Array) -> pa.Array:
    """Returns `names` as single tokens. One with whitespace becomes an escaped JSON string."""
    needs_quotes = pc.match_substring_regex(names, _NEEDS_QUOTES)
    quoted = [
        re.sub(r"\s", lambda space: f"\\u{ord(space[0]):04x}", json.dumps(name, ensure_ascii=False))
        for name in names.filter(needs_quotes).to_pylist()
    ]
    return pc.replace_with_mask(names, needs_quotes, pa.array(quoted, names.type))


def _unquote_name(token: str) -> str:
    try:
        return json.loads(token) if token.startswith('"') else token
    except ValueError:
        return token  # a literal name that starts with a quote


def write_text_rows(
    file: IO[bytes], tokens: list[str], rows: Tensor, metadata: VectorMetadata
) -> None:
    """Writes `word y1 ... yd` lines, with `metadata` encoded in the first number."""
    if metadata != UNKNOWN_METADATA:
        first_number, *other_numbers = rows[0].numpy()
        fields = [
            tokens[0],
            encode_in_number(float(first_number), metadata),
            *map(str, other_numbers),
        ]
        file.write(f"{' '.join(fields)}\n".encode())
        tokens, rows = tokens[1:], rows[1:]
    write_rows(file, tokens, rows)


def write_word2vec(
    file: IO[bytes], header: VectorHeader, blocks: RowBlocks, *, binary: bool = False
) -> None:
    names, dim, metadata = header
    first_quoted = pc.index(pc.match_substring_regex(names.array, _NEEDS_QUOTES), True).as_py()
    if first_quoted >= 0:
        warnings.warn(
            f"word2vec files cannot hold names such as {names.array[first_quoted].as_py()!r}, so "
            "they are quoted. graphemb.read_embedding restores them; for other readers use .csv, "
            ".npz or .parquet",
            stacklevel=4,
        )
    file.write(f"{len(names.array)} {dim}\n".encode())
    for index, (block_names, rows) in enumerate(blocks):
        tokens = (quote_names(block_names) if first_quoted >= 0 else block_names).to_pylist()
        if binary:
            pairs = zip(tokens, rows.numpy().astype("<f4", copy=False), strict=True)
            file.write(b"".join(b"%b %b\n" % (token.encode(), row.data) for token, row in pairs))
        else:
            write_text_rows(file, tokens, rows, metadata if index == 0 else UNKNOWN_METADATA)
    if binary:
        file.write(encode_trailer(metadata))


def _parse_shape(line: str) -> tuple[int, int]:
    match = re.fullmatch(r"\ufeff?\s*(\d+)\s+(\d+)\s*", line[:100])
    if match is None:
        raise ValueError("line 1 should give the number of vectors and their dimension")
    return int(match[1]), int(match[2])


def _make_count_error(expected_count: int, actual_count: int) -> ValueError:
    cause = "; it was cut short" if actual_count < expected_count else ""
    return ValueError(
        f"line 1 promises {expected_count} vectors, and there are {actual_count}{cause}"
    )


def _is_last_number_truncated(rows: pa.Array) -> bool:
    """Whether the last number is shorter than the preceding ones, which suggests truncation."""
    *other_numbers, last = pc.binary_length(pc.list_slice(rows[-8:], 1).flatten()).to_pylist() or [
        0
    ]
    return len(other_numbers) > 2 and min(other_numbers) > max(last, 3)


def warn_if_unterminated(text: str) -> None:
    """Warns if `text` ends in a number without a line break, the only sign of its truncation."""
    if last_number := re.search(r"[-+.\deE]+\Z", text[-100:]):
        warnings.warn(
            f"the file of vectors has no final line break, so its last number, {last_number[0]}, "
            "may have been cut short; if the file is complete, append a line break",
            skip_file_prefixes=(_PACKAGE_DIRECTORY,),
        )


def read_word2vec_text(texts: Iterator[str]) -> StoredVectors:
    """Parses a word2vec text file, given as blocks of whole lines."""
    first_line, _, text = next(texts, "").partition("\n")
    count, dim = _parse_shape(first_line)
    names: list[str] = []
    metadata, last_text = UNKNOWN_METADATA, ""
    blocks = [np.empty((0, dim), np.float32)]
    while text or (text := next(texts, "")):
        lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
        trimmed = pc.ascii_trim_whitespace(lines)
        rows = pc.ascii_split_whitespace(trimmed.filter(pc.not_equal(trimmed, "")))
        invalid_row = pc.index(pc.not_equal(pc.list_value_length(rows), dim + 1), True).as_py()
        if not text.endswith("\n") and len(rows):
            complete_count = len(names) + len(rows)
            if invalid_row >= 0 or _is_last_number_truncated(rows):
                complete_count -= 1
            if complete_count < count:
                raise _make_count_error(count, complete_count)
        if invalid_row >= 0:
            raise ValueError(
                f"vector {len(names) + invalid_row + 1} is not a name and {dim} numbers"
            )
        names += [_unquote_name(token) for token in pc.list_element(rows, 0).to_pylist()]
        values = pc.list_slice(rows, 1).flatten()
        blocks.append(values.cast(pa.float32()).to_numpy().reshape(-1, dim))
        metadata = decode_from_numbers(text) if metadata == UNKNOWN_METADATA else metadata
        last_text, text = text, ""
    if len(names) != count:
        raise _make_count_error(count, len(names))
    warn_if_unterminated(last_text)
    return StoredVectors(make_stored_names(names), np.concatenate(blocks), metadata)


def read_word2vec_binary(file: IO[bytes]) -> StoredVectors:
    count, dim = _parse_shape(file.readline(100).decode(errors="replace"))
    data = file.read()
    matrix = np.empty((min(count, len(data) // (4 * dim + 2)), dim), np.float32)
    names, position = [], 0
    for row in matrix:
        space = data.find(b" ", position)
        if space < 0 or space + 1 + 4 * dim > len(data):
            break
        names.append(_unquote_name(data[position:space].lstrip(b"\n").decode()))
        row[:] = np.frombuffer(data, "<f4", dim, space + 1)
        position = space + 1 + 4 * dim
    if len(names) != count:
        raise _make_count_error(count, len(names))
    return StoredVectors(make_stored_names(names), matrix, decode_trailer(data[position:]))
