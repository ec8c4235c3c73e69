"""Dictionary-encoded categorical labels of nodes or arcs."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.names import Names
from graphemb.storage import archive


def is_missing(value: Any) -> bool:
    """Whether `value` is None, NaN or `pandas.NA`."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _format_label(value: Any) -> str:
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_label, value))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if is_missing(value) else str(value)


def _hash_label(text: str) -> int:
    digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True) if text else 0


@dataclass(frozen=True, eq=False)
class Categories:
    """A label for each item: item i has `texts[codes[i]]`, which is empty if it has none.

    Labels are compared as text, so 6, 6.0 and "6" are one label.

    Attributes:
        columns: by name, the attributes that these labels were chosen or joined from, if there
            were several. They are not stored in files.

    >>> atoms = Categories.from_values(["C", "O", "C", None])
    >>> atoms.tolist(), atoms.codes.tolist()
    (['C', 'O', 'C', ''], [0, 1, 0, 2])
    """

    codes: Tensor
    texts: Names
    columns: dict[str, Categories] = field(default_factory=dict)

    def __post_init__(self) -> None:
        checks.validate_row_indices("the codes of labels", self.codes, len(self.texts))

    @classmethod
    def from_values(cls, values: Iterable[Any]) -> Categories:
        """Encodes `values` by their text, with codes in order of first appearance."""
        codes_by_text: dict[str, int] = {}
        codes = [
            codes_by_text.setdefault(_format_label(value), len(codes_by_text)) for value in values
        ]
        return cls(
            torch.tensor(codes, dtype=torch.int32, device="cpu"), Names.from_values(codes_by_text)
        )

    @classmethod
    def join(cls, parts: Sequence[Categories]) -> Categories:
        """Combines each item's labels in `parts` into one, as `from_values` formats a list."""
        joined = parts[0]
        for part in parts[1:]:
            pairs = joined.codes.long() * len(part.texts) + part.codes
            pairs, inverse_indices = pairs.unique(return_inverse=True)
            codes = (divmod(pair, len(part.texts)) for pair in pairs.tolist())
            texts = [
                (joined.texts[left_code], part.texts[right_code]) for left_code, right_code in codes
            ]
            unique_labels = cls.from_values([text for text in pair if text] for pair in texts)
            joined = unique_labels.to(pairs.device)[inverse_indices]
        return joined

    @classmethod
    def concatenate(cls, parts: Sequence[Categories]) -> Categories:
        """Concatenates the items of `parts`, which must share one `texts` dictionary."""
        codes = torch.cat([part.codes.to(parts[0].codes.device) for part in parts])
        columns = {
            key: cls.concatenate([part.columns[key] for part in parts]) for key in parts[0].columns
        }
        return cls(codes, parts[0].texts, columns)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, items: Tensor | slice) -> Categories:
        return self._map_codes(lambda codes: codes[items])

    def to(self, device: torch.device) -> Categories:
        return self._map_codes(lambda codes: codes.to(device))

    def _map_codes(self, select: Callable[[Tensor], Tensor]) -> Categories:
        """Selected codes are valid, so this skips the validation and its synchronization."""
        result = object.__new__(Categories)
        columns = {key: column._map_codes(select) for key, column in self.columns.items()}
        vars(result).update(codes=select(self.codes), texts=self.texts, columns=columns)
        vars(result)["_hash_cache"] = self._hash_cache
        return result

    def tolist(self) -> list[str]:
        return self.texts.array.take(self.codes.cpu().numpy()).to_pylist()

    @cached_property
    def _hash_cache(self) -> dict[torch.device, Tensor]:
        """The hashes of `texts` on each device, shared with the selections from these labels."""
        return {}

    def compute_hashes(self) -> Tensor:
        """Returns an int64 hash of each item's label text; 0 for a missing label."""
        if (device := self.codes.device) not in self._hash_cache:
            hashes = [_hash_label(text) for text in self.texts]
            self._hash_cache[device] = torch.tensor(hashes, dtype=torch.int64, device=device)
        return self._hash_cache[device].index_select(0, self.codes)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_hash_cache"}

    def to_tensors(self) -> dict[str, Tensor]:
        return {"codes": self.codes, **archive.add_prefix("texts", self.texts.to_tensors())}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Categories:
        return cls(tensors["codes"], Names.from_tensors(archive.select_prefix("texts", tensors)))
