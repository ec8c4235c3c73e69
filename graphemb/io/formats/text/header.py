"""Distinguishes title lines, the header and comments from data rows."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphemb.io.formats.text.file import TextFile
from graphemb.io.formats.text.integers import parse_integer_columns
from graphemb.io.formats.text.rows import Rows
from graphemb.io.schema.delimiter import PREAMBLE_ROWS
from graphemb.io.schema.heuristics import (
    MANY_ROWS,
    Sample,
    are_numbers,
    column,
    is_count,
    is_number,
)
from graphemb.io.schema.keywords import COLUMN_WORDS, WEIGHT_WORDS, is_named, stem, two_kinds
from graphemb.io.spelling import (
    format_boolean_options,
    format_count,
    format_fields_preview,
    format_option,
)

# Fewer rows of numbers than this say too little about a row of words above them.
_CONVINCING_ROWS = 4
# What a row is shows in its first cells.
CELLS_JUDGED = 256


def header_remedy() -> str:
    return f"say whether it is a header with {format_boolean_options('header')}"


@dataclass
class Preamble:
    """What stands above the data, which follows `last_line`. `body` is a sample of the data."""

    file: TextFile
    last_line: int
    columns: list[str] | None
    body: Sample
    width: int
    is_ragged: bool
    warnings: list[str]
    # The numbers of the lines that were taken for comments, and could be data.
    doubted: list[np.ndarray] = field(default_factory=list)

    def _rescue(self, lines: pa.Array, numbers: np.ndarray) -> np.ndarray:
        widths = self.file.count_fields(lines)
        if self.is_ragged or (self.columns and self.file.delimiter):
            fits = (widths >= 2) & (self.is_ragged | (widths <= self.width))
        else:
            fits = widths == self.width
        fits &= numbers > self.last_line
        is_tight = pc.match_substring_regex(lines, r"^.[^\s#%]").to_numpy(zero_copy_only=False)
        is_data = fits & is_tight & bool(self.columns)
        could_be = is_tight | bool(self.columns and self.file.delimiter)
        self.doubted.append(numbers[fits & could_be & ~is_data])
        return is_data

    def map[T](
        self,
        convert: Callable[[Rows], T],
        of_integers: Callable[[list[np.ndarray]], T] | None = None,
    ) -> list[T]:
        """`convert` of each block of the data, or `of_integers` of its columns if it has those."""

        def shortcut(text: str) -> tuple[int, T] | None:
            if of_integers and (
                columns := parse_integer_columns(text, self.file.delimiter, self.width)
            ):
                return len(columns[0]), of_integers(columns)
            return None

        rescue = self._rescue if self.file.comments is None else None
        blocks = self.file.map_blocks(
            lambda rows: (len(rows), convert(rows)), self.last_line, rescue, shortcut
        )
        if not (rows := sum(count for count, _ in blocks)):
            raise ValueError(f"{self.file.path} has a header and no data")
        doubted = np.concatenate([np.empty(0, int), *self.doubted])
        if (doubted > self.file.sample.line_numbers[0]).sum() >= max(2, rows):
            raise self._unclear_comments()
        if len(doubted):
            self.warnings.append(
                f"{format_count(len(doubted), 'comment')} shaped like data skipped, "
                f"from line {doubted.min()} ({format_option('comments', False)} reads them)"
            )
        return [converted for _, converted in blocks]

    def check_comments(self, names: pa.Array) -> None:
        """Where nodes have names such as #art, a line that opens with one may be no comment."""
        is_open = not self.columns and any(map(len, self.doubted))
        if is_open and pc.any(pc.match_substring_regex(names, "^[#%]")).as_py():
            raise self._unclear_comments()

    def _unclear_comments(self) -> ValueError:
        return ValueError(
            f"{self.file.path}, line {np.concatenate(self.doubted).min()}: this could be a comment "
            f"or data; say whether the file has comments with {format_boolean_options('comments')}"
        )


def find_preamble(
    file: TextFile, header: bool | None, required: Collection[str] = (), ragged: bool = False
) -> Preamble:
    """`required` names columns that the header must have. `ragged` rows may differ in width."""
    sample = file.sample
    rows = sample.to_lists(None if required else CELLS_JUDGED)
    titles, has_header = 0, False
    if header is not False and file.lines[0][:1] == '"' and _has_row_names(file, 0):
        has_header = True
    elif header is not False:
        titles, found = _split(rows, header, {name.casefold() for name in required}, ragged)
        if found is None:
            where = sample.get_location(titles)
            raise ValueError(
                f"{where}: [{format_fields_preview(rows[titles])}] is unclear; {header_remedy()}"
            )
        has_header = found
    skipped = titles + 1 if has_header else titles
    columns = sample[titles:skipped].to_lists()[0] if has_header else None
    if columns and _has_row_names(file, titles):
        columns = ["", *columns]
    counts = sum(len(row) == 1 and is_count(row[0]) for row in rows[:titles])
    warnings = file.warnings + [
        f"{format_count(number, what)} skipped"
        for number, what in ((titles - counts, "title line"), (counts, "lone count"))
        if number
    ]
    if has_header:
        warnings.append("header skipped")
    last_line = int(sample.line_numbers[skipped - 1]) if skipped else 0
    width = len(columns) if columns else int(sample.widths[skipped])
    return Preamble(file, last_line, columns, rows[skipped:], width, ragged, warnings)


def _has_row_names(file: TextFile, header: int) -> bool:
    """R opens each row with its name, in quotes, and gives that column no title."""
    body, titles = file.sample[header + 1 :], file.sample.widths[header]
    if len(body) == 0 or titles < 2 or (body.widths != titles + 1).any():
        return False
    rows = body.to_lists(3)
    if len(set(column(rows, 0))) < len(rows):
        return False
    is_counting = column(rows, 0) == [str(at + 1) for at in range(len(rows))]
    if not file.is_workbook and file.lines[0][:1] == file.lines[-1][:1] == '"':
        return are_numbers(column(rows, 0)) or are_numbers(column(rows, 1))
    return is_counting and not any(map(is_number, column(rows, 2)))


def _split(
    rows: Sample, header: bool | None, required: set[str], ragged: bool
) -> tuple[int, bool | None]:
    """The number of title rows, and whether a header follows them (None: unclear)."""
    uses = Counter(cell for row in rows for cell in set(row) if cell)
    repeats = Counter(map(tuple, rows))

    def is_unique(row: list[str]) -> bool:
        """The words of a title or header do not turn up again as nodes or labels."""
        own = repeats[tuple(row)]
        return all(uses[cell] == own for cell in row if cell and not is_number(cell))

    def is_title(row: list[str]) -> bool:
        return is_unique(row) and (len(row) == 1 or not are_numbers(row))

    for at, row in enumerate(rows[:PREAMBLE_ROWS]):
        if required and required <= {cell.casefold() for cell in row}:
            return at, True
        is_header = not required and _names_columns(row, rows) and is_unique(row)
        is_header |= at == 0 and not (required or ragged) and _heads_edges(row, rows[1:])
        if is_header and all(map(is_title, rows[:at])):
            return at, True

    tail = rows[min(PREAMBLE_ROWS, len(rows) // 2) :]
    width = Counter(map(len, tail)).most_common(1)[0][0]
    is_even = all(len(row) == width for row in tail)
    numeric = [are_numbers(column(tail, at)) for at in range(width)]

    def misfits(row: list[str]) -> list[bool]:
        return [
            not is_number(cell) for cell, expected in zip(row, numeric, strict=False) if expected
        ]

    for at, row in enumerate(rows[: min(PREAMBLE_ROWS, len(rows) - 1)]):
        is_convincing = len(rows) - at > _CONVINCING_ROWS
        is_wordy = is_unique(row) and not are_numbers(row)
        all_misfit = bool(misfits(row)) and all(misfits(row))
        is_other_shape = len(row) != width and (is_even or len(row) == 1) and not ragged
        if is_other_shape and len(row) == 1 and is_count(row[0]) and not header:
            continue
        if is_wordy and is_other_shape and (is_convincing or len(row) == 1 or all_misfit):
            continue
        if is_wordy and is_convincing and all(numeric) and misfits(row)[0] and len(row) != width:
            continue
        if is_wordy and all_misfit and len(misfits(rows[at + 1])) and all(misfits(rows[at + 1])):
            continue
        if header or required:
            return at, True
        if is_wordy and all_misfit:
            is_hinted = any(is_named(cell, COLUMN_WORDS - {"y"}) for cell in row)
            is_hinted |= len(rows) - at == _CONVINCING_ROWS and bool(two_kinds(row[0], row[-1]))
            is_hinted |= len(row) == 2 and row[0] != row[1] and stem(row[0]) == stem(row[1])
            return at, True if is_convincing or is_hinted or (len(row) > 2 and not ragged) else None
        # pandas writes 0, 1, ... above unnamed columns, and nothing above its index.
        counting = [str(i) for i in range(len(row))]
        names = [cell for other in rows[at + 1 :] for cell in other[:2]]
        is_above_words = len(row) > 1 and not ragged and not any(map(is_number, names))
        return at, row == ["", *counting[:-1]] or (row == counting and is_above_words)
    return 0, bool(header or required)


def _heads_edges(row: list[str], below: Sample) -> bool:
    """Whether it is a header even though a node has the name of a column, as words may."""
    if len(row) == 3 and is_named(row[2], WEIGHT_WORDS) and (weights := column(below, 2)):
        return are_numbers(weights) and all(is_named(cell, COLUMN_WORDS) for cell in row[:2])
    if [cell.lower() for cell in row[:2]] != ["source", "target"] or len(below) < MANY_ROWS:
        return False
    # In a network of flows both are nodes, and the edge between them may come first.
    return not set(row[:2]) <= {cell for other in below for cell in other}


def _names_columns(row: list[str], rows: Sample) -> bool:
    if len(row) > 1 and row == [f"V{at + 1}" for at in range(len(row))]:  # as R names them
        named = row
    else:
        named = [cell for cell in row if is_named(cell, COLUMN_WORDS)]
    if len(named) < 2 or any(map(is_number, row)):
        return False
    # `node1 node2` is data where other rows go on with `node3 node4`.
    shapes = {re.sub(r"\d+", "0", cell) for other in rows if other != row for cell in other}
    return not any(re.sub(r"\d+", "0", cell) in shapes for cell in named)
