"""A multi-view spectral embedding for node classification: `embed(purpose="classify")`.

A view is a matrix with one row per node, of about unit norm. The weighted views are concatenated
and reduced by PCA. docs/embed.md lists them.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from graphemb.data.embedding import Embedding
from graphemb.data.graph import Graph
from graphemb.io import as_graph
from graphemb.linalg import blocks
from graphemb.linalg.adjacency import compute_transition_matrix
from graphemb.linalg.components import diffuse_random_rows, select_nodes
from graphemb.linalg.precision import full_precision
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows
from graphemb.nn.auto.component_views import (
    DIRECTION_COUNT,
    ROLE_COUNT,
    ComponentSpectrum,
    compute_direction_view,
    find_large_components,
    merge_views,
)
from graphemb.nn.auto.feature_view import compute_feature_components, find_rows_with_features
from graphemb.nn.auto.peak_memory import require_peak_memory
from graphemb.nn.auto.weight_scaling import compute_scaled_adjacency, select_weight_exponent
from graphemb.ops.memory import empty


class SolverPreset(NamedTuple):
    """The compute budget for one value of `effort`.

    Attributes:
        regularizations: per eigensolver run, the multiple of the mean degree added to each degree.
        oversampling_ratio: the number of eigenvectors per output column.
        rounds: the number of subspace iterations.
        smoothing_steps: per community view, the number of smoothing steps, in ascending order.
    """

    regularizations: tuple[float, ...]
    oversampling_ratio: float
    rounds: int
    smoothing_steps: tuple[int, ...]

    def count_eigenvectors(self, dim: int) -> int:
        return max(_MIN_EIGENVECTORS, int(self.oversampling_ratio * dim))


SOLVER_PRESETS = {
    "fast": SolverPreset((0.2,), 1.05, 3, (3,)),
    "best": SolverPreset((0.1, 0.4), 1.5, 5, (2, 6)),
}

_MIN_EIGENVECTORS = 30
_NEIGHBOR_WEIGHT = 2.0
_DEGREE_WEIGHT = 0.1
_DIRECTION_WEIGHT = 0.35
_SMALL_COMPONENT_WEIGHT = 0.5
_MIN_DIFFUSED_WIDTH = 32
_FEATURE_WEIGHT = 1.0
_SMOOTH_FEATURE_WEIGHT = 2.0
# An exponent below 1 partially whitens the result, which amplifies low-variance components.
_SINGULAR_VALUE_EXPONENT = 0.75


class _MultiViewBuilder:
    """Accumulates the weighted views of a graph, and their descriptions for `Embedding.recipe`."""

    def __init__(self, graph: Graph, dim: int, preset: SolverPreset, seed: int) -> None:
        self.graph, self.dim, self.preset = graph, dim, preset
        self.generator = torch.Generator().manual_seed(seed)
        undirected = (
            as_graph(graph.replace(features=None), directed=False) if graph.directed else graph
        )
        rows, self.degrees = undirected.adjacency, undirected.degrees
        self.non_isolated_mask = self.degrees > 0
        self.non_isolated_count = int(self.non_isolated_mask.sum())
        self.components = find_large_components(rows, self.non_isolated_count)
        self.small_component_mask = self.non_isolated_mask.clone()
        for component in self.components:
            self.small_component_mask &= ~component.mask
        self.small_node_count = self.non_isolated_count - sum(size for _, size in self.components)
        block_bytes = 4 * rows.row_count * self.dim
        require_peak_memory(
            self._estimate_peak_bytes(rows), block_bytes, graph.device, "the vectors"
        )
        self.weight_exponent = 1.0
        if graph.weighted:
            largest_component = self.components[0].select_rows(rows) if self.components else rows
            self.weight_exponent = select_weight_exponent(largest_component, self.generator)
        self.scaled_adjacency = compute_scaled_adjacency(rows, self.weight_exponent)
        self.transition_matrix = compute_transition_matrix(self.scaled_adjacency)
        self.views: list[tuple[float, Tensor]] = []
        self.descriptions: list[str] = []

    @property
    def _diffused_width(self) -> int:
        """The number of columns for small components, proportional to their node count."""
        width = math.ceil(self.dim * self.small_node_count / max(1, self.non_isolated_count))
        return min(self.dim, max(_MIN_DIFFUSED_WIDTH, width))

    def _estimate_peak_bytes(self, rows: SparseRows) -> int:
        """Return the maximum over three phases: matrix scaling, concatenation, and diffusion."""
        graph, preset, width = self.graph, self.preset, 2
        if self.components:
            eigenvector_count = min(preset.count_eigenvectors(self.dim), self.components[0].size)
            width += eigenvector_count * len(preset.regularizations) * len(preset.smoothing_steps)
            width += ROLE_COUNT // 2 + (2 * DIRECTION_COUNT if graph.directed else 0)
        if graph.features is not None:
            width += 2 * min(self.dim, *graph.features.shape)
        result_bytes, arc_count = 4 * rows.row_count * self.dim, len(rows.columns)
        concatenated_bytes = 4 * rows.row_count * width
        phase_bytes = (
            (24 if graph.weighted else 16) * arc_count,
            concatenated_bytes + max(concatenated_bytes, result_bytes) + 32 * width**2,
            result_bytes + 12 * self.small_node_count * self._diffused_width,
        )
        return max(phase_bytes) + 12 * arc_count + 64 * rows.row_count

    def _smooth_view(self, view: Tensor, steps: int, *, overwrite: bool) -> Tensor:
        """Add the weighted mean of its neighbors to each row and normalize it, `steps` times."""
        buffer = None
        for step in range(steps):
            smoothed = multiply_sparse(
                self.transition_matrix, view, alpha=_NEIGHBOR_WEIGHT, plus=[(1, view)], out=buffer
            )
            view, buffer = blocks.normalize_rows(smoothed), view if step or overwrite else None
        return view

    def add_community_and_role_views(self) -> None:
        preset, eigenvector_count = self.preset, self.preset.count_eigenvectors(self.dim)
        weight = (len(preset.regularizations) * len(preset.smoothing_steps)) ** -0.5
        roles = []
        for run_index, regularization in enumerate(preset.regularizations):
            communities = []
            for component in self.components:
                spectrum = ComponentSpectrum(
                    component, self.scaled_adjacency, regularization, self.generator
                )
                community_view, second_eigenvalue = spectrum.compute_community_view(
                    eigenvector_count, preset.rounds, self.non_isolated_count
                )
                communities.append(community_view)
                if run_index == 0 and (
                    role_view := spectrum.compute_role_view(second_eigenvalue, preset.rounds)
                ):
                    roles.append(role_view)
            view = merge_views(
                communities, min(eigenvector_count, self.components[0].size), self.generator
            )
            del communities, community_view, spectrum
            completed_steps = 0
            for steps in preset.smoothing_steps:
                view = self._smooth_view(
                    view, steps - completed_steps, overwrite=completed_steps == 0
                )
                self.views.append((weight, view))
                completed_steps = steps
        self.descriptions.append(f"communities ({view.shape[1]} eigenvectors, smoothed)")
        if roles:
            self.views.append((1.0, merge_views(roles, ROLE_COUNT, self.generator)))
            self.descriptions.append("roles")

    def add_direction_view(self) -> None:
        scaled_adjacency = compute_scaled_adjacency(self.graph.adjacency, self.weight_exponent)
        regularization = self.preset.regularizations[0]
        views = [
            compute_direction_view(component, scaled_adjacency, regularization, self.generator)
            for component in self.components
        ]
        # At a lower `dim` each retained component has more variance, so raise the weight to match.
        weight = min(0.7, _DIRECTION_WEIGHT * math.sqrt(128 / self.dim))
        self.views.append((weight, merge_views(views, 2 * DIRECTION_COUNT, self.generator)))
        self.descriptions.append("directions")

    def add_degree_view(self) -> None:
        log_degrees = self.degrees.float().add_(1).log_()[:, None]
        log_degrees.sub_(blocks.compute_column_means(log_degrees, self.non_isolated_mask))
        log_degrees.mul_(self.non_isolated_mask[:, None])
        variance = blocks.compute_column_means(log_degrees.square(), self.non_isolated_mask)
        standard_deviation = math.sqrt(float(variance))
        self.views.append((_DEGREE_WEIGHT / max(standard_deviation, 0.3), log_degrees))
        self.descriptions.append("degrees")

    def add_feature_views(self, features: Tensor) -> None:
        components = compute_feature_components(features, self.dim, self.generator)
        self.views += [
            (_FEATURE_WEIGHT, components),
            (_SMOOTH_FEATURE_WEIGHT, self._smooth_view(components, 2, overwrite=False)),
        ]
        self.descriptions.append("features (as they are, and smoothed)")

    def _compute_principal_components(self, has_input_mask: Tensor) -> tuple[Tensor, float]:
        """Return the PCA [num_nodes, dim] of the views, and its mean scaling of row norms."""
        widths = [view.shape[1] for _, view in self.views]
        concatenated = empty(
            (len(has_input_mask), sum(widths)), torch.float32, has_input_mask.device
        )
        for columns in concatenated.split(widths, 1):
            weight, view = self.views.pop(0)
            torch.mul(view, weight, out=columns)
        del view
        concatenated.sub_(blocks.compute_column_means(concatenated, has_input_mask)).mul_(
            has_input_mask[:, None]
        )
        singular_values, axes = blocks.compute_principal_axes(
            blocks.compute_gram(concatenated, concatenated), self.dim
        )
        vectors = blocks.matmul_tall(
            concatenated,
            axes * blocks.compute_powers(singular_values, _SINGULAR_VALUE_EXPONENT - 1),
        )
        if singular_values[0] == 0:
            return vectors, 1.0
        scaled_values = blocks.compute_powers(singular_values, _SINGULAR_VALUE_EXPONENT)
        return vectors, float(scaled_values.norm() / singular_values.norm())

    def _add_diffused_rows(self, vectors: Tensor, weight: float) -> None:
        """Add diffused random rows for small components to the lowest-variance columns."""
        width = self._diffused_width
        mask = self.small_component_mask
        rows = diffuse_random_rows(select_nodes(self.scaled_adjacency, mask), width, self.generator)
        vectors[:, -width:].index_add_(0, mask.nonzero()[:, 0], rows.mul_(weight))

    def fuse_views(self, has_input_mask: Tensor) -> Tensor:
        """Reduce all views to [num_nodes, dim]. Rows outside `has_input_mask` are zero."""
        if self.small_node_count:
            self.views.append((_SMALL_COMPONENT_WEIGHT, self.small_component_mask.float()[:, None]))
            self.descriptions.append("small components")
        vectors, gain = self._compute_principal_components(has_input_mask)
        if self.small_node_count:
            # Added last, because random rows would distort the principal axes.
            self._add_diffused_rows(vectors, gain)
        # Skip L2 normalization for `dim <= 3`, where it would remove one of at most three degrees
        # of freedom.
        return blocks.normalize_rows(vectors) if self.dim > 3 else vectors


@full_precision()
def compute_classification_embedding(graph: Graph, dim: int, effort: str, seed: int) -> Embedding:
    """Embed `graph` for classification, by PCA of its spectral, degree and feature views.

    Args:
        graph: the input. The result is on its device.
        dim: the embedding dimension.
        effort: a key of `SOLVER_PRESETS`.
        seed: determines all random initializations.
    """
    builder = _MultiViewBuilder(graph, dim, SOLVER_PRESETS[effort], seed)
    if builder.components:
        builder.add_community_and_role_views()
        if graph.directed:
            builder.add_direction_view()
    builder.add_degree_view()
    has_input_mask = builder.non_isolated_mask
    if (
        graph.features is not None
        and (feature_mask := find_rows_with_features(graph.features)).any()
    ):
        builder.add_feature_views(graph.features)
        has_input_mask = has_input_mask | feature_mask
    vectors = builder.fuse_views(has_input_mask)
    recipe = f"{effort} spectral recipe: principal components of {', '.join(builder.descriptions)}"
    if graph.weighted:
        recipe += f"; weights to the power {builder.weight_exponent:g}"
    return Embedding(graph.names, vectors, recipe, purpose="classify", halves=False)
