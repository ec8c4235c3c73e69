"""A graph that changes."""

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb import nn
from graphemb.cli import main
from graphemb.modules.warm_start import find_changed_nodes
from tests.support import (
    NO_PROGRESS,
    get_named_edges,
    graph_strategy,
    make_planted_partition,
    make_small_model,
)

every_table_method = pytest.mark.parametrize(
    "cls", [nn.Node2vec, nn.DeepWalk, nn.LINE, nn.GraphFactorization]
)


def find_moved_nodes(model, old):
    return {n for n in old.names if not np.array_equal(model.vectors[n], old.vectors[n])}


def find_nearest_groups(model, names, labels):
    actual = model.vectors.most_similar(names, 12)
    groups = [
        [labels[int(n)] for n, _ in near if n.isdecimal() and n not in names] for near in actual
    ]
    return [np.bincount(group).argmax() for group in groups]


@given(graph_strategy(), graph_strategy())
def test_changed_nodes_are_the_ends_of_the_arcs_that_differ(old, new):
    new = new.replace(names=list(new.names)[::-1])
    arcs = get_named_edges(old).items() ^ get_named_edges(new).items()
    expected = [any(name in arc for arc, _ in arcs) for name in new.names]
    assert find_changed_nodes(new, old).tolist() == expected


@every_table_method
def test_old_nodes_follow_their_new_edges_when_another_node_is_new(cls, device):
    graph, labels = make_planted_partition()
    old, changed = cls(graph, dim=8).fit(seed=0, device=device, **NO_PROGRESS), graph.to_networkx()
    rewired_nodes = ["40", "41", "42"]
    changed.remove_edges_from(list(changed.edges(rewired_nodes)))
    changed.add_edges_from(
        (m, str(120 + 4 * index + i)) for i, m in enumerate(rewired_nodes) for index in range(10)
    )
    changed.add_edge("new", "0")
    model = old.extend(changed, freeze=False, drop=True).fit(seed=0, device=device, **NO_PROGRESS)
    assert find_nearest_groups(model, rewired_nodes, labels) == [3, 3, 3]


@every_table_method
def test_nodes_are_removed_only_with_drop(cls, device):
    old = make_small_model(cls, nx.path_graph("abcde")).fit(device=device, **NO_PROGRESS)
    new_edges, before = nx.Graph([("new", "a"), ("new", "b")]), get_named_edges(old.graph)
    added = get_named_edges(graphemb.as_graph(new_edges))
    for options, edges in [
        ({"add": True}, before | added),
        ({}, before | added),
    ]:
        model = old.extend(new_edges, **options).fit(device=device, **NO_PROGRESS)
        assert get_named_edges(model.graph) == edges
        assert not find_moved_nodes(model, old) and model.vectors["new"].any()
    assert old.extend(new_edges, drop=True).fit(**NO_PROGRESS).names == ["new", "a", "b"]


@every_table_method
def test_saved_warm_start_stays_frozen(cls, device, tmp_path):
    old = make_small_model(cls, nx.cycle_graph(9)).fit(**NO_PROGRESS)
    start = old.extend(nx.cycle_graph(11))
    start.save(tmp_path / "model")
    model = graphemb.load(tmp_path / "model", device)
    assert (
        model.get_identity() == start.get_identity()
        and model.get_epoch_size() == start.get_epoch_size()
    )
    assert find_moved_nodes(model.fit(device=device, **NO_PROGRESS).cpu(), start) == {"9", "10"}
    assert len(find_moved_nodes(model.fit(**NO_PROGRESS), old)) == 9


@every_table_method
def test_nodes_that_gain_their_first_edge_or_lose_their_last(cls):
    before, after = nx.cycle_graph(8), nx.cycle_graph(7)
    before.add_nodes_from(["joins", "stays alone"])
    after.add_nodes_from([7, "stays alone", "new and alone"])
    after.add_edge("joins", 0)
    old = make_small_model(cls, before).fit(**NO_PROGRESS)
    for freeze in (True, False):
        model = old.extend(after, freeze, drop=True).fit(**NO_PROGRESS)
        assert "joins" in find_moved_nodes(model, old) and not {
            "7",
            "stays alone",
        } & find_moved_nodes(model, old)
        assert not model.vectors["new and alone"].any()


@every_table_method
def test_new_sink_is_nearest_to_its_group(cls):
    graph, labels = make_planted_partition()
    old = cls(graph.to_networkx().to_directed(), dim=8).fit(seed=0, **NO_PROGRESS)
    start = old.extend(nx.DiGraph((str(node), "sink") for node in range(80, 90)), add=True)
    first = start.vectors["sink"]
    assert find_nearest_groups(start.fit(seed=0, **NO_PROGRESS), ["sink"], labels) == [2]
    assert not np.array_equal(start.vectors["sink"], first)


def test_added_edges_take_the_direction_of_the_trained_graph():
    old = make_small_model(nn.LINE, nx.DiGraph([(0, 1), (1, 2)])).fit(**NO_PROGRESS)
    assert set(get_named_edges(old.extend([[2], [3]], add=True).graph)) == {
        *map(tuple, ["01", "12", "23"])
    }
    with pytest.raises(ValueError, match="directed=True"):
        old.extend(graphemb.as_graph([[2], [3]]), add=True)


def test_command_adds_a_file_of_edges(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = make_small_model(nn.LINE, nx.path_graph("abcd")).fit(**NO_PROGRESS)
    old.save("old")
    (tmp_path / "news.txt").write_text("new a\nnew b\n")
    for flags, nodes, edges in [("", 5, 5), ("--add-edges", 5, 5), ("--drop-missing", 3, 2)]:
        assert (
            main(f"embed --input news.txt --warm-start old --save-model new {flags}".split()) == 0
        )
        model = graphemb.load("new")
        assert (len(model.vectors), model.graph.num_edges) == (nodes, edges)
        assert (model.vectors["a"] == old.vectors["a"]).all()
    assert (
        main(["embed", "--input=news.txt", "--warm-start=old", "--output=v.npz", "--unfreeze"]) == 0
    )
    assert (graphemb.read_embedding("v.npz")["a"] != old.vectors["a"]).any()


def test_new_node_starts_at_the_mean_of_its_neighbors(device):
    old = make_small_model(nn.GraphFactorization, nx.path_graph("abc")).fit(
        device=device, **NO_PROGRESS
    )
    new_edges = nx.Graph()
    new_edges.add_weighted_edges_from([("near", "a", 1), ("near", "c", 3), ("far", "near", 5)])
    start, mean = (
        old.extend(new_edges, add=True).vectors,
        (old.vectors["a"] + 3 * old.vectors["c"]) / 4,
    )
    np.testing.assert_allclose([start["near"], start["far"]], [mean, mean], atol=1e-6)


@pytest.mark.parametrize("scale", [1e-8, 1e12])
def test_factorization_matches_extreme_weights_in_user_unit(scale, tmp_path):
    def compute_dot_products(scale):
        graph = graphemb.as_graph([[0, 1, 2, 3], [1, 2, 0, 0]], np.full(4, scale))
        model = nn.GraphFactorization(graph, 4).fit(seed=0, device="cpu", **NO_PROGRESS)
        model.save(tmp_path / "model")
        new_edges = graphemb.as_graph(nx.Graph([("new", "1", {"weight": 3 * scale})]))
        extended = graphemb.load(tmp_path / "model").extend(new_edges, add=True)
        extended.fit(seed=0, device="cpu", **NO_PROGRESS)
        assert extended.vectors["1"].tolist() == model.vectors["1"].tolist()
        return [
            vectors.matrix @ vectors["1"] / scale for vectors in (model.vectors, extended.vectors)
        ]

    for extreme, baseline in zip(
        compute_dot_products(scale), compute_dot_products(1.0), strict=True
    ):
        np.testing.assert_allclose(extreme, baseline, atol=1e-3)


@given(graph_strategy(), graph_strategy(), st.booleans())
def test_extend_keeps_every_edge_with_the_new_or_summed_weight(old, new, add):
    new = graphemb.as_graph(new, directed=old.directed)
    new = new.replace(names=["0", *(str(2 * row) for row in range(1, new.num_nodes))])
    model = nn.GraphFactorization(old, 2)
    model.load_state_dict(model.state_dict())
    before, added = get_named_edges(old), get_named_edges(new)
    if add and (old.weighted or new.weighted):
        added = {arc: weight + before.get(arc, 0) for arc, weight in added.items()}
    actual = get_named_edges(model.extend(new, freeze=False, add=add).graph)
    assert actual == pytest.approx(before | added)


def test_extend_keeps_the_direction_of_the_trained_graph():
    old = make_small_model(nn.LINE, nx.DiGraph([(0, 1), (1, 2)])).fit(**NO_PROGRESS)
    assert set(get_named_edges(old.extend([[2], [3]]).graph)) == {
        ("0", "1"),
        ("1", "2"),
        ("2", "3"),
    }
    with pytest.raises(ValueError, match="directed=True"):
        old.extend(graphemb.as_graph([[2], [3]]))


class ProjectedFactorization(nn.GraphFactorization):
    def __init__(self, graph, **settings):
        super().__init__(graph, **settings)
        self.head = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
        self.offsets = torch.nn.Parameter(torch.randn(self.graph.num_nodes, 1))
        self.register_buffer("degrees", self.graph.degrees)

    def embed(self, rows):
        vectors = self.head(super().embed(None)) + self.offsets
        return vectors if rows is None else vectors[rows]

    def loss(self, batch):
        return super().loss(batch) + (self()[:, 0] - self.degrees).square().sum()


def test_extend_keeps_the_layers_of_a_subclass(device):
    old = ProjectedFactorization(nx.path_graph("abcde"), dim=4)
    old.attached = torch.nn.Linear(2, 2)
    old.fit(epochs=5, device=device, **NO_PROGRESS)
    model = old.extend(nx.Graph([("new", "c")]))
    assert torch.equal(model.attached.weight, old.attached.weight)
    assert model.attached.weight is not old.attached.weight
    assert torch.equal(model.degrees, model.graph.degrees)
    start = model.offsets.detach().clone()
    model.fit(epochs=5, device=device, **NO_PROGRESS)
    np.testing.assert_allclose(model.vectors[list("abcde")], old.vectors.matrix, atol=1e-5)
    assert (model.offsets != start)[:, 0].tolist() == [name == "new" for name in model.names]
    model.fit(epochs=1, device=device, **NO_PROGRESS)
    assert not torch.equal(model.head[0].weight, old.head[0].weight)
