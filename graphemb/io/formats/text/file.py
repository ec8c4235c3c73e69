"""Tokenizes delimited text with Arrow, one block of lines at a time."""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from graphemb.io.formats.text.rows import Rows
from graphemb.io.formats.text.spreadsheet import convert_sheet_to_csv
from graphemb.io.schema.delimiter import choose_delimiter
from graphemb.io.schema.heuristics import SAMPLE_ROWS
from graphemb.io.spelling import format_option
from graphemb.storage.csv_fields import FORMULA_PREFIX
from graphemb.storage.files import PathLike, get_format_suffix
from graphemb.storage.sources import (
    MAX_EXPANSION_RATIO,
    MAX_MATRIX_EXPANSION_RATIO,
    LineTooLongError,
    open_input,
    read_text_blocks,
)

# Maps lines that start with a comment prefix, and their line numbers, to a mask of the data lines.
type CommentClassifier = Callable[[pa.Array, np.ndarray], np.ndarray]

_HEAD_CHARACTERS, _MAX_SAMPLE_CHARACTERS, _MAX_SAMPLE_LINE_LENGTH = 2**14, 2**19, 2**12
# NetworkX ends a line with the edge's attributes, as a Python dict.
_ANY_DICT = r"([\s,;])\{(?:['\"].*)?\}$"
_WEIGHT_DICT = r"([\s,;])\{(?:.*?, )??['\"]weight['\"]: (?:np\.\w+\()?([^,})]+).*\}$"


def _as_numpy(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


def _trim_whitespace(strings: pa.Array, source: str) -> pa.Array:
    return (pc.ascii_trim_whitespace if source.isascii() else pc.utf8_trim_whitespace)(strings)


class TextFile:
    """A delimited text file or a workbook's sheet. It is read once, so it may be a pipe.

    Blank lines, and lines that start with one of `comment_prefixes`, are skipped.
    """

    def __init__(
        self,
        path: PathLike,
        delimiter: str | None = None,
        encoding: str | None = None,
        comments: bool | None = None,
        *,
        is_matrix: bool = False,
        is_workbook: bool = False,
        sheets: Collection[str] = (),
    ) -> None:
        if delimiter is not None and (not delimiter or set(delimiter) & set('"\r\n')):
            raise ValueError(
                f"{delimiter!r} cannot be a delimiter: it must be non-empty, without quotes or "
                "line breaks"
            )
        self.path, self.encoding = path, encoding or "utf-8-sig"
        self.comments, self.comment_prefixes = comments, "" if comments is False else "#%"
        self.warnings: list[str] = []
        self.is_workbook = is_workbook or get_format_suffix(path) == ".xlsx"
        if self.is_workbook:
            self.encoding, delimiter = "utf-8", ","
        ratio = MAX_MATRIX_EXPANSION_RATIO if is_matrix else MAX_EXPANSION_RATIO
        self._remaining_blocks = self._read_blocks(ratio, sheets if self.is_workbook else None)
        self.head, self._sample_text = self._read_head()
        self.first_line = self.head[:_HEAD_CHARACTERS].lstrip().partition("\n")[0]
        lines = self._split_lines(1, self._sample_text)[0][:SAMPLE_ROWS]
        if len(lines) == 0:
            hint = f", which {format_option('comments', False)} reads as data"
            raise ValueError(
                f"{path} is empty, or holds only comments{hint if self.head.strip() else ''}"
            )
        plain = pc.replace_substring_regex(pc.utf8_rtrim_whitespace(lines), _ANY_DICT, r"\11")
        self.has_dicts = not plain.equals(pc.utf8_rtrim_whitespace(lines))
        self.has_dict_weights = False
        self.lines: list[str] = pc.utf8_slice_codeunits(
            plain, 0, _MAX_SAMPLE_LINE_LENGTH
        ).to_pylist()
        delimiter = delimiter or choose_delimiter(self.lines)
        self.delimiter = None if delimiter == " " else delimiter

    def set_dialect(self, delimiter: str | None, comment_prefixes: str | None = None) -> None:
        """Overrides the delimiter and comment prefixes. Call it before accessing `sample`."""
        self.delimiter, self.comment_prefixes = delimiter, comment_prefixes or self.comment_prefixes

    def _read_blocks(
        self, ratio: int, sheets: Collection[str] | None
    ) -> Generator[tuple[int, str], None, None]:
        first_line_number = 1
        try:
            with open_input(self.path, seekable=sheets is not None, ratio=ratio) as file:
                if sheets is not None:
                    file = convert_sheet_to_csv(file, self.path, sheets, self.warnings)
                for text in read_text_blocks(file, self.encoding):
                    if "\0" in text:
                        raise UnicodeError
                    # Concatenated files may each start with a byte-order mark.
                    yield first_line_number, text if text.isascii() else text.replace("\ufeff", "")
                    # Several times faster than str.count.
                    first_line_number += int(
                        np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == 10)
                    )
        except UnicodeError:
            raise ValueError(
                f"{self.path} is not {self.encoding.removesuffix('-sig').upper()} text; save it as "
                f"UTF-8, or name its encoding with {format_option('encoding')}, such as utf-16 or "
                "cp1252"
            ) from None
        except (LookupError, LineTooLongError) as error:
            raise ValueError(f"{self.path}: {error}") from None

    def _read_head(self) -> tuple[str, str]:
        """Returns the first blocks, and a prefix of them that is long enough for a sample."""
        texts, rows, size = list[str](), 0, 0
        for _, text in self._remaining_blocks:
            start = text[: text.rfind("\n", 0, _HEAD_CHARACTERS) + 1]
            if rows + len(self._split_lines(1, start)[1]) >= SAMPLE_ROWS:
                return "".join([*texts, text]), "".join([*texts, start])
            texts.append(text)
            rows += len(self._split_lines(1, text)[1])
            if rows > 0:
                size += len(text)
            if rows >= SAMPLE_ROWS or (size >= _MAX_SAMPLE_CHARACTERS and rows > 1):
                break
        return (head := "".join(texts)), head

    def read_whole_text(self) -> str:
        """Returns the whole text, consuming the file, as an alternative to `map_blocks`."""
        return "".join([self.head, *(text for _, text in self._remaining_blocks)])

    def _split_lines(
        self,
        first_line_number: int,
        text: str,
        classify_comments: CommentClassifier | None = None,
        trim: bool = False,
    ) -> tuple[pa.Array, np.ndarray]:
        """Returns the data lines of `text`, and their line numbers."""
        text_array = pa.array([text.removesuffix("\n")], pa.large_string())
        lines = pc.split_pattern(text_array, "\n").flatten()
        trimmed = _trim_whitespace(lines, text)
        is_data = pc.binary_length(trimmed).to_numpy() > 0
        for marker in self.comment_prefixes:
            if marker in text:
                indices = np.flatnonzero(_as_numpy(pc.starts_with(trimmed, marker)))
                is_data[indices] = (
                    classify_comments(trimmed.take(indices), first_line_number + indices)
                    if classify_comments and len(indices)
                    else False
                )
        lines, data_indices = trimmed if trim else lines, np.flatnonzero(is_data)
        return lines if is_data.all() else lines.take(
            data_indices
        ), first_line_number + data_indices

    def count_fields(self, lines: pa.Array) -> np.ndarray:
        """Counts the fields of each trimmed line, tolerating unbalanced quotes."""
        separator = re.escape(self.delimiter).replace("\\\t", "\t") if self.delimiter else r"\s+"
        unquoted = pc.replace_substring_regex(lines, '"[^"]*"', "q")
        unquoted = pc.replace_substring_regex(unquoted, rf"({separator}|\s)+$", "")
        return pc.list_value_length(pc.split_pattern_regex(unquoted, separator)).to_numpy()

    def _parse_rows(
        self, first_line_number: int, text: str, classify_comments: CommentClassifier | None = None
    ) -> Rows:
        lines, line_numbers = self._split_lines(
            first_line_number, text, classify_comments, self.has_dicts or not self.delimiter
        )
        if self.has_dicts:
            weighted = pc.replace_substring_regex(lines, _WEIGHT_DICT, r"\1\2")
            self.has_dict_weights |= not weighted.equals(lines)
            lines = pc.replace_substring_regex(weighted, _ANY_DICT, r"\11")
        has_quotes = '"' in text
        if has_quotes and "\"'" in text:  # undo the formula escape of `format_fields`
            lines = pc.replace_substring_regex(lines, f"(^|[,\t])\"'({FORMULA_PREFIX})", r'\1"\2')
        if self.delimiter:
            split = pc.split_pattern(lines, self.delimiter)
        else:
            split = pc.ascii_split_whitespace(lines)
        fields = split.values
        if has_quotes:
            # Quotes that enclose no delimiter can be stripped without a CSV parser.
            if pc.all(pc.match_substring_regex(fields, r'^ *"[^"]*" *$|^[^"]*$')).as_py():
                fields = pc.ascii_trim(fields, '" ')
            else:
                fields = (split := self._split_quoted(lines, line_numbers)).values
        offsets = split.offsets.to_numpy()
        starts, widths = offsets[:-1], np.diff(offsets)
        if self.delimiter is None and not has_quotes:
            return Rows(self.path, fields, starts, widths, line_numbers)
        # Spreadsheets pad short rows, and empty ones, with empty cells.
        fields = _trim_whitespace(fields, text)
        is_nonempty = pc.binary_length(fields).to_numpy() > 0
        if not is_nonempty.all():
            last_nonempty = np.maximum.accumulate(np.where(is_nonempty, np.arange(len(fields)), -1))
            widths = last_nonempty[offsets[1:] - 1] + 1 - starts
        return Rows(self.path, fields, starts, widths, line_numbers)[widths > 0]

    def _split_quoted(self, lines: pa.Array, line_numbers: np.ndarray) -> pa.Array:
        texts, separator = lines.to_pylist(), self.delimiter or " "
        if self.delimiter is None:
            texts = [line.strip().replace("\t", " ") for line in texts]
        # The parser takes a delimiter of one character.
        marker = separator if len(separator) == 1 else "\x1f"
        substituted = (line.replace(separator, marker) for line in texts)
        reader = csv.reader(substituted, delimiter=marker, skipinitialspace=True)
        rows: list[list[str]] = []
        try:
            for row in reader:
                if reader.line_num > len(rows) + 1:
                    break
                rows.append(
                    row
                    if marker == separator
                    else [field.replace(marker, separator) for field in row]
                )
        except csv.Error:
            pass
        if len(rows) < len(texts):
            raise ValueError(
                f"{self.path}, line {line_numbers[len(rows)]}: a quotation mark is not closed; "
                "names cannot hold line breaks"
            )
        return pa.array(rows, pa.list_(pa.large_string()))

    @cached_property
    def sample(self) -> Rows:
        """The first `SAMPLE_ROWS` rows."""
        if len(rows := self._parse_rows(1, self._sample_text)) or len(
            rows := self._parse_rows(1, self.head)
        ):
            return rows[:SAMPLE_ROWS]
        raise ValueError(f"{self.path} has only empty cells")

    def map_blocks[T](
        self,
        convert: Callable[[Rows], T],
        after_line: int = 0,
        classify_comments: CommentClassifier | None = None,
        fast_path: Callable[[str], T | None] | None = None,
    ) -> list[T]:
        """Applies `convert` to each block of rows after `after_line`, consuming the file.

        Blocks run on `torch.get_num_threads()` threads. `fast_path` computes the same result
        directly from a block's text, or returns None.
        """

        def process_block(first_line_number: int, text: str) -> T:
            if (
                fast_path
                and first_line_number > after_line
                and (result := fast_path(text)) is not None
            ):
                return result
            rows = self._parse_rows(first_line_number, text, classify_comments)
            return convert(
                rows[rows.line_numbers > after_line] if first_line_number <= after_line else rows
            )

        blocks: Iterator[tuple[int, str]] = chain([(1, self.head)], self._remaining_blocks)
        thread_count, results, pending = torch.get_num_threads(), [], deque[Future[T]]()
        try:
            with ThreadPoolExecutor(thread_count) as pool:
                for block in blocks:
                    pending.append(pool.submit(process_block, *block))
                    if len(pending) > 2 * thread_count:
                        results.append(pending.popleft().result())
        finally:
            self._remaining_blocks.close()
        return results + [future.result() for future in pending]
