import itertools
from collections import Counter

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import assume, given
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score

import graphemb
from graphemb import evaluate, nn
from graphemb.evaluate.logistic import fit_predict
from graphemb.evaluate.nodes import compute_f1_scores
from tests.support import (
    NO_PROGRESS,
    graph_strategy,
    make_planted_partition,
    make_random_graph,
    to_dense_adjacency,
)


@pytest.mark.parametrize("scale", [0.1, 1, 10])
def test_classifier_matches_scikit_learn(scale, device):
    x = scale * (torch.randn(300, 12) * torch.logspace(-1, 0.5, 12) + 1)
    true_labels = torch.stack(
        [x[:, -1] > scale, x[:, 5] + scale * torch.randn(300) > 0, torch.arange(300) == 7], 1
    )
    actual = fit_predict(x[:200].to(device), true_labels[:200].to(device), x[200:].to(device)).cpu()
    for label in range(3):
        reference = LogisticRegression(tol=1e-10, max_iter=10_000).fit(
            x[:200].double(), true_labels[:200, label]
        )
        np.testing.assert_allclose(
            actual[:, label], reference.decision_function(x[200:].double()), atol=0.05, rtol=0.01
        )


def test_f1_matches_scikit_learn():
    predicted, true_labels = torch.rand(2, 40, 6) < torch.tensor([0, 0.1, 0.3, 0.5, 0.5, 0.9])
    expected = [
        f1_score(true_labels, predicted, average=average, zero_division=0)
        for average in ("micro", "macro")
    ]
    assert compute_f1_scores(predicted, true_labels) == pytest.approx(expected)


def test_node_scores_are_invariant_to_scale_and_label_format():
    graph, labels = make_planted_partition()
    expected = evaluate.node_classification(graph.features, labels)
    assert 0.4 < expected.micro_f1 < 0.7 and "top k" in expected.protocol
    by_name = {str(node): [labels[node]] for node in reversed(range(160))}
    for scale, label_input in [
        (1e-6, torch.tensor(labels)),
        (1e6, by_name),
        (1, np.eye(4)[labels]),
    ]:
        actual = evaluate.node_classification(scale * graph.features, label_input)
        assert actual.micro_f1 == pytest.approx(expected.micro_f1, abs=0.003)


def test_thresholded_score_does_not_use_true_label_counts():
    vectors, labels = (
        torch.randn(400, 2),
        [["a", "b", "c"] if index % 4 == 0 else ["a"] for index in range(400)],
    )
    assert evaluate.node_classification(vectors, labels).micro_f1 == 1
    thresholded = evaluate.node_classification(vectors, labels, thresholded=True)
    assert (
        thresholded.micro_f1 == pytest.approx(0.8, abs=0.03)
        and "thresholded" in thresholded.protocol
    )


def to_unordered_pairs(tensor):
    return [frozenset(pair) for pair in tensor.T.tolist()]


@given(graph_strategy())
def test_split_holds_out_both_directions_and_preserves_components(graph):
    full_graph = nx.from_numpy_array(
        to_dense_adjacency(graph).numpy() + to_dense_adjacency(graph).numpy().T
    )
    full_graph.remove_edges_from(list(nx.selfloop_edges(full_graph)))
    assume(not nx.is_forest(full_graph) and len(list(nx.non_edges(full_graph))) >= 2)
    split = evaluate.split_edges(graph)
    train_graph = nx.from_numpy_array(
        to_dense_adjacency(split.train).numpy() + to_dense_adjacency(split.train).numpy().T
    )
    assert nx.number_connected_components(train_graph) == nx.number_connected_components(full_graph)
    assert not any(train_graph.has_edge(*pair) for pair in to_unordered_pairs(split.test_edges))
    assert (to_dense_adjacency(graph)[tuple(split.test_edges)] > 0).all()
    assert sorted(
        map(sorted, to_unordered_pairs(split.test_edges) + to_unordered_pairs(split.train_edges))
    ) == sorted(map(sorted, full_graph.edges))
    non_edges = to_unordered_pairs(split.test_non_edges) + to_unordered_pairs(split.train_non_edges)
    assert len(set(non_edges)) == len(non_edges) and not any(
        full_graph.has_edge(*pair) for pair in non_edges
    )
    assert (to_dense_adjacency(split.train) == to_dense_adjacency(graph))[
        to_dense_adjacency(split.train) > 0
    ].all()


def test_link_prediction_beats_chance_only_on_structured_graph():
    def make_node2vec(graph):
        return nn.Node2vec(graph, dim=16)

    assert (
        evaluate.link_prediction(
            nx.connected_caveman_graph(20, 10), make_node2vec, **NO_PROGRESS
        ).auc
        > 0.95
    )
    random_result = evaluate.link_prediction(
        nx.gnp_random_graph(300, 0.07, seed=0), make_node2vec, **NO_PROGRESS
    )
    assert all(abs(scores["auc"] - 0.5) < 0.07 for scores in random_result.operators.values())
    with pytest.raises(TypeError, match="seen the hidden edges"):
        evaluate.link_prediction(nx.karate_club_graph(), make_node2vec(nx.karate_club_graph()))


@pytest.mark.parametrize("metric", ["cosine", "dot", "euclidean"])
@pytest.mark.parametrize("directed", [False, True])
def test_reconstruction_matches_reference(metric, directed, device, monkeypatch):
    monkeypatch.setattr("graphemb.evaluate.graph_reconstruction._SCORES_PER_BLOCK", 100)
    graph, x = make_random_graph(25, 0.2, directed=directed), torch.randn(25, 4)
    scores = {
        "cosine": torch.cosine_similarity(x[:, None], x, dim=-1),
        "dot": x @ x.T,
        "euclidean": -torch.cdist(x, x),
    }[metric]
    is_edge, off_diagonal = to_dense_adjacency(graph) > 0, ~torch.eye(25, dtype=torch.bool)
    rows = [(is_edge[i, off_diagonal[i]], scores[i, off_diagonal[i]]) for i in range(25)]
    all_pairs = (itertools.permutations if directed else itertools.combinations)(range(25), 2)
    ranked = sorted(all_pairs, key=lambda pair: -scores[pair])
    result = evaluate.reconstruction(x.to(device), graph, ks=[10, 50], metric=metric)
    assert result.map == pytest.approx(
        np.mean([average_precision_score(*row) for row in rows if row[0].any()])
    )
    assert result.precision_at == pytest.approx(
        {k: np.mean([is_edge[pair] for pair in ranked[:k]]) for k in (10, 50)}
    )


def test_decoder_reconstruction_matches_reference(device):
    graph = nx.gnm_random_graph(30, 90, seed=0)
    model = nn.SDNE(graph, [4]).fit(epochs=20, device=device, progress=False)
    decoded, edges = model.decode(model()).detach().cpu().numpy(), nx.to_numpy_array(graph)
    expected = np.mean(
        [
            average_precision_score(np.delete(edges[i], i), np.delete(decoded[i], i))
            for i in range(30)
        ]
    )
    reordered = nx.Graph(list(graph.edges)[::-1])
    actual = evaluate.reconstruction(model, reordered, metric="decoder").map
    assert actual == pytest.approx(expected, abs=1e-3)
    with pytest.raises(ValueError, match="such as SDNE"):
        evaluate.reconstruction(model.vectors, graph, metric="decoder")


def test_identical_vectors_have_chance_level_map():
    assert evaluate.reconstruction(torch.ones(50, 3), nx.path_graph(50)).map < 0.05


def test_graph_classification_does_not_tune_on_test_folds():
    assert evaluate.graph_classification(torch.rand(200, 5), [0, 1] * 100).accuracy < 0.6
    with pytest.raises(ValueError, match="no labels"):
        evaluate.graph_classification(torch.rand(1, 2), graphemb.as_graphs([nx.path_graph(2)]))


@pytest.mark.parametrize("directed", [False, True])
def test_non_edge_types_match_edge_types(directed):
    rng = np.random.default_rng(0)

    def make_relation(count, *types):
        edges = map(tuple, rng.integers(0, 12, (count, 2)).tolist())
        return graphemb.as_graph(list(edges), types=types, directed=directed)

    relations = (
        make_relation(9, "tag", "user"),
        make_relation(40, "item", "user"),
        make_relation(20, "user", "user"),
    )
    graph = graphemb.Graph.union(relations)
    split = evaluate.split_edges(graph)
    edges = torch.cat([split.train_edges, split.test_edges], 1)
    non_edges = torch.cat([split.train_non_edges, split.test_non_edges], 1)
    assert len({*to_unordered_pairs(edges), *to_unordered_pairs(non_edges)}) == 2 * edges.shape[1]
    assert all(len(pair) == 2 for pair in to_unordered_pairs(non_edges))
    assert Counter(to_unordered_pairs(graph.node_types[non_edges])) == Counter(
        to_unordered_pairs(graph.node_types[edges])
    )
