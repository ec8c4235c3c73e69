"""A `GraphCollection` from a directory, a zip archive or a list of graphs."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from graphemb.data.collection import GraphCollection, get_layout
from graphemb.data.graph import Graph
from graphemb.io.convert.annotations import (
    Annotations,
    PreferredKeys,
    extract_annotations,
    label_arcs,
)
from graphemb.io.convert.objects import convert_to_edges, is_instance
from graphemb.io.edges import Edges
from graphemb.io.formats.dispatch import read_edges
from graphemb.io.formats.labels import read_labels
from graphemb.io.formats.tu import TUFiles, is_tu_edge_file, read_tu
from graphemb.io.naming import join_names
from graphemb.io.schema.columns import ColumnChoice
from graphemb.storage.files import PathLike, get_uncompressed_name
from graphemb.storage.sources import extract_zip, open_input, open_zip

logger = logging.getLogger("graphemb")


def _concatenate_edges(parts: Sequence[Edges], offsets: np.ndarray) -> Edges:
    shifts = np.repeat(offsets[:-1].astype(np.int32), [len(part.sources) for part in parts])
    weights = None
    if any(part.weights is not None for part in parts):
        weights = np.concatenate([part.get_weights_or_ones() for part in parts])
    sources = np.concatenate([part.sources for part in parts], dtype=np.int32) + shifts
    targets = np.concatenate([part.targets for part in parts], dtype=np.int32) + shifts
    return Edges(sources, targets, int(offsets[-1]), weights)


def _build_collection(
    parts: Sequence[Edges],
    annotations: Annotations,
    directed: bool | None,
    weighted: bool | None,
    offsets: Any = None,
    **metadata: Any,
) -> GraphCollection:
    """Builds one graph from each of `parts`, unless `offsets` partitions a single part.

    `metadata` holds the collection's `names` and `labels`.
    """
    if not parts:
        raise ValueError("there are no graphs")
    # Unit weights make merged parallel edges sum to their multiplicity.
    parts = [
        replace(part, weights=part.get_weights_or_ones()) if part.is_multigraph else part
        for part in parts
    ]
    bounds = np.cumsum([0] + [part.num_nodes for part in parts])
    edges = input_edges = parts[0] if len(parts) == 1 else _concatenate_edges(parts, bounds)
    symmetric_edges: Any = slice(0)
    if directed is None and any(part.directed for part in parts):
        directed, lengths = True, [len(part.sources) for part in parts]
        symmetric_edges = np.repeat([not part.directed for part in parts], lengths)
        parts = [
            part if part.directed or not len(part.sources) else part.to_symmetric_arcs()
            for part in parts
        ]
        edges = _concatenate_edges(parts, bounds)
    elif not directed:
        directed, symmetric_edges = False, slice(None)
    if edges.num_nodes:
        union_edges = Edges(edges.sources, edges.targets, edges.num_nodes, edges.weights)
        union_edges.features = annotations.node_attributes
        union = union_edges.to_graph(directed, weighted)
    else:
        empty_csr = torch.zeros(1, dtype=torch.int64), torch.zeros(0, dtype=torch.int32)
        union = Graph(*empty_csr, directed=directed)
    arc_labels = None
    if annotations.edge_labels is not None:
        arc_labels = label_arcs(union, input_edges, annotations.edge_labels, symmetric_edges)
    return GraphCollection(
        union,
        torch.as_tensor(bounds if offsets is None else offsets),
        node_labels=annotations.node_labels,
        edge_labels=arc_labels,
        attribute_keys=annotations.keys,
        **metadata,
    )


def _log_summary(source: Any, graphs: GraphCollection, annotations: Annotations) -> None:
    level = logging.WARNING if annotations.unused else logging.INFO
    if logger.isEnabledFor(level):
        counts = f"{len(graphs):,} graphs, {graphs.union.describe()}"
        logger.log(level, "%s: %s; %s", source, counts, annotations.describe())


def _convert_collection(
    graphs: GraphCollection, directed: bool | None, weighted: bool | None, **choices: Any
) -> GraphCollection:
    """Applies the arguments of `as_graphs` to an existing collection."""
    metadata = {key: choices.pop(key) for key in ("names", "labels")}
    metadata = {
        key: getattr(graphs, key) if override is None else override
        for key, override in metadata.items()
    }
    if any(choice is not None and choice is not False for choice in choices.values()):
        return as_graphs(list(graphs), directed=directed, weighted=weighted, **metadata, **choices)
    if directed is None and weighted is None:
        union = graphs.union
        keys = {
            kind: widths for kind, widths in graphs.attribute_keys.items() if choices[kind] is None
        }
        union = union.replace(features=None) if choices.pop("node_attributes") is False else union
        kept_labels = {
            kind: getattr(graphs, kind) for kind, choice in choices.items() if choice is None
        }
        return GraphCollection(
            union, graphs.offsets, **metadata, **kept_labels, attribute_keys=keys
        )
    host_graphs = as_graphs(graphs, **choices).to("cpu")
    parts = [convert_to_edges(host_graphs.union)]
    annotations = Annotations(
        host_graphs.node_labels,
        host_graphs.edge_labels,
        host_graphs.union.features,
        keys=host_graphs.attribute_keys,
    )
    return _build_collection(
        parts, annotations, directed, weighted, host_graphs.offsets, **metadata
    ).to(graphs.device)


def _are_uniform_on_gpu(graphs: Sequence[Any], choices: Iterable[Any]) -> bool:
    """Whether `graphs`, with their labels and features, can be concatenated on their GPU."""
    return (
        all(isinstance(choice, PreferredKeys | None) for choice in choices)
        and all(isinstance(graph, Graph) and graph.offsets.is_cuda for graph in graphs)
        and len(set(map(get_layout, graphs))) == 1
    )


def as_graphs(
    graphs: Any,
    labels: Iterable[Any] | None = None,
    names: Iterable[Any] | None = None,
    directed: bool | None = None,
    weighted: bool | None = None,
    *,
    node_labels: Any = None,
    edge_labels: Any = None,
    node_attributes: Any = None,
) -> GraphCollection:
    """Converts `graphs` to a `GraphCollection`.

    Args:
        graphs: a list of anything that `as_graph` takes; a dict of those by name; a PyG dataset or
            `Batch`; one graph; a `GraphCollection`; or a path, which `read_graphs` reads.
        labels: one label for each graph; by default each PyG graph's `y`. If `graphs` is a path,
            also a label file.
        names: one name for each graph; by default the keys of a dict, or "0", "1", ...
        directed: by default whether any graph is directed.
        weighted: False ignores weights.
        node_labels, edge_labels, node_attributes: an attribute name, a list of values for each
            graph, or False for none. docs/whole-graphs.md describes the defaults.

    Returns:
        The collection, on the device of the first graph if that is a `Graph`. A collection without
            other arguments is returned itself.

    Raises:
        TypeError: if an element cannot be converted to a graph.
        ValueError: if there are no graphs, an attribute is missing, or a length does not match.

    >>> water = nx.path_graph(3)
    >>> nx.set_node_attributes(water, dict(enumerate("HOH")), "element")
    >>> as_graphs([water, nx.Graph()])
    GraphCollection(2 graphs, 3 nodes, 2 edges, node labels)
    """
    choices = {
        "node_labels": node_labels,
        "edge_labels": edge_labels,
        "node_attributes": node_attributes,
    }
    if isinstance(graphs, GraphCollection):
        if all(option is None for option in (labels, names, directed, weighted, *choices.values())):
            return graphs
        return _convert_collection(
            graphs, directed, weighted, labels=labels, names=names, **choices
        )
    if isinstance(graphs, str | os.PathLike):
        label_file = labels if isinstance(labels, str | os.PathLike) else None
        graphs = read_graphs(graphs, None, directed, weighted, label_file, **choices)
        return as_graphs(graphs, labels if label_file is None else None, names)
    is_single = is_instance(graphs, "networkx", "Graph") or isinstance(graphs, Graph)
    if is_instance(graphs, "torch_geometric.data", "Batch"):
        graphs = graphs.to_data_list()
    elif is_single or is_instance(graphs, "torch_geometric.data", "Data"):
        graphs = [graphs]
    elif isinstance(graphs, Mapping):
        graphs, names = graphs.values(), graphs if names is None else names
    graphs = list(graphs)
    if directed is None and weighted is None and _are_uniform_on_gpu(graphs, choices.values()):
        return GraphCollection.concatenate(graphs, names=names, labels=labels)
    targets = [getattr(graph, "y", None) for graph in graphs]
    if labels is None and all(y is not None and torch.as_tensor(y).numel() == 1 for y in targets):
        labels = [torch.as_tensor(y).item() for y in targets]
    choice = ColumnChoice(weighted=weighted)
    parts = [
        read_edges(graph, None, choice)
        if isinstance(graph, str | os.PathLike)
        else convert_to_edges(graph).to_host()
        for graph in graphs
    ]
    parsed = [
        graph if part.parsed is None else part.parsed
        for graph, part in zip(graphs, parts, strict=True)
    ]
    annotations = extract_annotations(parsed, parts, **choices)
    collection = _build_collection(
        parts, annotations, directed, weighted, names=names, labels=labels
    )
    if annotations.used or annotations.unused:
        _log_summary("the collection", collection, annotations)
    return collection.to(graphs[0].device) if isinstance(graphs[0], Graph) else collection


def _get_natural_sort_key(path: Path) -> tuple[int, str]:
    return len(path.name), path.name


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and not path.is_dir()


@contextmanager
def _open_graph_files(path: Path, excluded_path: Path | None) -> Iterator[list[Path]]:
    """Yields the graph files in `path`, descending into a sole subdirectory or zip archive."""
    if _is_zip(path):
        with extract_zip(path) as directory, _open_graph_files(directory, excluded_path) as files:
            yield files
        return
    if path.is_file():
        raise ValueError(
            f"{path} is not a directory or a .zip archive; read_graph reads a single graph"
        )
    entries = [
        entry
        for entry in sorted(path.iterdir(), key=_get_natural_sort_key)
        if not entry.name.lower().startswith((".", "readme", "license", "thumbs.db", "desktop.ini"))
        if entry.resolve() != excluded_path
    ]
    if len(entries) == 1 and (entries[0].is_dir() or _is_zip(entries[0])):
        with _open_graph_files(entries[0], excluded_path) as files:
            yield files
    elif files := [entry for entry in entries if entry.is_file()]:
        yield files
    else:
        raise ValueError(f"{path} holds no graph files")


def is_collection(path: PathLike) -> bool:
    """Whether `path` is a directory, or a zip archive in the TU format."""
    if not _is_zip(Path(path)):
        return Path(path).is_dir()
    with open_input(path, seekable=True) as file:
        return any(is_tu_edge_file(Path(name)) for name in open_zip(file, path).namelist())


def read_graphs(
    path: PathLike,
    format: str | None = None,
    directed: bool | None = None,
    weighted: bool | None = None,
    labels: PathLike | None = None,
    *,
    header: bool | None = None,
    node_labels: bool | None = None,
    edge_labels: bool | None = None,
    node_attributes: bool | None = None,
) -> GraphCollection:
    """Reads a collection in the TU text format, or with one graph in each file.

    Args:
        path: a directory or a zip archive.
        format, directed, weighted, header: as for `read_graph`.
        labels: a file of `graph label` lines. Graphs that it omits get None.
        node_labels, edge_labels, node_attributes: False ignores that TU file, or those attributes
            of GraphML and GML files.

    Returns:
        A `GraphCollection` on the CPU. Graphs are named by their TU id, or by their file name
            without the suffix.

    Raises:
        ValueError: if `path` holds no graphs, a file is malformed, or a graph has several labels.

    >>> Path("graphs").mkdir()
    >>> _ = Path("graphs/pair.txt").write_text("a b\\n")
    >>> read_graphs("graphs").names
    Names(['pair'])
    """
    choices = {
        "node_labels": node_labels,
        "edge_labels": edge_labels,
        "node_attributes": node_attributes,
    }
    with _open_graph_files(Path(path), None if labels is None else Path(labels).resolve()) as files:
        if format is None and len(arcs := [*filter(is_tu_edge_file, files)]) == 1:
            if weighted or header:
                raise ValueError(f"the TU format has no {'weights' if weighted else 'header'}")
            edges, offsets, names, classes, annotations = read_tu(TUFiles(arcs[0]), **choices)
            graphs = _build_collection(
                [edges], annotations, directed, None, offsets, names=names, labels=classes
            )
        else:
            choice = ColumnChoice(weighted=weighted)
            parts = [read_edges(file, format, choice, header=header) for file in files]
            annotations = extract_annotations([part.parsed for part in parts], parts, **choices)
            stems = [get_uncompressed_name(file).stem for file in files]
            graphs = _build_collection(parts, annotations, directed, weighted, names=stems)
    if labels is not None:
        labels_by_name = read_labels(labels)
        join_names(graphs.names, labels_by_name, "labels")
        if multilabel_names := [name for name, values in labels_by_name.items() if len(values) > 1]:
            raise ValueError(f"{labels}: the graph {multilabel_names[0]!r} has more than one label")
        graphs.labels = [labels_by_name.get(name, [None])[0] for name in graphs.names]
    _log_summary(path, graphs, annotations)
    return graphs
