"""Anonymous walks: patterns, their lexicographic ranks, and sample sizes.

See Ivanov and Burnaev, "Anonymous Walk Embeddings" (2018).
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from typing import Any

import torch
from torch import Tensor

from graphemb import checks, seeds
from graphemb.data.collection import GraphCollection
from graphemb.ops.sampling import MAX_PATTERN_LENGTH, count_anonymous_walks

_MAX_COUNTED_LENGTH = 1000
_SLOTS_PER_CALL = 2**21
_WALKS_PER_CALL = 2**24
_MAX_ENUMERATED_WALKS = 2e7


@cache
def _count_completions(length: int) -> list[list[int]]:
    """Return the number of completions of a pattern, by [position][distinct labels so far]."""
    rows = [[1] * (length + 1)]
    for position in reversed(range(length - 1)):
        next_row = rows[-1]
        counts = [
            label_count * next_row[label_count] + next_row[label_count + 1]
            for label_count in range(position + 2)
        ]
        rows.append(counts + [0] * (length - position - 1))
    return rows[::-1]


def build_completion_table(length: int, device: torch.device) -> Tensor:
    """Return the completion counts as int64 [length, length + 1]; see csrc/core/anonymous.h."""
    return torch.tensor(_count_completions(_validate_pattern_length(length)), device=device)


def _validate_pattern_length(length: Any) -> int:
    return checks.validate_integer("length", length, 1, MAX_PATTERN_LENGTH)


def num_anonymous_walks(length: int) -> int:
    """Return the number of anonymous walks of `length` nodes, which is the Bell number.

    Raises:
        ValueError: if `length` is not between 1 and 1000.

    >>> num_anonymous_walks(3), num_anonymous_walks(7)
    (5, 877)
    """
    return _count_completions(checks.validate_integer("length", length, 1, _MAX_COUNTED_LENGTH))[0][
        1
    ]


def required_samples(length: int, eps: float, delta: float) -> int:
    """Return the number of walks that estimates an anonymous walk histogram to a given accuracy.

    The bound of Ivanov and Burnaev (2018) is `ceil(2 / eps^2 * (ln(2^n - 2) - ln(delta)))` for
    `n = num_anonymous_walks(length)`.

    Args:
        length: the number of nodes in a walk.
        eps: the L1 error.
        delta: the maximum probability of an error above `eps`.

    >>> required_samples(7, eps=0.1, delta=0.01)
    122500
    """
    pattern_count = num_anonymous_walks(length)
    eps, delta = checks.validate_positive("eps", eps), checks.validate_fraction("delta", delta)
    if pattern_count == 1:
        return 1
    # ln(2^patterns - 2) = patterns ln 2 + ln(1 - 2^(1 - patterns)), which cannot overflow.
    log_terms = math.log1p(-(2.0 ** (1 - min(pattern_count, 1000)))) - math.log(delta)
    return math.ceil(
        2 / Fraction(eps) ** 2 * (pattern_count * Fraction(math.log(2)) + Fraction(log_terms))
    )


def anonymize(walks: Any) -> Tensor:
    """Replace each node by the order of its first visit, from 0. Padding (-1) is kept.

    Args:
        walks: node indices, [..., length].

    Returns:
        A tensor of the same shape and dtype.

    >>> anonymize([[2, 3, 1, 3, 1], [7, 4, -1, -1, -1]])
    tensor([[ 0,  1,  2,  1,  2],
            [ 0,  1, -1, -1, -1]])
    """
    walks = checks.validate_row_indices("walks", walks, 2**63, minimum=-1)
    if walks.ndim == 0:
        raise ValueError("walks must have shape [..., length], got a scalar")
    sorted_nodes, order = walks.sort(stable=True)
    first_visit = order.gather(
        -1, torch.searchsorted(sorted_nodes.contiguous(), walks.contiguous())
    )
    is_new = (first_visit == torch.arange(walks.shape[-1], device=walks.device)) & (walks >= 0)
    labels = (is_new.cumsum(-1) - 1).gather(-1, first_visit)
    return labels.masked_fill(walks < 0, -1).to(walks.dtype)


def pattern_rank(patterns: Any) -> Tensor:
    """Return the lexicographic rank of each pattern among all patterns of its length.

    Args:
        patterns: [..., length]. Plain walks are anonymized first, and a padded walk stays at its
            last node.

    Returns:
        int64 [...].

    >>> pattern_rank([[0, 0, 0], [0, 1, 0], [0, 1, 2]])
    tensor([0, 2, 4])
    """
    labels = anonymize(patterns).long()
    table = build_completion_table(labels.shape[-1], labels.device)
    ranks = labels.new_zeros(labels.shape[:-1])
    label, label_count = torch.zeros_like(ranks), torch.ones_like(ranks)
    for position in range(1, labels.shape[-1]):
        label = torch.where(labels[..., position] < 0, label, labels[..., position])
        ranks += label * table[position, label_count]
        label_count += label == label_count
    return ranks


def pattern_unrank(ranks: Any, length: int) -> Tensor:
    """Invert `pattern_rank`.

    Args:
        ranks: integers below `num_anonymous_walks(length)`, of any shape [...].
        length: the number of nodes in a pattern.

    Returns:
        int64 [..., length], with labels from 0. Add 1 for the paper's notation.

    >>> pattern_unrank(41, length=5) + 1
    tensor([1, 2, 3, 2, 3])
    """
    remainders = checks.validate_row_indices(
        "ranks", ranks, num_anonymous_walks(_validate_pattern_length(length))
    ).long()
    table = build_completion_table(length, remainders.device)
    labels, label_count = [torch.zeros_like(remainders)], torch.ones_like(remainders)
    for position in range(1, length):
        block_size = table[position, label_count]
        labels.append(torch.minimum(remainders // block_size, label_count))
        remainders = remainders - labels[-1] * block_size
        label_count += labels[-1] == label_count
    return torch.stack(labels, -1)


def count_patterns(
    graphs: GraphCollection, length: int, samples: int, seed: int
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield (graph ids, ranks, counts) in blocks, for `samples` walks in each graph."""
    tables, completions = (
        graphs.union.get_sampling_tables(),
        build_completion_table(length, graphs.device),
    )
    pattern_count, walks_per_call = num_anonymous_walks(length), min(samples, _WALKS_PER_CALL)
    capacity = pattern_count if pattern_count <= 8 * walks_per_call else 2 * walks_per_call
    checks.require_memory(
        24 * capacity, graphs.device, "counting patterns", "lower length or num_samples"
    )
    nonempty_graphs = graphs.sizes.nonzero()[:, 0]
    first_nodes, sizes = graphs.offsets[nonempty_graphs].int(), graphs.sizes[nonempty_graphs].int()
    graphs_per_call = max(1, min(_SLOTS_PER_CALL // capacity, _WALKS_PER_CALL // samples))
    for begin in range(0, len(nonempty_graphs), graphs_per_call):
        ranges = (
            first_nodes[begin : begin + graphs_per_call],
            sizes[begin : begin + graphs_per_call],
        )
        # Short native calls let Python handle SIGINT between them.
        for completed_count in range(0, samples, _WALKS_PER_CALL):
            walk_count = min(_WALKS_PER_CALL, samples - completed_count)
            call_seed = seeds.derive_seed(seed, begin, completed_count)
            rows, ranks, counts = count_anonymous_walks(
                tables, *ranges, walk_count, completions, call_seed, capacity
            )
            yield nonempty_graphs[rows + begin], ranks, counts


def enumerate_walks(graphs: GraphCollection, length: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the graph id, nodes and probability of every walk from a uniform start node."""
    union, membership = graphs.union, graphs.membership
    degrees, arcs = union.degrees, union.adjacency
    walk_counts = torch.ones(union.num_nodes, dtype=torch.float64, device=graphs.device)
    for _ in range(length - 1):
        walk_counts = (walk_counts * (degrees == 0)).index_add_(
            0, arcs.compute_row_indices(), walk_counts[arcs.columns]
        )
    if walk_counts.sum() > _MAX_ENUMERATED_WALKS:
        raise ValueError(
            f"exact=True would list {walk_counts.sum():.3g} walks, and the limit is "
            f"{_MAX_ENUMERATED_WALKS:.3g}; lower length, or sample"
        )
    walks = torch.arange(union.num_nodes, dtype=torch.int32, device=graphs.device)[:, None]
    probabilities = 1 / graphs.sizes[membership].double()
    for _ in range(length - 1):
        last_nodes = walks[:, -1]
        rows, is_dead_end = union.select_rows(last_nodes), degrees[last_nodes] == 0
        parents = rows.compute_row_indices()
        extended_walks = torch.cat([walks[parents], rows.columns.int()[:, None]], 1)
        walks = torch.cat(
            [extended_walks, torch.cat([walks[is_dead_end], walks[is_dead_end, -1:]], 1)]
        )
        step_probabilities = rows.values / union.strengths[last_nodes[parents]]
        probabilities = torch.cat(
            [probabilities[parents] * step_probabilities, probabilities[is_dead_end]]
        )
    return membership[walks[:, 0]], walks, probabilities
