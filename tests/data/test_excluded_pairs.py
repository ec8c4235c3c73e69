"""A graph remembers the listed pairs that did not become edges."""

import pytest
import scipy.sparse as sp

import graphemb
from graphemb import Graph, as_graph, read_graph

RATINGS = [("ann", "up", 5), ("ann", "jaws", 0), ("bo", "jaws", 4), ("bo", "up", -1)]
EXPECTED = {("ann", "jaws"), ("bo", "up")}
EXPECTED_UNDIRECTED = EXPECTED | {pair[::-1] for pair in EXPECTED}


def get_named_pairs(graph):
    pairs = graph.excluded_pairs.to_edge_index().T.tolist()
    return {(graph.names[source], graph.names[target]) for source, target in pairs}


@pytest.mark.parametrize("options", [{}, {"weighted": False}, {"repeats": "count"}])
def test_zero_and_dropped_pairs_are_recorded(options, tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_text("source,target,weight\n" + "".join(f"{u},{v},{w}\n" for u, v, w in RATINGS))
    for graph in (
        as_graph(RATINGS, negative="drop", **options),
        read_graph(path, negative="drop", **options),
    ):
        assert graph.num_edges == 2 and get_named_pairs(graph) == EXPECTED_UNDIRECTED


def test_pairs_survive_conversions_and_files(device, tmp_path):
    graph = as_graph(RATINGS, negative="drop", directed=True).to(device)
    graph.save(tmp_path / "ratings.graph")
    graphemb.nn.LINE(graph, dim=2).save(tmp_path / "line.model")
    assert graph.excluded_pairs.device == device
    for converted in (
        graph.to("cpu"),
        graph.replace(weights=None),
        as_graph(graph, weighted=False),
        Graph.union([as_graph([("cy", "up")]), graph]),
        read_graph(tmp_path / "ratings.graph"),
        graphemb.load(tmp_path / "line.model").graph,
    ):
        assert get_named_pairs(converted) == EXPECTED
    assert get_named_pairs(as_graph(graph, directed=False)) == EXPECTED_UNDIRECTED


def test_pair_that_is_also_an_edge_is_not_excluded():
    assert as_graph([("a", "b", 0), ("b", "a", 2)]).excluded_pairs is None
    union = Graph.union([as_graph(RATINGS, negative="drop"), as_graph([("up", "bo", 3)])])
    assert get_named_pairs(union) == {("ann", "jaws"), ("jaws", "ann")}


def test_stored_zeros_of_a_matrix_are_excluded_and_implicit_zeros_are_not():
    matrix = sp.csr_array(([5.0, 0.0, 4.0], ([0, 0, 1], [0, 1, 2])), (2, 3))
    assert ("row:0", "column:1") in get_named_pairs(as_graph(matrix))
    assert as_graph(matrix).excluded_pairs.num_edges == 1
    assert as_graph(matrix.toarray() > 0).excluded_pairs is None


def test_zero_in_a_pivot_table_is_excluded():
    frame = pytest.importorskip("pandas").DataFrame(RATINGS[:3], columns=["user", "movie", "stars"])
    graph = as_graph(frame.pivot(index="user", columns="movie", values="stars"))
    assert get_named_pairs(graph) == {("user:ann", "movie:jaws"), ("movie:jaws", "user:ann")}


def test_node_count_is_validated():
    with pytest.raises(ValueError, match="excluded_pairs must have 2 nodes, got 3"):
        as_graph([(0, 1)]).replace(excluded_pairs=as_graph([(0, 1), (1, 2)]))
