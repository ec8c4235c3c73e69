"""Graphs, labels and features from files and from other libraries' objects."""

from graphemb.io.collections import as_graphs, is_collection, read_graphs
from graphemb.io.convert.objects import as_rows
from graphemb.io.embeddings import as_embedding, select_vectors
from graphemb.io.features import attach_features
from graphemb.io.formats.dispatch import GRAPH_FORMATS
from graphemb.io.formats.labels import read_labels
from graphemb.io.formats.walks import write_walks
from graphemb.io.graphs import as_graph, read_graph
from graphemb.io.labels import join_labels, normalize_labels
from graphemb.io.matching import as_matching_graphs
from graphemb.io.naming import infer_comments_option

__all__ = [
    "GRAPH_FORMATS",
    "as_embedding",
    "as_graph",
    "as_graphs",
    "as_matching_graphs",
    "as_rows",
    "attach_features",
    "infer_comments_option",
    "is_collection",
    "join_labels",
    "normalize_labels",
    "read_graph",
    "read_graphs",
    "read_labels",
    "select_vectors",
    "write_walks",
]
