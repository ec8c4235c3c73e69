"""Matrices derived from an adjacency matrix. Scaling uses float64, so that no weight overflows."""

import torch
from torch import Tensor

from graphemb.linalg.blocks import compute_powers, limit_to_one_thread
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows


def scale_rows_and_columns(
    rows: SparseRows, left: Tensor | None, right: Tensor | None = None
) -> SparseRows:
    """Compute diag(`left`) @ `rows` @ diag(`right`), with int32 columns and float32 values."""
    return (rows if rows.is_uniform else rows.double()).scale_axes(left, right).compact()


def compute_transition_matrix(rows: SparseRows) -> SparseRows:
    """Compute the random-walk matrix P = D^-1 W. An empty row stays empty."""
    return scale_rows_and_columns(rows, compute_powers(rows.compute_row_sums(), -1))


def compute_normalized_adjacency(rows: SparseRows, regularization: float = 0.0) -> SparseRows:
    """Compute D^-1/2 W D^-1/2, after adding `regularization` * mean degree to each degree."""
    degrees = rows.compute_row_sums()
    with limit_to_one_thread(degrees):
        mean_degree = degrees.sum() / torch.count_nonzero(degrees).clamp(min=1)
    scale = compute_powers(degrees + regularization * mean_degree, -0.5)
    return scale_rows_and_columns(rows, scale, scale)


def add_self_loops(rows: SparseRows, weights: Tensor | float = 1.0) -> SparseRows:
    """Compute `rows` + diag(`weights`), as a new last entry of each row, even one with a loop."""
    nodes = torch.arange(rows.row_count + 1, device=rows.offsets.device)
    offsets, entry_count = rows.offsets + nodes, len(rows.columns)
    indices = torch.arange(entry_count, device=nodes.device).add_(rows.compute_row_indices())
    columns, values = (array.new_empty(entry_count + rows.row_count) for array in rows[1:])
    columns[indices], columns[offsets[1:] - 1] = rows.columns, nodes[:-1].to(columns.dtype)
    values[indices], values[offsets[1:] - 1] = rows.values, weights
    return SparseRows(offsets, columns, values)


def symmetrize(rows: SparseRows) -> SparseRows:
    """Compute max(W, W.T) with sorted columns. Weights must be positive and entries unique."""
    size, sources, targets = rows.row_count, rows.compute_row_indices(), rows.columns.long()
    flat_indices = torch.cat([sources * size + targets, targets * size + sources])
    flat_indices, inverse_indices = flat_indices.unique(return_inverse=True)
    values = rows.values.new_zeros(len(flat_indices))
    values.scatter_reduce_(0, inverse_indices, rows.values.repeat(2), "amax")
    offsets = torch.searchsorted(
        flat_indices, torch.arange(size + 1, device=flat_indices.device) * size
    )
    return SparseRows(offsets, (flat_indices % size).int(), values)


def fill_dead_ends(rows: SparseRows, vectors: Tensor) -> Tensor:
    """Set `vectors` [n, dim] of nodes without out-arcs to their in-neighbors' mean, in place."""
    is_dead_end = rows.offsets.diff() == 0
    if is_dead_end.any():
        means = multiply_sparse(compute_transition_matrix(rows.transpose(rows.row_count)), vectors)
        vectors[is_dead_end] = means[is_dead_end]
    return vectors
