"""Exact top-k search on tensor cores: float16 scores select groups, and float32 ranks them."""

import torch
from torch import Tensor

from graphemb.ops.search import (
    GROUP_SIZE,
    RoundedRows,
    can_search_groups,
    compute_group_maxima,
    compute_group_scores,
)
from graphemb.search.selection import (
    ExcludedPairs,
    TopKResult,
    select_by_strided_groups,
    select_top_k,
)

# With fewer queries, rounding the candidates costs more than the search saves.
_MIN_QUERY_COUNT = 64
# A shortlist has 2k groups plus this many: in the first pass, and for the queries that it leaves.
_EXTRA_GROUP_COUNTS = 8, 512
_MAX_BATCH_SCORES = 2**28


def should_use_tensor_cores(queries: Tensor, candidates: Tensor, k: int) -> bool:
    """Return whether the device supports this search, and the input is large enough to gain."""
    min_candidate_count = 2 * (2 * k + _EXTRA_GROUP_COUNTS[0]) * GROUP_SIZE
    is_large = len(queries) >= _MIN_QUERY_COUNT and len(candidates) >= min_candidate_count
    return k > 0 and is_large and can_search_groups(candidates)


def _search_groups(
    queries: Tensor,
    candidates: Tensor,
    rounded_candidates: RoundedRows,
    k: int,
    excluded: tuple[Tensor, Tensor],
    shortlist_size: int,
) -> tuple[TopKResult, Tensor]:
    """Return the best `k`, and a mask of the queries for which they are proven exact.

    Tensor cores give each group's maximum score in float16, which is within `errors` of its
    float32 maximum. So k candidates score at least the k-th largest maximum minus that error, and
    only a group whose maximum is within twice the error can contain one of the best k. Those groups
    are scored in float32. A query with `shortlist_size` or more such groups is not proven exact.
    """
    rounded = RoundedRows.from_matrix(queries, jointly=False)
    maxima = compute_group_maxima(rounded.values, rounded_candidates.values)
    # By Cauchy-Schwarz for rows of length 1, with the rounding of both float32 sums.
    errors = 1.01 * (rounded.errors + rounded_candidates.errors) + (queries.shape[1] + 4) * 2**-21

    keys = (excluded[0].long() * len(candidates) + excluded[1]).sort().values
    for batch_keys in keys.split(_MAX_BATCH_SCORES // GROUP_SIZE):
        # Recompute the maxima of the groups that contain excluded candidates.
        rows, groups = batch_keys // len(candidates), batch_keys % len(candidates) // GROUP_SIZE
        scores = compute_group_scores(queries, candidates, (rows, groups), keys).amax(1)
        maxima[rows, groups] = scores / rounded.divisors[rows] / rounded_candidates.divisors

    shortlist = select_by_strided_groups(maxima, shortlist_size)
    is_pruned = shortlist.scores < shortlist.scores[:, k - 1, None] - 2 * errors[:, None]
    groups = shortlist.columns.masked_fill_(is_pruned, -1).sort().values
    rows = torch.arange(groups.numel(), device=groups.device) // shortlist_size
    scores = compute_group_scores(queries, candidates, (rows, groups.flatten()), keys)
    best = select_top_k(scores.view(len(queries), -1), k)
    first_columns = groups.gather(1, best.columns // GROUP_SIZE) * GROUP_SIZE
    columns = (first_columns + best.columns % GROUP_SIZE).clamp_(0, len(candidates) - 1)
    return TopKResult(best.scores, columns), is_pruned[:, -1]


def search_on_tensor_cores(
    queries: Tensor, candidates: Tensor, k: int, excluded: ExcludedPairs
) -> tuple[TopKResult, Tensor]:
    """Search contiguous `candidates` [n, dim] for the best `k` of each of `queries` [m, dim].

    Returns:
        The result, and the indices of the queries whose rows in it are not proven exact. They have
        too many near ties for the longest shortlist, and the caller must search them in float32.
    """
    group_count = len(candidates) // GROUP_SIZE
    rounded = RoundedRows.from_matrix(candidates, jointly=True)
    rounded = RoundedRows(rounded.values, rounded.divisors[0], rounded.errors.amax())
    result = TopKResult.make_empty(len(queries), k, queries.device)
    pending = torch.arange(len(queries), device=queries.device)
    for shortlist_size in (2 * k + extra_count for extra_count in _EXTRA_GROUP_COUNTS):
        if len(pending) == 0 or 2 * shortlist_size > group_count:
            break
        batch_size = max(1, _MAX_BATCH_SCORES // max(group_count, shortlist_size * GROUP_SIZE))
        exact_masks = []
        for rows in pending.split(batch_size):
            best, is_exact = _search_groups(
                queries[rows], candidates, rounded, k, excluded(rows), shortlist_size
            )
            result.put(rows, best)
            exact_masks.append(is_exact)
        pending = pending[~torch.cat(exact_masks)]
    return result, pending
