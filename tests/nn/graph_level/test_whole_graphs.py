import networkx as nx
import numpy as np
import pytest
import torch

import graphemb
from graphemb import nn
from graphemb.evaluate import graph_classification
from graphemb.train import Span
from tests.support import NO_PROGRESS, SMALL_SETTINGS, make_planted_partition


def make_two_class_collection(count, seed=0):
    graphs = [
        nx.gnp_random_graph(12, 0.2 + 0.5 * (index % 2), seed=seed + index)
        for index in range(count)
    ]
    return graphemb.as_graphs(graphs, labels=[index % 2 for index in range(count)])


def make_random_awe(**settings):
    model = nn.AWE(make_two_class_collection(4), dim=3, length=4, window=2, **settings).double()
    for parameter in model.parameters():
        parameter.data.normal_()
    return model


def compute_awe_logits(model, graph, context_tokens):
    inputs = torch.cat(
        [model.pattern_vectors[context_tokens].mean(0), model.graph_vectors.weight[graph]]
    )
    return model.predictor.bias + model.predictor.weight @ inputs


def test_awe_loss_matches_formula(device):
    model = make_random_awe().to(device)
    batch = model.make_batch(Span(0, 5, 0))
    terms = [
        -compute_awe_logits(model, graph, tokens[index - 2 : index]).log_softmax(0)[tokens[index]]
        for graph, tokens in zip(batch.graph_ids, batch.tokens, strict=True)
        for index in range(2, len(tokens))
    ]
    losses = model.loss(batch), torch.stack(terms).mean()
    torch.testing.assert_close(
        *((loss, torch.autograd.grad(loss, list(model.parameters()))) for loss in losses)
    )


def test_the_sampled_softmax_approaches_the_full_one(device):
    sampled = make_random_awe(num_candidates=30_000).to(device)
    sampled.predictor.bias.data[-1] = -20  # the entry for unseen patterns is too rare to be drawn
    batch = sampled.make_batch(Span(0, 5, 0))
    full = batch.__class__(batch.graph_ids, batch.tokens, None)
    assert sampled.loss(batch).item() == pytest.approx(sampled.loss(full).item(), rel=0.02)


@pytest.mark.parametrize("settings", [{"length": 5}, {"length": 12}], ids=str)
def test_awe_separates_fitted_and_unseen_graphs(settings, device, tmp_path):
    graphs, unseen = make_two_class_collection(40), make_two_class_collection(10, seed=100)
    model = nn.AWE(graphs, dim=8, **settings).fit(device=device, **NO_PROGRESS)
    assert graph_classification(model, graphs, folds=3).accuracy > 0.9
    before = model.vectors
    centroids = np.stack([before.matrix[label::2].mean(0) for label in (0, 1)])
    distances = np.linalg.norm(
        model.infer(unseen, **NO_PROGRESS).matrix[:, None] - centroids, axis=-1
    )
    assert (distances.argmin(1) == unseen.labels).mean() >= 0.9
    model.save(tmp_path / "model")
    loaded = graphemb.load(tmp_path / "model")
    assert loaded.vectors == model.vectors == before and loaded.graphs.labels == graphs.labels


@pytest.mark.parametrize("method", ["awe", "histogram"])
def test_input_order_does_not_leak(method):
    copies = graphemb.as_graphs([nx.karate_club_graph()] * 200, labels=np.arange(200) // 100)
    vectors = (
        nn.AWE(copies, dim=16, length=5).fit(**NO_PROGRESS)
        if method == "awe"
        else nn.AnonymousWalkHistogram(5)(copies)
    )
    assert graph_classification(vectors, copies, folds=5).accuracy < 0.62


def test_long_histograms_are_sparse_with_fixed_columns():
    histogram = nn.AnonymousWalkHistogram(12, 100)
    single, batched = (
        histogram([nx.path_graph(2)]),
        histogram([nx.cycle_graph(9), nx.path_graph(2)]),
    )
    assert single.is_sparse and single.shape == (1, 4_213_597)
    assert torch.equal(single.indices()[1], batched.indices()[1, -1:])


def test_readout_pools_and_is_differentiable(device):
    x = torch.rand(5, 3, dtype=torch.float64, device=device, requires_grad=True)
    expected = torch.stack([x[:2].mean(0), x[2:].mean(0)])
    collection = graphemb.as_graphs([nx.path_graph(2), nx.path_graph(3)])
    for groups in (collection, torch.tensor([0, 0, 1, 1, 1]), [[0, 1], [2, 3, 4]]):
        torch.testing.assert_close(nn.Readout("mean")(x, groups), expected)
    torch.testing.assert_close(nn.Readout("sum")(x), x.sum(0, keepdim=True))
    assert torch.autograd.gradcheck(lambda x: nn.Readout("sum")(x, [[0, 1], [1, 4]]), x)
    named = graphemb.Embedding("abcde", x)
    torch.testing.assert_close(nn.Readout()(named, {"first": ["a", "b"]}), expected[:1].float())
    with pytest.raises(ValueError, match="no nodes"):
        nn.Readout()(x, [[0], []])


@pytest.mark.parametrize("cls", [cls for cls in SMALL_SETTINGS if cls is not nn.GCN])
def test_virtual_nodes_of_one_community_are_nearest_neighbors(cls, device, tmp_path):
    graph, _ = make_planted_partition(2, 40)
    subgraphs = {f"part {index}": range(20 * index, 20 * index + 20) for index in range(4)}
    model = nn.VirtualNode(
        graph, subgraphs, cls, dim=1 if cls in (nn.LaplacianEigenmaps, nn.LLE) else 8
    )
    assert model.model.graph.num_edges == graph.num_edges + 80
    model.fit(device=device, **NO_PROGRESS)
    nearest = [actual[0][0] for actual in model.vectors.most_similar(list(subgraphs), 1)]
    assert nearest == ["part 1", "part 0", "part 3", "part 2"]
    model.save(tmp_path / "model")
    assert graphemb.load(tmp_path / "model", device).vectors == model.vectors


def test_virtual_node_with_empty_graph_round_trips(device, tmp_path):
    graphs = graphemb.as_graphs([nx.path_graph(4), nx.Graph(), nx.wheel_graph(5)])
    model = nn.VirtualNode(graphs, method="prone", dim=2).fit(device=device, **NO_PROGRESS)
    model.save(tmp_path / "model")
    assert graphemb.load(tmp_path / "model", device).vectors == model.vectors
    assert model.vectors.matrix.any(1).tolist() == [True, False, True]


def test_a_virtual_node_has_the_mean_of_sparse_features_and_they_stay_sparse(device):
    dense = torch.rand(6, 3) * (torch.rand(6, 3) < 0.6)
    for features in (dense, dense.to_sparse()):
        host = graphemb.as_graph(nx.cycle_graph(6)).replace(features=features).to(device)
        actual = nn.VirtualNode(host, [[0, 1, 5]], "gf", dim=2).model.graph.features
        assert actual.is_sparse == features.is_sparse
        torch.testing.assert_close(actual.to_dense()[-1].cpu(), dense[[0, 1, 5]].mean(0))
