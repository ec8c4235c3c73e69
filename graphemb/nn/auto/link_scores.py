"""Link scores from arbitrary node embeddings, factored as a product of two matrices."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.data.embedding import Embedding
from graphemb.data.graph import Graph
from graphemb.data.halves import get_source_and_target_embeddings
from graphemb.linalg.blocks import compute_column_means
from graphemb.linalg.product import multiply_sparse
from graphemb.sampling.candidates import get_candidate_pools
from graphemb.search.rescoring import rescale_rows

METRICS = ("auto", "dot", "cosine", "neighborhood")

# The weight of a node's vector relative to its neighbors' mean, and of the log in-degree relative
# to the cosine. Recall is flat near these values on social, citation and rating graphs.
_SELF_WEIGHT = 0.5
_POPULARITY_WEIGHT = 0.15
# A centered unit vector with a smaller norm is rounding error, and is not normalized.
_MIN_CENTERED_NORM = 1e-3


class LinkFactors(NamedTuple):
    """The arc from u to v scores `scales[u] * (sources[u] @ targets[v])`. `scales` is float64."""

    sources: Tensor
    targets: Tensor
    scales: Tensor


def validate_metric(metric: str) -> None:
    """Raise ValueError unless `metric` is in `METRICS`."""
    if metric not in METRICS:
        raise ValueError(f"metric must be auto, dot, cosine or neighborhood, not {metric!r}")


def resolve_metric(metric: str, vectors: Embedding) -> str:
    """Resolve "auto" to "neighborhood" for similarity embeddings, and to "dot" otherwise."""
    validate_metric(metric)
    if metric != "auto":
        return metric
    return "neighborhood" if vectors.purpose == "classify" and not vectors.halves else "dot"


def _normalize_rows(matrix: Tensor) -> Tensor:
    matrix, norms, _ = rescale_rows(matrix)
    return matrix / torch.where(norms > 0, norms, 1)[:, None]


def _compute_neighborhood_factors(
    matrix: Tensor, graph: Graph, query_nodes: Tensor
) -> tuple[Tensor, Tensor]:
    """Factor the cosine of a candidate and the query's neighborhood, plus a popularity bias.

    Similarity alone ranks low-degree nodes first, and does not relate nodes of different types.
    Each type is centered separately, since the offset between types would dominate the cosines.
    """
    directions, has_vector = _normalize_rows(matrix), matrix.any(1)
    in_degrees = graph.targets.bincount(minlength=graph.num_nodes)
    degrees = in_degrees + graph.degrees
    for pool in get_candidate_pools(graph):
        mask = pool.query_mask & has_vector
        mean = compute_column_means(directions, (degrees * mask).double())
        directions.addcmul_(mask[:, None].float(), mean, value=-1)
    directions = F.normalize(directions, eps=_MIN_CENTERED_NORM, out=directions)

    arcs = graph.select_rows(query_nodes)
    sums = multiply_sparse(arcs._replace(values=torch.ones_like(arcs.values)).compact(), directions)
    queries = F.normalize(sums, eps=_MIN_CENTERED_NORM)
    queries = F.normalize(queries + _SELF_WEIGHT * directions[query_nodes], eps=_MIN_CENTERED_NORM)
    # The 1 keeps the row of a candidate without arcs from being zero, which means "no vector".
    bias = (1 + _POPULARITY_WEIGHT * in_degrees.float().log1p()) * has_vector
    targets = torch.cat([directions, bias[:, None]], 1)
    sources = torch.zeros_like(targets)
    sources[query_nodes] = F.pad(queries, (0, 1), value=1) * has_vector[query_nodes, None]
    return sources, targets


def compute_link_factors(
    matrix: Tensor,
    graph: Graph,
    query_nodes: Tensor,
    metric: str,
    is_asymmetric: bool | None,
    *,
    is_reversed: bool = False,
) -> LinkFactors:
    """Return link score factors whose float32 products neither overflow nor underflow.

    Args:
        matrix: the vectors of the nodes of `graph`, on its device.
        query_nodes: the rows of `sources` that will be used.
        metric: a result of `resolve_metric`.
        is_asymmetric: whether rows concatenate source and target embeddings, if known.
        is_reversed: the arcs of `graph` are the reverse of those that the vectors were fitted to.
    """
    if metric == "neighborhood":
        sources, targets = _compute_neighborhood_factors(matrix, graph, query_nodes)
    elif metric == "cosine":
        sources = targets = _normalize_rows(matrix)
    else:
        sources, targets = get_source_and_target_embeddings(matrix, is_asymmetric)
        if is_reversed:
            sources, targets = targets, sources
    sources, _, source_divisors = rescale_rows(sources)
    targets, _, target_divisors = rescale_rows(targets, jointly=True)
    return LinkFactors(sources, targets, source_divisors.double() * target_divisors[:1].double())
