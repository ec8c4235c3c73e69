"""The GCN against its dense formula, and as a module in a user's loop."""

import networkx as nx
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import graphemb
from benchmarks.graphs import generate_power_law
from graphemb import nn
from tests.support import (
    NO_PROGRESS,
    load_public_graph,
    make_planted_partition,
    make_random_graph,
    to_dense_adjacency,
)

FEATURES = {
    "none": lambda: None,
    "dense": lambda: torch.randn(20, 7),
    "mostly zeros": lambda: torch.randn(20, 30) * (torch.rand(20, 30) < 0.1),
    "sparse": lambda: (torch.randn(20, 30) * (torch.rand(20, 30) < 0.4)).to_sparse(),
}


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("directed", [False, True])
def test_loss_and_its_gradients(features, directed, device):
    X = FEATURES[features]()
    graph = make_random_graph(20, 0.2, weighted=True, directed=directed).replace(features=X)
    labels = {"3": "a", "5": "b", "8": ["a", "c"], "11": "c"}
    model = nn.GCN(graph, labels, hidden=5, weight_decay=0.3).to(device).eval()
    W1, W2 = (weights.detach().cpu().double().requires_grad_() for weights in model.parameters())
    looped = to_dense_adjacency(graph) + torch.eye(20)
    A = looped / (looped.sum(1)[:, None] * looped.sum(1)).sqrt()
    X = torch.eye(20).double() if X is None else X.to_dense().double()
    hidden = (A @ (X / X.square().sum(1).mean().sqrt()) @ W1).relu()
    log_probabilities = (A @ hidden @ W2).log_softmax(1)
    likelihood = (
        log_probabilities[3, 0]
        + log_probabilities[5, 1]
        + log_probabilities[8, [0, 2]].mean()
        + log_probabilities[11, 2]
    )
    expected = -likelihood / 4 + 0.15 * W1.square().sum()
    loss = model.loss(next(iter(model.loader())))
    actual = [model(), model.logits().log_softmax(1), loss]
    actual += torch.autograd.grad(loss, list(model.parameters()))
    expected_values = [
        hidden,
        log_probabilities,
        expected,
        *torch.autograd.grad(expected, [W1, W2]),
    ]
    for one, other in zip(actual, expected_values, strict=True):
        torch.testing.assert_close(one.cpu().double(), other, atol=1e-5, rtol=1e-4)


def test_gradient_follows_the_dropout_of_sparse_features():
    graph = make_random_graph(20, 0.2).replace(features=FEATURES["sparse"]())
    model = nn.GCN(graph, [0, 1] * 10, hidden=3).double()
    batch, direction = next(iter(model.loader())), 1e-7 * torch.randn_like(model.W1)
    before = model.loss(batch)
    (gradient,) = torch.autograd.grad(before, model.W1)
    model.W1.data += direction
    change = (model.loss(batch) - before).item()
    assert change == pytest.approx(float((gradient * direction).sum()), rel=1e-3)
    assert model.eval().loss(batch) != model.train().loss(batch)


def test_custom_loss_trains_the_model(device):
    graph, labels = make_planted_partition()
    model = nn.GCN(graph, dict(zip(range(0, 160, 8), labels[::8], strict=True))).to(device)
    with pytest.raises(RuntimeError, match=r"fit\(\)"):
        model.predict()
    optimizer, targets = torch.optim.Adam(model.parameters(), 0.05), torch.tensor(labels).to(device)
    for _ in range(40):
        optimizer.zero_grad()
        F.cross_entropy(model.logits()[::8], targets[::8]).backward()
        optimizer.step()
    assert np.mean(list(model.predict().values()) == labels) > 0.9


def test_large_sparse_features_are_not_densified(tmp_path):
    indices = torch.stack([torch.arange(10_000), torch.arange(10_000) % 2 * 99_999])
    features = torch.sparse_coo_tensor(indices, torch.ones(10_000), check_invariants=True)
    graph = graphemb.as_graph([range(9998), range(2, 10_000)]).replace(features=features)
    model = nn.GCN(graph, {"0": "even", "1": "odd"}, 4).fit(epochs=20, seed=0, **NO_PROGRESS)
    model.save(tmp_path / "model")
    assert list(graphemb.load(tmp_path / "model").predict().values()) == ["even", "odd"] * 5000
    assert nn.TADW(graph, 2, feature_dim=2).fit(**NO_PROGRESS).T.any(0).all()


def test_isolated_node_has_a_vector_only_if_it_has_features():
    graph = graphemb.as_graph([[0, 1], [1, 2]], num_nodes=4)
    for features in (None, torch.ones(4, 2)):
        model = nn.GCN(graph, [0, 0, 1, 1], features=features).fit(epochs=2, seed=0, **NO_PROGRESS)
        assert model.vectors["3"].any() == (features is not None)


def test_hidden_and_dim_are_one_setting():
    graph, labels = nx.path_graph(3), [0, 1, 1]
    assert nn.GCN(graph, labels, hidden=5).dim == nn.GCN(graph, labels, dim=5).hidden == 5
    with pytest.raises(ValueError, match="only one"):
        nn.GCN(graph, labels, hidden=5, dim=6)


def test_on_cora():
    graph, labels = load_public_graph("cora")
    names = np.random.default_rng(0).permutation(list(labels))
    predicted = (
        nn.GCN(graph, {n: labels[n] for n in names[:271]}).fit(seed=0, **NO_PROGRESS).predict()
    )
    assert np.mean([predicted[name] in labels[name] for name in names[271:]]) > 0.8


@pytest.mark.parametrize("features", [None, 50])
def test_result_is_independent_of_thread_count(features, set_thread_count):
    graph, labels = generate_power_law(5000, 20_000)
    graph, runs = graph.replace(features=features and torch.randn(5000, features)), []
    for count in (1, 3):
        set_thread_count(count)
        runs.append(
            nn.GCN(graph, labels).fit(epochs=3, seed=0, device="cpu", **NO_PROGRESS).vectors
        )
    assert np.array_equal(runs[0].matrix, runs[1].matrix)


def test_series_is_joined_by_name_and_a_matrix_has_a_column_for_each_class():
    graph = nx.path_graph(4)
    expected = {"0": [2], "1": [0], "3": [1]}
    matrix = torch.tensor([[0, 0, 1], [1, 0, 0], [0, 0, 0], [0, 1, 0]])
    assert nn.GCN(graph, matrix).labels == nn.GCN(graph, matrix.numpy() > 0).labels == expected
    with pytest.raises(ValueError, match="0 and 1"):
        nn.GCN(graph, matrix * 2)
    series = pytest.importorskip("pandas").Series([1, None, 0, 2], [3, 2, 1, 0], "Int64")
    assert nn.GCN(graph, series).labels == expected


@pytest.mark.parametrize("features", [None, "positive"])
def test_two_hidden_units_separate_two_classes_for_every_seed(features, device):
    graph, labels = make_planted_partition(2, 60)
    graph = graph.replace(features=features and graph.features.abs() + torch.eye(2)[labels])
    for seed in range(8):
        model = nn.GCN(graph, dict(zip(range(0, 120, 4), labels[::4], strict=True)), dim=2)
        predicted = model.fit(epochs=40, seed=seed, device=device, **NO_PROGRESS).predict()
        assert np.mean(list(predicted.values()) == labels) > 0.9, seed


def test_unused_feature_columns_are_dropped(device, tmp_path):
    graph, labels = make_planted_partition()
    narrow = graph.features.to_sparse()
    indices = narrow.indices() * torch.tensor([[1], [10**9]])
    wide = torch.sparse_coo_tensor(indices, narrow.values(), check_invariants=True)
    for cls, arguments in {nn.GCN: [labels], nn.TADW: [4, 0.2]}.items():
        options = {"seed": 0, "device": device, **NO_PROGRESS} | (
            {"epochs": 3} if cls is nn.GCN else {}
        )
        expected, actual = (cls(graph, *arguments, features=x) for x in (narrow, wide))
        actual.fit(**options).save(tmp_path / "model")
        assert graphemb.load(tmp_path / "model", device).vectors == actual.vectors
        if cls is nn.GCN:
            torch.testing.assert_close(actual(), expected.fit(**options)())
        else:
            overlaps = expected.fit(**options).T.T @ actual.T[:, :4]
            torch.testing.assert_close(overlaps.abs().cpu(), torch.eye(4), atol=1e-3, rtol=0)
