"""Sorts, merges and symmetrizes an edge list into CSR arrays, on the device of the list.

On the CPU, SciPy's counting sort is several times faster than torch's comparison sort. Other
devices sort int64 keys, `source * node_count + target`, with torch.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from graphemb import checks
from graphemb.ops.memory import empty

# The number of keys in one sort, up to a small factor. CUDA's `sort` and `unique` take fewer than
# 2**31 elements, and their scratch space is several times their input.
SORT_CHUNK_SIZE = 2**27


class Arcs(NamedTuple):
    """The CSR arrays of a `Graph`: int64 offsets, int32 ascending targets, and any weights."""

    offsets: Tensor
    targets: Tensor
    weights: Tensor | None

    @classmethod
    def from_scipy(cls, matrix: sp.csr_array, dtype: torch.dtype = torch.float32) -> Arcs:
        """Copies a canonical matrix. A bool matrix gives no weights."""
        weights = None if matrix.dtype == bool else _copy_array(matrix.data, dtype)
        offsets = _copy_array(matrix.indptr, torch.int64)
        return cls(offsets, _copy_array(matrix.indices, torch.int32), weights)

    def compute_sources(self) -> Tensor:
        """Returns the source node of each arc: int32, [arc_count]."""
        nodes = torch.arange(len(self.offsets) - 1, dtype=torch.int32, device=self.offsets.device)
        degrees = self.offsets.diff()
        if nodes.is_cpu:  # torch would first build an int64 index of the same length
            return torch.from_numpy(nodes.numpy().repeat(degrees.numpy()))
        return nodes.repeat_interleave(degrees, output_size=len(self.targets))

    def count_self_loops(self) -> int:
        return int(torch.count_nonzero(self.compute_sources() == self.targets))

    def contains_pairs(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Returns a mask of the pairs (sources[i], targets[i]) that are arcs."""
        if len(self.targets) == 0:
            return torch.zeros_like(sources, dtype=torch.bool)
        node_count = len(self.offsets) - 1
        keys = _encode_pairs(self.compute_sources(), self.targets, node_count)
        queries = _encode_pairs(sources, targets, node_count)
        return keys[torch.searchsorted(keys, queries).clamp_(max=len(keys) - 1)] == queries


class EdgeList(NamedTuple):
    """Unsorted edges, with repeats. All tensors are [edge_count] and on one device.

    Attributes:
        sources, targets: int32 or int64.
        weights: floating point, or None.
        mask: the edges to keep, or None for all.
    """

    sources: Tensor
    targets: Tensor
    weights: Tensor | None = None
    mask: Tensor | None = None

    def reverse_edges(self) -> EdgeList:
        return self._replace(sources=self.targets, targets=self.sources)


def validate_csr(offsets: Tensor, targets: Tensor) -> int:
    """Checks the dtypes and bounds that the kernels rely on, and returns the number of nodes."""
    node_count = checks.validate_integer(
        "the number of nodes", offsets.numel() - 1, 0, checks.MAX_NODES
    )
    if (offsets.dtype, targets.dtype, offsets.ndim, targets.ndim) != (
        torch.int64,
        torch.int32,
        1,
        1,
    ):
        raise TypeError(
            "offsets must be a vector of int64, and targets one of int32, got "
            f"{offsets.dtype} {list(offsets.shape)} and {targets.dtype} {list(targets.shape)}"
        )
    checks.validate_row_indices("the degree sequence", offsets.diff(), node_count + 1)
    if offsets[0] != 0 or offsets[-1] != len(targets) or offsets.min() < 0:
        raise ValueError(
            f"offsets must run from 0 to the number of arcs, {len(targets)}, "
            f"got {int(offsets[0])} to {int(offsets[-1])}"
        )
    checks.validate_row_indices("targets", targets, node_count)
    return node_count


def merge_edges(
    edges: EdgeList, node_count: int, *, directed: bool, dtype: torch.dtype = torch.float32
) -> Arcs:
    """Builds CSR arrays from `edges`, merging duplicates.

    The weights of duplicates in one direction are summed in float64, and returned as `dtype`.
    Unless `directed`, both arcs of an edge get the maximum of the two directions' sums.
    """
    merge = _merge_with_scipy if edges.sources.is_cpu else merge_with_sort
    return merge(edges, node_count, directed, dtype)


def find_missing_arcs(arcs: Arcs, pair_lists: list[EdgeList], *, directed: bool) -> Arcs:
    """Returns the pairs of `pair_lists` that are not in `arcs`, symmetrized unless `directed`."""
    node_count = len(arcs.offsets) - 1
    sources = torch.cat([pairs.sources for pairs in pair_lists])
    targets = torch.cat([pairs.targets for pairs in pair_lists])
    # Merging first sorts the pairs, which makes the search several times faster.
    merged = merge_edges(EdgeList(sources, targets), node_count, directed=directed)
    sources = merged.compute_sources()
    is_missing = ~arcs.contains_pairs(sources, merged.targets)
    return merge_edges(
        EdgeList(sources, merged.targets, mask=is_missing), node_count, directed=True
    )


def estimate_merge_memory(
    node_count: int, edge_count: int, device: torch.device, *, directed: bool, is_weighted: bool
) -> int:
    """Returns the peak bytes of `merge_edges`, including its result, without duplicate edges."""
    if device.type == "cpu":
        edge_bytes = (26 if is_weighted else 16) if directed else (40 if is_weighted else 27)
        return 24 * node_count + edge_bytes * edge_count
    arc_count = edge_count if directed else 2 * edge_count
    sort_bytes = (72 if is_weighted else 32) * min(arc_count, SORT_CHUNK_SIZE)
    return 32 * node_count + (16 if is_weighted else 8) * arc_count + sort_bytes


def _copy_array(array: np.ndarray, dtype: torch.dtype) -> Tensor:
    tensor = empty(array.shape, dtype, torch.device("cpu"))
    with np.errstate(over="ignore"):  # `Graph` rejects the infinite weight
        tensor.numpy()[...] = array
    return tensor


def _merge_with_scipy(edges: EdgeList, node_count: int, directed: bool, dtype: torch.dtype) -> Arcs:
    matrix = _sum_duplicates(edges, node_count)
    if edges.weights is not None:
        matrix.data = torch.from_numpy(matrix.data).to(dtype).numpy()
    if not directed:
        matrix = matrix.maximum(matrix.T)
    return Arcs.from_scipy(matrix, dtype)


def _sum_duplicates(edges: EdgeList, node_count: int) -> sp.csr_array:
    selection = slice(None) if edges.mask is None else edges.mask.numpy()
    coordinates = tuple(endpoints.int().numpy()[selection] for endpoints in edges[:2])
    if edges.weights is None:
        values = np.ones(len(coordinates[0]), bool)
    else:
        values = edges.weights.double().numpy()[selection]
    return sp.coo_array((values, coordinates), shape=(node_count, node_count)).tocsr()


def _encode_pairs(sources: Tensor, targets: Tensor, node_count: int) -> Tensor:
    return sources.to(torch.int64, copy=True).mul_(node_count).add_(targets)


class _Entries(NamedTuple):
    """A key is an encoded pair times 2, plus 1 for the reverse of a listed weighted edge."""

    keys: Tensor
    weights: Tensor | None


def _split_rows(directions: list[EdgeList], node_count: int) -> list[int]:
    """Returns bounds of row ranges with at most `SORT_CHUNK_SIZE` entries plus one row."""
    entry_count = sum(len(edges.sources) for edges in directions)
    if entry_count <= SORT_CHUNK_SIZE:
        return [0, node_count]
    row_counts = directions[0].sources.new_zeros(node_count, dtype=torch.int64)
    for edges in directions:
        for sources in edges.sources.split(SORT_CHUNK_SIZE):
            row_counts.index_add_(0, sources, row_counts.new_ones(1).expand(len(sources)))
    limits = torch.arange(SORT_CHUNK_SIZE, entry_count, SORT_CHUNK_SIZE, device=row_counts.device)
    bounds = torch.searchsorted(row_counts.cumsum(0), limits, right=True)
    return sorted({0, *bounds.tolist(), node_count})


def _select_entries(directions: list[EdgeList], rows: range, node_count: int) -> Iterator[_Entries]:
    """Yields the entries in `rows`, in one or more chunks of at most `SORT_CHUNK_SIZE`."""
    for direction, edges in enumerate(directions):
        for begin in range(0, max(1, len(edges.sources)), SORT_CHUNK_SIZE):
            chunk = slice(begin, begin + SORT_CHUNK_SIZE)
            sources, mask = edges.sources[chunk], None if edges.mask is None else edges.mask[chunk]
            if len(rows) < node_count:
                is_in_range = (sources >= rows.start) & (sources < rows.stop)
                mask = is_in_range if mask is None else is_in_range & mask
            selection = slice(None) if mask is None else mask.nonzero()[:, 0]
            keys = _encode_pairs(
                sources[selection], edges.targets[chunk][selection], node_count
            ).mul_(2)
            if edges.weights is None:
                yield _Entries(keys, None)
            else:
                yield _Entries(keys.add_(direction), edges.weights[chunk][selection].double())


def _sum_by_key(chunks: list[_Entries]) -> _Entries:
    keys = torch.cat([chunk.keys for chunk in chunks])
    weights = [chunk.weights for chunk in chunks if chunk.weights is not None]
    if not weights:
        return _Entries(keys.unique(), None)
    keys, inverse_indices = keys.unique(return_inverse=True)
    sums = weights[0].new_zeros(len(keys)).index_add_(0, inverse_indices, torch.cat(weights))
    return _Entries(keys, sums)


def _reduce_chunks(chunks: Iterable[_Entries]) -> _Entries:
    """Sums `chunks` by key, reducing early if pending entries exceed the size of one sort."""
    pending: list[_Entries] = []
    for chunk in chunks:
        if sum(len(entries.keys) for entries in pending) > 2 * SORT_CHUNK_SIZE:
            pending = [_sum_by_key(pending)]
        pending.append(chunk)
    return _sum_by_key(pending)


def _merge_rows(
    directions: list[EdgeList], rows: range, node_count: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Returns the degrees, targets and weights of `rows`."""
    keys, weights = _reduce_chunks(_select_entries(directions, rows, node_count))
    keys, weights = keys >> 1, None if weights is None else weights.to(dtype)
    if weights is not None and len(directions) == 2:
        keys, inverse_indices = keys.unique_consecutive(return_inverse=True)
        weights = weights.new_zeros(len(keys)).scatter_reduce_(0, inverse_indices, weights, "amax")
    first_keys = torch.arange(rows.start, rows.stop + 1, device=keys.device).mul_(node_count)
    return torch.searchsorted(keys, first_keys).diff(), (keys % max(1, node_count)).int(), weights


def merge_with_sort(edges: EdgeList, node_count: int, directed: bool, dtype: torch.dtype) -> Arcs:
    """`merge_edges` in torch, for one range of rows at a time."""
    directions = [edges] if directed else [edges, edges.reverse_edges()]
    bounds = _split_rows(directions, node_count)
    chunks = [_merge_rows(directions, range(*pair), node_count, dtype) for pair in pairwise(bounds)]
    degrees, targets, weights = zip(*chunks, strict=True)
    offsets = torch.nn.functional.pad(torch.cat(degrees).cumsum(0), (1, 0))
    return Arcs(offsets, torch.cat(targets), None if edges.weights is None else torch.cat(weights))
