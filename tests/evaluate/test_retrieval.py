import json

import networkx as nx
import numpy as np
import pytest
import torch
from sklearn.metrics import ndcg_score

import graphemb
from graphemb import evaluate
from graphemb.data.names import Names
from graphemb.evaluate.neighbor_retrieval import RetrievalTask
from tests.support import make_graph_from_dense, make_random_graph, to_dense_adjacency


def compute_reference_metrics(scores, full_adjacency, train_adjacency, k):
    """Return recall, NDCG and MRR. For MRR, ties get their mean rank."""
    rows = []
    for node in range(len(scores)):
        is_candidate = (train_adjacency[node] == 0) & (np.arange(len(scores)) != node)
        values, is_test_neighbor = (
            scores[node, is_candidate],
            full_adjacency[node, is_candidate] > 0,
        )
        if is_test_neighbor.any():
            best_test_score = values[is_test_neighbor].max()
            rank = (values > best_test_score).sum() + ((values == best_test_score).sum() + 1) / 2
            recall = is_test_neighbor[np.argsort(-values)[:k]].sum() / is_test_neighbor.sum()
            rows.append([recall, ndcg_score([is_test_neighbor], [values], k=k), 1 / rank])
    return dict(zip(["recall", "ndcg", "mrr"], np.mean(rows, 0), strict=True))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("metric", ["dot", "cosine"])
def test_scores_and_baselines_match_reference(device, directed, metric):
    graph, train_graphs = (
        make_random_graph(50, 0.25, weighted=True, directed=directed).to(device),
        [],
    )
    matrix = torch.randn(50, 4)
    result = evaluate.retrieval(
        graph, lambda g: train_graphs.append(g) or matrix, k=5, metric=metric
    )
    full_adjacency, train_adjacency = (
        to_dense_adjacency(graph).numpy(),
        to_dense_adjacency(train_graphs[0]).numpy(),
    )
    assert ((train_adjacency == full_adjacency) | (train_adjacency == 0)).all() and (
        directed or (train_adjacency == train_adjacency.T).all()
    )
    self_loop_count = np.count_nonzero(full_adjacency.diagonal())
    assert graph.num_edges - train_graphs[0].num_edges == pytest.approx(
        0.15 * (graph.num_edges - self_loop_count), abs=1
    )
    points = torch.nn.functional.normalize(matrix) if metric == "cosine" else matrix
    expected = compute_reference_metrics(
        (points @ points.T).numpy(), full_adjacency, train_adjacency, 5
    )
    assert {key: result[key] for key in expected} == pytest.approx(expected)

    arcs = (train_adjacency > 0).astype(float)
    in_degrees, out_degrees, symmetric_arcs = (
        arcs.sum(0).clip(1),
        arcs.sum(1).clip(1),
        arcs + arcs.T if directed else arcs,
    )
    popularity = compute_reference_metrics(
        np.tile(arcs.sum(0), (50, 1)), full_adjacency, train_adjacency, 5
    )
    assert result.baselines["popularity"]["mrr"] == pytest.approx(popularity["mrr"])
    two_hop_scores = (
        symmetric_arcs
        / np.log1p(out_degrees + in_degrees if directed else out_degrees)
        @ symmetric_arcs
        + 1e-4 * in_degrees / in_degrees.max()
    )
    path_scores = (
        two_hop_scores,
        arcs / in_degrees**0.5 @ arcs.T / out_degrees @ arcs / in_degrees**0.4,
    )
    best = max(
        (compute_reference_metrics(p, full_adjacency, train_adjacency, 5) for p in path_scores),
        key=lambda scores: scores["recall"],
    )
    assert result.baselines["shared_neighbors"] == pytest.approx(best, abs=0.005)
    assert json.loads(json.dumps(result)) == result and "recall@5" in str(result).splitlines()[2]


def test_constant_vectors_score_at_chance():
    graph = nx.barabasi_albert_graph(600, 4, seed=0)
    assert evaluate.retrieval(graph, lambda g: torch.zeros(600, 3)).mrr == 0
    constant_result = evaluate.retrieval(graph, lambda g: torch.ones(600, 3))
    assert (
        constant_result.mrr < 0.005
        and constant_result.recall < constant_result.baselines["popularity"]["recall"] / 2
    )


def test_users_are_query_nodes_unless_among_is_set(device):
    rated = np.random.default_rng(0).random((30, 20)) < 0.3
    graph = make_graph_from_dense(
        np.block([[np.zeros((30, 30)), rated], [rated.T, np.zeros((20, 20))]])
    )
    graph = graph.replace(names=Names.from_types({"user": range(30), "item": range(20)})).to(device)
    task = RetrievalTask(graph, k=20)
    assert task.holdout.nodes.max() < 30 <= RetrievalTask(graph, among="user").holdout.nodes.min()
    assert task.score_baselines()["popularity"]["recall"] == 1
    assert len(RetrievalTask(graph, max_queries=4).holdout.nodes) == 4
    splits = [RetrievalTask(graph, seed=seed).train_graph.targets.tolist() for seed in (0, 1)]
    assert splits[0] == task.train_graph.targets.tolist() != splits[1]


def test_invalid_method_metric_or_graph_is_rejected():
    graph = graphemb.as_graph(nx.karate_club_graph())
    with pytest.raises(TypeError, match="seen the hidden"):
        evaluate.retrieval(graph, graphemb.nn.LINE(graph))
    with pytest.raises(ValueError, match="metric"):
        evaluate.retrieval(graph, "line", metric="l1")
    with pytest.raises(ValueError, match="needs an edge"):
        evaluate.retrieval(make_graph_from_dense(np.eye(3)), "line")
