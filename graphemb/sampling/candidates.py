"""The candidates for each node's new neighbors, and the top-k search among them."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.arcs import EdgeList, merge_edges
from graphemb.data.graph import Graph
from graphemb.data.lookup import make_candidate_mask
from graphemb.ops.components import label_components
from graphemb.search.selection import TopKResult
from graphemb.search.topk import Search, search_among, search_top_k

# With fewer independent cycles, as in a tree, a graph may be bipartite by chance.
_MIN_BIPARTITE_CYCLES = 64


class CandidatePool(NamedTuple):
    """A set of query nodes and the candidates that they share, as bool masks [num_nodes]."""

    query_mask: Tensor
    candidate_mask: Tensor


class _NodeTypes(NamedTuple):
    """The declared types, or the two sides of a bipartite graph.

    Attributes:
        ids: int32, [num_nodes].
        has_arcs: bool, [type_count, type_count]: whether an arc leads from one type to the other.
    """

    ids: Tensor
    has_arcs: Tensor


_node_type_cache: WeakKeyDictionary[Graph, _NodeTypes | None] = WeakKeyDictionary()
_pool_cache: WeakKeyDictionary[Graph, list[CandidatePool]] = WeakKeyDictionary()


def compute_embeddable_mask(graph: Graph) -> Tensor:
    """Return the mask of nodes with an edge or features; other nodes' vectors are random."""
    return graph.non_isolated_mask | (graph.features is not None)


def find_reciprocal_arcs(graph: Graph) -> Tensor:
    """Return the mask of the arcs whose reverse is also an arc."""
    return graph.contains_pairs(graph.targets, graph.compute_sources())


def _label_double_cover(graph: Graph) -> Tensor:
    """Return the component labels, [2, num_nodes], of the bipartite double cover.

    A node is connected to its own copy if and only if its component has an odd cycle.
    """
    offsets = torch.cat([graph.offsets[:-1], graph.offsets + graph.num_arcs])
    targets = torch.cat([graph.targets + graph.num_nodes, graph.targets])
    return label_components(offsets, targets).view(2, -1)


def _find_bipartition(graph: Graph) -> Tensor | None:
    """Return each node's side, with 0 for the side of its component's first node.

    Return None if the graph is not bipartite, or has fewer than `_MIN_BIPARTITE_CYCLES` cycles.
    """
    if graph.num_arcs < _MIN_BIPARTITE_CYCLES or 2 * graph.num_nodes > checks.MAX_NODES:
        return None
    if graph.offsets.is_cpu:  # Finding a triangle is much cheaper than labeling components.
        hub_neighbors = graph.select_rows(graph.degrees.argmax()[None]).columns
        if torch.isin(graph.select_rows(hub_neighbors[:16]).columns, hub_neighbors).any():
            return None
    own_labels, copy_labels = _label_double_cover(graph)
    if (own_labels == copy_labels).any():
        return None
    reciprocal_count = find_reciprocal_arcs(graph).sum() if graph.directed else graph.num_arcs
    edge_count = graph.num_arcs - reciprocal_count // 2
    nodes = torch.arange(graph.num_nodes, device=graph.device)
    component_count = (torch.minimum(own_labels, copy_labels) == nodes).sum()
    if edge_count - graph.num_nodes + component_count < _MIN_BIPARTITE_CYCLES:
        return None
    return (own_labels > copy_labels).int()


def _get_node_types(graph: Graph) -> _NodeTypes | None:
    if graph not in _node_type_cache:
        ids, node_types = graph.node_types if graph.types else _find_bipartition(graph), None
        if ids is not None:
            type_count = max(2, len(graph.types))
            has_arcs = torch.zeros(type_count, type_count, dtype=torch.bool, device=graph.device)
            has_arcs[ids[graph.compute_sources()], ids[graph.targets]] = True
            node_types = _NodeTypes(ids, has_arcs)
        _node_type_cache[graph] = node_types
    return _node_type_cache[graph]


def _make_pools_by_type(graph: Graph) -> list[CandidatePool]:
    is_embeddable = compute_embeddable_mask(graph)
    if (types := _get_node_types(graph)) is None:
        return [CandidatePool(is_embeddable, is_embeddable)]
    return [
        CandidatePool(
            (types.ids == type_id) & is_embeddable, is_target_type[types.ids] & is_embeddable
        )
        for type_id, is_target_type in enumerate(types.has_arcs)
    ]


def get_candidate_pools(graph: Graph, among: Any = None) -> list[CandidatePool]:
    """Return the query nodes and their candidates.

    By default, a node's candidates are the node types that its own type has arcs to. An untyped
    bipartite graph has one type per side. `among` overrides that with a type or a list of names.
    A node without edges or features is excluded, unless `among` names it.
    """
    if among is None:
        if graph not in _pool_cache:
            _pool_cache[graph] = _make_pools_by_type(graph)
        return _pool_cache[graph]
    is_embeddable = compute_embeddable_mask(graph)
    candidate_mask = make_candidate_mask(graph.names, among).to(graph.device)
    return [
        CandidatePool(
            is_embeddable,
            candidate_mask & is_embeddable if isinstance(among, str) else candidate_mask,
        )
    ]


def is_multipartite(pools: list[CandidatePool]) -> bool:
    """Return whether no node has candidates of its own type."""
    return not any((pool.query_mask & pool.candidate_mask).any() for pool in pools)


def split_by_direction(
    graph: Graph, pools: list[CandidatePool]
) -> tuple[list[CandidatePool], list[CandidatePool]]:
    """Split `pools` into those with arcs to the candidates and those with arcs from them.

    If arcs lead from users to items and never back, an item's candidate users are arc sources.
    """
    if not graph.directed or (types := _get_node_types(graph)) is None:
        return pools, []
    forward, backward = [], []
    for type_id, is_source_type in enumerate(types.has_arcs.T & ~types.has_arcs):
        is_source = is_source_type[types.ids]
        for pool in pools:
            query_mask = pool.query_mask & (types.ids == type_id)
            forward.append(CandidatePool(query_mask, pool.candidate_mask & ~is_source))
            backward.append(CandidatePool(query_mask, pool.candidate_mask & is_source))
    return _drop_empty_pools(forward), _drop_empty_pools(backward)


def _drop_empty_pools(pools: list[CandidatePool]) -> list[CandidatePool]:
    return [pool for pool in pools if pool.query_mask.any() and pool.candidate_mask.any()]


def reverse_arcs(graph: Graph) -> Graph:
    """Return the unweighted transpose of a directed graph, and of its excluded pairs."""
    edges = EdgeList(graph.targets, graph.compute_sources())
    excluded_pairs = graph.excluded_pairs
    return Graph(
        *merge_edges(edges, graph.num_nodes, directed=True),
        directed=True,
        names=graph.names,
        excluded_pairs=None if excluded_pairs is None else reverse_arcs(excluded_pairs),
    )


def find_excluded_pairs(graph: Graph, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """Return (index into `nodes`, node) for self-pairs, neighbors and `graph.excluded_pairs`."""
    indices, columns = [torch.arange(len(nodes), device=nodes.device)], [nodes]
    for pairs in graph, graph.excluded_pairs:
        if pairs is not None:
            rows = pairs.select_rows(nodes)
            indices.append(rows.compute_row_indices())
            columns.append(rows.columns)
    return torch.cat(indices), torch.cat(columns)


def find_top_candidates(
    sources: Tensor,
    targets: Tensor,
    graph: Graph,
    nodes: Tensor,
    pools: list[CandidatePool],
    k: int,
    search: Search = search_top_k,
) -> TopKResult:
    """Return the `k` highest-scoring new neighbors of `nodes`. Zero vectors are skipped."""
    top_k = TopKResult.make_empty(len(nodes), k, nodes.device)
    has_source, has_target = sources[nodes].any(1), targets.any(1)
    for pool in pools:
        query_indices = (pool.query_mask[nodes] & has_source).nonzero()[:, 0]
        query_nodes = nodes[query_indices]

        def get_exclusions(
            indices: Tensor, query_nodes: Tensor = query_nodes
        ) -> tuple[Tensor, Tensor]:
            return find_excluded_pairs(graph, query_nodes[indices])

        if len(query_indices):
            candidate_mask = pool.candidate_mask & has_target
            top_k.put(
                query_indices,
                search_among(
                    search, sources[query_nodes], targets, candidate_mask, k, get_exclusions
                ),
            )
    return top_k
