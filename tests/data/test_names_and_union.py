import pickle

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb import Embedding, Graph, as_graph, read_embedding
from graphemb.data.names import Names
from tests.support import get_named_edges

TYPED = Names.from_types({"user": [1, 2], "épisode": ["1", "a:b"]})


def test_typed_names_partition_rows_and_preserve_ids():
    assert TYPED == ["user:1", "user:2", "épisode:1", "épisode:a:b"]
    assert TYPED.type_ids.tolist() == [0, 0, 1, 1]
    assert TYPED.of_type("user")[1].get_ids().to_pylist() == [1, 2]
    rows, names = TYPED.of_type("épisode")
    assert (rows.tolist(), names.get_ids([1, 0]).to_pylist()) == ([2, 3], ["a:b", "1"])
    assert TYPED.take([3, 0]).type_ids.tolist() == [1, 0]
    with pytest.raises(ValueError, match="no type 'use'; the types are user, épisode"):
        TYPED.find_rows_of_type("use")
    with pytest.raises(ValueError, match="have no types"):
        Names.from_values("ab").find_rows_of_type("a")


@pytest.mark.parametrize("ids", [[3, -1], [2**64 - 1, 0], ["3", "1"], list(np.int32([5, 4]))])
def test_ids_keep_their_type(ids):
    assert Names.from_values(ids).get_ids().to_pylist() == ids
    assert as_graph(nx.Graph([ids])).names.get_ids().to_pylist() == ids


def test_types_and_sparse_features_are_serialized(tmp_path, device):
    features = sp.csr_array(([2.0], ([1], [10**9])), shape=(4, 10**9 + 1))
    graph = as_graph(torch.tensor([[0, 1], [2, 3]])).replace(names=TYPED, features=features)
    graph.to(device).save(tmp_path / "g.graph")
    graphemb.nn.LINE(graph, dim=2).save(tmp_path / "m.model")
    for other in (
        graphemb.read_graph(tmp_path / "g.graph"),
        graphemb.load(tmp_path / "m.model").graph,
        pickle.loads(pickle.dumps(graph)),
        graph.to(device),
    ):
        assert (other.types, other.node_types.tolist()) == (("user", "épisode"), [0, 0, 1, 1])
        assert other.node_types.device == other.features.device == other.device
        assert other.names.of_type("user")[1].get_ids().to_pylist() == [1, 2]
        assert other.features.indices().tolist() == [[1], [10**9]]


@pytest.mark.parametrize("suffix", ["txt", "csv", "npz", "parquet"])
def test_vectors_from_any_file_split_by_type(suffix, tmp_path):
    Embedding(TYPED, torch.eye(4)).save(tmp_path / f"v.{suffix}")
    rows, users = read_embedding(tmp_path / f"v.{suffix}").names.of_type("user")
    assert rows.tolist() == [0, 1]
    assert users.get_ids().to_pylist() == ([1, 2] if suffix in ("npz", "parquet") else ["1", "2"])


EDGES = st.dictionaries(st.tuples(*[st.sampled_from("abcde")] * 2), st.integers(1, 4), min_size=1)


@given(st.lists(st.tuples(EDGES, st.booleans(), st.booleans()), min_size=1, max_size=3))
def test_union_sums_arc_weights(specifications):
    parts = [
        as_graph(
            nx.DiGraph([(u, v, {"weight": w}) for (u, v), w in edges.items()]),
            directed=directed,
            weighted=weighted,
        )
        for edges, directed, weighted in specifications
    ]
    union, expected = Graph.union(parts), {}
    for arc, weight in (item for part in parts for item in get_named_edges(part).items()):
        expected[arc] = expected.get(arc, 0) + weight if any(p.weighted for p in parts) else 1
    assert get_named_edges(union) == expected
    assert union.directed == any(part.directed for part in parts)
    assert union.names[: parts[0].num_nodes] == list(parts[0].names)


@pytest.mark.parametrize("sparse", [False, True])
def test_union_keeps_types_and_features(sparse, device):
    def make_pair_graph(features, **ids):
        graph = as_graph(torch.tensor([[0], [1]])).replace(names=Names.from_types(ids))
        return graph.replace(features=features).to(device)

    last = torch.tensor([[5.0, 0], [0, 0]])
    first = make_pair_graph([[1, 1], [2, 2]], paper=[1], author=[1])
    union = Graph.union(
        [
            first,
            make_pair_graph(None, paper=[1], subject=["x"]),
            make_pair_graph(last.to_sparse() if sparse else last, paper=[1], author=[1]),
        ]
    )
    assert (union.types, union.device) == (("paper", "author", "subject"), device)
    assert union.features.is_sparse == sparse
    assert union.features.to_dense().tolist() == [[5, 0], [2, 2], [0, 0]]
    assert union.names.of_type("paper")[1].get_ids().to_pylist() == [1]
    assert Graph.union([first, as_graph(nx.Graph([("paper:1", "paper:2")]))]).num_nodes == 3
    with pytest.raises(ValueError, match="give every graph its types"):
        Graph.union([first, as_graph(nx.path_graph(2))])
