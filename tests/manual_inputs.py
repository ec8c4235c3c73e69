"""Small input files with the names that the manual's examples use."""

import shutil
from pathlib import Path

import networkx as nx

import graphemb
from tests.support import make_planted_partition


def write_rows(path, rows, separator=" "):
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))


def write_tu_dataset(directory, graph_count):
    """Write alternating cycles and stars, which are the two classes, in the TU format."""
    generators = nx.cycle_graph, nx.star_graph
    graphs = [generators[index % 2](4 + index % 5) for index in range(graph_count)]
    union = nx.disjoint_union_all(graphs).to_directed()
    tables = {
        "A": [(source + 1, target + 1) for source, target in union.edges],
        "graph_indicator": [[index] for index, graph in enumerate(graphs, 1) for _ in graph],
        "graph_labels": [[index % 2] for index in range(graph_count)],
        "node_labels": [[node % 3] for node in union],
    }
    directory.mkdir()
    for suffix, rows in tables.items():
        write_rows(directory / f"{directory.name}_{suffix}.txt", rows, ",")


def write_manual_inputs(directory: Path, class_size=40):
    """Write every input file; the main graph has four classes of `class_size` nodes."""
    graph, labels = make_planted_partition(4, class_size)
    edges, nodes = graph.to_edge_index().T.tolist(), range(graph.num_nodes)
    write_rows(directory / "edges.csv", edges, ",")
    write_rows(directory / "more-edges.csv", [*edges, ("new", 1), ("new", 2)], ",")
    write_rows(directory / "labels.csv", enumerate(labels), ",")
    graphemb.read_graph(directory / "edges.csv").save(directory / "edges.graph")
    nx.write_adjlist(nx.Graph(edges), directory / "blog.txt")
    features = enumerate(graph.features.tolist())
    ratings = [(user, movie, 1 + movie % 5) for user, movie in edges]
    write_rows(directory / "ratings.csv", [("user", "movie", "rating"), *ratings], ",")
    tables = {
        "labels.txt": enumerate(labels),
        "features.txt": [(node, *values) for node, values in features],
        "groups.txt": [("first", 0, 1, 2), ("second", 3, 4)],
        "wrote.txt": edges,
        "about.txt": [(node, node % 7) for node in nodes],
        "classes.txt": enumerate(labels),
    }
    for name, rows in tables.items():
        write_rows(directory / name, rows)
    for name in ("NCI1", "MUTAG", "IMDB-BINARY", "more-molecules"):
        write_tu_dataset(directory / name, 20)
    shutil.make_archive(directory / "NCI1", "zip", directory, "NCI1")
