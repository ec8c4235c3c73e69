"""Unit-norm node embeddings whose cosine similarity predicts edges."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.data.graph import Graph
from graphemb.linalg.blocks import (
    compute_column_means,
    compute_descending_eigh,
    compute_gram,
    normalize_rows,
    sample_uniform_block,
)
from graphemb.linalg.dense import compute_dot_products
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows

# Edge weights such as play counts are heavy-tailed and add little to an edge's presence.
_WEIGHT_EXPONENT = 0.2
# Exponents of the degree: a node's weight in whitening, and its weight in neighbor averages.
_WHITENING_EXPONENT = 0.35
_DEGREE_EXPONENT = -0.3
# Hubs connect the communities of a bipartite graph, so they are down-weighted less.
_BIPARTITE_DEGREE_EXPONENT = -0.1
# The coefficients of a node's current and previous vectors, added to its neighbors' mean.
_SELF_WEIGHT = 0.15
_MOMENTUM = -0.25
_GAIN_EXPONENT = 0.8
# Positive, so that denoising cannot collapse all rows to one direction.
_MIN_GAIN = 0.01
_CHUNK_ROWS = 2**12


def build_symmetric_adjacency(graph: Graph, is_asymmetric: bool) -> SparseRows:
    """Return W + W'. If `is_asymmetric`, row `num_nodes + v` represents node v as a target."""
    values = graph.arc_weights if graph.weights is None else graph.weights**_WEIGHT_EXPONENT
    arcs = SparseRows(graph.offsets, graph.targets, values).compact()
    if not (is_asymmetric or graph.directed):
        return arcs
    target_offset = graph.num_nodes if is_asymmetric else 0
    sources, targets = arcs.compute_row_indices(), arcs.columns.long() + target_offset
    rows, order = torch.cat([sources, targets]).int().sort(stable=True)
    sizes = rows.bincount(minlength=graph.num_nodes + target_offset)
    columns = torch.cat([targets, sources])[order]
    return SparseRows(F.pad(sizes.cumsum(0), (1, 0)), columns.int(), values.repeat(2)[order])


def _compute_degrees(matrix: SparseRows) -> Tensor:
    return matrix.offsets.diff().clamp(min=1).float()


def _compute_whitening_matrix(block: Tensor) -> Tensor:
    """Return the ZCA whitening matrix (block' block)^(-1/2), which rotates `block` the least."""
    eigenvalues, axes = compute_descending_eigh(compute_gram(block, block))
    min_eigenvalue = max(1e-5 * float(eigenvalues[0]), 1e-30)
    return (axes * eigenvalues.clamp(min=min_eigenvalue).rsqrt()) @ axes.T


def _transform_and_normalize(block: Tensor, transform: Tensor) -> Tensor:
    """Overwrite `block` with the L2-normalized rows of `block @ transform`."""
    columns = transform.T.to(block).contiguous()
    for chunk in block.split(_CHUNK_ROWS if block.is_cpu else 64 * _CHUNK_ROWS):
        chunk.copy_(normalize_rows(compute_dot_products(chunk, columns)))
    return block


class WhitenedDiffusion:
    """Subspace iteration with row normalization: average over neighbors, whiten, and normalize.

    An SVD needs one dimension per small community. With normalized rows a community needs only a
    distinct direction, and the nearly orthogonal directions far outnumber the dimensions.
    """

    def __init__(
        self, row_count: int, width: int, device: torch.device, seed: int, is_bipartite: bool
    ) -> None:
        self._degree_exponent = _BIPARTITE_DEGREE_EXPONENT if is_bipartite else _DEGREE_EXPONENT
        self._seed = seed
        self._previous_block = torch.zeros(row_count, width, dtype=torch.float32, device=device)
        self.block = self.sample_initial_block()

    def sample_initial_block(self) -> Tensor:
        """Regenerate the random initial rows from the seed, which is cheaper than storing them."""
        generator, (row_count, width) = (
            torch.Generator().manual_seed(self._seed),
            self._previous_block.shape,
        )
        return normalize_rows(
            sample_uniform_block(row_count, width, self._previous_block.device, generator)
        )

    def run_iterations(self, matrix: SparseRows, rounds: int) -> Tensor:
        """Run `rounds` iterations on the symmetric `matrix`, and return the updated `block`."""
        degrees, initial_block = _compute_degrees(matrix), self.sample_initial_block()
        scaled_matrix = matrix.scale_axes(None, degrees**self._degree_exponent)
        row_weights = (degrees**_WHITENING_EXPONENT * (matrix.offsets.diff() > 0))[:, None]
        for _ in range(rounds):
            mean = normalize_rows(multiply_sparse(scaled_matrix, self.block))
            mean.add_(self.block, alpha=_SELF_WEIGHT).add_(self._previous_block, alpha=_MOMENTUM)
            # Add the initial vector, scaled by 1 / degree, to prevent oversmoothing of low-degree
            # nodes.
            normalize_rows(mean.addcdiv_(initial_block, degrees[:, None])).mul_(row_weights)
            self._previous_block, self.block = (
                self.block,
                _transform_and_normalize(mean, _compute_whitening_matrix(mean)),
            )
        return self.block


@dataclass(frozen=True)
class HopWeights:
    """The weights of a node's vector and its two-hop mean, relative to its one-hop mean."""

    self_weight: float = 0.5
    two_hop_weight: float = 0.8
    degree_exponent: float = 0.0

    def aggregate_hops(self, block: Tensor, matrix: SparseRows) -> Tensor:
        """Return the normalized, weighted sum of `block` and its one-hop and two-hop means."""
        if self.degree_exponent:
            matrix = matrix.scale_axes(None, _compute_degrees(matrix) ** self.degree_exponent)
        one_hop = normalize_rows(multiply_sparse(matrix, block))
        two_hop = normalize_rows(multiply_sparse(matrix, one_hop)).mul_(self.two_hop_weight)
        return normalize_rows(two_hop.add_(one_hop).add_(block, alpha=self.self_weight))


def _compute_spectral_axes(directions: Tensor, matrix: SparseRows) -> tuple[Tensor, Tensor]:
    """Return the Ritz basis of `matrix`, by descending eigenvalue, and the weighted rows."""
    degrees = _compute_degrees(matrix)[:, None]
    weighted = directions * degrees**_WHITENING_EXPONENT
    whitening = _compute_whitening_matrix(weighted)
    weighted.mul_(degrees.rsqrt())
    projected_adjacency = (
        whitening @ compute_gram(weighted, multiply_sparse(matrix, weighted)) @ whitening
    )
    return whitening @ compute_descending_eigh(projected_adjacency)[1], weighted


def _fit_isotonic_regression(values: Tensor) -> Tensor:
    """Fit a non-increasing sequence by the min-max formula, which avoids a slow SciPy import."""
    prefix_sums, indices = F.pad(values.cumsum(0), (1, 0)), torch.arange(len(values), device="cpu")
    counts = indices - indices[:, None] + 1
    means = (prefix_sums[1:] - prefix_sums[:-1, None]) / counts
    suffix_maxima = means.masked_fill(counts < 1, -torch.inf).flip(1).cummax(1).values.flip(1)
    return suffix_maxima.masked_fill(counts < 1, torch.inf).amin(0)


def estimate_axis_gains(
    directions: Tensor, train_matrix: SparseRows, test_matrix: SparseRows
) -> Tensor:
    """Return a gain in (0, 1] per spectral axis, from its correlation along held-out edges."""
    axes, weighted = _compute_spectral_axes(directions, train_matrix)
    test_correlations = (
        compute_gram(weighted, multiply_sparse(test_matrix, weighted)) @ axes * axes
    ).sum(0)
    gains = _fit_isotonic_regression(test_correlations).clamp(min=0)
    return ((gains / gains[0].clamp(min=1e-300)) ** _GAIN_EXPONENT).clamp(min=_MIN_GAIN)


def denoise_directions(directions: Tensor, matrix: SparseRows, gains: Tensor) -> Tensor:
    """Scale the spectral axes by `gains`, which suppresses those that overfit the edges."""
    axes = _compute_spectral_axes(directions, matrix)[0] * gains
    filtered = _transform_and_normalize(directions.clone(), axes)
    return normalize_rows(normalize_rows(multiply_sparse(matrix, filtered)).add_(filtered))


def has_triadic_closure(
    random_rows: Tensor, train_matrix: SparseRows, test_matrix: SparseRows
) -> bool:
    """Test whether held-out edges have about the neighborhood overlap of random pairs, or more.

    The cosine of two nodes' sums of neighboring `random_rows` estimates their neighborhood overlap.
    """
    sums = normalize_rows(multiply_sparse(train_matrix, random_rows))
    weights = test_matrix.compute_row_sums()
    mean_similarity = (
        multiply_sparse(test_matrix, sums).mul_(sums).sum(1).double().sum() / weights.sum()
    )
    baseline_similarity = compute_column_means(sums, weights).square().sum()
    return bool(mean_similarity > max(0.8 * float(baseline_similarity), 0.02))
