import importlib
import pickle
import sys
import threading
import types

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb import Graph, as_graph
from graphemb.io.convert.objects import is_instance
from tests.support import (
    get_data_path,
    get_named_edges,
    graph_strategy,
    make_random_graph,
    to_dense_adjacency,
)


def assert_graphs_equal(first, other):
    assert (first.directed, first.num_edges) == (other.directed, other.num_edges)
    assert torch.equal(to_dense_adjacency(first), to_dense_adjacency(other))


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 4)), max_size=30),
    st.booleans(),
    st.booleans(),
)
def test_duplicates_are_summed_and_directions_take_maximum(weighted_edges, directed, weighted):
    expected = np.zeros((7, 7))
    for u, v, weight in weighted_edges:
        expected[u, v] = expected[u, v] + weight if weighted else 1
    expected = expected if directed else np.maximum(expected, expected.T)
    triples = np.array(weighted_edges, int).reshape(-1, 3).T
    graph = as_graph(triples[:2], triples[2] if weighted else None, 7, directed)
    np.testing.assert_array_equal(to_dense_adjacency(graph), expected)
    assert graph.num_edges == np.count_nonzero(expected if directed else np.triu(expected))


@given(graph_strategy())
def test_graph_round_trips_through_every_format(tmp_path, graph):
    matrix, options = graph.to_scipy(), {"directed": graph.directed}
    graph.save(tmp_path / "g.graph")
    sp.save_npz(tmp_path / "g.npz", matrix)
    scipy.io.mmwrite(tmp_path / "g.mtx", matrix.astype(float))
    scipy.io.savemat(tmp_path / "g.mat", {"network": matrix.astype(float)})
    for other in (
        as_graph(graph.to_edge_index(), graph.weights, graph.num_nodes, **options),
        as_graph(sp.lil_matrix(matrix), **options),
        as_graph(to_dense_adjacency(graph).to_sparse(), **options),
        as_graph(graph.to_networkx()),
        pickle.loads(pickle.dumps(graph)),
        graphemb.read_graph(tmp_path / "g.graph"),
        *(
            graphemb.read_graph(tmp_path / f"g.{suffix}", **options)
            for suffix in ("npz", "mtx", "mat")
        ),
    ):
        assert_graphs_equal(graph, other)


def test_input_is_not_modified_or_aliased():
    matrix = sp.csr_array(([1.0, 2, 0, 4], [1, 1, 0, 1], [0, 3, 4]), shape=(2, 2))
    graph = as_graph(matrix)
    assert matrix.data.tolist() == [1, 2, 0, 4] and graph.directed
    matrix.data[:], graph.to_scipy().data[:] = 9, 9
    assert to_dense_adjacency(graph).tolist() == [[0, 3], [0, 4]]
    with pytest.raises(AttributeError, match="immutable"):
        graph.directed = False


def test_arrow_parquet_and_pandas_edge_tables(tmp_path):
    table = pa.table({"km": [2.0, 3.0], "dst": [7, 8], "src": ["oak", "7"]})
    pq.write_table(table, tmp_path / "g.parquet")
    expected = {("oak", "7"): 2, ("7", "8"): 3}
    assert (
        get_named_edges(graphemb.read_graph(tmp_path / "g.parquet", directed=True, weight="km"))
        == expected
    )
    pd = pytest.importorskip("pandas")
    assert get_named_edges(as_graph(table.to_pandas(), weight="km", directed=True)) == expected
    assert (
        get_named_edges(as_graph(pd.DataFrame([["oak", 7, 2], [7, 8, 3]]), directed=True))
        == expected
    )
    with pytest.raises(ValueError, match="row 1.*no value"):
        as_graph(pd.DataFrame({"a": [1, None], "b": [2, 3]}))


@pytest.mark.parametrize(
    ("obj", "options", "message"),
    [
        ([[0], [-1]], {}, "holds -1"),
        ([[0], [5]], {"num_nodes": 3}, "holds 5"),
        ([[0], [2**31]], {}, "holds 2147483648"),
        ([[0.5], [1]], {}, "row numbers"),
        ([[0, 1], [1, 2], [2, 0]], {}, r"\[2, num_edges\]"),
        ([[], []], {}, "number of nodes"),
        ([[0], [1]], {"weight": [1, 2]}, "weight must be"),
        ([[0], [1]], {"weight": [-1]}, "0 -> 1: the weight -1"),
        (sp.csr_array((2, 3)), {"types": False}, "not the same nodes"),
        (nx.Graph([(1, "1")]), {}, "used twice"),
        (b"edges.txt", {}, "cannot make a graph from a bytes"),
    ],
)
def test_invalid_object_raises(obj, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        as_graph(obj, **options)


@pytest.mark.parametrize(
    ("offsets", "targets"), [([0, 2, 1], [0]), ([0, 1, 3], [0, 1]), ([0, 1], [1]), ([1, 1], [0])]
)
def test_invalid_csr_is_rejected(offsets, targets):
    with pytest.raises(ValueError):
        Graph(torch.tensor(offsets), torch.tensor(targets, dtype=torch.int32), directed=True)


@pytest.mark.parametrize(
    ("path", "nodes", "edges"),
    [
        ("blogcatalog/bc_adjlist.txt", 10_312, 333_983),
        ("ca-GrQc/ca-GrQc.txt", 5242, 14_496),
        ("chesapeake/chesapeake.mtx", 39, 170),
        ("dblp/dblp.ungraph", 51_264, 127_968),
        ("email-Enron/email-Enron.txt.gz", 36_692, 183_831),
        ("facebook_combined/facebook_combined.txt", 4039, 88_234),
        ("football/football.gml", 115, 613),
        ("konect/out.dolphins", 62, 159),
        ("lastfm_asia/edges.csv", 7624, 27_806),
        ("marvel/marvel-network.graphml", 327, 9891),
        ("marvel/marvel-unimodal-edges.csv", 327, 9891),
        ("ppi/Homo_sapiens.mat", 3890, 38_739),
    ],
)
def test_published_files_need_no_options(path, nodes, edges):
    graph = graphemb.read_graph(get_data_path(path))
    assert (graph.num_nodes, graph.num_edges, graph.weighted) == (nodes, edges, "marvel" in path)


def test_collections_from_directories(tmp_path):
    mutag = graphemb.read_graphs(get_data_path("MUTAG"))
    assert (len(mutag), mutag[0].num_nodes, set(mutag.labels)) == (188, 17, {1, -1})
    (tmp_path / "g10.csv").write_text("source,target\na,b\nb,c\n")
    nx.write_graphml(nx.DiGraph([(0, 1)]), tmp_path / "g2.graphml")
    (tmp_path / "labels.txt").write_text("g10 x\ng2 y\n")
    graphs = graphemb.read_graphs(tmp_path, labels=tmp_path / "labels.txt")
    assert dict(zip(graphs.names, graphs.labels, strict=True)) == {"g10": "x", "g2": "y"}
    assert sorted(graph.num_arcs for graph in graphs) == [1, 4]


def test_collection_indexing(device):
    parts = [make_random_graph(3 + index, 0.6, weighted=True, seed=index) for index in range(4)]
    graphs = graphemb.as_graphs(parts, labels="abcd").to(device)
    for part, actual in zip([parts[3], parts[1]], graphs[[3, 1]], strict=True):
        assert_graphs_equal(part, actual)
    assert graphs[1:3].labels == ["b", "c"] and graphs[-1].num_nodes == 6


def test_pyg_data_and_datasets():
    data = pytest.importorskip("torch_geometric.data")
    for directed in (False, True):
        graph = make_random_graph(9, 0.3, weighted=True, directed=directed)
        item = data.Data(
            graph.features, graph.to_edge_index(), edge_weight=graph.weights, y=torch.tensor([3])
        )
        assert_graphs_equal(as_graph(item), graph)
        assert torch.equal(as_graph(item).features, graph.features)
    for collection in ([item, item], data.Batch.from_data_list([item, item])):
        assert graphemb.as_graphs(collection).labels == [3, 3]


def test_torch_sparse_round_trip():
    pytest.importorskip("torch_sparse")
    graph = make_random_graph(9, 0.3, weighted=True, directed=True)
    assert torch.equal(graph.to_sparse_tensor().to_dense().double(), to_dense_adjacency(graph))
    assert_graphs_equal(as_graph(graph.to_sparse_tensor()), graph)


def test_from_points_matches_brute_force_knn():
    points = torch.rand(30, 3)
    nearest = torch.cdist(points, points).topk(5, largest=False).indices[:, 1:]
    expected = torch.zeros(30, 30, dtype=torch.float64).scatter_(1, nearest, 1)
    assert torch.equal(to_dense_adjacency(Graph.from_points(points, 4, directed=True)), expected)
    assert torch.equal(
        to_dense_adjacency(Graph.from_points(points, 4)), expected.maximum(expected.T)
    )


def test_is_instance_does_not_raise_or_block_during_concurrent_import(tmp_path, monkeypatch):
    events = types.SimpleNamespace(started=threading.Event(), resumed=threading.Event())
    monkeypatch.setitem(sys.modules, "import_events", events)
    (tmp_path / "slow_frames.py").write_text(
        "from import_events import started, resumed\n"
        "started.set()\nresumed.wait(30)\nclass DataFrame: pass\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert not is_instance([], "slow_frames", "DataFrame") and "slow_frames" not in sys.modules
    importer = threading.Thread(target=importlib.import_module, args=["slow_frames"])
    importer.start()
    try:
        assert events.started.wait(30)
        assert not is_instance([], "slow_frames", "DataFrame") and importer.is_alive()
    finally:
        events.resumed.set()
        importer.join()
    assert is_instance(sys.modules["slow_frames"].DataFrame(), "slow_frames", "DataFrame")
    del sys.modules["slow_frames"]
