"""One ranking for every k, batch size, search path and device.

The rounding of a float32 product depends on the kernel and on the position in a tile, so equal
scores can differ in the last bit. A search therefore only selects a shortlist. The final score is
the float64 product rounded to float32, and equal scores are in ascending order of row.
"""

from functools import partial

import torch
from torch import Tensor

from graphemb.search.selection import ExcludedPairs, TopKResult, select_by_tiles
from graphemb.search.topk import Search

# A shortlist has this many candidates beyond k.
SHORTLIST_MARGIN = 4
# Products of vectors with lengths in this range neither overflow nor underflow in float32.
_MIN_LENGTH, _MAX_LENGTH = 1e-12, 1e12
# The number of float64 values gathered at once, and the queries in one float64 tile.
_GATHER_SIZE = {"cpu": 2**17, "cuda": 2**26}
_TILE_QUERY_COUNT = {"cpu": 96, "cuda": 512}


def rescale_rows(matrix: Tensor, *, jointly: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Divides rows that are too long or too short for float32 products by a power of two.

    Args:
        jointly: use one divisor, chosen for the longest row, which keeps the ratios of all rows.

    Returns:
        The matrix, which is not copied if no row changes; its row lengths; and the divisors.
    """
    lengths = torch.linalg.vector_norm(matrix, dim=1)
    divisors = torch.ones_like(lengths)
    deciding_lengths = lengths.amax(0, keepdim=True) if jointly and len(matrix) else lengths
    is_in_range = (deciding_lengths >= _MIN_LENGTH) & (deciding_lengths <= _MAX_LENGTH)
    rows = (~is_in_range).expand_as(lengths).nonzero()[:, 0]
    if not (extreme_rows := matrix[rows]).any():
        return matrix, lengths, divisors
    if not extreme_rows.isfinite().all():
        raise ValueError("the vectors hold NaN or infinity")
    maxima = extreme_rows.abs().amax() if jointly else extreme_rows.abs().amax(1)
    exponents = torch.frexp(maxima).exponent.clamp(-126, 126)
    divisors[rows] = ((exponents + 127) << 23).view(torch.float32)  # exactly 2 ** exponents
    matrix = matrix / divisors[:, None]
    return matrix, torch.linalg.vector_norm(matrix, dim=1), divisors


def _compute_scores(queries: Tensor, candidates: Tensor, cosine: bool) -> Tensor:
    """Compute [..., queries, candidates] in float64, and round it to float32."""
    queries, candidates = queries.double(), candidates.double()
    scores = queries @ candidates.mT
    if cosine:  # scaling after the product keeps the zeros of orthogonal vectors exact
        scores *= torch.linalg.vector_norm(queries, dim=-1).reciprocal_()[..., None]
        scores *= torch.linalg.vector_norm(candidates, dim=-1).reciprocal_()[..., None, :]
    return scores.float()


def rescore_shortlist(
    shortlist: TopKResult,
    queries: Tensor,
    candidates: Tensor,
    k: int,
    excluded: ExcludedPairs,
    *,
    cosine: bool = False,
    candidate_mask: Tensor | None = None,
) -> TopKResult:
    """Rank a float32 search's `shortlist` by float64 scores, and keep the best `k`.

    A query is searched again in float64 if its k-th score is within rounding error of the end of
    its shortlist, since a candidate beyond the end could then tie with it.

    Args:
        shortlist: [m, width], from a search of `queries` [m, dim] in `candidates` [n, dim].
        excluded: the pairs that the search excluded.
        cosine: score by cosine similarity instead of the dot product.
        candidate_mask: bool [n], if the search was restricted to those candidates.
    """
    query_count, width = shortlist.scores.shape
    if query_count == 0 or width == 0:
        return shortlist
    device, dim = queries.device, queries.shape[1]
    batch_size = max(1, _GATHER_SIZE[device.type] // (width * dim))
    scores = torch.empty_like(shortlist.scores)
    for begin in range(0, query_count, batch_size):
        block = slice(begin, begin + batch_size)
        gathered = candidates.index_select(0, shortlist.columns[block].flatten())
        gathered = gathered.view(-1, width, dim)
        scores[block] = _compute_scores(queries[block, None], gathered, cosine)[:, 0]
    scores.masked_fill_(shortlist.scores == -torch.inf, -torch.inf)
    best = TopKResult(scores, shortlist.columns).select_best(k)
    if width <= k or width == len(candidates):
        return best

    bounds: Tensor | float = 1.0
    if not cosine:
        bounds = queries.norm(dim=1) * candidates.norm(dim=1).max()
    errors = bounds * (dim + 4) * torch.finfo(torch.float32).eps
    last_scores = shortlist.scores[:, -1]
    is_ambiguous = (best.scores[:, -1] <= last_scores + errors) & (last_scores > -torch.inf)

    def score_tile(block: Tensor, tile: slice) -> Tensor:
        scores = _compute_scores(block, candidates[tile], cosine)
        if candidate_mask is not None:
            scores.masked_fill_(~candidate_mask[tile], -torch.inf)
        return scores

    ambiguous_rows, batch_size = is_ambiguous.nonzero()[:, 0], _TILE_QUERY_COUNT[device.type]
    for rows in ambiguous_rows.split(batch_size) if len(ambiguous_rows) else ():
        score_block = partial(score_tile, queries[rows])
        best.put(rows, select_by_tiles(score_block, len(candidates), k, excluded(rows)))
    return best


def search_and_rescore(
    search: Search, queries: Tensor, candidates: Tensor, k: int, excluded: ExcludedPairs
) -> TopKResult:
    """Run `search` for a shortlist, and rank it with `rescore_shortlist`."""
    shortlist = search(queries, candidates, k + SHORTLIST_MARGIN, excluded)
    return rescore_shortlist(shortlist, queries, candidates, k, excluded)
