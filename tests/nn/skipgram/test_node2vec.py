import networkx as nx
import numpy as np
import pytest
import torch

import graphemb
from graphemb import nn
from graphemb.evaluate import node_classification
from graphemb.sampling import random_walk
from tests.support import (
    NO_PROGRESS,
    load_public_graph,
    make_planted_partition,
    make_random_graph,
    make_small_model,
)


@pytest.mark.parametrize("cls", [nn.Node2vec, nn.DeepWalk, nn.LINE])
@pytest.mark.parametrize("loop_weight", [30, 1e3, 1e6])
def test_training_is_stable_with_a_heavy_self_loop(cls, loop_weight, device):
    graph, labels = make_planted_partition()
    matrix = graph.to_scipy().tolil()
    matrix[0, 0] = loop_weight
    model = cls(graphemb.as_graph(matrix)).fit(device=device, **NO_PROGRESS)
    assert all(parameter.norm(dim=1).max() < 30 for parameter in model.parameters())
    # LINE draws edges by weight, so it would hardly see the others.
    if not (cls is nn.LINE and loop_weight > 1e3):
        assert node_classification(model, labels).micro_f1 > 0.9


@pytest.mark.parametrize("cls", [nn.Node2vec, nn.DeepWalk])
@pytest.mark.parametrize(
    "graph", [nx.star_graph(300), nx.path_graph(2), nx.complete_graph(3)], ids=str
)
@pytest.mark.parametrize("window", [1, 10, 200])
def test_training_stays_bounded_on_degenerate_graphs(cls, graph, window, device):
    model = cls(graph, window=window, dim=32).fit(device=device, **NO_PROGRESS)
    assert model().norm(dim=1).max() < 30


@pytest.mark.parametrize("cls", [nn.Node2vec, nn.DeepWalk])
def test_training_on_supplied_walks(cls, device, tmp_path):
    graph, labels = make_planted_partition()
    walks = random_walk(graph, torch.arange(1600) % 160, 30)
    ragged = [
        [graph.names[node] for node in walk[: 20 + index % 11]]
        for index, walk in enumerate(walks.tolist())
    ]
    edgeless_graph = graphemb.as_graph([[], []], num_nodes=160)
    for input_walks in (walks, ragged):
        model = cls(edgeless_graph, dim=8, walks=input_walks).fit(device=device, **NO_PROGRESS)
        assert node_classification(model, labels).micro_f1 > 0.9
    assert model.loss(walks[:5]).isfinite()
    model.save(tmp_path / "model")
    assert torch.equal(graphemb.load(tmp_path / "model").walks, model.walks.cpu())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"walks": [[0, 99]]}, "99"),
        ({"walks": [["0", "oak"]]}, "oak"),
        ({"walks": [[0, -1, 1]]}, "pad the end"),
        ({"walks": []}, "walks must be"),
        ({"walks": [[0, 1]], "p": 2}, "do not apply"),
        ({"dw": True, "q": 2}, "do not apply"),
        ({"window": 0}, "window"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        nn.Node2vec(make_random_graph(5, 0.5), **settings)


def test_deepwalk_vectors_are_independent_of_row_order():
    graph = graphemb.as_graph(np.random.default_rng(0).integers(6000, size=(2, 30_000)))
    model = nn.DeepWalk(graph, 20, 3, dim=16).fit(**NO_PROGRESS)
    parents = model.objective.links[: graph.num_nodes] // 2
    siblings = parents.argsort()
    assert siblings.diff().abs().median() > graph.num_nodes / 5
    assert node_classification(model, np.arange(graph.num_nodes) // 3000).micro_f1 < 0.55


def test_dw_is_deepwalk():
    graph, options = make_random_graph(20, 0.3), {"seed": 0, "deterministic": True} | NO_PROGRESS
    assert (
        nn.Node2vec(graph, dw=True).fit(**options).vectors
        == nn.DeepWalk(graph).fit(**options).vectors
    )


def test_subclass_with_its_own_loss_is_trained_on_that_loss():
    class ConstantTarget(nn.Node2vec):
        def loss(self, batch):
            return (self() - 1).square().mean()

    model = ConstantTarget(make_random_graph(10, 0.3), dim=2).fit(lr=0.1, **NO_PROGRESS)
    np.testing.assert_allclose(model.vectors.matrix, 1, atol=0.01)


@pytest.mark.parametrize("cls", [nn.Node2vec, nn.DeepWalk, nn.LINE, nn.GraphFactorization])
@pytest.mark.parametrize("freeze", [True, False])
def test_warm_start_puts_new_nodes_among_their_groups(cls, freeze, device, tmp_path):
    graph, labels = make_planted_partition()
    full_graph = graph.to_networkx()
    before = full_graph.subgraph(name for name in full_graph if int(name) % 8).copy()
    before.add_edge("gone", "1")
    old = cls(before, dim=8).fit(device=device, **NO_PROGRESS)
    model = old.extend(full_graph, freeze).fit(device=device, **NO_PROGRESS)
    kept = [name for name in before if name != "gone"]
    assert all(np.array_equal(model.vectors[name], old.vectors[name]) for name in kept) == freeze
    nearest = [actual[0][0] for actual in model.vectors.most_similar(range(0, 160, 8), 1)]
    assert (labels[list(map(int, nearest))] == labels[::8]).mean() >= 0.85
    model.save(tmp_path / "model")
    assert graphemb.load(tmp_path / "model", device).vectors == model.vectors


def test_warm_start_needs_a_trained_table_and_shared_names():
    with pytest.raises(RuntimeError, match="fit"):
        make_small_model(nn.LINE).extend(nx.path_graph(30))
    with pytest.raises(ValueError, match="shares no node"):
        make_small_model(nn.LINE).fit(**NO_PROGRESS).extend(nx.path_graph("abc"))
    with pytest.raises(TypeError, match="no warm start"):
        make_small_model(nn.TADW).fit().extend(nx.path_graph(30))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cls", "minimum"),
    [
        (nn.Node2vec, 0.63),
        (nn.DeepWalk, 0.635),
        (nn.LINE, 0.64),
        (nn.GraphFactorization, 0.637),
        (nn.LaplacianEigenmaps, 0.655),
    ],
)
def test_quality_on_wiki(cls, minimum, device):
    graph, labels = load_public_graph("wiki")
    assert (
        node_classification(cls(graph).fit(device=device, seed=0, **NO_PROGRESS), labels).micro_f1
        > minimum
    )
