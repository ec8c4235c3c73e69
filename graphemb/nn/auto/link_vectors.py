"""Node embeddings whose dot products rank likely edges: `embed(purpose="links")`."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb import checks, seeds
from graphemb.data.embedding import Embedding
from graphemb.data.graph import Graph
from graphemb.data.halves import pack_asymmetric_vectors
from graphemb.linalg.components import Components, select_nodes
from graphemb.linalg.precision import full_precision
from graphemb.nn.auto.link_config import (
    MIN_WIDTH_LIMIT,
    LinkConfig,
    LinkPreset,
    create_diffusion,
    select_link_config,
)
from graphemb.nn.auto.link_directions import (
    HopWeights,
    build_symmetric_adjacency,
    denoise_directions,
)
from graphemb.nn.auto.peak_memory import require_peak_memory
from graphemb.nn.auto.popularity import BiasedFactors, add_popularity_bias, compute_popularity_norms
from graphemb.sampling.candidates import (
    CandidatePool,
    get_candidate_pools,
)

_LINK_PRESETS = {
    "fast": LinkPreset(3, 5, 1000, (HopWeights(),)),
    "best": LinkPreset(5, 6, 8000, (HopWeights(), HopWeights(0, 1.5), HopWeights(0.5, 0.3, -0.3))),
}
# The last column is offset + bias / offset, so a product of two is about a constant plus both
# biases.
_BIAS_OFFSET = 2.0
# A component is small if the largest has this many times its nodes.
_SMALL_COMPONENT_RATIO = 8
# Below this fraction of the nodes and arcs, small components do not affect the large ones.
_MIN_SMALL_FRACTION = 0.15


def _compute_factors(graph: Graph, config: LinkConfig, rounds: int, seed: int) -> BiasedFactors:
    """Continue `config.diffusion` for `rounds` iterations on all edges of `graph`."""
    matrix = build_symmetric_adjacency(graph, config.is_asymmetric)
    directions = config.hop_weights.aggregate_hops(
        config.diffusion.run_iterations(matrix, rounds), matrix
    )
    if config.gains is not None:
        directions = denoise_directions(directions, matrix, config.gains)
    return add_popularity_bias(directions, graph, seed)


def _assemble_vectors(factors: BiasedFactors, config: LinkConfig, dim: int) -> Tensor:
    """Return [num_nodes, dim] vectors that encode the popularity bias. Overwrites `factors`."""
    norms = compute_popularity_norms(factors.popularity_bias, config.popularity_weight)[:, None]
    bias = config.popularity_weight * factors.popularity_bias
    embeddings = [
        embedding.mul_(norms) for embedding in factors[: 2 if config.is_asymmetric else 1]
    ]
    if padding := dim // len(embeddings) - 1 - embeddings[0].shape[1]:
        embeddings = [F.pad(embedding, (0, padding)) for embedding in embeddings]
    if config.is_asymmetric:
        return pack_asymmetric_vectors(embeddings[0], embeddings[1], bias, dim)
    return torch.cat([embeddings[0], _BIAS_OFFSET + bias[:, None] / _BIAS_OFFSET], 1)


def _find_small_components(graph: Graph) -> Tensor | None:
    """Return a mask of the non-isolated nodes in small components, or None if negligible."""
    labels, sizes = Components.from_rows(graph.adjacency)
    non_isolated_mask = graph.non_isolated_mask
    is_small = (_SMALL_COMPONENT_RATIO * sizes <= sizes.max())[labels] & non_isolated_mask
    costs = graph.degrees + non_isolated_mask
    return is_small if (costs * is_small).sum() >= _MIN_SMALL_FRACTION * costs.sum() else None


def _select_subgraph(
    graph: Graph, pools: list[CandidatePool], mask: Tensor
) -> tuple[Graph, list[CandidatePool]]:
    """Restrict `graph` and `pools` to the nodes in `mask`, a union of components."""
    offsets, targets, weights = select_nodes(graph.adjacency, mask)
    subgraph = Graph(offsets, targets, weights if graph.weighted else None, directed=graph.directed)
    return subgraph, [
        CandidatePool(pool.query_mask[mask], pool.candidate_mask[mask]) for pool in pools
    ]


def _embed_subgraph(
    graph: Graph, pools: list[CandidatePool], dim: int, preset: LinkPreset, seed: int
) -> tuple[Tensor, LinkConfig]:
    config = select_link_config(graph, pools, dim, preset, seed)
    factors = _compute_factors(graph, config, preset.final_rounds, seed)
    return _assemble_vectors(factors, config, dim), config


def _embed_small_components(
    graph: Graph,
    pools: list[CandidatePool],
    config: LinkConfig,
    dim: int,
    preset: LinkPreset,
    seed: int,
) -> Tensor:
    """Embed `graph` in the column layout of `config`, which the large components selected."""
    diffusion = create_diffusion(
        graph, pools, dim, config.is_asymmetric, seeds.derive_seed(seed, "small components")
    )
    config = LinkConfig(
        diffusion, config.is_asymmetric, HopWeights(), None, config.popularity_weight
    )
    factors = _compute_factors(graph, config, preset.rounds + preset.final_rounds, seed)
    # A positive bias would rank their hubs among the candidates of other components.
    factors.popularity_bias.clamp_(max=0)
    return _assemble_vectors(factors, config, dim)


def _estimate_peak_bytes(graph: Graph, dim: int, preset: LinkPreset) -> float:
    # A grid of several hop weights retains one more block, and so does the symmetric configuration
    # while the asymmetric one is evaluated.
    block_count = (6 if len(preset.hop_weight_grid) > 1 else 5) + (1.5 if graph.directed else 0)
    width = min(dim, max(2 * graph.num_nodes, MIN_WIDTH_LIMIT))
    block_bytes = 4 * graph.num_nodes * max(block_count * width, 2 * dim)
    return block_bytes + (96 if graph.directed else 52) * graph.num_arcs + 64 * width**2


@torch.no_grad()
@full_precision()
def compute_link_embedding(graph: Graph, dim: int, effort: str, seed: int) -> Embedding:
    """Embed `graph` for link prediction, by whitened diffusion with a popularity bias.

    Hyperparameters are selected on 10% of the edges, and the last iterations use all edges.

    Args:
        graph: the input. The result is on its device.
        dim: the embedding dimension, at least 2.
        effort: "fast" or "best".
        seed: determines the initialization and the held-out edges.
    """
    preset, dim = _LINK_PRESETS[effort], checks.validate_integer("dim", dim, 2, checks.MAX_DIM)
    block_bytes = 4 * graph.num_nodes * dim
    require_peak_memory(
        _estimate_peak_bytes(graph, dim, preset), block_bytes, graph.device, "the vectors for links"
    )
    if graph.num_arcs == 0:
        zeros = torch.zeros(graph.num_nodes, dim, device=graph.device)
        return Embedding(
            graph.names, zeros, "zeros, since there are no edges", purpose="links", halves=False
        )

    pools, is_small = get_candidate_pools(graph), _find_small_components(graph)
    if is_small is None:
        vectors, config = _embed_subgraph(graph, pools, dim, preset, seed)
    else:
        # Small components would otherwise dominate the whitening and the choice of settings.
        large_vectors, config = _embed_subgraph(
            *_select_subgraph(graph, pools, ~is_small), dim, preset, seed
        )
        small_vectors = _embed_small_components(
            *_select_subgraph(graph, pools, is_small), config, dim, preset, seed
        )
        vectors = large_vectors.new_empty(graph.num_nodes, dim)
        vectors[~is_small], vectors[is_small] = large_vectors, small_vectors
    vectors.masked_fill_(~graph.non_isolated_mask[:, None], 0)
    return Embedding(
        graph.names, vectors, config.describe(), purpose="links", halves=config.is_asymmetric
    )
