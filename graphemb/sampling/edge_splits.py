"""Random train/test splits of a graph's edges.

Every split holds out an arc together with its reverse, which would otherwise leak it. Self-loops
stay in the training graph of `hold_out_edges` and `split_edges`.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb import checks, seeds
from graphemb.data.graph import Graph
from graphemb.io import as_graph
from graphemb.linalg.rows import SparseRows
from graphemb.sampling.candidates import CandidatePool, find_reciprocal_arcs, is_multipartite
from graphemb.sampling.non_edges import encode_pairs, sample_non_edges

_HASH_MODULUS = 2**31 - 1


class EdgeHoldout(NamedTuple):
    """A train/test split for retrieval.

    Attributes:
        train_graph: the graph without the test edges.
        test_graph: the test edges, on the same nodes.
        nodes: int64 [query_count], a sample of the query nodes that have a test edge.
    """

    train_graph: Graph
    test_graph: Graph
    nodes: Tensor

    def compute_hit_mask(self, nodes: Tensor, candidates: Tensor) -> Tensor:
        """Return the mask of the `candidates`, [len(nodes), k], that are test neighbors."""
        test_rows, node_count = self.test_graph.select_rows(nodes), self.test_graph.num_nodes
        test_keys = test_rows.compute_row_indices() * node_count + test_rows.columns
        keys = torch.arange(len(nodes), device=nodes.device)[:, None] * node_count + candidates
        return test_keys[torch.searchsorted(test_keys, keys).clamp_(max=len(test_keys) - 1)] == keys


class EdgeSplit(NamedTuple):
    """A train/test split for link prediction. Pairs are int64 [2, count] node indices.

    Attributes:
        train: the graph without the test edges.
        train_edges: the edges of `train`, without self-loops.
        train_non_edges: the negative examples for training.
        test_edges: the held-out edges.
        test_non_edges: the negative examples for testing.
    """

    train: Graph
    train_edges: Tensor
    train_non_edges: Tensor
    test_edges: Tensor
    test_non_edges: Tensor


def select_arcs(graph: Graph, arc_mask: Tensor, *, directed: bool = False) -> Graph:
    """Return the subgraph of all nodes and the masked arcs. An asymmetric mask needs `directed`."""
    return Graph(
        F.pad(arc_mask.cumsum(0), (1, 0))[graph.offsets],
        graph.targets[arc_mask],
        None if graph.weights is None else graph.weights[arc_mask],
        directed=directed or graph.directed,
        names=graph.names,
        features=graph.features,
        excluded_pairs=graph.excluded_pairs,
    )


def _hash_arcs(rows: SparseRows, node_keys: Tensor) -> Tensor:
    """Return the wrapped int64 product of each arc's endpoint keys, equal for both directions.

    Callers draw `node_keys` on the CPU, so that a seed gives the same split on every device.
    """
    node_keys = node_keys.to(rows.columns.device)
    return rows.repeat_for_entries(node_keys).mul_(node_keys[rows.columns])


def sample_test_mask(rows: SparseRows, fold_count: int, generator: torch.Generator) -> Tensor:
    """Return a symmetric mask that selects each entry with probability 1 / `fold_count`."""
    node_keys = torch.randint(
        1, _HASH_MODULUS, (rows.row_count,), generator=generator, device="cpu"
    )
    return _hash_arcs(rows, node_keys) % _HASH_MODULUS % fold_count == 0


def _compute_query_arc_mask(pools: list[CandidatePool], sources: Tensor, targets: Tensor) -> Tensor:
    pool_masks = (pool.query_mask[sources] & pool.candidate_mask[targets] for pool in pools)
    return reduce(torch.logical_or, pool_masks) & (sources != targets)


def select_query_arcs(graph: Graph, pools: list[CandidatePool]) -> Graph:
    """Return the subgraph of the arcs from a query node to one of its candidates."""
    is_query_arc = _compute_query_arc_mask(pools, graph.compute_sources(), graph.targets)
    return select_arcs(graph, is_query_arc, directed=True)


def hold_out_edges(
    graph: Graph, pools: list[CandidatePool], test_ratio: float, max_queries: int, seed: int
) -> EdgeHoldout:
    """Hold out `test_ratio` of the edges from a query node to a candidate, on the graph's device.

    In a bipartite graph, such as users and items, only the first node type provides query nodes.
    """
    generator = torch.Generator().manual_seed(seeds.derive_seed(seed, "holdout"))
    # Only the first row is used; the second is part of the seeded stream.
    node_keys = torch.empty((2, graph.num_nodes), dtype=torch.int64, device="cpu")
    # Products of odd keys are uniform modulo 2**64.
    node_keys = node_keys.random_(-(2**63), None, generator=generator)[0].to(graph.device) | 1
    rows = graph.adjacency._replace(columns=graph.targets.long())
    sources, targets, hashes = rows.compute_row_indices(), rows.columns, _hash_arcs(rows, node_keys)

    has_reverse = (
        find_reciprocal_arcs(graph) if graph.directed else hashes.new_ones((), dtype=torch.bool)
    )
    if len(pools) == 2 and has_reverse.all() and is_multipartite(pools):
        pools = pools[:1]
    is_query_arc = _compute_query_arc_mask(pools, sources, targets)
    is_test_arc = is_query_arc | (has_reverse & _compute_query_arc_mask(pools, targets, sources))
    if len(eligible_hashes := hashes[is_test_arc]):
        test_count = max(1, round(test_ratio * len(eligible_hashes)))
        if hashes.is_cpu:
            threshold = eligible_hashes.kthvalue(test_count).values
        else:  # CUDA's kthvalue processes a whole vector in one thread block.
            threshold = eligible_hashes.sort().values[test_count - 1]
        is_test_arc = is_test_arc & (hashes <= threshold)

    query_nodes = sources[is_test_arc & is_query_arc].unique_consecutive()
    sample = torch.randperm(len(query_nodes), generator=generator, device="cpu")[:max_queries]
    return EdgeHoldout(
        select_arcs(graph, ~is_test_arc),
        select_arcs(graph, is_test_arc),
        query_nodes[sample.to(graph.device)],
    )


def _find_non_tree_edges(keys: np.ndarray, node_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the edge `keys` outside a random spanning forest."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    endpoints = [side.astype(np.int32) for side in np.divmod(keys, node_count)]
    weights = sp.csr_array((1 + rng.random(len(keys)), endpoints), shape=(node_count, node_count))
    forest = minimum_spanning_tree(weights).tocoo()
    return np.setdiff1d(keys, encode_pairs(forest.row, forest.col, node_count), assume_unique=True)


def _decode_pairs(keys: np.ndarray, graph: Graph) -> Tensor:
    """Return int64 [2, len(keys)] node indices, with a one-way arc in its own direction."""
    ascending = torch.from_numpy(np.stack(np.divmod(keys, graph.num_nodes))).to(graph.device)
    if not graph.directed:
        return ascending
    # A reciprocal pair stays ascending, as non-edges are, so its order leaks no label.
    descending, contains_pairs = ascending.flip(0), graph.contains_pairs
    is_reversed = contains_pairs(*descending) & ~contains_pairs(*ascending)
    return torch.where(is_reversed, descending, ascending)


def split_edges(graph: Any, test_ratio: float = 0.5, seed: int | None = 0) -> EdgeSplit:
    """Hold out edges while keeping every component connected, and sample matching non-edges.

    This is the link prediction split of Grover and Leskovec, "node2vec" (2016). A pair is held out
    in both directions, and self-loops stay in `train`. Non-edges are distinct pairs with no arc in
    either direction; they match the edges in number and in node types.

    Args:
        graph: a `Graph`, a path, or anything that `as_graph` takes.
        test_ratio: the fraction of adjacent pairs to hold out. Fewer are held out if the edges
            outside a spanning forest do not suffice.
        seed: None draws one from torch's generator.

    Returns:
        The training graph, and the edges and non-edges of both parts, on the graph's device.

    Raises:
        ValueError: if no edge can be held out, or the graph has fewer than two non-edges.

    >>> split = split_edges(nx.karate_club_graph(), test_ratio=0.5)
    >>> split.train.num_edges, split.test_edges.shape
    (39, torch.Size([2, 39]))
    """
    graph, rng = as_graph(graph), np.random.default_rng(seeds.resolve_seed(seed))
    arcs = graph.to_scipy().tocoo()
    arc_keys = encode_pairs(arcs.row, arcs.col, graph.num_nodes)
    edge_keys = np.unique(arc_keys[arcs.row != arcs.col])
    removable_keys = _find_non_tree_edges(edge_keys, graph.num_nodes, rng)
    test_count = round(checks.validate_fraction("test_ratio", test_ratio) * len(edge_keys))
    test_keys = rng.permutation(removable_keys)[:test_count]
    non_edge_keys = sample_non_edges(edge_keys, graph.names, rng)
    if len(test_keys) == 0 or len(non_edge_keys) < 2:
        raise ValueError(
            "link prediction needs an edge that lies on a cycle, and two non-edges; got "
            f"{len(test_keys)} test edges and {len(non_edge_keys)} non-edges at {test_ratio=}"
        )
    test_non_edge_count = max(1, len(non_edge_keys) * len(test_keys) // len(edge_keys))
    train_keys = rng.permutation(np.setdiff1d(edge_keys, test_keys, assume_unique=True))
    train_mask = torch.from_numpy(~np.isin(arc_keys, test_keys)).to(graph.device)
    return EdgeSplit(
        train=select_arcs(graph, train_mask),
        train_edges=_decode_pairs(train_keys, graph),
        train_non_edges=_decode_pairs(non_edge_keys[test_non_edge_count:], graph),
        test_edges=_decode_pairs(test_keys, graph),
        test_non_edges=_decode_pairs(non_edge_keys[:test_non_edge_count], graph),
    )
