"""A `Graph` from a file or from another library's object."""

import logging
import os
from pathlib import Path
from typing import Any

from graphemb import checks
from graphemb.data.graph import Graph
from graphemb.io.convert.objects import convert_to_edges
from graphemb.io.features import attach_features
from graphemb.io.formats.dispatch import read_edges, resolve_graph_format, validate_format_options
from graphemb.io.schema.columns import ColumnChoice
from graphemb.io.spelling import format_count, prefix_errors
from graphemb.storage.files import PathLike

logger = logging.getLogger("graphemb")


def _log_summary(path: PathLike, graph: Graph, warnings: list[str]) -> None:
    if isolated_count := graph.num_nodes - int(graph.non_isolated_mask.sum()):
        warnings.append(f"{format_count(isolated_count, 'node')} without edges")
    # WARNING is visible even without a logging configuration.
    level = logging.WARNING if warnings else logging.INFO
    logger.log(level, "%s: %s", path, "; ".join([graph.describe(), *warnings]))


def read_graph(
    path: PathLike,
    format: str | None = None,
    directed: bool | None = None,
    weighted: bool | None = None,
    features: Any = None,
    *,
    types: tuple[str, str] | str | bool | None = None,
    repeats: str | None = None,
    negative: str | None = None,
    feature_type: str | None = None,
    source: str | int | None = None,
    target: str | int | None = None,
    weight: str | int | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    comments: bool | None = None,
    encoding: str | None = None,
) -> Graph:
    """Reads a graph from a file, and logs a one-line summary. docs/files.md lists the formats.

    Args:
        path: a file, a pipe, or "-" for standard input. It may be compressed, or a zip of one file.
        format: one of `GRAPH_FORMATS`; by default inferred from the file name and first lines.
        directed: by default as the file declares, and otherwise False.
        weighted: by default whether the file has weights.
        features: a feature file, vectors by name in a mapping or a data frame, or a matrix
            [num_nodes, k] in row order.
        types: the node type of each endpoint, such as `("user", "movie")`, whose nodes are then
            named `user:1` and `movie:1`. False forces a single id space.
        repeats: "count" weights each edge by its number of occurrences; the default is "merge".
        negative: "drop" omits edges of negative weight; the default, "refuse", raises an error.
        feature_type: the node type that `features` describes, by ids without the prefix.
        source, target, weight: columns, by name or index.
        header, delimiter: by default inferred from the first rows.
        comments: whether lines that start with # or % are comments: True for all, False for none.
        encoding: by default UTF-8.

    Returns:
        A `Graph` on the CPU.

    Raises:
        ValueError: if the file is malformed or ambiguous, or an option does not apply to its
            format. For an ambiguous file, the message names the option that resolves it.
        MemoryError: if the graph does not fit in memory.

    >>> _ = Path("edges.csv").write_text("Source,Target,Weight\\noak,ivy,2\\nivy,elm,1\\n")
    >>> read_graph("edges.csv")
    Graph(3 nodes, 2 edges, undirected, weighted)
    >>> _ = Path("seen.csv").write_text("user_id,movie_id\\n1,1\\n1,2\\n2,1\\n")
    >>> read_graph("seen.csv", types=("user", "movie")).names
    Names(['user:1', 'user:2', 'movie:1', 'movie:2'])
    """
    choice = ColumnChoice(source, target, weight, weighted, types, repeats, negative)
    text_options = {"header": header, "delimiter": delimiter, "comments": comments}
    warnings: list[str] = []
    if resolve_graph_format(path, format) == "graph" and Path(path).suffix.lower() != ".zip":
        validate_format_options("graph", choice.given | text_options)
        graph = as_graph(Graph.load(path), directed=directed, **vars(choice))
    else:
        edges = read_edges(path, format, choice, encoding=encoding, **text_options)
        with prefix_errors(path):
            graph, warnings = edges.to_graph(directed, weighted, repeats, negative), edges.warnings
    _log_summary(path, graph, warnings)
    return attach_features(graph, features, feature_type, encoding)


def as_graph(
    obj: Any,
    weight: Any = None,
    num_nodes: int | None = None,
    directed: bool | None = None,
    *,
    weighted: bool | None = None,
    types: tuple[str, str] | str | bool | None = None,
    repeats: str | None = None,
    negative: str | None = None,
    source: str | int | None = None,
    target: str | int | None = None,
    names: Any = None,
    features: Any = None,
    feature_type: str | None = None,
) -> Graph:
    """Converts `obj` to a `Graph`, without modifying `obj`. Row indices are preserved.

    Args:
        obj: an `edge_index` [2, num_edges]; a list of tuples; a NumPy, SciPy, torch or torch_sparse
            adjacency matrix; a PyG `Data` or `HeteroData`; a NetworkX graph; a pandas or Arrow
            table of edges; a `Graph`; or a path, which `read_graph` reads.
        weight: [num_edges] for an `edge_index` or pairs; otherwise a column or attribute name.
        num_nodes: for an `edge_index` whose last nodes are isolated.
        directed: by default as a NetworkX graph or a file declares, whether a square matrix or
            `Data` is asymmetric, and otherwise False.
        weighted: False ignores weights.
        types, repeats, negative, feature_type: as for `read_graph`.
        source, target: columns of a table, by name or index.
        names: the node names, in row order.
        features: [num_nodes, k], vectors by name in a mapping or a data frame, or a feature file.

    Returns:
        A `Graph` on the device of `obj`. A `Graph` without other arguments is returned itself.

    Raises:
        TypeError: if the type of `obj` is not supported.
        ValueError: if an index, weight or shape is invalid, or the columns of a table are
            ambiguous.
        MemoryError: if the graph does not fit in memory.

    >>> as_graph(torch.tensor([[0, 1], [1, 2]]), weight=[0.5, 2.0], directed=True)
    Graph(3 nodes, 2 edges, directed, weighted)
    >>> as_graph([(1, 1), (1, 1), (2, 1)], types=("user", "movie"), repeats="count")
    Graph(3 nodes (2 user, 1 movie), 2 edges, undirected, weighted)
    """
    choice = ColumnChoice(source, target, weight, weighted, types, repeats, negative)
    is_unchanged = isinstance(obj, Graph) and directed in (None, obj.directed)
    if isinstance(obj, str | os.PathLike):
        graph = read_graph(obj, directed=directed, **vars(choice))
    elif is_unchanged and all(value is None for value in vars(choice).values()):
        graph = obj
    else:
        edges = convert_to_edges(obj, choice, num_nodes)
        graph = edges.to_graph(directed, weighted, repeats, negative)
    checks.validate_integer("the number of nodes", graph.num_nodes)
    if num_nodes not in (None, graph.num_nodes):
        raise ValueError(f"num_nodes is {num_nodes}, but the graph has {graph.num_nodes} nodes")
    if names is not None:
        graph = graph.replace(names=names)
    return attach_features(graph, features, feature_type)
