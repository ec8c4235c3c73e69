"""Every function that takes a graph, or graphs, also takes a path."""

import networkx as nx
import pytest

import graphemb
from graphemb.io import as_matching_graphs


@pytest.fixture
def edge_file(tmp_path):
    path = tmp_path / "edges.csv"
    path.write_text("user_id,movie_id,rating\n1,1,5\n1,2,3\n2,1,4\n")
    return path


@pytest.fixture
def graph_directory(tmp_path):
    (directory := tmp_path / "graphs").mkdir()
    for name, elements in (("water", "HOH"), ("salt", "NC")):
        graph = nx.path_graph(len(elements))
        nx.set_node_attributes(graph, dict(enumerate(elements)), "element")
        nx.write_graphml(graph, directory / f"{name}.graphml")
    return directory


@pytest.mark.parametrize("path_type", [str, lambda path: path])
@pytest.mark.parametrize("options", [{}, {"directed": True, "weighted": False}])
def test_as_graph_reads_path_with_options(edge_file, path_type, options):
    options = {"types": ("user", "movie"), **options}
    graph = graphemb.as_graph(path_type(edge_file), **options)
    expected = graphemb.read_graph(edge_file, **options)
    assert (graph.names, graph.describe()) == (expected.names, expected.describe())
    assert (graph.to_scipy() != expected.to_scipy()).nnz == 0


def test_as_graph_validates_num_nodes_of_file(edge_file):
    with pytest.raises(ValueError, match="num_nodes is 9, but the graph has 2 nodes"):
        graphemb.as_graph(edge_file, num_nodes=9, types=False)


@pytest.mark.parametrize("convert", [graphemb.as_graph, graphemb.as_graphs])
def test_missing_path_raises_file_not_found(tmp_path, convert):
    with pytest.raises(FileNotFoundError):
        convert(tmp_path / "missing")


def test_module_takes_path(tmp_path):
    nx.write_edgelist(nx.cycle_graph(6), path := tmp_path / "cycle.txt", data=False)
    assert graphemb.nn.Node2vec(path, dim=4).graph.num_edges == 6


def test_as_graphs_reads_directory(graph_directory, tmp_path):
    graphs = graphemb.as_graphs(graph_directory, labels=[0, 1])
    assert (graphs.names, graphs.labels) == (["salt", "water"], [0, 1])
    assert graphs.node_labels.tolist() == [*"NCHOH"]
    assert graphemb.as_graphs(graph_directory, node_labels=False).node_labels is None
    (label_file := tmp_path / "labels.txt").write_text("water liquid\nsalt solid\n")
    assert graphemb.as_graphs(graph_directory, label_file).labels == ["solid", "liquid"]


def test_as_graphs_reads_list_of_paths(graph_directory):
    graphs = graphemb.as_graphs([graph_directory / "water.graphml", nx.path_graph(2)])
    assert graphs.sizes.tolist() == [3, 2]
    assert graphs.node_labels.tolist() == [*"HOH", "", ""]


def test_as_matching_graphs_reads_tu_directory(tmp_path):
    for part, text in {"A": "1, 2\n", "graph_indicator": "1\n1\n", "node_labels": "6\n8\n"}.items():
        (tmp_path / f"X_{part}.txt").write_text(text)
    graphs = as_matching_graphs(tmp_path, {"node_labels": {"node_labels": 1}})
    assert graphs.node_labels.tolist() == ["6", "8"]
