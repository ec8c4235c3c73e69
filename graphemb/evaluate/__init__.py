"""Evaluators for embeddings. Every result describes its protocol."""

from graphemb.evaluate.graph_reconstruction import reconstruction
from graphemb.evaluate.graphs import graph_classification
from graphemb.evaluate.links import EDGE_OPERATORS, link_prediction
from graphemb.evaluate.neighbor_retrieval import retrieval
from graphemb.evaluate.nodes import node_classification
from graphemb.evaluate.result import Result
from graphemb.sampling.edge_splits import EdgeSplit, split_edges

__all__ = [
    "EDGE_OPERATORS",
    "EdgeSplit",
    "Result",
    "graph_classification",
    "link_prediction",
    "node_classification",
    "reconstruction",
    "retrieval",
    "split_edges",
]
