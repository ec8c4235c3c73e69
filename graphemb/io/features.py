"""Node features, joined to a graph by name."""

import os
from typing import Any

from graphemb.data.features import as_features, scatter_rows
from graphemb.data.graph import Graph
from graphemb.data.names import Names
from graphemb.io.embeddings import extract_named_rows
from graphemb.io.formats.features import read_features
from graphemb.io.naming import infer_comments_option, join_names
from graphemb.io.spelling import format_option
from graphemb.storage.files import PathLike
from graphemb.storage.sources import MAX_MATRIX_EXPANSION_RATIO, resolve_single_file


def _validate_row_order(path: PathLike, names: Names) -> None:
    """Requires `names` to be consecutive integers, by which a file without names is indexed."""
    if names not in (Names.from_range(len(names), first) for first in (0, 1)):
        raise ValueError(
            f"{path} has no names, and the nodes are not numbered 0, 1, ... or 1, 2, ...; "
            "give the features as text or JSON, by name"
        )


def attach_features(
    graph: Graph, features: Any, type: str | None = None, encoding: str | None = None
) -> Graph:
    """Returns `graph` with `features`. Nodes without a feature row get zeros.

    Args:
        features: a feature file, vectors by name in a mapping or a data frame, a matrix in row
            order, or None to keep the graph's own.
        type: the node type that `features` describes; by default all nodes.
        encoding: the text encoding of a file; by default UTF-8.

    Raises:
        ValueError: if no name matches, or the number of rows is wrong.
    """
    if features is None:
        if type is not None:
            raise ValueError(f"{format_option('feature_type')} does not apply without features")
        return graph
    names = None
    if isinstance(features, str | os.PathLike):
        with resolve_single_file(features, MAX_MATRIX_EXPANSION_RATIO) as path:
            names, features = read_features(path, encoding, infer_comments_option(graph.names))
            if names is None:
                _validate_row_order(path, graph.names.of_type(type)[1] if type else graph.names)
    elif named_rows := extract_named_rows(features):
        names, features = named_rows
    if names is None and type is None:
        return graph.replace(features=features)
    matrix = as_features(features, graph.device)
    if names is not None:
        rows = join_names(graph.names, names, "features", type)
    elif len(rows := graph.names.find_rows_of_type(str(type)).numpy()) != len(matrix):
        raise ValueError(f"there are {len(matrix)} rows of features for {len(rows)} {type} nodes")
    return graph.replace(features=scatter_rows(matrix, rows, graph.num_nodes))
