"""The base class of the fitted whole-graph methods."""

from collections.abc import Iterable
from typing import Any

from graphemb.data.collection import GraphCollection
from graphemb.data.graph import Graph
from graphemb.io import as_graphs, as_matching_graphs
from graphemb.modules import setting
from graphemb.modules.base import EmbeddingModule


class GraphLevelModule(EmbeddingModule):
    """A module that embeds each graph of `graphs`, a `GraphCollection` or input of `as_graphs`."""

    SOURCE = "graphs"

    graph: setting.Converted[Graph] = setting.attribute()
    graphs: setting.Converted[GraphCollection]

    def read_source(self, graph: Any) -> None:
        self.graphs = as_graphs(graph)
        self.graph = self.graphs.union

    @property
    def source(self) -> GraphCollection:
        return self.graphs

    def prepare_inference_graphs(
        self, graphs: Any, annotation_names: Iterable[str]
    ) -> GraphCollection:
        """Move `graphs` to this device, reading `annotation_names` from the attributes of `fit`."""
        if not self.is_trained:
            raise RuntimeError("infer needs a trained module: call fit() first")
        fitted_keys = self.graphs.attribute_keys
        expected = {name: fitted_keys[name] for name in annotation_names if name in fitted_keys}
        return as_matching_graphs(graphs, expected).to(self.device)
