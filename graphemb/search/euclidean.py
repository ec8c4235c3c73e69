"""Exact Euclidean nearest neighbors among the rows of one matrix.

A matrix product gives |q - c|^2 as |q|^2 + |c|^2 - 2 q.c, which cancels catastrophically for points
that are close to each other and far from the origin. Products therefore only give lower bounds.
The candidates with the lowest bounds are rescored from coordinate differences in float64, and a
query is finished once its k-th distance is at most the bound of every other point. The remaining
queries are repeated with float64 products, and finally with coordinate differences alone.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.search.topk import search_top_k

# Up to this dimension, a k-d tree is faster than exhaustive search on the CPU.
_MAX_TREE_DIM = 8
# The number of float64 values in one temporary.
_TILE_SIZE = {"cpu": 2**21, "cuda": 2**26}


def _build_bound_factors(points: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Two [n, d + 2] matrices whose product in `dtype` is at least minus the squared distances."""
    centered = points - points.median(0).values
    # Bounds the rounding of the inputs and of a sum of d + 2 products, and their underflow.
    relative_error = 2 * (points.shape[1] + 8) * torch.finfo(dtype).eps
    absolute_error = 4 * (points.shape[1] + 8) * torch.finfo(dtype).tiny
    norms = centered.square().sum(1, keepdim=True) * (1 - relative_error) - absolute_error
    centered, norms = centered.to(dtype), norms.to(dtype)
    ones = torch.ones_like(norms)
    return torch.cat([2 * centered, -norms, ones], 1), torch.cat([centered, ones, -norms], 1)


def _search_tiles(
    compute_scores: Callable[[Tensor], Tensor], queries: Tensor, point_count: int, count: int
) -> tuple[Tensor, Tensor]:
    """The `count` largest scores of each query and their columns, without the query's own."""
    results = []
    for rows in queries.split(max(1, _TILE_SIZE[queries.device.type] // point_count)):
        results.append(compute_scores(rows).scatter_(1, rows[:, None], -math.inf).topk(count))
    return torch.cat([r.values for r in results]), torch.cat([r.indices for r in results])


def _search_float32(points: Tensor, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
    left, right = _build_bound_factors(points, torch.float32)

    def get_own_columns(indices: Tensor) -> tuple[Tensor, Tensor]:
        return torch.arange(len(indices), device=indices.device), queries[indices]

    return search_top_k(left[queries], right, count, get_own_columns)


def _search_float64(points: Tensor, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
    left, right = _build_bound_factors(points, torch.float64)
    return _search_tiles(lambda rows: left[rows] @ right.T, queries, len(points), count)


def _search_differences(points: Tensor, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
    def compute_scores(rows: Tensor) -> Tensor:
        scores = points.new_zeros(len(rows), len(points))
        for coordinates in points.T:
            scores -= (coordinates[rows, None] - coordinates).square_()
        return scores

    return _search_tiles(compute_scores, queries, len(points), count)


def _compute_squared_distances(points: Tensor, queries: Tensor, candidates: Tensor) -> Tensor:
    batch_size = max(1, _TILE_SIZE[points.device.type] // (candidates.shape[1] * points.shape[1]))
    blocks = zip(queries.split(batch_size), candidates.split(batch_size), strict=True)
    return torch.cat([(points[c] - points[q, None]).square_().sum(2) for q, c in blocks])


def _search_tree(points: Tensor, k: int) -> Tensor:
    from scipy.spatial import KDTree

    array = points.numpy()
    neighbors = torch.from_numpy(
        KDTree(array).query(array, k + 1, workers=torch.get_num_threads())[1]
    )
    # Among duplicates, a point need not be its own first result, or in its results at all.
    is_own = neighbors == torch.arange(len(neighbors), device=neighbors.device)[:, None]
    return neighbors.where(~is_own, neighbors[:, -1:])[:, :k]


def _scale_to_unit_range(points: Tensor, dim: int | tuple[int, int]) -> Tensor:
    """Scales by a power of two, which is exact, so that squares do not overflow."""
    exponents = torch.frexp(points.abs().amax(dim, keepdim=True)).exponent
    return points * torch.exp2(-exponents.clamp(-1000, 1000).double())


def find_nearest_neighbors(points: Tensor, k: int, *, cosine: bool = False) -> Tensor:
    """Find the `k` nearest other rows of each row of `points`.

    Args:
        points: finite [n, d].
        k: the number of neighbors, less than n.
        cosine: rank by cosine similarity. A zero row has similarity 0 to every nonzero row.

    Returns:
        int64 [n, k] row indices, in no defined order.
    """
    points = _scale_to_unit_range(points.double(), 1 if cosine else (0, 1))
    if cosine:
        is_zero = ~points.any(1, keepdim=True)
        points = F.normalize(points, eps=torch.finfo(points.dtype).tiny)
        # An axis of their own makes zero rows orthogonal to all others.
        points = torch.cat([points, is_zero.to(points.dtype)], 1) if is_zero.any() else points
    if points.is_cpu and points.shape[1] <= _MAX_TREE_DIM:
        return _search_tree(points, k)
    neighbors = points.new_empty((len(points), k), dtype=torch.int64)
    queries = torch.arange(len(points), device=points.device)
    shortlist_size = min(k + max(8, k // 4), len(points) - 1)
    for search in (_search_float32, _search_float64):
        scores, candidates = search(points, queries, shortlist_size)
        distances, order = _compute_squared_distances(points, queries, candidates).topk(
            k, largest=False
        )
        neighbors[queries] = candidates.gather(1, order)
        queries = queries[distances[:, -1] > (-scores[:, -1]).clamp(min=0)]
        if len(queries) == 0 or shortlist_size == len(points) - 1:
            return neighbors
    neighbors[queries] = _search_differences(points, queries, k)[1]
    return neighbors
