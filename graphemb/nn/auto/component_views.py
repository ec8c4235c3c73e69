"""Spectral embeddings of a graph's large connected components, one eigenproblem per component.

In a single eigenproblem for the whole graph, every small dense component would use up one of the
leading eigenvectors. Instead, the components share the output columns under random rotations.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.linalg import blocks
from graphemb.linalg.adjacency import compute_normalized_adjacency, scale_rows_and_columns
from graphemb.linalg.components import Components, select_nodes
from graphemb.linalg.leaves import eliminate_leaves
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows
from graphemb.linalg.subspace import Bounds, compute_largest_eigenpairs, estimate_spectral_bounds
from graphemb.linalg.svd import Operator, compute_truncated_svd

ROLE_COUNT = 15
DIRECTION_COUNT = 8
_MAX_COMPONENTS = 32
# A component is large if it has _SUFFICIENT_SIZE nodes, or both _MIN_SIZE nodes and
# _MIN_NODE_FRACTION of the non-isolated nodes.
_SUFFICIENT_SIZE, _MIN_SIZE, _MIN_NODE_FRACTION = 256, 32, 1 / 32
_NOISE_FRACTION = 0.8
# The estimate of the leading eigenvalues, as a fraction of the spectrum's upper bound.
_LEADING_EIGENVALUE_FRACTION = 0.9
# Blocks of fewer rows stay in the cache, where bfloat16 is no faster.
MIN_BFLOAT16_ROWS = 2**14


class Component(NamedTuple):
    """A connected component: `mask` is bool [num_nodes], and `size` is its node count."""

    mask: Tensor
    size: int

    def select_rows(self, rows: SparseRows) -> SparseRows:
        """Return the submatrix of `rows` that this component induces."""
        return rows if self.size == rows.row_count else select_nodes(rows, self.mask)


class ComponentView(NamedTuple):
    """The embedding of one component.

    Its node i has row `row_indices[i]` of `block`, or row i if `row_indices` is None.
    """

    component: Component
    block: Tensor
    row_indices: Tensor | None = None


def find_large_components(rows: SparseRows, non_isolated_count: int) -> list[Component]:
    """Return the components that get a separate eigenproblem, in descending order of size.

    Args:
        rows: a symmetric adjacency matrix.
        non_isolated_count: the number of non-empty rows in it.
    """
    labels, sizes = Components.from_rows(rows)
    sizes, order = sizes.sort(descending=True, stable=True)
    min_size = min(_SUFFICIENT_SIZE, max(_MIN_SIZE, _MIN_NODE_FRACTION * non_isolated_count))
    return [
        Component(labels == order[rank], size)
        for rank, size in enumerate(sizes[:_MAX_COMPONENTS].tolist())
        if size >= min_size or size == non_isolated_count > 2
    ]


def _compute_eigenvalue_weights(eigenvalues: Tensor) -> Tensor:
    """Weight each eigenvector by its squared eigenvalue's excess over the noise floor."""
    # The first eigenvector mostly encodes the degrees, so clamp its weight to the second's.
    second_eigenvalue = eigenvalues[:2].min().maximum(0.01 * eigenvalues[0] + 1e-30)
    squares = (eigenvalues / second_eigenvalue).clamp(0, 1).square()
    noise_floor = _NOISE_FRACTION * squares[-1]
    return ((squares - noise_floor) / (1 - noise_floor)).clamp(min=1e-4)


class ComponentSpectrum:
    """The extremal eigenpairs of one component's regularized, normalized adjacency matrix."""

    def __init__(
        self,
        component: Component,
        weights: SparseRows,
        regularization: float,
        generator: torch.Generator,
    ) -> None:
        self._component, self._generator = component, generator
        self._matrix = compute_normalized_adjacency(component.select_rows(weights), regularization)
        self._bounds = estimate_spectral_bounds(self._matrix, generator)

    def _compute_normalized_eigenvectors(
        self,
        matrix: SparseRows,
        bounds: Bounds,
        eigenpair_count: int,
        rounds: int,
        filter_degree: int,
    ) -> tuple[Tensor, Tensor]:
        """Return the largest eigenvalues and their weighted, row-normalized eigenvectors."""
        dtype = torch.bfloat16 if matrix.row_count >= MIN_BFLOAT16_ROWS else torch.float32
        eigenvalues, vectors = compute_largest_eigenpairs(
            matrix,
            eigenpair_count,
            rounds,
            filter_degree,
            bounds=bounds,
            dtype=dtype,
            generator=self._generator,
        )
        return eigenvalues, blocks.normalize_rows(
            vectors.mul_(_compute_eigenvalue_weights(eigenvalues))
        )

    def compute_community_view(
        self, eigenpair_count: int, rounds: int, non_isolated_count: int
    ) -> tuple[ComponentView, float]:
        """Return the centered leading eigenvectors and the second largest eigenvalue."""
        mean_degree = len(self._matrix.columns) / self._component.size
        # Use a higher filter degree on sparse graphs: products are cheaper, and mixing is slower.
        filter_degree = max(5, min(16, round(140 / (mean_degree + 4))))
        eigenvalue_estimate = _LEADING_EIGENVALUE_FRACTION * self._bounds[1]
        matrix, row_indices = eliminate_leaves(self._matrix, eigenvalue_estimate)
        eigenvalues, block = self._compute_normalized_eigenvectors(
            matrix, self._bounds, eigenpair_count, rounds, filter_degree
        )
        node_counts = row_indices.new_zeros(len(block))
        node_counts.index_add_(0, row_indices, torch.ones_like(row_indices))
        # Center only partially, so that the remaining mean identifies this component.
        fraction = self._component.size / non_isolated_count
        block.sub_(blocks.compute_column_means(block, node_counts).mul_(fraction))
        return ComponentView(self._component, block, row_indices), float(eigenvalues[:2].min())

    def compute_role_view(self, second_eigenvalue: float, rounds: int) -> ComponentView | None:
        """Return the eigenvectors of the most negative eigenvalues, which capture heterophily.

        Returns None if those eigenvalues are smaller in magnitude than about `second_eigenvalue`.
        """
        lower_bound, upper_bound = self._bounds
        # A clique's non-leading eigenvalues are slightly negative without indicating heterophily.
        reference_eigenvalue = second_eigenvalue if second_eigenvalue > 0 else 0.05 * upper_bound
        weight = min(1.0, (-lower_bound / reference_eigenvalue - 0.96) / 0.08)
        if weight <= 0:
            return None
        negated = self._matrix._replace(values=-self._matrix.values)
        _, block = self._compute_normalized_eigenvectors(
            negated, (-upper_bound, -lower_bound), ROLE_COUNT, rounds + 1, 8
        )
        return ComponentView(self._component, block.mul_(weight))


def compute_direction_view(
    component: Component, weights: SparseRows, regularization: float, generator: torch.Generator
) -> ComponentView:
    """Return the leading left and right singular vectors of a directed component's adjacency."""
    adjacency_rows = component.select_rows(weights)
    transposed_rows = adjacency_rows.transpose(adjacency_rows.row_count)
    degrees = adjacency_rows.compute_row_sums(), transposed_rows.compute_row_sums()
    with blocks.limit_to_one_thread(degrees[0]):
        mean_degree = degrees[0].mean()
    row_scales, column_scales = (
        blocks.compute_powers(side_degrees + regularization * mean_degree, -0.5)
        for side_degrees in degrees
    )
    matrix = Operator.from_sparse_rows(
        scale_rows_and_columns(adjacency_rows, row_scales, column_scales),
        adjacency_rows.row_count,
        scale_rows_and_columns(transposed_rows, column_scales, row_scales),
    )
    left, singular_values, right = compute_truncated_svd(
        matrix, DIRECTION_COUNT, generator=generator
    )
    block = torch.cat([left, right], 1).mul_(_compute_eigenvalue_weights(singular_values).repeat(2))
    return ComponentView(component, blocks.normalize_rows(block))


def _sample_rotation(
    row_count: int, width: int, reserved_columns: range, generator: torch.Generator
) -> Tensor:
    """Return a CPU matrix [row_count, width] with orthonormal rows.

    The first rows select `reserved_columns`. The other rows are random in the remaining columns.
    """
    reserved_count = min(row_count, len(reserved_columns))
    shape = width - reserved_count, row_count - reserved_count
    with blocks.limit_to_one_thread():
        random_basis = torch.linalg.qr(torch.randn(shape, generator=generator, device="cpu")).Q.T
    return torch.block_diag(torch.eye(reserved_count, device="cpu"), random_basis).roll(
        reserved_columns.start, 1
    )


def merge_views(views: list[ComponentView], max_width: int, generator: torch.Generator) -> Tensor:
    """Scatter `views` into one matrix [num_nodes, width], with zero rows outside their components.

    A single view keeps its width. Several views share `max_width` columns, which are divided among
    their leading columns in proportion to the components' sizes.
    """
    (component, block, row_indices), *other_views = views
    if other_views and block.shape[1] < max_width:
        block = F.pad(block, (0, max_width - block.shape[1]))
    if len(block) < len(component.mask):
        if row_indices is None:
            row_indices = torch.arange(component.size, device=block.device)
        offsets = F.pad(component.mask.cumsum(0), (1, 0))
        block = multiply_sparse(
            SparseRows(offsets, row_indices, block.new_ones(component.size)), block
        )
    node_totals = list(accumulate(view.component.size for view in views))
    boundaries = [max_width * total // node_totals[-1] for total in node_totals]
    for view, (start, stop) in zip(other_views, pairwise(boundaries), strict=True):
        rotation = _sample_rotation(view.block.shape[1], max_width, range(start, stop), generator)
        rows = blocks.matmul_tall(view.block, rotation)
        block[view.component.mask] = rows if view.row_indices is None else rows[view.row_indices]
    return block
