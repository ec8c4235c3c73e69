"""Permutation-invariant statistics of a graph's structure."""

import math

import torch
from torch import Tensor

from graphemb.data.collection import GraphCollection
from graphemb.data.graph import Graph
from graphemb.linalg.rows import SparseRows
from graphemb.modules.matrices import clip_outlier_weights
from graphemb.ops.components import label_components

_BIN_COUNT = 48
_WALK_STEPS = 4


def _reduce_neighbors(graph: Graph, values: Tensor, reduction: str = "sum") -> Tensor:
    """Reduce `values` over each node's neighbors. The result is 0 for a node without any."""
    if graph.num_arcs == 0:
        return torch.zeros_like(values)
    neighbor_values = values.index_select(0, graph.targets)
    initial = torch.inf if reduction == "min" else 0
    sums = torch.segment_reduce(
        neighbor_values, reduction, offsets=graph.offsets, unsafe=True, initial=initial
    )
    return sums.nan_to_num_(posinf=0) if reduction == "min" else sums


def count_values(values: Tensor, length: int) -> Tensor:
    """Return `bincount(values)` for values below `length`, without a GPU synchronization."""
    if values.is_cpu:
        return torch.bincount(values, minlength=length)
    counts = values.new_zeros(length, dtype=torch.int64)
    return counts.index_add_(0, values, counts.new_ones(1).expand(len(values)))


def _compute_component_sizes(graph: Graph) -> Tensor:
    roots = label_components(graph.offsets, graph.targets)
    return count_values(roots, graph.num_nodes).index_select(0, roots)


class ShapeProfile:
    """Graph sizes, and cumulative histograms of node statistics on logarithmic scales.

    The statistics are the local degree profile (the degree, and the minimum, maximum, mean and
    standard deviation of the neighbors' degrees; Cai and Wang 2018), the triangle count, the
    component size, and the random walk mass after each of the first steps from a uniform start.
    """

    def __init__(self, landmarks: GraphCollection, clip_outliers: bool = True) -> None:
        union = clip_outlier_weights(landmarks.union) if clip_outliers else landmarks.union
        self.max_weight = math.inf if union is landmarks.union else float(union.arc_weights.max())
        self.is_directed = union.directed
        self.weight_scale = union.rms_weight if union.weighted else None

    def __call__(self, graphs: GraphCollection, triangles: Tensor) -> list[Tensor]:
        """Return groups of columns, each [len(graphs), width]. `triangles` is a count per node."""
        union, bin_offsets = graphs.union, graphs.membership * _BIN_COUNT
        node_counts = graphs.sizes.float()[:, None]

        def compute_cumulative_histograms(
            *statistics: Tensor, bins_per_octave: int = 3, minimum: float = 1
        ) -> Tensor:
            """Return [graphs, statistics * bins]: node counts at or above each bin, descending."""
            # The bin edges are irrational, so rounding cannot move a rational value across one.
            histograms = []
            for values in statistics:
                bins = (
                    (values / minimum + 1)
                    .float()
                    .log2_()
                    .mul_(-bins_per_octave)
                    .add_(_BIN_COUNT - 0.5)
                )
                flat_indices = bin_offsets + bins.clamp_min_(0).long()
                counts = count_values(flat_indices, len(graphs) * _BIN_COUNT)
                histograms.append(counts.view(-1, _BIN_COUNT).cumsum(1))
            return torch.cat(histograms, 1).float()

        degrees = union.degrees.double()
        divisors = degrees.clamp_min(1)
        means = _reduce_neighbors(union, degrees) / divisors
        deviations = (
            (_reduce_neighbors(union, degrees**2) / divisors - means**2).clamp_min(0).sqrt()
        )
        extremes = (_reduce_neighbors(union, degrees, reduction) for reduction in ("min", "max"))
        local_statistics = [degrees, *extremes, means, deviations]
        if self.is_directed:
            local_statistics.append(count_values(union.targets, union.num_nodes))
        walk_masses = [torch.ones_like(degrees)]
        for _ in range(_WALK_STEPS):
            walk_masses.append(self._propagate_walk_mass(union, walk_masses[-1] / divisors))
        counts = [
            compute_cumulative_histograms(*local_statistics),
            compute_cumulative_histograms(*walk_masses[1:], bins_per_octave=2, minimum=2**-8),
            compute_cumulative_histograms(triangles),
            compute_cumulative_histograms(_compute_component_sizes(union)),
        ]
        if self.weight_scale is not None:
            arcs = SparseRows(
                union.offsets, union.targets, union.arc_weights.clamp(max=self.max_weight)
            )
            counts.append(
                compute_cumulative_histograms(
                    arcs.compute_row_sums(), minimum=self.weight_scale / 16
                )
            )
        fractions = [(group / node_counts.clamp_min(1)).sqrt_() for group in counts]
        edge_counts = union.offsets[graphs.offsets].diff().float()[:, None] / 2
        sizes = torch.cat(
            [
                node_counts,
                edge_counts,
                edge_counts / node_counts.clamp_min(1),
                (edge_counts - node_counts + 1).relu(),
            ],
            1,
        )
        return [*fractions, counts[0].log1p_(), sizes.log1p()]

    @staticmethod
    def _propagate_walk_mass(graph: Graph, outgoing_mass: Tensor) -> Tensor:
        if not graph.directed:
            return _reduce_neighbors(graph, outgoing_mass)
        arc_mass = outgoing_mass.repeat_interleave(graph.degrees, output_size=graph.num_arcs)
        return torch.zeros_like(outgoing_mass).index_add_(0, graph.targets, arc_mass)
