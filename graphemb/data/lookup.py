"""Lookup of row indices by name, with suggestions for unknown names."""

import difflib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from graphemb.data.names import Names

_MAX_COMPARED_LENGTH = 64
_MAX_CANDIDATES = 300


class UnknownNameError(KeyError, ValueError):
    """Computes suggestions lazily in `__str__`, since `Mapping.get` discards the error."""

    def __init__(self, name: str, names: Names) -> None:
        super().__init__(name)
        self.name, self.names = name, names

    def __str__(self) -> str:
        suggestion = " or ".join(map(repr, suggest_names(self.name, self.names)))
        hint = (
            f"did you mean {suggestion}?" if suggestion else f"the names are like {self.names[:3]}"
        )
        return f"there is no node named {self.name[:200]!r}; {hint}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.names)


def suggest_names(name: str, names: Names) -> list[str]:
    """Returns up to three of `names` that differ from `name` by type prefix, case or a typo."""
    query = name.strip().lower()[:_MAX_COMPARED_LENGTH]
    lowercase_names = pc.utf8_slice_codeunits(pc.utf8_lower(names.array), 0, _MAX_COMPARED_LENGTH)
    is_match = pc.or_(pc.equal(lowercase_names, query), pc.ends_with(lowercase_names, f":{query}"))
    if matches := names.array.filter(is_match)[:3].to_pylist():
        return matches
    # difflib is too slow for millions of names, so shortlist them by shared bigrams.
    scores = np.abs(pc.utf8_length(lowercase_names).to_numpy() - len(query)) * -0.1
    for bigram in {query[index : index + 2] for index in range(len(query))}:
        scores += pc.match_substring(lowercase_names, bigram).to_numpy(zero_copy_only=False)
    rows = pa.array(np.argsort(-scores, kind="stable")[:_MAX_CANDIDATES])
    names_by_key = dict(
        zip(lowercase_names.take(rows).to_pylist(), names.array.take(rows), strict=True)
    )
    return [
        names_by_key[suggestion].as_py()
        for suggestion in difflib.get_close_matches(query, names_by_key)
    ]


def is_single_name(value: Any, names: Names) -> bool:
    if isinstance(value, tuple):
        return value in names  # NetworkX grid graphs have tuples as nodes
    is_scalar = getattr(value, "ndim", None) == 0
    return is_scalar or isinstance(value, str | bytes) or not isinstance(value, Iterable)


def find_row_indices(names: Names, query: Any) -> Tensor:
    """Returns the int64 CPU row indices of `query`: one name or several."""
    if isinstance(query, pa.Array | pa.ChunkedArray):
        query = query.to_pylist()
    elif isinstance(query, Tensor):
        query = query.tolist()
    if not isinstance(query, Names):
        query = [query] if is_single_name(query, names) else list(query)
    # The dictionary behind `index` is built once; `find` hashes all names at every call.
    if len(query) < 1000:
        rows = np.array([names.index(n) if n in names else -1 for n in query], np.int64)
    else:
        rows = names.find(query)
    if (rows < 0).any():
        raise UnknownNameError(str(query[int(rows.argmin())]), names)
    return torch.from_numpy(rows)


def make_candidate_mask(names: Names, among: Any) -> Tensor:
    """Returns a CPU row mask for `among`: a type, a list of names, or None for all rows."""
    mask = torch.full((len(names),), among is None, device="cpu")
    if among is not None:
        mask[
            names.find_rows_of_type(among)
            if isinstance(among, str)
            else find_row_indices(names, among)
        ] = True
    return mask
