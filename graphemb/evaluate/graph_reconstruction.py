"""Graph reconstruction: how well the similarity of vectors ranks the edges."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb import checks, seeds
from graphemb.data.halves import get_source_and_target_embeddings
from graphemb.data.names import Names
from graphemb.evaluate.result import Result
from graphemb.io import as_graph, select_vectors
from graphemb.linalg.dense import compute_dot_products
from graphemb.search.rescoring import rescale_rows

_SCORES_PER_BLOCK = 2**22
_DEFAULT_MAX_QUERIES = 20_000


def _compute_average_precisions(scores: Tensor, is_edge: Tensor) -> Tensor:
    """Return the average precision of each row with an edge. Ties rank the edge last."""
    degrees = is_edge.sum(1)
    edge_scores = scores.masked_fill(~is_edge, -torch.inf).topk(max(1, int(degrees.max()))).values
    # Count each non-edge at the highest-ranked edge whose score does not exceed its own.
    insertion_indices = torch.searchsorted(-edge_scores, -scores)
    counts = torch.zeros(len(scores), edge_scores.shape[1] + 1, device=scores.device)
    false_positives = counts.scatter_add_(1, insertion_indices, (~is_edge).float()).cumsum(1)[
        :, :-1
    ]
    true_positives = torch.arange(1, edge_scores.shape[1] + 1, device=scores.device)
    precision = (
        true_positives / (true_positives + false_positives) * (true_positives <= degrees[:, None])
    )
    return (precision.sum(1) / degrees)[degrees > 0]


def _make_scorer(
    model: Any, matrix: Tensor, names: Names, metric: str
) -> Callable[[Tensor], Tensor]:
    """Return a function from row indices to their scores, [len(rows), num_nodes]."""
    if metric == "decoder":
        if not hasattr(model, "decode"):
            raise ValueError(
                f"metric='decoder' needs a module with a decoder, such as SDNE; "
                f"got {type(model).__name__}"
            )
        columns = model.names.find(names)
        return lambda rows: model.decode(matrix[rows]).detach()[:, columns]
    if metric not in ("cosine", "dot", "euclidean"):
        raise ValueError(f"metric must be cosine, dot, euclidean or decoder, got {metric!r}")
    if metric == "dot":
        factors = get_source_and_target_embeddings(matrix, getattr(model, "halves", None))
        sources, targets = (rescale_rows(factor, jointly=True)[0] for factor in factors)
        return lambda rows: compute_dot_products(sources[rows], targets)
    scaled = matrix / matrix.abs().max().clamp_min(1e-30)
    if metric == "cosine":
        unit_vectors = F.normalize(scaled)
        return lambda rows: compute_dot_products(unit_vectors[rows], unit_vectors)
    scaled = scaled - scaled.mean(0)
    half_squared_norms = scaled.square().sum(1) / 2
    return lambda rows: torch.addmm(-half_squared_norms, scaled[rows], scaled.T).sub_(
        half_squared_norms[rows, None]
    )


def reconstruction(
    vectors: Any,
    graph: Any,
    ks: Sequence[int] = (10, 100, 1000, 10000),
    metric: str = "cosine",
    max_queries: int = _DEFAULT_MAX_QUERIES,
    seed: int | None = 0,
) -> Result:
    """Rank all other nodes by similarity to each node, and score the ranks of its neighbors.

    This is the network reconstruction task of Wang, Cui and Zhu, "Structural Deep Network
    Embedding" (2016). Scores are computed in blocks, so memory is bounded.

    Args:
        vectors: an `Embedding`, a trained module, or a matrix [num_nodes, dim].
        graph: a `Graph`, a path, or anything that `as_graph` takes.
        ks: each k of precision@k.
        metric: "cosine", "dot", "euclidean", or "decoder" for a module such as SDNE.
        max_queries: the maximum number of nodes that are sampled as queries.
        seed: for that sample.

    Returns:
        `map`, the mean over nodes of the average precision of their neighbors, and
        `precision_at`, for each k the fraction of edges among the k highest-scoring pairs.

    Raises:
        ValueError: if `metric` is unknown, a node has no vector, or the graph has no edges.

    >>> reconstruction(torch.eye(2).repeat_interleave(2, 0), [[0, 2], [1, 3]], ks=[2]).map
    1.0
    """
    graph = as_graph(graph)
    matrix = select_vectors(vectors, graph.names)
    graph, node_count, device = graph.to(matrix.device), graph.num_nodes, matrix.device
    score_rows = _make_scorer(vectors, matrix, graph.names, metric)
    ks = [checks.validate_integer("k", k) for k in ks]
    generator = torch.Generator().manual_seed(seeds.resolve_seed(seed))
    max_queries = checks.validate_integer("max_queries", max_queries)
    queries = torch.randperm(node_count, generator=generator)[:max_queries]
    is_query = torch.zeros(node_count, dtype=torch.bool).index_fill_(0, queries, True).to(device)

    precisions, top_scores, top_is_edge = [], matrix.new_empty(0), is_query[:0]
    for block in queries.to(device).split(max(1, _SCORES_PER_BLOCK // node_count)):
        scores = score_rows(block)
        scores.scatter_(1, block[:, None], -torch.inf)
        rows, is_edge = graph.select_rows(block), torch.zeros_like(scores, dtype=torch.bool)
        is_edge[rows.compute_row_indices(), rows.columns] = True
        precisions.append(
            _compute_average_precisions(scores, is_edge.scatter_(1, block[:, None], False))
        )
        if not graph.directed:  # Count each pair once.
            is_earlier = is_query & (torch.arange(node_count, device=device) < block[:, None])
            scores.masked_fill_(is_earlier, -torch.inf)
        max_k = max(ks, default=1)
        is_top_candidate = scores > (top_scores[-1] if len(top_scores) == max_k else -torch.inf)
        merged_scores = torch.cat([top_scores, scores[is_top_candidate]])
        top_scores, order = merged_scores.topk(min(max_k, len(merged_scores)))
        top_is_edge = torch.cat([top_is_edge, is_edge[is_top_candidate]])[order]
    if not sum(map(len, precisions)):
        raise ValueError("the graph has no edges to reconstruct")
    return Result(
        protocol=f"all other nodes ranked by {metric}, for {len(queries)} of {node_count} nodes",
        map=float(torch.cat(precisions).mean()),
        precision_at={
            k: float(top_is_edge[:k].double().mean()) for k in ks if k <= len(top_is_edge)
        },
    )
