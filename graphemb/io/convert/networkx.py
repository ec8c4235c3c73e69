"""Edges from NetworkX graphs."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphemb.data.names import Names
from graphemb.io.edges import Edges
from graphemb.io.schema import endpoints
from graphemb.io.spelling import format_option


def add_type_prefixes(ids: Names, partitions: list[Any], types: Any) -> Names:
    """Prefixes each of `ids` with the type of its entry in `partitions`, in row order."""
    unique_partitions = sorted(set(map(str, partitions)))
    if types and len(unique_partitions) != 2:
        raise ValueError(
            f"{format_option('types')} names two sides, and the nodes have {len(unique_partitions)}"
        )
    type_by_partition = dict(zip(unique_partitions, types or unique_partitions, strict=True))
    prefixes = pa.array(
        [type_by_partition[str(partition)] for partition in partitions], pa.large_string()
    )
    array = pc.binary_join_element_wise(prefixes, ids.array, pa.scalar(":", pa.large_string()))
    type_names = list(dict.fromkeys(type_by_partition.values()))
    return Names(array, type_names, ids.id_types * len(type_names))


def convert_networkx(
    graph: Any, weight: str | None = None, types: Any = None, names: list[Any] | None = None
) -> Edges:
    """Converts a NetworkX `graph`. The node attribute `bipartite` defines node types."""
    rows = {node: row for row, node in enumerate(graph)}
    default = graph.graph.get("edge_default", {}).get(weight or "weight")
    weighted_edges = list(graph.edges(data=weight or "weight", default=default))
    is_weighted = any(value is not None for *_, value in weighted_edges)
    if weight and weighted_edges and not is_weighted:
        raise ValueError(f"no edge has the attribute {weight!r}")
    pairs = np.array([(rows[u], rows[v]) for u, v, _ in weighted_edges], np.int32).reshape(-1, 2)
    weights = (
        np.array([1 if w is None else w for *_, w in weighted_edges], float)
        if is_weighted
        else None
    )
    names = names or list(rows)
    edges = Edges(pairs[:, 0], pairs[:, 1], len(rows), weights, graph.is_directed(), names)
    edges.is_multigraph = graph.is_multigraph() and len(np.unique(pairs, axis=0)) < len(pairs)
    partitions = [partition for _, partition in graph.nodes(data="bipartite")]
    if types is not False and None not in partitions and len(set(map(str, partitions))) > 1:
        edges.names = add_type_prefixes(Names.from_values(names), partitions, types)
    elif types and (types[0] == types[1] or graph.is_directed()):
        endpoints.give_types(edges, types)
    elif types:
        raise ValueError(
            "an undirected edge has no source endpoint; for two types give every node the "
            "attribute bipartite, 0 or 1"
        )
    return edges
