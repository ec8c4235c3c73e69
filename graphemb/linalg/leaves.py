"""Eliminates the leaves of a symmetric matrix from its eigenproblem.

In an eigenvector of eigenvalue x, a leaf joined to its parent by weight m has m / x times the
parent's entry. Fixing x at an estimate gives a subspace with one coordinate for each other node,
and the projection on it has an error of second order in that of the estimate.
"""

import torch
from torch import Tensor

from graphemb.linalg.components import select_nodes
from graphemb.linalg.rows import SparseRows

# With fewer leaves, copying the matrix costs more than the elimination saves.
_MIN_LEAF_FRACTION = 0.1


def eliminate_leaves(matrix: SparseRows, eigenvalue: float) -> tuple[SparseRows, Tensor]:
    """Return the projected matrix, and each node's row index in it; a leaf gets its parent's.

    Args:
        matrix: symmetric and connected, with at least three rows.
        eigenvalue: positive, and close to the eigenvalues that are sought.
    """
    nodes = torch.arange(matrix.row_count, dtype=torch.int32, device=matrix.offsets.device)
    is_leaf = matrix.offsets.diff() == 1
    if int(is_leaf.sum()) < _MIN_LEAF_FRACTION * matrix.row_count:
        return matrix, nodes
    parents = torch.where(is_leaf, matrix.columns[matrix.offsets[:-1]], nodes)
    leads_to_leaf = is_leaf.index_select(0, matrix.columns)
    squares = matrix.values.square().mul_(leads_to_leaf).div_(eigenvalue**2)
    scale = matrix._replace(values=squares).compute_row_sums().add_(1).sqrt_().reciprocal_()
    # Each entry from a parent to a leaf becomes a loop at the parent.
    values = torch.where(leads_to_leaf, squares.mul_(2 * eigenvalue), matrix.values)
    folded = SparseRows(matrix.offsets, parents.index_select(0, matrix.columns), values)
    is_kept = ~is_leaf
    row_indices = is_kept.cumsum(0, dtype=torch.int32).sub_(1).index_select(0, parents)
    return select_nodes(folded.scale_axes(scale, scale), is_kept), row_indices
