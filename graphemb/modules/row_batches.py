"""Batches of rows of the adjacency matrix, with shapes that depend only on the batch size.

The entries of a batch's rows are padded to a capacity that follows from the degree distribution.
A batch that would exceed it keeps a random subset of its rows at a higher weight, so estimates
stay unbiased without padding every batch to the worst case.
"""

import math

import torch
from torch import Tensor

from graphemb.data.graph import Graph
from graphemb.linalg.padded import PaddedRows, gather_rows, sample_within_capacity

_CAPACITY_STANDARD_DEVIATIONS = 6


class RowSampler:
    """Gathers rows of one graph. It stores only degree statistics, so it has no device."""

    def __init__(self, graph: Graph) -> None:
        degrees = graph.degrees.double()
        statistics = torch.stack([degrees.max(), degrees.std(correction=0)]).tolist()
        self.max_degree, self.degree_deviation = int(statistics[0]), statistics[1]
        self.mean_degree = graph.num_arcs / graph.num_nodes

    def _get_capacity(self, row_count: int, entry_count: float) -> int:
        return min(row_count * self.max_degree, math.ceil(entry_count) + self.max_degree)

    def get_row_capacity(self, row_count: int) -> int:
        """Return the number of entries that a batch of `row_count` rows is padded to."""
        margin = _CAPACITY_STANDARD_DEVIATIONS * self.degree_deviation * math.sqrt(row_count)
        return self._get_capacity(row_count, row_count * self.mean_degree + margin)

    def gather_weighted_rows(
        self, graph: Graph, nodes: Tensor, uniform: Tensor
    ) -> tuple[PaddedRows, Tensor]:
        """The rows of `nodes` as from `gather_rows`, and a weight of expectation 1 for each.

        Where they exceed `get_row_capacity`, the scalar `uniform` selects those that are kept.
        """
        capacity, degrees = self.get_row_capacity(len(nodes)), get_degrees(graph, nodes)
        weights = sample_within_capacity(degrees, capacity, self.max_degree, uniform)
        return gather_rows(graph.adjacency, nodes, degrees * (weights > 0), capacity), weights


def get_degrees(graph: Graph, nodes: Tensor) -> Tensor:
    """Return the out-degrees of `nodes`, without computing those of all nodes."""
    return graph.offsets[1:][nodes] - graph.offsets[nodes]
