"""Retrieval: the rank of each node's held-out neighbors among all its candidates."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphemb import checks, seeds
from graphemb.data.graph import Graph
from graphemb.evaluate.methods import fit_method, resolve_method
from graphemb.evaluate.result import Result
from graphemb.io import as_embedding, as_graph, select_vectors
from graphemb.linalg.dense import compute_dot_products
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows
from graphemb.nn.auto.link_scores import compute_link_factors, resolve_metric, validate_metric
from graphemb.sampling.candidates import (
    compute_embeddable_mask,
    find_excluded_pairs,
    get_candidate_pools,
)
from graphemb.sampling.edge_splits import hold_out_edges, select_query_arcs
from graphemb.search.selection import TopKResult, select_top_k

# Maps query nodes to scores, [query_count, num_nodes], with -inf for excluded candidates.
type Scorer = Callable[[Tensor], Tensor]

_SCORES_PER_BLOCK = 2**22
_MIN_QUERIES_PER_BLOCK = 16
_METRIC_KEYS = ("recall", "ndcg", "mrr")
_METRIC_DESCRIPTIONS = {
    "dot": "dot product",
    "cosine": "cosine",
    "neighborhood": "similarity to the node's neighborhood, and popularity",
}


def _make_path_scorers(graph: Graph) -> tuple[Scorer, Scorer]:
    """Return scorers that count paths of length two and three, with hubs down-weighted.

    The first is the Adamic-Adar index, ignoring direction. The second sums over the neighbors of
    nodes with common neighbors; only it can connect a user to an item.
    """
    node_count, arcs = graph.num_nodes, graph.adjacency
    out_arcs = arcs._replace(values=torch.ones_like(arcs.values)).compact()
    in_arcs = out_arcs.transpose(node_count).compact() if graph.directed else out_arcs
    all_arcs = [out_arcs, in_arcs] if graph.directed else [out_arcs]
    out_degrees, in_degrees = (
        rows.offsets.diff().float().clamp(min=1) for rows in (out_arcs, in_arcs)
    )
    log_degrees = (out_degrees + in_degrees if graph.directed else out_degrees).log1p()[:, None]
    tie_break_bias = 1e-4 * in_degrees / in_degrees.max()

    def propagate_block(matrices: list[SparseRows], block: Tensor) -> Tensor:
        total = multiply_sparse(matrices[0], block)
        return total.add_(multiply_sparse(matrices[1], block)) if len(matrices) > 1 else total

    def make_one_hot(query_nodes: Tensor) -> Tensor:
        block = out_degrees.new_zeros(node_count, len(query_nodes))
        return block.scatter_(0, query_nodes[None], 1)

    def score_two_hops(query_nodes: Tensor) -> Tensor:
        neighbor_weights = propagate_block(all_arcs, make_one_hot(query_nodes)).div_(log_degrees)
        return propagate_block(all_arcs, neighbor_weights).T.contiguous().add_(tie_break_bias)

    def score_three_hops(query_nodes: Tensor) -> Tensor:
        neighbor_weights = multiply_sparse(in_arcs, make_one_hot(query_nodes))
        neighbor_weights.mul_(in_degrees.rsqrt()[:, None])
        similarities = multiply_sparse(out_arcs, neighbor_weights).div_(out_degrees[:, None])
        scores = multiply_sparse(in_arcs, similarities).div_(in_degrees[:, None] ** 0.4)
        return scores.T.contiguous()

    return score_two_hops, score_three_hops


class RetrievalTask:
    """A split of a graph's edges on which several methods can be scored. See `retrieval`."""

    def __init__(
        self,
        graph: Graph,
        k: int = 10,
        test_ratio: float = 0.15,
        seed: int | None = 0,
        among: Any = None,
        max_queries: int = 2000,
    ) -> None:
        self.k, self.pools = checks.validate_integer("k", k), get_candidate_pools(graph, among)
        checks.validate_fraction("test_ratio", test_ratio)
        checks.validate_integer("max_queries", max_queries)
        seed = seeds.resolve_seed(seed)
        self.holdout = hold_out_edges(graph, self.pools, test_ratio, max_queries, seed)
        generator = torch.Generator().manual_seed(seeds.derive_seed(seed, "ties"))
        tie_break_order = torch.randperm(graph.num_nodes, generator=generator, device="cpu")
        self._tie_break_order = tie_break_order.to(graph.device)
        self.train_graph = self.holdout.train_graph
        if len(self.holdout.nodes) == 0:
            raise ValueError("retrieval needs an edge from a node to a candidate other than itself")
        self.protocol = (
            f"{self.holdout.test_graph.num_edges} of {graph.num_edges} edges hidden; for each of "
            f"{len(self.holdout.nodes)} nodes, all candidates ranked but itself and the "
            "neighbors that it kept"
        )
        if among is not None:  # A test neighbor that is not a candidate cannot be retrieved.
            retrievable = select_query_arcs(self.holdout.test_graph, self.pools)
            self.holdout = self.holdout._replace(test_graph=retrievable)

    def _select_top_candidates(self, scores: Tensor) -> TopKResult:
        """Return the top k, with ties broken at random, as row order can reflect popularity."""
        top_k = select_top_k(scores, self.k + 1)
        is_tied = (top_k.scores.diff() == 0).any(1)
        if len(rows := is_tied.nonzero()[:, 0]):
            shuffled = select_top_k(scores[rows].index_select(1, self._tie_break_order), self.k + 1)
            top_k.put(rows, TopKResult(shuffled.scores, self._tie_break_order[shuffled.columns]))
        return TopKResult(top_k.scores[:, : self.k], top_k.columns[:, : self.k])

    def _compute_metrics(self, scores: Tensor, nodes: Tensor) -> Tensor:
        """Return [len(nodes), 3], in the order of `_METRIC_KEYS`. Overwrites `scores`."""
        scores[find_excluded_pairs(self.train_graph, nodes)] = -torch.inf
        test_rows = self.holdout.test_graph.select_rows(nodes)
        top_k = self._select_top_candidates(scores)
        is_hit = self.holdout.compute_hit_mask(nodes, top_k.columns) & top_k.scores.isfinite()
        test_counts = test_rows.offsets.diff()
        discounts = 1 / torch.arange(2, is_hit.shape[1] + 2, device=is_hit.device).double().log2()
        ideal_gains = discounts.cumsum(0)[test_counts.clamp(max=len(discounts)) - 1]
        test_scores = scores[test_rows.compute_row_indices(), test_rows.columns]
        best_test_scores = torch.segment_reduce(test_scores, "max", offsets=test_rows.offsets)
        # Ties get their mean rank. Summing signs is several times faster than summing comparisons.
        signs = scores.sub_(best_test_scores[:, None].nan_to_num(neginf=0)).sign_()
        ranks = (signs.sum(1).double() + scores.shape[1] + 1) / 2
        reciprocal_ranks = torch.where(best_test_scores.isfinite(), 1 / ranks, 0)
        recalls, ndcgs = is_hit.sum(1) / test_counts, (is_hit * discounts).sum(1) / ideal_gains
        return torch.stack([recalls, ndcgs, reciprocal_ranks], 1)

    def _evaluate_scorer(self, scorer: Scorer) -> dict[str, float]:
        scores_per_block = _SCORES_PER_BLOCK * (1 if self.holdout.nodes.is_cpu else 32)
        block_size = max(_MIN_QUERIES_PER_BLOCK, scores_per_block // self.train_graph.num_nodes)
        block_metrics = []
        for pool in self.pools:
            query_nodes = self.holdout.nodes[pool.query_mask[self.holdout.nodes]]
            exclusion_bias = torch.where(pool.candidate_mask, 0.0, -torch.inf).float()
            for nodes in query_nodes.split(block_size) if len(query_nodes) else ():
                block_metrics.append(
                    self._compute_metrics(scorer(nodes).add_(exclusion_bias), nodes)
                )
        return dict(zip(_METRIC_KEYS, torch.cat(block_metrics).mean(0).tolist(), strict=True))

    def score(self, vectors: Any, metric: str = "auto") -> dict[str, float]:
        """Score vectors that were fitted on `train_graph`, ranked as `recommend` ranks them."""
        graph, vectors = self.train_graph, as_embedding(vectors, self.train_graph.names)
        matrix = select_vectors(vectors, graph.names).to(graph.device)
        sources, targets, _ = compute_link_factors(
            matrix, graph, self.holdout.nodes, resolve_metric(metric, vectors), vectors.halves
        )
        is_embeddable, targets = compute_embeddable_mask(self.train_graph), targets.contiguous()
        exclusion_bias = torch.where(is_embeddable & targets.any(1), 0.0, -torch.inf).float()

        def score_queries(nodes: Tensor) -> Tensor:
            scores = compute_dot_products(sources[nodes], targets).add_(exclusion_bias)
            scores[~(is_embeddable[nodes] & sources[nodes].any(1))] = -torch.inf
            return scores

        return self._evaluate_scorer(score_queries)

    def score_baselines(self) -> dict[str, dict[str, float]]:
        """Score the in-degree ranking, and the better of the two path counts."""
        popularity = self.train_graph.targets.bincount(minlength=self.train_graph.num_nodes).float()
        path_scores = map(self._evaluate_scorer, _make_path_scorers(self.train_graph))
        return {
            "popularity": self._evaluate_scorer(lambda nodes: popularity.repeat(len(nodes), 1)),
            "shared_neighbors": max(path_scores, key=lambda scores: scores["recall"]),
        }


def retrieval(
    graph: Any,
    method: Any,
    k: int = 10,
    test_ratio: float = 0.15,
    seed: int | None = 0,
    *,
    among: Any = None,
    metric: str = "auto",
    max_queries: int = 2000,
    **trainer_options: Any,
) -> Result:
    """Hold out edges, embed the rest, and rank the held-out neighbors among all candidates.

    Args:
        graph: a `Graph`, a path, or anything that `as_graph` takes.
        method: a method's name, a class of `graphemb.nn`, or a function from the training graph
            to a module or to vectors. "auto" is `embed` with `purpose="links"`.
        k: the cutoff of `recall` and `ndcg`.
        test_ratio: the fraction of edges to hold out.
        seed: for the split and the method.
        among: the candidates, as for `recommend`.
        metric: "auto", "dot", "cosine" or "neighborhood", as for `recommend`.
        max_queries: the maximum number of nodes with held-out edges that are sampled as queries.
        trainer_options: the arguments of `fit`; for "auto", `dim`, `effort` and `device`.

    Returns:
        `recall` and `ndcg` at `k`, and `mrr`. `baselines` has the same for `popularity` and
        `shared_neighbors`.

    Raises:
        ValueError: if `method` or `metric` is unknown, or no edge leads to a candidate.
        TypeError: if `method` is a module or vectors, which would leak the test edges.

    >>> result = retrieval(nx.caveman_graph(30, 8), "lap", metric="cosine", k=3)
    >>> result.baselines["shared_neighbors"]["recall"] > 0.9 > result.baselines["popularity"]["mrr"]
    True
    """
    validate_metric(metric)
    method, graph = resolve_method(method), as_graph(graph)
    graph = graph.to(trainer_options.get("device", graph.device))
    task = RetrievalTask(graph, k, test_ratio, seed, among, max_queries)
    vectors = fit_method(method, task.train_graph, {"seed": seed} | trainer_options)
    vectors = as_embedding(vectors, graph.names)
    return Result(
        protocol=f"{task.protocol}, by {_METRIC_DESCRIPTIONS[resolve_metric(metric, vectors)]}",
        k=task.k,
        **task.score(vectors, metric),
        baselines=task.score_baselines(),
    )
