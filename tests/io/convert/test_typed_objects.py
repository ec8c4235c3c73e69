import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import torch

import graphemb
from graphemb import Embedding, as_graph
from graphemb.evaluate import node_classification
from graphemb.io import join_labels
from tests.support import SMALL_SETTINGS, make_small_model

TYPES = {"types": ("u", "m")}
RATINGS = np.array([[index, index % 7, index % 5 + 1, 978300760] for index in range(30)])
SQUARE = np.array([[0, 2, 0], [2, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("obj", "options", "expected"),
    [
        ([(0, 1), (2, 3)], {}, "0-1 2-3"),
        ([(0, 1)], {"num_nodes": 3}, "0-1 2"),
        ([(10**12, -5), (-5, 7), (7, 8)], {}, "-5-7 1000000000000--5 7-8"),
        ([("a", "b"), ("b", "c")], {}, "a-b b-c"),
        ([["a", "b"], ["b", "c"]], {"weight": torch.tensor([1, 2])}, "a-b=1 b-c=2"),
        ([("a", 1, 2.5), (1, "c", 1)], {}, "1-c=1 a-1=2.5"),
        ([((0, 0), (0, 1))], {}, "(0, 0)-(0, 1)"),
        (iter([("a", "b", {"weight": 3}), ("b", "c", {})]), {}, "a-b=3 b-c=1"),
        (nx.path_graph(3).edges, {}, "0-1 1-2"),
        (np.array([["a", "b"]]), {}, "a-b"),
        ([[0, 1], [2, 3]], {}, "0-2 1-3"),
        (np.array([[0, 1], [2, 3]]), {}, "0-2 1-3"),
        (SQUARE, {}, "0-1=2 2"),
        (torch.tensor(SQUARE), {}, "0-1=2 2"),
        (np.array([[0, 0.5], [0, 0]]), {}, "0>1=0.5"),
        (pd.DataFrame(SQUARE, list("abc"), list("abc")), {}, "a-b=2 c"),
        (nx.MultiGraph([("a", "b"), ("b", "a"), ("a", "b"), ("b", "c")]), {}, "a-b=3 b-c=1"),
        (nx.MultiGraph([("a", "b"), ("b", "a")]), {"weighted": False}, "a-b"),
        (nx.MultiDiGraph([("a", "b"), ("b", "a")]), {}, "a>b b>a"),
        (nx.complete_bipartite_graph(1, 2), {}, "0:0-1:1 0:0-1:2"),
        (nx.complete_bipartite_graph(1, 2), TYPES, "u:0-m:1 u:0-m:2"),
        (nx.complete_bipartite_graph(1, 2), {"types": False}, "0-1 0-2"),
        (sp.csr_array([[0, 1, 0]]), {}, "column:0 column:2 row:0-column:1"),
        (sp.eye_array(2), TYPES, "u:0-m:0 u:1-m:1"),
        (
            torch.tensor([[0, 0, 0], [0, 2, 2]]),
            TYPES | {"repeats": "count"},
            "m:1 u:0-m:0=1 u:0-m:2=2",
        ),
        (pd.DataFrame({"source": [1, 2], "target": [2.0, 3.0]}), {}, "1-2 2-3"),
        (pd.DataFrame({"user": [1], "movie": pd.Categorical([1])}), TYPES, "u:1-m:1"),
        (pd.DataFrame({"Source": ["a"], "Target": ["b"], "Type": ["Directed"]}), {}, "a>b"),
    ],
)
def test_object_gives_expected_graph(obj, options, expected, format_graph):
    assert format_graph(as_graph(obj, **options)) == expected


@pytest.mark.parametrize(
    ("obj", "options", "message"),
    [
        (
            pd.DataFrame({"order": [1], "buyer": ["a"], "seller": ["b"], "price": [2.5]}),
            {},
            "source=.*target=",
        ),
        (pd.DataFrame({"user_id": [1, 2], "movie_id": [2, 5]}), {}, "types="),
        (pd.DataFrame([[1, 2, 1082040961]]), {}, "weighted="),
        ([("a", "b"), ("c",)], {}, "1 and 2 entries"),
        (RATINGS[:, :3], TYPES, "list of tuples"),
        (RATINGS[:, :2].astype(float), {}, "list of tuples"),
        (RATINGS, {}, "list of tuples"),
        (torch.tensor(RATINGS.T), TYPES, "list of tuples"),
        ([("a", "b")], {"features": {"a": [1], "b": [1, 2]}}, "one shape"),
        ([("a", None)], {}, "no value"),
        (nx.path_graph(2), TYPES, "bipartite"),
        ([(0, 1)], {"types": ("a:b", "c")}, "colon"),
        ([(0, 1)], {"types": ("a", "b", "c")}, "one type for each end"),
        ([(0, 1)], {"repeats": "sum"}, 'repeats="count"'),
    ],
)
def test_ambiguous_object_raises(obj, options, message):
    with pytest.raises(ValueError, match=message):
        as_graph(obj, **options)


def test_integer_id_type_is_preserved(tmp_path):
    frame = pd.DataFrame({"source": np.int32([7, -1]), "target": [-1.0, 3.0]})
    as_graph(frame).save(tmp_path / "g.graph")
    assert graphemb.read_graph(tmp_path / "g.graph").names.get_ids().to_pylist() == [7, -1, 3]
    names = as_graph(pd.DataFrame({"user": [7], "tag": ["7"]}), **TYPES).names
    assert [names.of_type(type)[1].get_ids().to_pylist() for type in "um"] == [[7], ["7"]]


def test_unprefixed_names_find_rows_of_bipartite_graph():
    bipartite_graph = nx.davis_southern_women_graph()
    graph = as_graph(bipartite_graph)
    assert graph.names.find(bipartite_graph).tolist() == list(range(32))
    assert graph.names.index("E1") == graph.names.index("1:E1") == 18
    assert "1" not in as_graph([(1, 1)], **TYPES).names


def test_hetero_data(device, format_graph):
    data = pytest.importorskip("torch_geometric.data").HeteroData()
    data["u"].x, data["m"].x = torch.tensor([[1.0], [2]]), torch.tensor([[3.0, 4]])
    data["u", "saw", "m"].edge_index = torch.tensor([[1], [0]])
    data["m", "rev_saw", "u"].edge_index = torch.tensor([[0], [1]])
    data["m", "has", "tag"].edge_index = torch.tensor([[0], [1]])
    data["m", "has", "tag"].edge_weight = torch.tensor([5.0])
    graph = as_graph(data.to(device))
    assert (graph.device, format_graph(graph)) == (device, "m:0-tag:1=5 tag:0 u:0 u:1-m:0=1")
    assert graph.features.to_dense()[:3].tolist() == [[1, 0, 0], [2, 0, 0], [0, 3, 4]]
    data["u", "saw", "m"].edge_index = torch.tensor([[2], [0]])
    with pytest.raises(ValueError, match="number of u nodes"):
        as_graph(data)


def test_labels_and_features_are_joined_to_one_type(write_file):
    graph = as_graph([(1, 1), (2, 2), (2, 3)], **TYPES)
    untyped_names = Embedding(list(graph.names), torch.eye(5)).names
    for names in (graph.names, untyped_names):
        assert join_labels(names, {1: "x", 2: "y"})[0].tolist() == [0, 1]
        assert join_labels(names, {3: "x"})[0].tolist() == [4]
        assert join_labels(names, graphemb.read_labels(write_file("1 x\n"), type="m"))[
            0
        ].tolist() == [2]
        with pytest.raises(ValueError, match="types u, m; say which"):
            join_labels(names, {1: "x"})
    for features in ({2: [5.0]}, write_file("2 5\n"), sp.csr_array([[0], [5], [0]])):
        actual = as_graph(graph, features=features, feature_type="m").features
        assert actual.to_dense()[:, 0].tolist() == [0, 0, 0, 5, 0]
        assert actual.is_sparse == sp.issparse(features)
    with pytest.raises(ValueError, match="feature_type="):
        as_graph(graph, features={2: [5.0]})


def test_unnamed_matrix_requires_labels_by_row_index(write_file):
    def labels(first):
        return write_file("".join(f"{row + first} {row % 2}\n" for row in range(20)))

    matrix = torch.eye(2).repeat(10, 1)
    assert node_classification(matrix, labels(0)).micro_f1 == 1
    with pytest.raises(ValueError, match="bare matrix.*'20'"):
        node_classification(matrix, labels(1))


@pytest.mark.parametrize("cls", SMALL_SETTINGS, ids=lambda cls: cls.__name__)
def test_every_method_keeps_the_types(cls):
    matrix = sp.random_array((11, 9), density=0.6, random_state=0)
    graph = as_graph(matrix, features=sp.eye_array(20), **TYPES)
    vectors = make_small_model(cls, graph).fit(progress=False).vectors
    assert vectors.names.types == ("u", "m") and vectors.tensor.isfinite().all()
    assert vectors.of_type("m").names.get_ids().to_pylist() == list(range(9))


def test_pivot_table_axis_names_become_node_types(format_graph):
    ratings = pd.DataFrame({"user_id": [1, 1, 2], "movie_id": [1, 2, 1], "stars": [5, 3, 4]})
    pivoted = ratings.pivot_table("stars", "user_id", "movie_id")
    expected = "user:1-movie:1=5 user:1-movie:2=3 user:2-movie:1=4"
    assert format_graph(graphemb.as_graph(pivoted)) == expected
    follows = pd.crosstab(ratings.user_id.rename("source"), ratings.movie_id.rename("target"))
    assert format_graph(graphemb.as_graph(follows)) == "1-1 1-2"


def test_non_numeric_weights_error_names_the_option():
    with pytest.raises(ValueError, match="not all numbers.*weighted=False"):
        graphemb.as_graph([("a", "b", "close"), ("b", "c", "far")])


def test_narrow_array_of_small_numbers_is_a_matrix():
    assert as_graph(RATINGS % 5).node_types.bincount().tolist() == [30, 4]


def test_frame_of_features_or_vectors_is_joined_by_its_index():
    frame = pd.DataFrame({"x": [1.0, 2.0, 3.0]}, index=["a", "b", "c"])
    assert as_graph([("b", "a"), ("a", "c")], features=frame).features[:, 0].tolist() == [2, 1, 3]
    vectors = Embedding(map(str, range(20, 0, -1)), torch.eye(2).repeat(10, 1))
    assert (
        node_classification(vectors.to_frame(), {index: index % 2 for index in range(21)}).micro_f1
        == 1
    )


@pytest.mark.parametrize("column", [pa.array, lambda values: pd.Series(values, dtype="Int64")])
def test_missing_labels_are_dropped(column):
    rows, lists = join_labels(as_graph([[0, 1], [1, 2]]).names, column([5, None, 6]))
    assert rows.tolist() == [0, 2] and lists == [["5"], ["6"]]


def test_labels_stored_as_floats_keep_every_digit(tmp_path):
    np.savez(tmp_path / "labels.npz", labels=[1234567.0, np.nan, 1234568.0])
    assert graphemb.read_labels(tmp_path / "labels.npz") == {"0": ["1234567"], "2": ["1234568"]}
