"""Top-k link recommendation from node embeddings."""

import warnings
from functools import partial
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from graphemb.data.embedding import Embedding
from graphemb.data.graph import Graph
from graphemb.data.halves import validate_halves
from graphemb.data.lookup import find_row_indices
from graphemb.data.names import Names
from graphemb.data.rankings import get_search_function, make_ranking_table, validate_k
from graphemb.io import as_embedding, as_graph
from graphemb.nn.auto.link_scores import compute_link_factors, resolve_metric
from graphemb.sampling.candidates import (
    CandidatePool,
    find_top_candidates,
    get_candidate_pools,
    reverse_arcs,
    split_by_direction,
)
from graphemb.search.rescoring import search_and_rescore
from graphemb.search.selection import TopKResult
from graphemb.train.context import choose_device


def _gather_vectors(vectors: Embedding, names: Names) -> Tensor:
    """Return the vectors of `names` in order, with zero rows for names that `vectors` lacks."""
    if vectors.names == names:
        return vectors.tensor
    rows = torch.from_numpy(vectors.names.find(names))
    is_missing = rows < 0
    if is_missing.all():
        raise ValueError(
            f"no node has a vector: the graph's names are like {names[:3]}, and the vectors' like "
            f"{vectors.names[:3]}; read the graph as it was read for them, with the same types"
        )
    if is_missing.any():
        warnings.warn(
            f"{int(is_missing.sum())} nodes have no vector and are skipped, "
            f"such as {names[int(rows.argmin())]!r}",
            stacklevel=3,
        )
    return vectors.tensor[rows].masked_fill_(is_missing[:, None].to(vectors.tensor.device), 0)


def _merge_rankings(first: TopKResult, second: TopKResult) -> TopKResult:
    """Return the top k of two rankings with float64 scores, breaking ties by row index."""
    columns, order = torch.cat([first.columns, second.columns], 1).sort()
    scores = torch.cat([first.scores, second.scores], 1).gather(1, order)
    scores, order = scores.sort(descending=True, stable=True)
    k = first.scores.shape[1]
    return TopKResult(scores[:, :k], columns.gather(1, order[:, :k]))


def _downcast_scores(scores: Tensor) -> Tensor:
    """Cast float64 `scores` to float32 if that is lossless."""
    downcast = scores.float()
    return downcast if (downcast == scores).all() else scores


def recommend(
    vectors: Any,
    graph: Any,
    nodes: Any = None,
    k: int = 10,
    among: Any = None,
    *,
    metric: str = "auto",
    approximate: bool = False,
    halves: bool | None = None,
    device: str | torch.device = "auto",
) -> pa.Table:
    """Rank the `k` most likely new neighbors of each query node.

    The candidates exclude the node itself, its current neighbors, and its `graph.excluded_pairs`,
    such as items that it rated 0. Isolated nodes get no recommendations.

    Args:
        vectors: an `Embedding`, preferably from `embed(graph, purpose="links")`; a trained module;
            or a matrix [num_nodes, dim].
        graph: the known edges: a path, or any input of `as_graph`.
        nodes: the names of the query nodes; by default all nodes.
        k: the maximum number of recommendations per query node.
        among: the candidates, as a node type or a list of names. By default, the types that are
            adjacent to the query node's type.
        metric: "dot"; "cosine"; "neighborhood", the similarity to the node's neighbors plus a
            popularity bias; or "auto", which is "neighborhood" if `vectors.purpose` is "classify"
            and "dot" otherwise.
        approximate: search with FAISS, at a recall of about 0.95; for millions of nodes.
        halves: score a source's first half against a target's second half. The default is
            `vectors.halves`; a plain matrix from HOPE needs True.
        device: "auto" uses the graph's GPU, or else any usable GPU, or else the CPU.

    Returns:
        An Arrow table with the columns `node`, `neighbor`, `rank` (from 1) and `score`. Ties are in
        the graph's row order.

    Raises:
        KeyError: if a name in `nodes` is not in `graph`.
        ValueError: if `k` or `metric` is invalid, or no node of `graph` has a vector.

    >>> graph = graphemb.as_graph(nx.path_graph("abc"))
    >>> recommend(torch.tensor([[1.0], [2.0], [3.0]]), graph, ["a"]).to_pylist()
    [{'node': 'a', 'neighbor': 'c', 'rank': 1, 'score': 3.0}]
    """
    graph = as_graph(graph)
    names, device = graph.names, choose_device(device, graph.device)
    rows = torch.arange(len(names)) if nodes is None else find_row_indices(names, nodes)
    k = validate_k(k, len(rows), len(names) - 1)
    vectors = as_embedding(vectors, names)
    halves = vectors.halves if halves is None else validate_halves(halves, vectors.dim)
    metric = resolve_metric("dot" if halves and metric == "auto" else metric, vectors)
    matrix, query_nodes = _gather_vectors(vectors, names).to(device), rows.to(device)
    search = partial(search_and_rescore, get_search_function(approximate))

    def rank_candidates(
        graph: Graph, pools: list[CandidatePool], *, is_reversed: bool
    ) -> TopKResult:
        """Return the top k candidates of `pools` per query node, with float64 scores."""
        graph = graph.to(device)
        pools = [CandidatePool(*(mask.to(device) for mask in pool)) for pool in pools]
        graph = reverse_arcs(graph) if is_reversed else graph
        sources, targets, scales = compute_link_factors(
            matrix, graph, query_nodes, metric, halves, is_reversed=is_reversed
        )
        ranking = find_top_candidates(sources, targets, graph, query_nodes, pools, k, search)
        return TopKResult(ranking.scores * scales[query_nodes, None], ranking.columns)

    # Pools are cached for the caller's graph, and would not be for a copy on another device.
    forward_pools, backward_pools = split_by_direction(graph, get_candidate_pools(graph, among))
    ranking = rank_candidates(graph, forward_pools, is_reversed=False)
    if backward_pools:
        ranking = _merge_rankings(ranking, rank_candidates(graph, backward_pools, is_reversed=True))
    return make_ranking_table(
        names, rows, TopKResult(_downcast_scores(ranking.scores), ranking.columns)
    )
