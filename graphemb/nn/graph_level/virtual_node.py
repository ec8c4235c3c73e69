"""Subgraph embedding by a virtual node."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from graphemb.data.collection import GraphCollection
from graphemb.data.features import to_scipy
from graphemb.data.graph import Graph
from graphemb.data.names import Names
from graphemb.io import as_graph
from graphemb.linalg.rows import SparseRows
from graphemb.modules.base import EmbeddingModule
from graphemb.modules.matrices import clip_outlier_weights
from graphemb.modules.registry import get_method_class, get_method_name, register
from graphemb.nn.graph_level.subgraphs import as_subgraphs
from graphemb.train import Batch


def _add_virtual_nodes(host: Graph, membership: SparseRows) -> Graph:
    """Append a node per row of `membership`, with edges to its members and their mean features."""
    offsets, columns, ones = (tensor.cpu().numpy() for tensor in membership)
    link_weight = clip_outlier_weights(host).rms_weight
    links = sp.csr_array(
        (ones * link_weight, columns, offsets), (membership.row_count, host.num_nodes)
    )
    matrix = sp.block_array([[host.to_scipy(), links.T], [links, None]], format="csr")
    matrix.sort_indices()
    features: Any = host.features
    if features is not None:
        sizes = np.diff(offsets).clip(1)[:, None]
        pooling_matrix = sp.csr_array((ones, columns, offsets), links.shape) / sizes
        if features.is_sparse:
            features = sp.vstack(
                [host_features := to_scipy(features), pooling_matrix @ host_features]
            )
        else:
            features = np.vstack(
                [host_features := features.cpu().numpy(), pooling_matrix @ host_features]
            )
    matrix = matrix if host.weighted else matrix.astype(bool)
    return Graph.from_csr(matrix, directed=host.directed, features=features).to(host.device)


@register("virtual-node", of_nodes=False)
class VirtualNode(EmbeddingModule):
    """Embeds each subgraph as a virtual node that is connected to all nodes of the subgraph.

    Args:
        graph: the host graph, or a `GraphCollection`, each of whose graphs is then a subgraph.
        subgraphs: None for the whole graph; one list of nodes; a list of such lists; or a mapping
            from subgraph name to list. A node is a name (str) or a row index (int).
        method: any node embedding method, by name or class.
        **settings: passed to the constructor of `method`.

    Attributes:
        model: that method on the augmented graph, whose last rows are the virtual nodes.

    Raises:
        ValueError: if a subgraph is empty.

    >>> groups = {"left": [0, 1, 2], "right": [31, 32, 33]}
    >>> model = VirtualNode(nx.karate_club_graph(), groups, "line", dim=8).fit(progress=False)
    >>> model.vectors["left"].shape
    (8,)
    """

    def __init__(
        self, graph: Any, subgraphs: Any = None, method: Any = "node2vec", **settings: Any
    ) -> None:
        if isinstance(graph, GraphCollection):
            graph, subgraphs = graph.union, graph if subgraphs is None else subgraphs
        host = as_graph(graph)
        subgraph_names, membership = as_subgraphs(subgraphs, host.num_nodes, host.names)
        method_class = get_method_class(method) if isinstance(method, str) else method
        model = method_class(_add_virtual_nodes(host, membership), **settings)
        node_lists = np.split(
            membership.columns.cpu().numpy(), membership.offsets[1:-1].cpu().numpy()
        )
        subgraph_nodes = {
            name: rows.tolist() or None
            for name, rows in zip(subgraph_names, node_lists, strict=True)
        }
        super().__init__(
            host, subgraphs=subgraph_nodes, method=get_method_name(type(model)), **model.settings
        )
        self.model, self.subgraph_names = model, subgraph_names
        vars(self)["dim"] = model.dim

    @property
    def settings(self) -> Mapping[str, Any]:
        return MappingProxyType({**super().settings, **self.model.settings})

    @property
    def names(self) -> Names:
        return self.subgraph_names

    @property
    def wrapped_model(self) -> EmbeddingModule:
        return self.model

    @property
    def is_trained(self) -> bool:
        return self.model.is_trained

    def reset_parameters(self) -> None:
        self.model.reset_parameters()

    def embed(self, rows: Tensor | None) -> Tensor:
        rows = torch.arange(len(self.names), device=self.device) if rows is None else rows
        return self.model._embed_masked(self.graph.num_nodes + rows)

    def forward(self, nodes: Any = None) -> Tensor:
        return self.loss(nodes) if isinstance(nodes, Batch) else super().forward(nodes)

    def loader(self, *args: Any, **options: Any) -> Any:
        return self.model.loader(*args, **options)

    def loss(self, batch: Any) -> Tensor:
        return self.model.loss(batch)

    def extra_repr(self) -> str:
        return f"{len(self.names)} subgraphs"
