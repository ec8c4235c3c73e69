"""Edges from PyG's `Data` and `HeteroData`."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.features import as_features, build_block_diagonal, scatter_rows
from graphemb.data.names import Names
from graphemb.io.convert.matrices import (
    as_matrix,
    convert_edge_index,
    convert_matrix,
    has_asymmetric_edges,
    list_entries,
)
from graphemb.io.edges import Edges, as_edge_array, as_tensor


def _convert_features(x: Tensor, device: torch.device) -> Tensor:
    return as_features(x.reshape(len(x), -1) if x.layout == torch.strided and len(x) else x, device)


def convert_data(data: Any, weight: Any) -> Edges:
    if data.edge_index is None and "adj_t" in data:
        edges = convert_matrix(as_matrix(data.adj_t).T)
    else:
        weight = data[weight] if isinstance(weight, str) else weight
        weight = data.edge_weight if weight is None else weight
        index = torch.empty(2, 0, dtype=torch.int64) if data.edge_index is None else data.edge_index
        edges = convert_edge_index(index, weight, data.num_nodes)
        edges.directed = has_asymmetric_edges(edges)
    if data.x is not None and edges.num_nodes:
        edges.features = _convert_features(data.x, as_tensor(edges.sources).device)
    return edges


def _convert_relation(store: Any, weight: str) -> Edges:
    if "edge_index" in store:
        return convert_edge_index(store.edge_index, store.get(weight))
    if "adj_t" not in store:
        return convert_edge_index(torch.empty(2, 0, dtype=torch.int64))
    return list_entries(as_matrix(store.adj_t).T)


def _count_nodes_by_type(data: Any, relations: dict[tuple[str, ...], Edges]) -> dict[str, int]:
    """Returns the node count of each type: as declared, or else its maximum index plus 1."""
    minimum_counts = dict.fromkeys(data.node_types, 0)
    for key, edges in relations.items():
        for type, rows in ((key[0], edges.sources), (key[-1], edges.targets)):
            minimum_counts[type] = max(
                minimum_counts.get(type, 0), int(rows.max()) + 1 if len(rows) else 0
            )
    counts = dict(minimum_counts)
    for type, store in data.node_items():
        if any(key in store for key in ("num_nodes", "x", "pos", "node_id")):
            counts[type] = int(store.num_nodes)
            checks.validate_integer(
                f"the number of {type} nodes", counts[type], minimum_counts[type]
            )
    return counts


def convert_hetero_data(data: Any, weight: Any) -> Edges:
    """Converts to undirected edges, since PyG usually stores a relation in one direction."""
    if not isinstance(weight, str | None):
        raise ValueError(
            f"for a HeteroData, weight must be an attribute name, got a {type(weight).__name__}"
        )
    relations = {
        key: _convert_relation(store, weight or "edge_weight") for key, store in data.edge_items()
    }
    is_weighted = any(edges.weights is not None for edges in relations.values())
    if weight and not is_weighted:
        raise ValueError(f"no relation has the attribute {weight!r}")
    counts = _count_nodes_by_type(data, relations)
    type_offsets = dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
    node_count = checks.validate_integer(
        "the number of nodes", sum(counts.values()), 1, checks.MAX_NODES
    )
    relations = {key: edges for key, edges in relations.items() if len(edges.sources)}
    endpoints = [
        torch.stack(
            [
                as_tensor(e.sources) + type_offsets[key[0]],
                as_tensor(e.targets) + type_offsets[key[-1]],
            ]
        )
        for key, e in relations.items()
    ]
    index = torch.cat(endpoints or [torch.empty(2, 0, dtype=torch.int64, device="cpu")], 1)
    edges = Edges(
        as_edge_array(index[0]),
        as_edge_array(index[1]),
        node_count,
        names=Names.from_types({type: Names.from_range(count) for type, count in counts.items()}),
        is_matrix=True,
    )
    if is_weighted:
        weights = [as_tensor(e.get_weights_or_ones()).double() for e in relations.values()]
        edges.weights = as_edge_array(torch.cat(weights or [index[0].double()]))
    features_by_type = {
        type: _convert_features(s.x, index.device) for type, s in data.node_items() if "x" in s
    }
    if features_by_type:
        # Feature spaces differ between types, so each type gets its own columns.
        blocks = list(features_by_type.values())
        stacked = build_block_diagonal(blocks) if blocks[1:] else blocks[0]
        rows = [
            type_offsets[type] + torch.arange(len(x), device=x.device)
            for type, x in features_by_type.items()
        ]
        edges.features = scatter_rows(stacked, torch.cat(rows), node_count)
    return edges
