"""The names of a graph's nodes or an embedding's rows, and their types."""

from __future__ import annotations

import json
import numbers
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, SupportsIndex, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from graphemb.storage.vectors.records import StoredNames

STRING_ID_TYPE = "large_string"


def _to_list(values: Iterable[Any]) -> list[Any]:
    return values.tolist() if isinstance(values, Tensor) else list(values)


def _infer_id_type(values: list[Any]) -> str:
    kinds = set(map(type, values))
    if not kinds or bool in kinds or not all(issubclass(k, numbers.Integral) for k in kinds):
        return STRING_ID_TYPE
    minimum, maximum = int(min(values)), int(max(values))
    candidate_types = (
        t for t in ("int64", "uint64") if np.iinfo(t).min <= minimum <= maximum <= np.iinfo(t).max
    )
    return next(candidate_types, STRING_ID_TYPE)


def validate_type_name(name: Any) -> str:
    if not isinstance(name, str) or not name or ":" in name:
        raise ValueError(f"a type must be a non-empty string without a colon, got {name!r}")
    return name


class Names(Sequence[str]):
    """Distinct strings in row order, stored in one Arrow array.

    In a typed graph each name is prefixed with its type: `user:7`. If no two types share an id, `7`
    also finds that row.

    Attributes:
        types: the type names; empty for untyped names.
        id_types: the Arrow type name of the original ids: one for each type, or one for all.

    >>> names = Names.from_values(["oak", 7])
    >>> names[1], names.index("oak"), names == ["oak", "7"]
    ('7', 0, True)
    """

    # The ids if they are an integer range, whose length, equality and union need no array.
    _numbers: range | None = None

    def __init__(
        self, array: pa.Array, types: Sequence[str] = (), id_types: Sequence[str] = ()
    ) -> None:
        self.array = array.cast(pa.large_string())
        self.types = tuple(map(validate_type_name, types))
        self.id_types = tuple(id_types) or (STRING_ID_TYPE,) * max(1, len(types))

    @cached_property
    def array(self) -> pa.Array:
        return self._ids.cast(pa.large_string())

    @classmethod
    def from_values(cls, names: Iterable[Any]) -> Names:
        """Converts each of `names` with `str`. Raises ValueError for duplicates."""
        if isinstance(names, Names):
            return names
        if isinstance(names, StoredNames):
            return cls(names.array, **json.loads(names.kinds or "{}"))
        values = _to_list(names)
        texts = [str(name) for name in values]
        if len(set(texts)) < len(texts):
            raise ValueError(f"the name {Counter(texts).most_common(1)[0][0]!r} is used twice")
        return cls(pa.array(texts, pa.large_string()), (), [_infer_id_type(values)])

    @classmethod
    def from_range(cls, count: int, first: int = 0) -> Names:
        """Returns `count` integer names from `first`, in O(1): strings are built lazily."""
        names = object.__new__(cls)
        names._numbers, names.types, names.id_types = range(first, first + count), (), ("int64",)
        return names

    @classmethod
    def from_types(cls, parts: Mapping[str, Iterable[Any]]) -> Names:
        """Concatenates the ids of each type in `parts`, prefixed with `type:`.

        >>> Names.from_types({"user": [1, 2], "movie": ["Up"]})
        Names(['user:1', 'user:2', 'movie:Up'])
        """
        names_by_type = {
            validate_type_name(type): cls.from_values(ids) for type, ids in parts.items()
        }
        arrays = [
            pc.binary_replace_slice(ids.array, 0, 0, f"{t}:") for t, ids in names_by_type.items()
        ]
        id_types = [
            STRING_ID_TYPE if ids.types else ids.id_types[0] for ids in names_by_type.values()
        ]
        return cls(pa.concat_arrays(arrays), list(names_by_type), id_types)

    @classmethod
    def union(cls, parts: Sequence[Names]) -> Names:
        """Returns the distinct names of `parts`, in order of first appearance."""
        longest = max(parts, key=len)
        if all(longest.has_numbered_prefix(part) for part in parts):
            return longest
        types = list(dict.fromkeys(type for part in parts for type in part.types))
        id_types_by_type: dict[str, set[str]] = {type: set() for type in types or [""]}
        for part in parts:
            if part.types or not types:
                for type, id_type in zip(part.types or [""], part.id_types, strict=True):
                    id_types_by_type[type].add(id_type)
                continue
            prefixes = set(part._extract_prefixes().unique().to_pylist())
            if not prefixes <= set(types):
                raise ValueError(
                    f"nodes of the types {', '.join(types)} cannot be joined with nodes that have "
                    f"none, such as {part[0]!r}; give every graph its types, which may be the same "
                    "for both ends"
                )
            for type in prefixes:
                id_types_by_type[type].add(STRING_ID_TYPE)
        id_types = [
            values.pop() if len(values) == 1 else STRING_ID_TYPE
            for values in id_types_by_type.values()
        ]
        return cls(pa.concat_arrays([part.array for part in parts]).unique(), types, id_types)

    def has_numbered_prefix(self, other: Names) -> bool:
        """Whether both are integer ranges, and `other` is a prefix of this one."""
        return self._numbers is not None and self._numbers[: len(other)] == other._numbers

    def __len__(self) -> int:
        return len(self.array if self._numbers is None else self._numbers)

    @overload
    def __getitem__(self, row: SupportsIndex) -> str: ...
    @overload
    def __getitem__(self, row: slice) -> list[str]: ...
    def __getitem__(self, row: SupportsIndex | slice) -> str | list[str]:
        if isinstance(row, slice):
            return self.array[row].to_pylist()
        return self.array[operator.index(row)].as_py()

    def __iter__(self) -> Iterator[str]:
        for begin in range(0, len(self), 2**16):
            yield from self[begin : begin + 2**16]

    def __contains__(self, name: object) -> bool:
        return str(name) in self._row_index

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Names):
            if self._numbers is not None and other._numbers is not None:
                return self._numbers == other._numbers
            return self.array.equals(other.array)
        return isinstance(other, list | tuple) and list(self) == list(other)

    def __repr__(self) -> str:
        preview = ", ".join(map(repr, self[:8]))
        return f"Names([{preview}{', ...' if len(self) > 8 else ''}])"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._numbers is not None:
            return Names.from_range, (len(self), self._numbers.start)
        return Names, (self.array, self.types, self.id_types)

    @cached_property
    def _row_index(self) -> dict[str, int]:
        rows = dict(zip(self, range(len(self)), strict=True))
        if self._unprefixed_ids is None:
            return rows
        return dict(zip(self._unprefixed_ids.to_pylist(), range(len(self)), strict=True)) | rows

    @cached_property
    def _unprefixed_ids(self) -> pa.Array | None:
        """The ids without type prefixes if they are unique across types, and otherwise None."""
        if not self.types:
            return None
        ids = pc.list_element(pc.split_pattern(self.array, ":", max_splits=1), 1)
        return ids if len(ids.unique()) == len(ids) else None

    def index(self, name: Any) -> int:  # type: ignore[override]
        """Returns the row index of `name`, in constant time."""
        if name not in self:
            raise ValueError(f"there is no node named {str(name)!r}")
        return self._row_index[str(name)]

    def find(self, names: Iterable[Any]) -> np.ndarray:
        """Returns the int64 row index of each of `names`, or -1 for an unknown one."""
        if isinstance(names, Names):
            queries = names.array
        else:
            queries = pa.array([str(name) for name in _to_list(names)], pa.large_string())
        rows = pc.index_in(queries, self.array)
        if rows.null_count and self._unprefixed_ids is not None:
            rows = pc.coalesce(rows, pc.index_in(queries, self._unprefixed_ids))
        return rows.fill_null(-1).to_numpy().astype(np.int64)

    def take(self, rows: Any) -> Names:
        """Returns the names at the distinct indices `rows`, with their types."""
        return Names(self.array.take(_as_index_array(rows)), self.types, self.id_types)

    def get_ids(self, rows: Any = None) -> pa.Array:
        """Returns the ids of `rows`, or of all: integers for integer input, and otherwise text.

        >>> Names.from_values([10, 20]).get_ids([1, 1, 0]).to_pylist()
        [20, 20, 10]
        """
        return self._ids if rows is None else self._ids.take(_as_index_array(rows))

    @cached_property
    def _ids(self) -> pa.Array:
        if self._numbers is not None:
            return pa.array(np.arange(self._numbers.start, self._numbers.stop))
        return self.array if self.types else self.array.cast(self.id_types[0])

    def _extract_prefixes(self) -> pa.Array:
        """Returns the text before each name's first colon, or null."""
        return pc.struct_field(pc.extract_regex(self.array, "^(?P<type>[^:]+):"), "type")

    def list_prefixes(self) -> list[str]:
        """Returns `types`, or up to 20 distinct prefixes of untyped names."""
        return list(self.types) or self._extract_prefixes().unique().drop_null()[:20].to_pylist()

    @cached_property
    def type_ids(self) -> Tensor | None:
        """int32 on the CPU: each row's index in `types`. None for untyped names."""
        if not self.types:
            return None
        values = np.zeros(len(self), np.int32)
        for type_id, type in enumerate(self.types[1:], 1):
            values[self._compute_type_mask(type)] = type_id
        with torch.inference_mode(False):
            return torch.from_numpy(values)

    def _compute_type_mask(self, type: str) -> np.ndarray:
        return pc.starts_with(self.array, f"{type}:").to_numpy(zero_copy_only=False)

    def find_rows_of_type(self, type: str) -> Tensor:
        """Returns ascending int64 CPU indices of the names with the prefix `type:`."""
        rows = np.flatnonzero(self._compute_type_mask(validate_type_name(type)))
        if len(rows) == 0 and type not in self.types:
            prefixes = self.list_prefixes()
            hint = f"the types are {', '.join(prefixes)}" if prefixes else "the nodes have no types"
            raise ValueError(f"there is no type {type!r}; {hint}")
        return torch.from_numpy(rows)

    def of_type(self, type: str) -> tuple[Tensor, Names]:
        """Returns the row indices of `type`, and their names without the prefix.

        >>> Names.from_types({"user": [1, 2], "movie": [1]}).of_type("movie")
        (tensor([2]), Names(['1']))
        """
        rows = self.find_rows_of_type(type)
        ids = pc.utf8_slice_codeunits(self.array.take(rows.numpy()), len(type) + 1)
        id_type = self.id_types[self.types.index(type)] if self.types else STRING_ID_TYPE
        return rows, Names(ids, (), [id_type])

    @property
    def kinds(self) -> str:
        """`types` and `id_types` as the JSON that files store; empty for untyped strings."""
        is_plain = not self.types and self.id_types == (STRING_ID_TYPE,)
        return "" if is_plain else json.dumps({"types": self.types, "id_types": self.id_types})

    def to_tensors(self) -> dict[str, Tensor]:
        """Returns the UTF-8 bytes of all names, their offsets, and the bytes of `kinds`."""
        _, offsets, data = self.array.buffers()
        bounds = np.frombuffer(offsets, np.int64)[self.array.offset :][: len(self) + 1]
        arrays = {
            "offsets": bounds - bounds[0],
            "bytes": np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]],
        }
        if self.kinds:
            arrays["kinds"] = np.frombuffer(self.kinds.encode(), np.uint8)
        return {key: torch.from_numpy(array.copy()) for key, array in arrays.items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Names:
        buffers = (pa.py_buffer(tensors[key].numpy()) for key in ("offsets", "bytes"))
        array = pa.LargeStringArray.from_buffers(len(tensors["offsets"]) - 1, *buffers)
        array.validate(full=True)
        kinds = tensors["kinds"].numpy().tobytes().decode() if "kinds" in tensors else ""
        return cls.from_values(StoredNames(array, kinds))


def _as_index_array(rows: Any) -> np.ndarray:
    return np.asarray(rows.cpu() if isinstance(rows, Tensor) else rows, np.int64).ravel()
