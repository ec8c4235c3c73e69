"""Weighted edge sampling."""

import copy
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from graphemb import checks, seeds
from graphemb.data.graph import Graph
from graphemb.io import as_graph
from graphemb.ops import sampling as kernels
from graphemb.sampling.alias import AliasTable


class EdgeSampler:
    """Samples a source from an alias table, then a target from that source's alias table."""

    def __init__(self, source_weights: Tensor) -> None:
        if not source_weights.any():
            raise ValueError("the graph has no edges to sample")
        self._sources = AliasTable(source_weights)

    def to(self, device: torch.device) -> Self:
        moved = copy.copy(self)
        moved._sources = self._sources.to(device)
        return moved

    def sample(self, graph: Graph, count: int, seed: int) -> Tensor:
        """Return int32 [2, count]: the sources and targets of independent arcs."""
        sources = self._sources.sample(count, seed, torch.int32)
        return torch.stack(
            [sources, kernels.draw_neighbors(graph.get_sampling_tables(), sources, seed)]
        )


_sampler_cache: WeakKeyDictionary[Graph, EdgeSampler] = WeakKeyDictionary()


def sample_edges(graph: Any, num_samples: int, seed: int | None = None) -> Tensor:
    """Sample arcs independently, with probability proportional to their weights.

    Args:
        graph: a `Graph`, a path, or anything that `as_graph` takes.
        num_samples: the number of arcs. An undirected edge is sampled in either direction.
        seed: None draws one from torch's generator.

    Returns:
        int64 [2, num_samples] sources and targets, on the graph's device.

    Raises:
        ValueError: if the graph has no edges.

    >>> sample_edges(graphemb.as_graph([[0], [1]], directed=True), 2)
    tensor([[0, 0],
            [1, 1]])
    """
    graph = as_graph(graph)
    count = checks.validate_integer("num_samples", num_samples, 0)
    checks.require_memory(32 * count, graph.device, "the edges", "lower num_samples")
    if graph not in _sampler_cache:
        _sampler_cache[graph] = EdgeSampler(graph.strengths)
    return _sampler_cache[graph].sample(graph, count, seeds.resolve_seed(seed)).long()
