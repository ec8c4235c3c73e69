"""Wrappers that allocate the outputs of the sampling kernels. Callers validate user input."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphemb.ops.extension import _C
from graphemb.ops.memory import empty
from graphemb.ops.native import operators

MAX_PATTERN_LENGTH: int = _C.MAX_PATTERN_LENGTH


class GraphTables(NamedTuple):
    """A graph as the kernels read it; see csrc/core/graph.h."""

    offsets: Tensor
    targets: Tensor
    weights: Tensor | None
    alias: Tensor | None
    strength: Tensor | None
    buckets: Tensor | None
    directed: bool


def _synchronize_tables(graph: GraphTables) -> GraphTables:
    """Wait for the tables to be built: they are cached, so any stream may read them next."""
    if graph.offsets.is_cuda:
        torch.cuda.current_stream(graph.offsets.device).synchronize()
    return graph


def add_alias_tables(graph: GraphTables) -> GraphTables:
    """Return `graph` with `alias` and `strength`, for weighted draws by Walker's alias method."""
    device = graph.offsets.device
    graph = graph._replace(
        alias=empty((len(graph.targets), 2), torch.int32, device),
        strength=empty((len(graph.offsets) - 1,), torch.float64, device),
    )
    operators.build_row_aliases(*graph)
    return _synchronize_tables(graph)


def add_neighbor_sets(graph: GraphTables) -> GraphTables:
    """Return `graph` with `buckets`, the neighbor hash sets that walks with q != 1 need."""
    shape = _C.count_buckets(len(graph.offsets) - 1, len(graph.targets)), _C.BUCKET_SLOTS
    graph = graph._replace(buckets=empty(shape, torch.int32, graph.offsets.device).fill_(-1))
    operators.build_neighbor_sets(*graph)
    return _synchronize_tables(graph)


def build_huffman_tree(counts: Tensor) -> Tensor:
    """Return the int64 [2n - 2] Huffman links for [n] `counts`; see csrc/core/huffman.h."""
    counts = counts.double()
    links = counts.new_empty(2 * len(counts) - 2, dtype=torch.int64)
    inner_counts = counts.new_empty(len(counts) - 1)
    # Ties broken in row order would join adjacent rows, and leak the file order into the vectors.
    permutation = shuffle(0, len(counts), len(counts), 0, counts.device).long()
    sorted_counts, order = counts[permutation].sort(stable=True)
    operators.build_huffman_tree(sorted_counts, permutation[order], inner_counts, links)
    return links


def draw_from_alias(slots: Tensor, shape: tuple[int, ...], seed: int) -> Tensor:
    """Draw int32 indices of the given `shape` from the alias table `slots`, int32 [n, 2]."""
    draws = empty(shape, torch.int32, slots.device)
    operators.draw_from_alias(slots, seed, draws)
    return draws


def draw_neighbors(graph: GraphTables, sources: Tensor, seed: int) -> Tensor:
    """Draw one neighbor of each of `sources` by weight, as int32; -1 if it has none."""
    neighbors = empty(sources.shape, torch.int32, sources.device)
    operators.draw_neighbors(*graph, sources.contiguous(), seed, neighbors)
    return neighbors


def fill_uniform(values: Tensor, bound: float, seed: int) -> None:
    """Fill float32 `values` uniformly from [-bound, bound], identically on every device."""
    operators.fill_uniform(bound, seed, values)


def shuffle(begin: int, end: int, size: int, seed: int, device: torch.device) -> Tensor:
    """Return positions [begin, end) of an infinite sequence of permutations of range(size)."""
    indices = empty((end - begin,), torch.int32, device)
    operators.shuffle_indices(begin, size, seed, indices)
    return indices


def draw_random_walks(
    graph: GraphTables, starts: Tensor, length: int, p: float, q: float, seed: int
) -> Tensor:
    """Draw node2vec walks, [len(starts), length], padded with -1 after a node without arcs."""
    walks = empty((len(starts), length), starts.dtype, starts.device)
    operators.draw_random_walks(*graph, starts.contiguous(), p, q, seed, walks)
    return walks


def draw_typed_walks(
    graph: GraphTables,
    starts: Tensor,
    length: int,
    type_count: int,
    transitions: Tensor,
    initial_states: Tensor,
    seed: int,
) -> Tensor:
    """Draw metapath walks, [len(starts), length]; see TypedSteps in csrc/core/walk.h."""
    walks = empty((len(starts), length), starts.dtype, starts.device)
    operators.draw_typed_walks(
        *graph, starts.contiguous(), type_count, transitions, initial_states, seed, walks
    )
    return walks


def draw_anonymous_ranks(
    graph: GraphTables,
    first_nodes: Tensor,
    range_sizes: Tensor,
    walks_per_range: int,
    completions: Tensor,
    seed: int,
) -> Tensor:
    """Return the pattern ranks, [ranges, walks_per_range], of walks from each range of nodes."""
    ranks = empty((len(first_nodes), walks_per_range), torch.int64, first_nodes.device)
    operators.draw_anonymous_walks(
        *graph, first_nodes, range_sizes, walks_per_range, completions, seed, ranks, None
    )
    return ranks


def count_anonymous_walks(
    graph: GraphTables,
    first_nodes: Tensor,
    range_sizes: Tensor,
    walks_per_range: int,
    completions: Tensor,
    seed: int,
    capacity: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Count the walks of `draw_anonymous_ranks` in `capacity` hash slots for each range.

    Returns:
        The range index, the rank and the count of every pattern that occurred, as int64 vectors.
    """
    slots = empty((len(first_nodes), capacity), torch.int64, first_nodes.device).zero_()
    operators.draw_anonymous_walks(
        *graph, first_nodes, range_sizes, walks_per_range, completions, seed, None, slots
    )
    used_slots = slots.view(-1).nonzero()[:, 0]
    packed = slots.view(-1)[used_slots]
    # The mask removes the sign extension of the largest ranks.
    ranks = ((packed >> _C.COUNT_BITS) & (2 ** (64 - _C.COUNT_BITS) - 1)) - 1
    return used_slots // capacity, ranks, packed & (2**_C.COUNT_BITS - 1)
