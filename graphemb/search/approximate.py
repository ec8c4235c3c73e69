"""Approximate maximum inner product search with a FAISS inverted file (IVF) index."""

import logging
import math
from typing import Any

import torch
from torch import Tensor

from graphemb import checks
from graphemb.linalg.dense import compute_dot_products
from graphemb.search.selection import ExcludedPairs, TopKResult
from graphemb.search.topk import search_among, search_selected_queries, search_top_k

logger = logging.getLogger("graphemb")

TARGET_RECALL = 0.95
_RECALL_SAMPLE_SIZE = 256
# With fewer queries or candidates than this, building the index costs more than it saves.
_MIN_VECTOR_COUNT = 20_000
_QUERY_BATCH_SIZE = 2**14
# A query that excludes more candidates than this is searched exactly.
_MAX_EXCLUDED = 2048


def _import_faiss() -> Any:
    faiss = checks.import_optional_module("faiss")
    faiss.omp_set_num_threads(torch.get_num_threads())
    return faiss


class _InvertedFileIndex:
    """An IVF index, with an exact search of the most popular candidates.

    The candidates that score highest for the mean query are results for queries of every cluster,
    so they belong to no single inverted list.
    """

    def __init__(self, faiss: Any, queries: Tensor, candidates: Tensor) -> None:
        (count, dim), sqrt_count = candidates.shape, math.isqrt(len(candidates))
        popularity = compute_dot_products(queries.mean(0, keepdim=True), candidates)[0]
        self.is_popular = torch.zeros_like(popularity, dtype=torch.bool)
        self.is_popular[popularity.topk(1 + min(count // 50, 6 * sqrt_count)).indices] = True
        # Centering changes no ranking, and a common offset would put all vectors in a few lists.
        self.candidates, self.mean, self.list_count = candidates, candidates.mean(0), 4 * sqrt_count
        rows = (~self.is_popular).nonzero()[:, 0]
        centered = candidates[rows].sub_(self.mean).cpu().numpy()
        self.ivf = faiss.index_factory(
            dim, f"IVF{self.list_count},Flat", faiss.METRIC_INNER_PRODUCT
        )
        self.ivf.cp.niter, self.ivf.cp.min_points_per_centroid = 6, 1
        self.ivf.cp.max_points_per_centroid = 32
        self.ivf.train(centered)
        self.ivf.add_with_ids(centered, rows.cpu().numpy())

    def search(
        self, queries: Tensor, query_indices: Tensor, k: int, excluded: ExcludedPairs
    ) -> TopKResult:
        """Search `queries[query_indices]`, exactly where the lists give fewer than `k` results."""
        candidate_count, device = len(self.candidates), query_indices.device
        result = TopKResult.make_empty(len(query_indices), k, device)
        positions, excluded_columns = excluded(query_indices)
        excluded_counts = positions.bincount(minlength=len(query_indices))
        keys = positions * candidate_count + excluded_columns
        # FAISS cannot exclude pairs, so request extra results, and batch queries by their number.
        depths = 2 ** (excluded_counts + k).float().log2().ceil().long()
        for depth in depths[excluded_counts <= _MAX_EXCLUDED].unique().tolist():
            rows = (depths == depth).nonzero()[:, 0]
            batch = queries[query_indices[rows]]
            arrays = self.ivf.search(batch.cpu().numpy(), depth)
            scores, columns = (torch.from_numpy(array).to(device) for array in arrays)
            is_invalid = (columns < 0) | torch.isin(rows[:, None] * candidate_count + columns, keys)
            scores = (scores + (batch * self.mean).sum(1, True)).masked_fill_(
                is_invalid, -torch.inf
            )
            result.put(rows, TopKResult(scores, columns.clamp_(min=0)).select_best(k))
        incomplete_rows = result.scores[:, -1].isinf().nonzero()[:, 0]
        popular = search_among(
            search_top_k,
            queries[query_indices],
            self.candidates,
            self.is_popular,
            k,
            lambda rows: excluded(query_indices[rows]),
        )
        result = TopKResult.merge([result, popular], k)
        exact = search_selected_queries(
            search_top_k, queries, query_indices[incomplete_rows], self.candidates, k, excluded
        )
        result.put(incomplete_rows, exact)
        return result


def search_approximate_top_k(
    queries: Tensor, candidates: Tensor, k: int, excluded: ExcludedPairs
) -> TopKResult:
    """Approximate `search_top_k`, with the same arguments and result.

    The number of probed lists grows until the recall on a sample of the queries reaches
    `TARGET_RECALL`. Small inputs, and inputs that need too many probes, are searched exactly.

    Raises:
        ImportError: if FAISS is not installed.
    """
    faiss = _import_faiss()
    if min(len(queries), len(candidates)) < _MIN_VECTOR_COUNT or k > _MAX_EXCLUDED:
        return search_top_k(queries, candidates, k, excluded)
    index = _InvertedFileIndex(faiss, queries, candidates)
    order = torch.randperm(len(queries), generator=torch.Generator().manual_seed(0), device="cpu")
    sample = order[:_RECALL_SAMPLE_SIZE].to(queries.device)
    exact = search_selected_queries(search_top_k, queries, sample, candidates, k, excluded).scores
    # Recall is measured by score, so that tied candidates are interchangeable.
    min_scores = exact[:, -1:] - 1e-6 * exact[:, :1].abs()
    probe_count, recall = 1, 0.0
    while recall < TARGET_RECALL:
        probe_count = math.ceil(1.5 * probe_count)
        if probe_count > index.list_count // 14:
            logger.info("the vectors do not cluster; using the exact search, which is faster")
            return search_top_k(queries, candidates, k, excluded)
        index.ivf.nprobe = probe_count
        scores = index.search(queries, sample, k, excluded).scores
        recall = float((scores >= min_scores).float().mean())
    logger.info("approximate search: recall %.3f on %d nodes checked", recall, len(sample))
    result = TopKResult.make_empty(len(queries), k, queries.device)
    for indices in torch.arange(len(queries), device=queries.device).split(_QUERY_BATCH_SIZE):
        result.put(indices, index.search(queries, indices, k, excluded))
    return result
