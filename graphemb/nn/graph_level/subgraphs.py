"""Conversion of the `subgraphs` argument of `Readout` and `VirtualNode`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.collection import GraphCollection
from graphemb.data.names import Names
from graphemb.linalg.rows import SparseRows


def as_subgraphs(subgraphs: Any, num_nodes: int, names: Names | None) -> tuple[Names, SparseRows]:
    """Convert `subgraphs` to their names and a sparse 0/1 membership matrix.

    Args:
        subgraphs: None for the whole graph; a `GraphCollection`; a tensor with each node's subgraph
            index, like PyG's `batch`; one list of nodes; a list of such lists; or a mapping from
            name to list. A node is a name (str) or a row index (int). None instead of a list
            denotes an empty graph of a collection.
        num_nodes: the node count of the host graph.
        names: the host's node names, or None if nodes are given only by index.

    Returns:
        The subgraph names, and the matrix [number of subgraphs, num_nodes].

    Raises:
        ValueError: if a list is empty, or `subgraphs` does not match `num_nodes`.
    """
    if isinstance(subgraphs, GraphCollection):
        if subgraphs.union.num_nodes != num_nodes:
            raise ValueError(f"subgraphs covers {subgraphs.union.num_nodes} nodes, not {num_nodes}")
        members = torch.arange(num_nodes, device=subgraphs.device)
        return subgraphs.names, _build_membership_matrix(members, subgraphs.sizes)
    if subgraphs is None:
        subgraphs = torch.zeros(num_nodes, dtype=torch.int64)
    if isinstance(subgraphs, Tensor | np.ndarray):
        subgraph_ids = checks.validate_row_indices("subgraphs", subgraphs, checks.MAX_NODES)
        if subgraph_ids.shape != (num_nodes,):
            raise ValueError(f"subgraphs covers {list(subgraph_ids.shape)} nodes, not {num_nodes}")
        sizes = torch.bincount(subgraph_ids)
        if not sizes.all():
            raise ValueError(f"the subgraph '{int(sizes.argmin())}' has no nodes")
        return Names.from_range(len(sizes)), _build_membership_matrix(
            subgraph_ids.argsort(stable=True), sizes
        )

    is_named = isinstance(subgraphs, Mapping)
    node_lists = list(subgraphs.values() if is_named else subgraphs)
    node_lists = [node_lists] if all(np.isscalar(node) for node in node_lists) else node_lists
    subgraph_names = (
        Names.from_values(subgraphs)
        if is_named and subgraphs
        else Names.from_range(len(node_lists))
    )
    index_lists = [
        _resolve_row_indices(subgraph_name, nodes, names)
        for subgraph_name, nodes in zip(subgraph_names, node_lists, strict=True)
    ]
    members = checks.validate_row_indices(
        "subgraphs", [index for row_indices in index_lists for index in row_indices], num_nodes
    )
    return subgraph_names, _build_membership_matrix(
        members.long(),
        torch.tensor([len(row_indices) for row_indices in index_lists], device="cpu"),
    )


def _build_membership_matrix(members: Tensor, sizes: Tensor) -> SparseRows:
    offsets = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
    return SparseRows(offsets, members, torch.ones_like(members, dtype=torch.float32))


def _resolve_row_indices(subgraph_name: str, nodes: Any, names: Names | None) -> list[Any]:
    if nodes is None:
        return []
    nodes = nodes.tolist() if hasattr(nodes, "tolist") else nodes
    if not (row_indices := sorted({_resolve_row_index(node, names) for node in nodes})):
        raise ValueError(f"the subgraph {subgraph_name!r} has no nodes")
    return row_indices


def _resolve_row_index(node: Any, names: Names | None) -> Any:
    if not isinstance(node, str):
        return node
    if names is None:
        raise ValueError(
            f"subgraphs has the node name {node!r}, but a plain matrix has no names; "
            "use row indices, or pass an Embedding"
        )
    return names.index(node)
