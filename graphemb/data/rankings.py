"""Cosine nearest-neighbor search, and ranking tables."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.names import Names
from graphemb.linalg.dense import compute_dot_products
from graphemb.search.approximate import search_approximate_top_k
from graphemb.search.rescoring import SHORTLIST_MARGIN, rescale_rows, rescore_shortlist
from graphemb.search.selection import TopKResult, select_top_k
from graphemb.search.topk import Search, search_among, search_top_k

_MAX_UNNORMALIZED_QUERIES = 16


def get_search_function(approximate: bool) -> Search:
    return search_approximate_top_k if approximate else search_top_k


def validate_k(k: int, query_count: int, candidate_count: int) -> int:
    """Returns `k` clamped to `candidate_count`, after checking that the table fits in memory."""
    k = min(checks.validate_integer("k", k), max(1, candidate_count))
    checks.require_memory(
        80 * query_count * k, torch.device("cpu"), "the table", "lower k or ask fewer nodes"
    )
    return k


def find_most_similar(
    points: Tensor,
    matrix: Tensor,
    k: int,
    query_rows: Tensor | None,
    candidate_mask: Tensor | None = None,
    search: Search = search_top_k,
) -> TopKResult:
    """Ranks the rows of `matrix` by cosine to `points`, skipping zero rows and `query_rows`."""
    matrix, norms, _ = rescale_rows(matrix)
    points, point_norms, _ = rescale_rows(points)
    candidate_mask = norms > 0 if candidate_mask is None else candidate_mask & (norms > 0)
    unit_points = points / torch.where(point_norms > 0, point_norms, 1)[:, None]
    shortlist_size = k + SHORTLIST_MARGIN

    def get_excluded_pairs(query_indices: Tensor) -> tuple[Tensor, Tensor]:
        columns = query_indices[:0] if query_rows is None else query_rows[query_indices]
        return torch.arange(len(columns), device=columns.device), columns

    # For few queries, dividing the scores by `norms` avoids a normalized copy of `matrix`.
    if len(points) <= _MAX_UNNORMALIZED_QUERIES and len(matrix):
        scores = (
            compute_dot_products(unit_points, matrix)
            .div_(norms)
            .masked_fill_(~candidate_mask, -torch.inf)
        )
        scores[get_excluded_pairs(torch.arange(len(points), device=points.device))] = -torch.inf
        top_k = select_top_k(scores, shortlist_size)
    else:
        unit_matrix = matrix / norms[:, None]
        top_k = search_among(
            search, unit_points, unit_matrix, candidate_mask, shortlist_size, get_excluded_pairs
        )
    top_k.scores.masked_fill_(point_norms[:, None] == 0, -torch.inf)
    return rescore_shortlist(
        top_k, points, matrix, k, get_excluded_pairs, cosine=True, candidate_mask=candidate_mask
    )


def make_ranking_table(names: Names, nodes: Tensor, top_k: TopKResult) -> pa.Table:
    """Returns `node`, `neighbor`, `rank` (from 1) and `score`. Ids keep their input type."""
    scores = top_k.scores.cpu().numpy()
    query_indices, ranks = np.nonzero(scores > -np.inf)
    columns = {
        "node": names.get_ids(nodes.cpu().numpy()[query_indices]),
        "neighbor": names.get_ids(top_k.columns.cpu().numpy()[query_indices, ranks]),
        "rank": ranks + 1,
        "score": scores[query_indices, ranks],
    }
    return pa.table(columns)
