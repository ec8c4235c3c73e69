"""The metadata of a vector file, and its encoding in formats that have no field for it.

word2vec and CSV readers reject a comment or a longer header, and a second file is lost in a pipe or
a copy. These formats therefore store the metadata as the length of padding that changes no value:
trailing zeros in the first number of a text file, and tabs after the last vector of a binary one.
"""

import re
from itertools import islice, product
from typing import Any, NamedTuple


class VectorMetadata(NamedTuple):
    """The attributes of an `Embedding` that determine how it is scored. None is unknown."""

    purpose: str | None = None
    halves: bool | None = None
    is_supervised: bool = False

    def to_dict(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        defaults = self._field_defaults
        return {key: value for key, value in self._asdict().items() if value != defaults[key]}


UNKNOWN_METADATA = VectorMetadata()
PURPOSES = ("classify", "links")

# Files store an index into this list, so new entries must be appended.
_CODES = [
    VectorMetadata(purpose, halves, is_supervised)
    for is_supervised, purpose, halves in product(
        (False, True), (None, *PURPOSES), (None, False, True)
    )
]
# More zeros than the `%.18e` of `numpy.savetxt` writes after nine significant digits.
_BASE_ZERO_COUNT = 12
# The pattern starts with a literal, which the regular expression engine finds at memory speed.
_PADDING = re.compile("0" * _BASE_ZERO_COUNT + r"0*E")
_MANTISSA = re.compile(r"\d[.,]\d{8}(0+)E\Z")


def encode_in_number(number: float, metadata: VectorMetadata) -> str:
    """Formats a float32 with nine significant digits, followed by zeros that encode `metadata`.

    >>> encode_in_number(0.25, VectorMetadata("links", True))
    '2.5000000000000000000000000000E-01'
    """
    return f"{number:.8E}".replace("E", "0" * (_BASE_ZERO_COUNT + _CODES.index(metadata)) + "E")


def decode_from_numbers(text: str) -> VectorMetadata:
    """The metadata in `text`, whose rows may have been reordered since it was written.

    Only one number is padded. Several padded numbers are another program's format.
    """
    ends = [match.end() for match in islice(_PADDING.finditer(text), 2)]
    mantissa = _MANTISSA.search(text, max(0, ends[0] - 64), ends[0]) if len(ends) == 1 else None
    code = len(mantissa[1]) - _BASE_ZERO_COUNT if mantissa else 0
    return _CODES[code] if 0 <= code < len(_CODES) else UNKNOWN_METADATA


def encode_trailer(metadata: VectorMetadata) -> bytes:
    """The bytes that follow the last vector of a word2vec binary file."""
    return b"" if metadata == UNKNOWN_METADATA else b"\t" * _CODES.index(metadata) + b"\n"


def decode_trailer(trailer: bytes) -> VectorMetadata:
    trailer = trailer.removeprefix(b"\n")
    if trailer and not trailer.strip(b"\t"):
        raise ValueError("it was cut short after the last vector")
    return next(
        (metadata for metadata in _CODES if encode_trailer(metadata) == trailer), UNKNOWN_METADATA
    )
