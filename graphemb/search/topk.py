"""Exact maximum inner product search in bounded memory."""

from collections.abc import Callable

import torch
from torch import Tensor

from graphemb.linalg.dense import compute_dot_products
from graphemb.ops.dense import compute_top_k_dots, prefers_dense_kernel
from graphemb.search.selection import TILE_SHAPES, ExcludedPairs, TopKResult, select_by_tiles
from graphemb.search.tensor_cores import search_on_tensor_cores, should_use_tensor_cores

# (queries, candidates, k, excluded) -> result, as in `search_top_k`.
type Search = Callable[[Tensor, Tensor, int, ExcludedPairs], TopKResult]

_QUERIES_PER_THREAD = 128


def _search_tiles(
    queries: Tensor, candidates: Tensor, k: int, excluded: tuple[Tensor, Tensor]
) -> TopKResult:
    return select_by_tiles(
        lambda tile: compute_dot_products(queries, candidates[tile]), len(candidates), k, excluded
    )


def _search_in_float32(
    queries: Tensor, candidates: Tensor, k: int, excluded: ExcludedPairs
) -> TopKResult:
    batch_size, tile_width = TILE_SHAPES[queries.device.type]
    batch_size *= max(1, tile_width // max(1, 2 * len(candidates)))
    k = min(k, len(candidates))
    search: Callable[..., tuple[Tensor, Tensor]] = _search_tiles
    # The native kernel partitions the queries among threads, and its cost grows with k.
    min_query_count = _QUERIES_PER_THREAD * torch.get_num_threads()
    is_large = len(queries) >= min_query_count and 256 * k <= len(candidates)
    if is_large and prefers_dense_kernel(queries, candidates):
        search, batch_size, candidates = (
            compute_top_k_dots,
            8 * min_query_count,
            candidates.contiguous(),
        )
    result = TopKResult.make_empty(len(queries), k, queries.device)
    for begin in range(0, len(queries) if k else 0, batch_size):
        batch = queries[begin : begin + batch_size]
        pairs = excluded(torch.arange(begin, begin + len(batch), device=batch.device))
        best = TopKResult(*search(batch, candidates, k, pairs))
        result.put(slice(begin, begin + batch_size), best)
    return result


def search_selected_queries(
    search: Search,
    queries: Tensor,
    query_indices: Tensor,
    candidates: Tensor,
    k: int,
    excluded: ExcludedPairs,
) -> TopKResult:
    """Run `search` on `queries[query_indices]`; `excluded` takes indices into all `queries`."""
    return search(queries[query_indices], candidates, k, lambda rows: excluded(query_indices[rows]))


def search_top_k(
    queries: Tensor, candidates: Tensor, k: int, excluded: ExcludedPairs
) -> TopKResult:
    """Find the `k` candidates with the largest dot products for each query.

    Args:
        queries: float32 [m, dim].
        candidates: float32 [n, dim], on the same device.
        k: the number of results per query.
        excluded: gives the (query, candidate) pairs that must not be returned.

    Returns:
        Scores and candidate indices, [m, min(k, n)].
    """
    if not should_use_tensor_cores(queries, candidates, k):
        return _search_in_float32(queries, candidates, k, excluded)
    candidates = candidates.contiguous()
    result, pending = search_on_tensor_cores(queries, candidates, k, excluded)
    exact = search_selected_queries(_search_in_float32, queries, pending, candidates, k, excluded)
    result.put(pending, exact)
    return result


def search_among(
    search: Search,
    queries: Tensor,
    candidates: Tensor,
    candidate_mask: Tensor,
    k: int,
    excluded: ExcludedPairs,
) -> TopKResult:
    """Run `search` on the candidates in `candidate_mask`, bool [n].

    The indices in `excluded` and in the result refer to all `candidates`.
    """
    if candidate_mask.all():
        return search(queries, candidates, k, excluded)
    rows, subset_indices = candidate_mask.nonzero()[:, 0], candidate_mask.cumsum(0) - 1

    def get_excluded_in_subset(query_indices: Tensor) -> tuple[Tensor, Tensor]:
        positions, columns = excluded(query_indices)
        is_in_subset = candidate_mask[columns]
        return positions[is_in_subset], subset_indices[columns[is_in_subset]]

    result = search(queries, candidates[rows], k, get_excluded_in_subset)
    return TopKResult(result.scores, rows[result.columns])
