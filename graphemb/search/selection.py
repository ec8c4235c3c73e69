"""Selection of the k largest scores in each row, with ties in ascending order of column."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

# Maps query indices [m] to the excluded pairs: positions in those indices, and candidate indices.
type ExcludedPairs = Callable[[Tensor], tuple[Tensor, Tensor]]

# (queries, candidates) of one tile of scores. The CPU's tile fits in its cache.
TILE_SHAPES = {"cpu": (192, 2**14), "cuda": (2048, 2**16)}
_MAX_STRIDED_GROUP_SIZE = 16


class TopKResult(NamedTuple):
    """The best candidates of each query, by descending score and then ascending column.

    Attributes:
        scores: float32 [queries, k]. A query with fewer than k candidates is padded with -inf.
        columns: int64 [queries, k], the candidates' indices.
    """

    scores: Tensor
    columns: Tensor

    @classmethod
    def make_empty(cls, query_count: int, k: int, device: torch.device) -> Self:
        """Create a result that contains only padding."""
        scores = torch.full((query_count, k), -torch.inf, dtype=torch.float32, device=device)
        return cls(scores, torch.zeros_like(scores, dtype=torch.int64))

    @classmethod
    def merge(cls, results: list[Self], k: int) -> Self:
        """Select the best `k` from `results` for the same queries and disjoint candidates."""
        return cls(*(torch.cat(field, 1) for field in zip(*results, strict=True))).select_best(k)

    def put(self, query_indices: Tensor | slice, result: Self) -> None:
        """Copy `result` into the first columns of the rows `query_indices`."""
        width = result.scores.shape[1]
        self.scores[query_indices, :width], self.columns[query_indices, :width] = result

    def select_best(self, k: int) -> Self:
        """Sort by descending float32 score and then ascending column, and keep the first `k`."""
        bits = self.scores.view(torch.int32)
        ordered_bits = torch.where(bits < 0, -(bits & 0x7FFFFFFF), bits)  # -0.0 equals 0.0
        keys = ordered_bits.long().bitwise_left_shift_(32).sub_(self.columns)
        indices = keys.topk(min(k, keys.shape[1])).indices
        return type(self)(self.scores.gather(1, indices), self.columns.gather(1, indices))


def _select_by_groups(scores: Tensor, k: int) -> TopKResult:
    """Select each row's `k` largest scores, with ties by column.

    They lie in the `k` groups of adjacent columns with the largest maxima, and computing the maxima
    takes a tenth of the time of a selection.
    """
    row_count, column_count = scores.shape
    group_size = math.isqrt(column_count // k)
    if group_size < 4:
        columns = torch.arange(column_count, device=scores.device)
        return TopKResult(scores, columns.expand(row_count, -1)).select_best(k)
    end = column_count - column_count % group_size
    maxima = scores[:, :end].unflatten(1, (-1, group_size)).amax(2)
    first_columns = _select_by_groups(maxima, k).columns * group_size
    members = first_columns[:, :, None] + torch.arange(group_size, device=scores.device)
    remainder = torch.arange(end, column_count, device=scores.device).expand(row_count, -1)
    columns = torch.cat([members.flatten(1), remainder], 1)
    return TopKResult(scores.gather(1, columns), columns).select_best(k)


def select_by_strided_groups(scores: Tensor, k: int) -> TopKResult:
    """Select the `k` largest in each row of `scores` [m, n], with ties in any order.

    The groups of columns are strided, because the CPU vectorizes their maxima.
    """
    group_size = min(_MAX_STRIDED_GROUP_SIZE, math.isqrt(scores.shape[1] // k))
    if group_size < 4:
        return TopKResult(*scores.topk(min(k, scores.shape[1])))
    group_count = scores.shape[1] // group_size
    maxima = scores[:, : group_count * group_size].unflatten(1, (group_size, group_count)).amax(1)
    offsets = torch.arange(group_size, device=scores.device) * group_count
    members = (select_by_strided_groups(maxima, k).columns[:, :, None] + offsets).flatten(1)
    remainder = torch.arange(group_count * group_size, scores.shape[1], device=scores.device)
    columns = torch.cat([members, remainder.expand(len(scores), -1)], 1)
    best_scores, indices = scores.gather(1, columns).topk(k)
    return TopKResult(best_scores, columns.gather(1, indices))


def select_top_k(scores: Tensor, k: int) -> TopKResult:
    """Select the `k` largest in each row of float32 `scores` [m, n], with ties by column."""
    if not scores.is_cpu:
        return _select_by_groups(scores, k)
    best = select_by_strided_groups(scores, k + 1)
    is_tied = (best.scores[:, 1:] == best.scores[:, :-1]) & (best.scores[:, 1:] > -torch.inf)
    tied_rows = is_tied.any(1).nonzero()[:, 0]
    if len(tied_rows):
        best.put(tied_rows, _select_by_groups(scores[tied_rows], k))
    return TopKResult(best.scores[:, :k], best.columns[:, :k])


def select_by_tiles(
    score_tile: Callable[[slice], Tensor],
    candidate_count: int,
    k: int,
    excluded: tuple[Tensor, Tensor],
) -> TopKResult:
    """Select the best `k` of `candidate_count` candidates, scoring one tile of them at a time.

    Args:
        score_tile: maps a slice of the candidates to new, contiguous float32 scores
            [queries, slice length].
        excluded: the query indices and candidate indices of the pairs to exclude.
    """
    (rows, columns), results = excluded, []
    width = TILE_SHAPES[rows.device.type][1]
    for begin in range(0, candidate_count, width):
        scores = score_tile(slice(begin, begin + width))
        # Pairs of other tiles add 0, since filtering them would synchronize with the device.
        penalties = torch.where(columns // width == begin // width, -torch.inf, 0).float()
        indices = rows * scores.shape[1] + (columns - begin) % scores.shape[1]
        scores.view(-1).index_add_(0, indices, penalties)
        best = select_top_k(scores, k)
        results.append(TopKResult(best.scores, best.columns + begin))
        del scores  # the next tile reuses this memory, without page faults
    return TopKResult.merge(results, k) if len(results) > 1 else results[0]
