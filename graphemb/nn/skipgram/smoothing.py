"""Smoothing of skip-gram tables over the graph, which reduces their sampling noise."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from graphemb import checks
from graphemb.linalg.blocks import (
    compute_descending_eigh,
    compute_gram,
    limit_to_one_thread,
    matmul_tall,
)
from graphemb.linalg.precision import full_precision
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows
from graphemb.ops.memory import empty

_SAMPLED_ROWS = 2**15
_VALUES_PER_BLOCK = 2**22
# The solution g of g - 1 / g = 2.
_OPPOSED_GAIN = 1 + math.sqrt(2)


def _get_block_size(table: Tensor) -> int:
    return max(1, _VALUES_PER_BLOCK * (1 if table.is_cpu else 16) // table.shape[1])


def _transform_in_place(table: Tensor, matrix: Tensor, mean: Tensor) -> None:
    """Replace `table` with (table - mean) @ matrix + mean."""
    for block in table.split(_get_block_size(table)):
        torch.add(matmul_tall(block - mean, matrix), mean, out=block)


def _compute_norm(block: Tensor) -> float:
    return float(torch.linalg.vector_norm(block, dim=1).double().norm())


def _slice_rows(matrix: SparseRows, rows: slice) -> SparseRows:
    bounds = matrix.offsets[rows.start : rows.stop + 1]
    first, last = bounds[[0, -1]].tolist()
    return SparseRows(bounds - first, matrix.columns[first:last], matrix.values[first:last])


class Smoother:
    """Smooths [num_nodes, dim] tables in place.

    Args:
        arcs: sparse matrices whose sum is the weighted adjacency.
    """

    def __init__(self, arcs: Sequence[SparseRows]) -> None:
        strengths = torch.stack([part.compute_row_sums() for part in arcs]).sum(0)
        self.transitions = [
            part._replace(values=part.repeat_for_entries(1 / strengths).mul_(part.values)).compact()
            for part in arcs
        ]
        self.has_neighbors = strengths > 0
        rows = self.has_neighbors.nonzero()[:, 0]
        self.sample_rows = rows[:: len(rows) // _SAMPLED_ROWS | 1]

    def _sample_centered(self, table: Tensor) -> tuple[Tensor, Tensor]:
        rows = table.index_select(0, self.sample_rows).float()
        mean = rows.mean(0)
        return rows.sub_(mean), mean

    def _compute_neighbor_means(self, table: Tensor, mean: Tensor, block_size: int) -> Tensor:
        """Return the neighbor means minus `mean`. Centered, they are precise enough in bfloat16."""
        checks.require_memory(2 * table.numel(), table.device, "smoothing", "use smoothing=0")
        means = empty(table.shape, torch.bfloat16, table.device)
        for begin in range(0, len(table), block_size):
            rows, total = slice(begin, begin + block_size), -mean
            for part in self.transitions:
                total = multiply_sparse(_slice_rows(part, rows), table).add_(total)
            means[rows] = total
        return means

    @full_precision()
    def smooth(self, table: Tensor, update_mask: Tensor) -> None:
        """Add to each row of `update_mask` its neighbors' mean, aligned by orthogonal Procrustes.

        The rotation flips heterophilous directions, so those are preserved too. `table` keeps its
        mean and its total variance.
        """
        if len(self.sample_rows) == 0:
            return
        block_size = _get_block_size(table)
        rows, mean = self._sample_centered(table)
        means = self._compute_neighbor_means(table.float(), mean, block_size)
        neighbor_rows, neighbor_mean = self._sample_centered(means)
        norm, neighbor_norm = _compute_norm(rows), _compute_norm(neighbor_rows)
        if neighbor_norm <= 1e-5 * norm:
            return
        with limit_to_one_thread():
            left, correlations, right = torch.linalg.svd(compute_gram(neighbor_rows, rows))
        shrink = (2 + 2 * float(correlations.sum()) / (norm * neighbor_norm)) ** -0.5
        rotation = (left @ right * (shrink * norm / neighbor_norm)).to(rows)
        shift = (1 - shrink) * mean - neighbor_mean @ rotation
        keep_mask = ~(update_mask & self.has_neighbors)
        for block, mean_block, is_kept in zip(
            *(t.split(block_size) for t in (table, means, keep_mask)), strict=True
        ):
            kept = block[is_kept]
            aligned = matmul_tall(mean_block.float(), rotation).add_(shift)
            torch.add(aligned, block, alpha=shrink, out=block)
            block[is_kept] = kept

    def _compute_covariance_power(self, table: Tensor, exponent: float) -> Tensor:
        centered = self._sample_centered(table)[0]
        values, axes = compute_descending_eigh(compute_gram(centered, centered))
        return axes * (values.clamp(min=0) + 1e-6 * values[0] + 1e-30) ** exponent @ axes.T

    @full_precision()
    def smooth_preserving_covariance(self, table: Tensor, rounds: int) -> None:
        """Apply `rounds` smoothing steps to `table` in place, then restore its covariance.

        Smoothing shrinks the low-variance components that separate minority classes.
        """
        if len(self.sample_rows) == 0:
            return
        covariance_root = self._compute_covariance_power(table, 0.5)
        for _ in range(rounds):
            self.smooth(table, self.has_neighbors)
        recoloring = self._compute_covariance_power(table, -0.5) @ covariance_root
        _transform_in_place(table, recoloring, self._sample_centered(table)[1])

    @full_precision()
    def balance(self, nodes: Tensor, contexts: Tensor) -> None:
        """Rescale the directions in which `nodes + contexts` would cancel.

        One table is scaled up and the other down by the same factor, so dot products are unchanged.
        """
        if len(self.sample_rows) == 0:
            return
        cross = compute_gram(self._sample_centered(nodes)[0], self._sample_centered(contexts)[0])
        correlations, axes = compute_descending_eigh(cross + cross.T)
        is_opposed = correlations < -1e-6 * correlations.abs().max()
        gains = torch.where(is_opposed, _OPPOSED_GAIN, 1.0).double()
        for table, scale in ((nodes, gains), (contexts, 1 / gains)):
            _transform_in_place(
                table, axes * scale @ axes.T, table.new_zeros(table.shape[1]).float()
            )
