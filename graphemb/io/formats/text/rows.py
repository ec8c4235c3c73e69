"""A tokenized block of a text file."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphemb.io.schema.heuristics import is_number, to_float
from graphemb.storage.files import PathLike


@dataclass
class Rows:
    """Row i is fields[starts[i] : starts[i] + widths[i]], from line line_numbers[i] of `path`."""

    path: PathLike
    fields: pa.Array
    starts: np.ndarray
    widths: np.ndarray
    line_numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.line_numbers)

    def __getitem__(self, selection: np.ndarray | slice) -> Rows:
        return Rows(
            self.path,
            self.fields,
            self.starts[selection],
            self.widths[selection],
            self.line_numbers[selection],
        )

    def to_lists(self, max_fields: int | None = None) -> list[list[str]]:
        """Returns the fields of each row, up to `max_fields`."""
        widths = self.widths if max_fields is None else self.widths.clip(max=max_fields)
        fields = replace(self, widths=widths).flatten_fields(0)[0].to_pylist()
        return [fields[begin:end] for begin, end in pairwise([0, *widths.cumsum().tolist()])]

    def get_location(self, row: int) -> str:
        return f"{self.path}, line {self.line_numbers[row]}"

    def require_all(self, is_valid: np.ndarray, describe_error: Callable[[int], str]) -> None:
        """Raises ValueError with the location of the first row that is not `is_valid`."""
        if not is_valid.all():
            row = int(is_valid.argmin())
            raise ValueError(f"{self.get_location(row)}: {describe_error(row)}")

    def get_column(self, index: int, role: str) -> pa.Array:
        """Returns column `index`, which must be non-empty. `role` names it in errors."""
        self.require_all(self.widths > index, lambda _: f"the {role} is missing")
        column = self.fields.take(self.starts + index)
        self.require_all(
            pc.binary_length(column).to_numpy() > 0, lambda _: f"the {role} is missing"
        )
        return column

    def get_optional_column(self, index: int) -> pa.Array:
        """Returns column `index`, with "" for missing fields."""
        flat_indices = pa.array(self.starts + index, mask=self.widths <= index)
        return self.fields.take(flat_indices).fill_null("")

    def drop_matching_rows(self, fields: list[str]) -> Rows:
        """Returns the rows that are not equal to `fields`."""
        matching_rows = np.flatnonzero(self.widths == len(fields))
        for index, field in enumerate(fields):
            values = self.fields.take(self.starts[matching_rows] + index)
            matching_rows = matching_rows[pc.equal(values, field).to_numpy(zero_copy_only=False)]
        return self[np.delete(np.arange(len(self)), matching_rows)] if len(matching_rows) else self

    def flatten_fields(self, skip_count: int) -> tuple[pa.Array, np.ndarray]:
        """Returns the fields after the first `skip_count` of each row, and their row indices."""
        counts = (self.widths - skip_count).clip(min=0)
        row_indices = np.repeat(np.arange(len(self)), counts)
        shifts = self.starts + skip_count - (counts.cumsum() - counts)
        return self.fields.take(np.arange(len(row_indices)) + shifts[row_indices]), row_indices


def parse_numbers(fields: pa.Array, get_location: Callable[[int], str], role: str) -> np.ndarray:
    """Parses `fields` as float64. An unambiguous comma is a decimal separator."""
    try:
        return fields.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        texts = fields.to_pylist()
    for index, text in enumerate(texts):
        if not is_number(text):
            raise ValueError(f"{get_location(index)}: the {role} {text[:60]!r} is not a number")
    comma_indices = [index for index, text in enumerate(texts) if "," in text]
    if comma_indices and (
        any("." in text for text in texts)
        or all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", texts[index]) for index in comma_indices)
    ):
        raise ValueError(
            f"{get_location(comma_indices[0])}: the comma in the {role} "
            f"{texts[comma_indices[0]]!r} could mark decimals or thousands; save the numbers with "
            "a decimal point and no separators"
        )
    return np.array([to_float(text) for text in texts])
