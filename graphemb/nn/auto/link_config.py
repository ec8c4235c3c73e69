"""Hyperparameter selection for the link embedding, by validation on held-out edges."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb import seeds
from graphemb.data.graph import Graph
from graphemb.nn.auto.link_directions import (
    HopWeights,
    WhitenedDiffusion,
    build_symmetric_adjacency,
    denoise_directions,
    estimate_axis_gains,
    has_triadic_closure,
)
from graphemb.nn.auto.popularity import BiasedFactors, add_popularity_bias, compute_popularity_norms
from graphemb.sampling.candidates import (
    CandidatePool,
    find_top_candidates,
    is_multipartite,
)
from graphemb.sampling.edge_splits import EdgeHoldout, hold_out_edges
from graphemb.search.selection import ExcludedPairs, TopKResult
from graphemb.search.topk import search_top_k


class LinkPreset(NamedTuple):
    """The compute budget for one value of `effort`.

    Attributes:
        rounds: diffusion iterations on the training edges, before hyperparameter selection.
        final_rounds: further iterations on all edges.
        max_query_nodes: the maximum number of nodes that validation queries.
        hop_weight_grid: the candidate hop weights.
    """

    rounds: int
    final_rounds: int
    max_query_nodes: int
    hop_weight_grid: tuple[HopWeights, ...]


_HOLDOUT_FRACTION = 0.1
_MIN_QUERY_NODES = 50
_CANDIDATE_COUNT = 32
_POPULARITY_WEIGHTS = (0.0, 0.04, 0.08, 0.12, 0.17, 0.24)
_DEFAULT_POPULARITY_WEIGHT = 0.12
# External vector indexes do not support separate source and target embeddings, so an undirected
# graph uses them only if they multiply the validation score by this factor.
_MIN_ASYMMETRIC_SCORE_RATIO = 1.2
MIN_WIDTH_LIMIT = 127


def _compute_validation_scores(
    factors: BiasedFactors, holdout: EdgeHoldout, pools: list[CandidatePool]
) -> Tensor:
    """Return the rank-discounted recall, [popularity weights, query nodes]."""
    sources, targets, popularity_bias = factors
    nodes = holdout.nodes
    default_bias = popularity_bias[:, None] * _DEFAULT_POPULARITY_WEIGHT

    def search_with_bias(
        queries: Tensor, candidates: Tensor, k: int, excluded: ExcludedPairs
    ) -> TopKResult:
        return search_top_k(F.pad(queries, (0, 1), value=1), candidates, k, excluded)

    embeddings = sources, torch.cat([targets, default_bias], 1)
    candidate_scores, candidate_indices = find_top_candidates(
        *embeddings, holdout.train_graph, nodes, pools, _CANDIDATE_COUNT, search_with_bias
    )
    cosines = candidate_scores - default_bias[candidate_indices, 0]
    is_hit = holdout.compute_hit_mask(nodes, candidate_indices) & candidate_scores.isfinite()
    discounted_hits = []
    for popularity_weight in _POPULARITY_WEIGHTS:
        norms = compute_popularity_norms(
            popularity_bias[candidate_indices] + popularity_bias[nodes, None], popularity_weight
        )
        scores = cosines * norms + popularity_weight * popularity_bias[candidate_indices]
        ranks = (scores[:, None, :] >= scores[:, :, None]).sum(2)
        discounted_hits.append(torch.where(is_hit, 1 / (ranks.double() + 4), 0).sum(1))
    return torch.stack(discounted_hits) / holdout.test_graph.degrees[nodes]


def _is_significantly_higher(scores: Tensor, baseline_scores: Tensor) -> bool:
    """Run a one-sided paired t-test over the query nodes, at 1.5 standard errors."""
    differences = scores - baseline_scores
    return bool(differences.mean() > 1.5 * differences.std() / len(differences) ** 0.5)


class LinkConfig(NamedTuple):
    """A diffusion state with its hyperparameters, and its validation score per query node."""

    diffusion: WhitenedDiffusion
    is_asymmetric: bool
    hop_weights: HopWeights
    gains: Tensor | None = None
    popularity_weight: float = _DEFAULT_POPULARITY_WEIGHT
    scores: Tensor = torch.empty(0)

    def outperforms(self, other: LinkConfig, min_ratio: float = 1.0) -> bool:
        """Test whether `scores` significantly exceed `min_ratio * other.scores`."""
        return _is_significantly_higher(self.scores, min_ratio * other.scores)

    def describe(self) -> str:
        """Return the text of `Embedding.recipe`."""
        steps = ["whitened diffusion"]
        if self.gains is not None:
            steps.append("denoised")
        steps.append(f"popularity {self.popularity_weight:g}")
        if self.is_asymmetric:
            steps.append("source and target halves")
        return ", ".join(steps)


def create_diffusion(
    graph: Graph, pools: list[CandidatePool], dim: int, is_asymmetric: bool, seed: int
) -> WhitenedDiffusion:
    """Initialize the diffusion for vectors of width `dim`, of which one column is the bias."""
    row_count, width = (2 * graph.num_nodes, dim // 2) if is_asymmetric else (graph.num_nodes, dim)
    is_bipartite = is_asymmetric or is_multipartite(pools)
    # Columns beyond `row_count` add no rank, and are zero-padded later.
    width = min(width - 1, max(row_count, MIN_WIDTH_LIMIT))
    return WhitenedDiffusion(
        row_count, width, graph.device, seeds.derive_seed(seed, "start"), is_bipartite
    )


def _search_configs(
    holdout: EdgeHoldout,
    pools: list[CandidatePool],
    dim: int,
    preset: LinkPreset,
    seed: int,
    is_asymmetric: bool = False,
) -> LinkConfig:
    """Grid-search the hyperparameters on `holdout`, and return the best configuration."""
    graph = holdout.train_graph
    train_matrix, test_matrix = (
        build_symmetric_adjacency(graph, is_asymmetric),
        build_symmetric_adjacency(holdout.test_graph, is_asymmetric),
    )
    diffusion = create_diffusion(graph, pools, dim, is_asymmetric, seed)
    block = diffusion.run_iterations(train_matrix, preset.rounds)

    def evaluate_config(
        directions: Tensor, hop_weights: HopWeights, gains: Tensor | None = None
    ) -> LinkConfig:
        scores = _compute_validation_scores(
            add_popularity_bias(directions, graph, seed), holdout, pools
        )
        means = scores.mean(1)
        adjacent_means = torch.cat([means[:1], means[:-1]]) + torch.cat([means[1:], means[-1:]])
        best_index = int((2 * means + adjacent_means).argmax())
        default_index = _POPULARITY_WEIGHTS.index(_DEFAULT_POPULARITY_WEIGHT)
        if not _is_significantly_higher(scores[best_index], scores[default_index]):
            best_index = default_index
        return LinkConfig(
            diffusion,
            is_asymmetric,
            hop_weights,
            gains,
            _POPULARITY_WEIGHTS[best_index],
            scores[best_index],
        )

    configs = []
    for hop_weights in preset.hop_weight_grid:
        directions = hop_weights.aggregate_hops(block, train_matrix)
        configs.append(evaluate_config(directions, hop_weights))
        gains = estimate_axis_gains(directions, train_matrix, test_matrix)
        if len(preset.hop_weight_grid) > 1 or gains[len(gains) * 3 // 4] < 0.03:
            configs.append(
                evaluate_config(
                    denoise_directions(directions, train_matrix, gains), hop_weights, gains
                )
            )
    del directions
    best = reduce(lambda best, config: config if config.outperforms(best) else best, configs)

    if is_asymmetric or dim < 4 or is_multipartite(pools):
        return best
    # A symmetric dot product cannot model heterophily or edge direction, so also try separate
    # source and target embeddings.
    if graph.directed or not has_triadic_closure(
        diffusion.sample_initial_block(), train_matrix, test_matrix
    ):
        del train_matrix, test_matrix
        asymmetric = _search_configs(holdout, pools, dim, preset, seed, is_asymmetric=True)
        return (
            asymmetric
            if asymmetric.outperforms(best, 1 if graph.directed else _MIN_ASYMMETRIC_SCORE_RATIO)
            else best
        )
    return best


def select_link_config(
    graph: Graph, pools: list[CandidatePool], dim: int, preset: LinkPreset, seed: int
) -> LinkConfig:
    """Select hyperparameters on held-out edges, or use the defaults if those are too few."""
    holdout = hold_out_edges(
        graph, pools, _HOLDOUT_FRACTION, preset.max_query_nodes, seeds.derive_seed(seed, "links")
    )
    if len(holdout.nodes) >= _MIN_QUERY_NODES:
        return _search_configs(holdout, pools, dim, preset, seed)
    diffusion = create_diffusion(graph, pools, dim, False, seed)
    diffusion.run_iterations(build_symmetric_adjacency(graph, False), preset.rounds)
    return LinkConfig(diffusion, False, HopWeights())
