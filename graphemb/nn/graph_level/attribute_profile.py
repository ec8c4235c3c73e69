"""Permutation-invariant statistics of a graph's node attributes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.data.collection import GraphCollection
from graphemb.data.graph import Graph
from graphemb.linalg.outliers import bound_feature_outliers
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows
from graphemb.nn.graph_level.colors import hash_node_labels
from graphemb.nn.graph_level.shape_profile import count_values
from graphemb.ops.color_refinement import hash_pairs

_MAX_ATTRIBUTES = 64
_FREQUENCY_COUNT = 64
_MAX_POOLED_LABELS = 8
_ENTRIES_PER_CHUNK = {"cpu": 2**19, "cuda": 2**25}


def _generate_hashed_normals(rows: Tensor, width: int) -> Tensor:
    """Return `rows` of a fixed standard normal matrix, independent of RNG state and device."""
    flat_indices = (rows[:, None] * width + torch.arange(width, device=rows.device)).flatten()
    uniform = ((hash_pairs(flat_indices, flat_indices) >> 12).double() + 0.5) / 2**51
    return uniform.erfinv_().mul_(math.sqrt(2)).view(-1, width).float()


def _compute_column_ranges(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return each column's minimum and maximum, including the implicit zeros of sparse input."""
    if not features.is_sparse:
        return features.amin(0), features.amax(0)
    columns, values = features.indices()[1], features.values()
    is_full = count_values(columns, features.shape[1]) == len(features)
    initial = values.new_zeros(features.shape[1])
    minimum = initial.masked_fill(is_full, math.inf).scatter_reduce_(0, columns, values, "amin")
    maximum = initial.masked_fill(is_full, -math.inf).scatter_reduce_(0, columns, values, "amax")
    return minimum, maximum


def _compute_attribute_bounds(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the lower and upper clipping bound of each column, for fitting and for inference.

    On a side with outliers, the bound is their clipped value. Otherwise it has a margin for unseen
    values: the column's range, or 1 for a constant column.
    """
    minimum, maximum = _compute_column_ranges(features)
    lower, upper = _compute_column_ranges(bound_feature_outliers(features))
    margins = (upper - lower).masked_fill_(upper == lower, 1)
    lower_bounds = lower.where(minimum < lower, lower - margins)
    upper_bounds = upper.where(maximum > upper, upper + margins)
    return lower_bounds, upper_bounds


def estimate_profile_memory(graph: Graph) -> int:
    """Estimate the peak bytes per node of the profile computation."""
    if graph.features is None:
        return 200
    # The angles, their cosines and sines, and the concatenation of those, in float32.
    return 20 * _FREQUENCY_COUNT + 28 * min(graph.features.shape[1], _MAX_ATTRIBUTES) + 200


class AttributeProfile:
    """Mean-pooled node attributes.

    Each node's standardized attributes are concatenated with its neighbors' mean. The profile has
    the means of those values, the means of their random Fourier features, which describe their
    joint distribution, and the means of the attributes per node label.
    """

    def __init__(self, landmarks: GraphCollection, clip_outliers: bool = True) -> None:
        features, device = landmarks.union.features, landmarks.device
        assert features is not None
        self.width = features.shape[1]
        self.used_columns: Tensor | None = None
        self.projection: Tensor | None = None
        if self.width > _MAX_ATTRIBUTES and features.is_sparse:
            # Column 0 keeps the selection from being empty.
            self.used_columns = F.pad(features.indices()[1], (1, 0)).unique()
        selected = self._select_columns(features)
        self.bounds = _compute_attribute_bounds(selected) if clip_outliers else None
        if self.width > _MAX_ATTRIBUTES:
            ranges = torch.stack(_compute_column_ranges(selected))
            max_magnitudes = (
                (ranges if self.bounds is None else ranges.clamp(*self.bounds)).abs().amax(0)
            )
            scales = torch.where(max_magnitudes > 0, 1 / max_magnitudes, 0)[:, None]
            columns = self.used_columns
            columns = torch.arange(self.width, device=device) if columns is None else columns
            self.projection = _generate_hashed_normals(columns, _MAX_ATTRIBUTES) * scales
        values = self._project_features(features).double()
        self.deviations, self.means = torch.std_mean(values, 0, correction=0)
        self.deviations[self.deviations <= 1e-9 * self.means.abs()] = 1
        input_width = 2 * values.shape[1]
        self.frequencies = (
            _generate_hashed_normals(torch.arange(input_width, device=device), _FREQUENCY_COUNT)
            * (2 / input_width) ** 0.5
        )
        labels, counts = self._hash_labels(landmarks).unique(return_counts=True)
        self.labels = labels[counts.argsort(descending=True, stable=True)[:_MAX_POOLED_LABELS]]

    def _select_columns(self, features: Tensor) -> Tensor:
        """Drop the columns of wide sparse features that no landmark uses."""
        if self.used_columns is None:
            return features
        if not features.is_sparse:
            return features.index_select(1, self.used_columns)
        (rows, columns), used_count = features.indices(), len(self.used_columns)
        indices = torch.searchsorted(self.used_columns, columns).clamp_(max=used_count - 1)
        kept = (self.used_columns[indices] == columns).nonzero()[:, 0]
        return torch.sparse_coo_tensor(
            torch.stack([rows[kept], indices[kept]]),
            features.values()[kept],
            (len(features), used_count),
            device=features.device,
            check_invariants=False,
            is_coalesced=True,
        )

    def _project_features(self, features: Tensor) -> Tensor:
        """Clip `features`, and return them as a dense matrix of at most 64 columns."""
        features = self._select_columns(features)
        if self.projection is None or not features.is_sparse:
            values = features.to_dense()
            values = values if self.bounds is None else values.clamp(*self.bounds)
            if self.projection is None:
                return values
            chunks = values.split(max(1, _ENTRIES_PER_CHUNK[values.device.type] // values.shape[1]))
            return torch.cat(
                [
                    multiply_sparse(SparseRows.from_matrix(chunk), self.projection)
                    for chunk in chunks
                ]
            )
        entries = SparseRows.from_matrix(features)
        if self.bounds is not None:
            bounds = (bound.index_select(0, entries.columns) for bound in self.bounds)
            entries = entries._replace(values=entries.values.clamp(*bounds))
        return multiply_sparse(entries, self.projection)

    @staticmethod
    def _hash_labels(graphs: GraphCollection) -> Tensor:
        return hash_node_labels(graphs, torch.zeros_like(graphs.union.degrees))

    def __call__(self, graphs: GraphCollection) -> list[Tensor]:
        """Return groups of columns, each [len(graphs), width]."""
        union, features = graphs.union, graphs.union.features
        if union.num_nodes == 0:
            features = self.frequencies.new_zeros(0, self.width)
        if features is None or features.shape[1] != self.width:
            raise ValueError(
                f"the model was fitted on {self.width} attributes for each node, and these "
                f"graphs have {0 if features is None else features.shape[1]}"
            )
        standardized = (
            ((self._project_features(features) - self.means) / self.deviations).asinh().float()
        )
        arcs = SparseRows(union.offsets, union.targets, standardized.new_ones(union.num_arcs))
        neighbor_means = multiply_sparse(arcs, standardized) / union.degrees.clamp_min(1)[:, None]
        values = torch.cat([standardized, neighbor_means], 1)
        angles = values @ self.frequencies
        nodes, fractions = (
            torch.arange(len(standardized), device=standardized.device),
            1 / graphs.sizes.float(),
        )
        pooling_matrix = SparseRows(graphs.offsets, nodes, fractions[graphs.membership])
        fourier_features = torch.cat([angles.cos(), angles.sin()], 1)
        groups = [
            multiply_sparse(pooling_matrix, values),
            multiply_sparse(pooling_matrix, fourier_features),
        ]
        if len(self.labels) > 1:
            masks = self._hash_labels(graphs) == self.labels[:, None]
            label_means = [
                multiply_sparse(pooling_matrix.scale_axes(None, mask), standardized)
                for mask in masks
            ]
            groups.append(torch.cat(label_means, 1))
        return groups
