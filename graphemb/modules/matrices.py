"""Preprocessing of edge weights and node features."""

import logging
import math

import torch
from torch import Tensor

from graphemb.data.graph import Graph
from graphemb.linalg.blocks import limit_to_one_thread
from graphemb.linalg.outliers import bound_feature_outliers

# A weight is an outlier beyond this multiple of the extrapolated maximum.
_OUTLIER_FACTOR = 30.0
_MIN_TAIL_ARCS = 6
_NODES_PER_TAIL_ARC = 8
_TAIL_RANK_RATIO = 4
# Dropping these bits of a positive float32 leaves 2^15 ordered bins, each under 1% wide.
_HISTOGRAM_SHIFT = 16
_MAX_UNCOMPACTED_COLUMNS = 4096


def _find_ranked_weights(weights: Tensor, ranks: list[int]) -> list[float]:
    """The weights of the given descending `ranks` (1 is the largest), rounded up by under 1%."""
    bins = weights.view(torch.int32) >> _HISTOGRAM_SHIFT
    cumulative_counts = torch.bincount(bins, minlength=2 ** (31 - _HISTOGRAM_SHIFT)).cumsum(0)
    positions = len(weights) + 1 - torch.tensor(ranks, device=weights.device)
    indices = torch.searchsorted(cumulative_counts, positions, out_int32=True)
    return (indices << _HISTOGRAM_SHIFT | 2**_HISTOGRAM_SHIFT - 1).view(torch.float32).tolist()


def clip_outlier_weights(graph: Graph) -> Graph:
    """Returns `graph` with outlying weights lowered to the largest weight that is not an outlier.

    A power law through the weights of descending ranks k and 4k, for k = num_nodes / 8 arcs,
    extrapolates the maximum. An outlier exceeds 30 times that. So heavy tails are kept, and so are
    large weights that occur on k arcs or more. A graph without outliers, or with under 24 arcs, is
    returned itself. The function is idempotent.

    >>> graph = graphemb.as_graph([range(40), range(1, 41)], [1e5] + [1.0, 2.0, 3.0] * 13)
    >>> clip_outlier_weights(graph).weights.max()
    tensor(3.)
    """
    weights = graph.weights
    rank = max(_MIN_TAIL_ARCS, graph.num_nodes // _NODES_PER_TAIL_ARC)
    rank = min(rank, graph.num_arcs // _TAIL_RANK_RATIO)
    if weights is None or rank < _MIN_TAIL_ARCS:
        return graph
    maximum, upper, lower = _find_ranked_weights(weights, [1, rank, _TAIL_RANK_RATIO * rank])
    # An exponent above 1, a tail without a mean, comes from a step between two levels of weight.
    exponent = min(1.0, math.log(upper / lower, _TAIL_RANK_RATIO))
    limit = _OUTLIER_FACTOR * upper * rank**exponent
    if maximum <= limit:
        return graph
    is_outlier = weights > limit
    if not (outlier_count := int(is_outlier.sum())):
        return graph
    bound = float(weights.masked_fill(is_outlier, 0).max())
    logging.getLogger("graphemb").warning(
        "clipped %d arcs with outlying weights, up to %.3g, to %.3g", outlier_count, maximum, bound
    )
    return graph.replace(weights=weights.clamp(max=bound))


def clip_dominant_features(features: Tensor) -> Tensor:
    """Apply `bound_feature_outliers` if outliers make up over half of the squared norm.

    Smaller outliers do not affect a method that scales the whole matrix by one scalar.
    """
    bounded = bound_feature_outliers(features)
    is_dominated = bounded is not features and (
        compute_frobenius_norm(features) > math.sqrt(2) * compute_frobenius_norm(bounded)
    )
    return bounded if is_dominated else features


def compute_frobenius_norm(features: Tensor) -> float:
    """Return the Frobenius norm of a dense or coalesced sparse matrix."""
    values = features.values() if features.is_sparse else features
    with limit_to_one_thread(values):
        return float(torch.linalg.vector_norm(values, dtype=torch.float64))


def drop_unused_columns(features: Tensor) -> Tensor:
    """Returns coalesced sparse `features` without its empty columns, if those are most of many.

    Any other matrix is returned itself.
    """
    if not features.is_sparse or features.shape[1] <= _MAX_UNCOMPACTED_COLUMNS:
        return features
    rows, columns = features.indices()
    used_columns, columns = columns.unique(return_inverse=True)
    if 2 * len(used_columns) > features.shape[1]:
        return features
    return torch.sparse_coo_tensor(
        torch.stack([rows, columns]),
        features.values(),
        (len(features), max(1, len(used_columns))),
        device=features.device,
        check_invariants=False,
        is_coalesced=True,
    )


def choose_weight_scale(graph: Graph) -> float:
    """Return the RMS weight if it is extreme, and otherwise 1.

    In this unit, a squared error and Adam's squared gradient both fit in float32.
    """
    scale = graph.rms_weight
    if 1e-3 <= scale <= 1e6:
        return 1.0
    logging.getLogger("graphemb").warning("the weights were divided by %.3g, their RMS", scale)
    return scale


def divide_weights(graph: Graph, unit: float) -> Graph:
    """Return `graph` with its weights divided by `unit`, clamped to the range of float32."""
    if graph.weights is None or unit == 1:
        return graph
    return graph.replace(weights=(graph.weights / unit).clamp_(1e-37, 1e38))
