"""The popularity bias of the link embedding."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from graphemb import seeds
from graphemb.data.graph import Graph
from graphemb.linalg.blocks import compute_column_means
from graphemb.linalg.dense import compute_dot_products

_DENSITY_SAMPLE_SIZE = 256
_DENSITY_CONCENTRATION = 4.0


class BiasedFactors(NamedTuple):
    """The arc (i, j) scores about `sources[i] @ targets[j] + weight * popularity_bias[j]`."""

    sources: Tensor
    targets: Tensor
    popularity_bias: Tensor


def add_popularity_bias(directions: Tensor, graph: Graph, seed: int) -> BiasedFactors:
    """Pair `directions` with the centered bias log((in-degree + 1) / local density).

    The local density is a kernel density estimate of the in-degree that similarity alone predicts.
    """
    sources, targets = directions[: graph.num_nodes], directions[-graph.num_nodes :]
    generator = torch.Generator().manual_seed(seeds.derive_seed(seed, "crowd"))
    arcs = torch.randint(graph.num_arcs, (_DENSITY_SAMPLE_SIZE,), generator=generator, device="cpu")
    sampled_nodes = torch.searchsorted(graph.offsets, arcs.to(graph.device), right=True) - 1
    centers, sums = sources[sampled_nodes] * _DENSITY_CONCENTRATION, []
    for chunk in targets.split(2**12 if targets.is_cpu else 2**18):
        sums.append(compute_dot_products(chunk, centers).exp_().sum(1))
    # Replace a sampled node's kernel value with itself by 1.
    local_density = torch.cat(sums).index_add_(
        0, sampled_nodes, 1 - (centers * targets[sampled_nodes]).sum(1).exp_()
    )
    degrees = graph.targets.bincount(minlength=graph.num_nodes) if graph.directed else graph.degrees
    popularity_bias = (degrees.float().add(1) / local_density).log_()
    return BiasedFactors(
        sources,
        targets,
        popularity_bias - compute_column_means(popularity_bias[:, None], degrees > 0),
    )


def compute_popularity_norms(popularity_bias: Tensor, popularity_weight: float) -> Tensor:
    """Return the L2 norm that each vector gets for its `popularity_bias`."""
    return (popularity_bias * (popularity_weight * 0.8)).exp_()
