"""Graph embeddings as PyTorch modules, on native C++ and CUDA kernels."""

__version__ = "0.3.0"

# Imported on first use, so that `graphemb --help` does not import torch.
__lazy_modules__ = [
    "graphemb",
    "graphemb.data.collection",
    "graphemb.data.embedding",
    "graphemb.data.graph",
    "graphemb.io",
    "graphemb.nn",
    "graphemb.evaluate.comparison",
    "graphemb.pipelines.embed",
    "graphemb.pipelines.embed_graphs",
    "graphemb.pipelines.propagate",
    "graphemb.pipelines.recommend",
    "graphemb.train",
]

from graphemb import evaluate, io, nn, plot, sampling, train  # noqa: F401
from graphemb.data.collection import GraphCollection
from graphemb.data.embedding import Embedding, read_embedding
from graphemb.data.graph import Graph
from graphemb.evaluate.comparison import compare
from graphemb.io import as_graph, as_graphs, read_graph, read_graphs, read_labels
from graphemb.nn import load
from graphemb.pipelines.embed import embed
from graphemb.pipelines.embed_graphs import embed_graphs
from graphemb.pipelines.propagate import propagate
from graphemb.pipelines.recommend import recommend
from graphemb.train import Trainer

__all__ = [
    "Embedding",
    "Graph",
    "GraphCollection",
    "Trainer",
    "as_graph",
    "as_graphs",
    "compare",
    "embed",
    "embed_graphs",
    "evaluate",
    "load",
    "nn",
    "plot",
    "propagate",
    "read_embedding",
    "read_graph",
    "read_graphs",
    "read_labels",
    "recommend",
    "sampling",
]
