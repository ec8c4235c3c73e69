"""`embed` and `propagate` beside other components, with outliers, and on degenerate shapes."""

from functools import cache

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch

import graphemb
from benchmarks import graphs
from graphemb.evaluate import node_classification
from graphemb.nn.auto import component_views
from tests.support import get_data_path, load_public_graph

PURPOSES = ["classify", "links"]


@cache
def make_groups(group_count=10, group_size=300, seed=0):
    """A planted partition with 4 neighbors inside and 1 outside on average, and its labels."""
    node_count = group_count * group_size
    probabilities = 4 / (group_size - 1), 1 / (node_count - group_size)
    graph = nx.planted_partition_graph(group_count, group_size, *probabilities, seed=seed)
    return nx.to_scipy_sparse_array(graph, range(node_count)), np.arange(node_count) // group_size


def make_union(*components):
    matrices = [nx.to_scipy_sparse_array(c) if isinstance(c, nx.Graph) else c for c in components]
    return graphemb.as_graph(sp.block_diag([sp.csr_array(m) for m in matrices], "csr", bool))


def compute_f1(vectors, labels):
    """Micro-F1 on the first len(labels) nodes, with a tenth labeled."""
    return node_classification(vectors.tensor[: len(labels)], labels, 0.1, splits=2).micro_f1


def find_nearest_rows(vectors):
    rows = torch.nn.functional.normalize(vectors.tensor.cpu().double())
    return (rows @ rows.T).fill_diagonal_(-2).argmax(1)


@cache
def compute_clean_f1(purpose):
    matrix, labels = make_groups()
    return compute_f1(graphemb.embed(matrix, purpose=purpose, seed=0, device="cpu"), labels)


OTHER_COMPONENTS = {
    "cliques": lambda: [1 - np.eye(3 + index % 17) for index in range(500)],
    "large cliques": lambda: [1 - np.eye(60)] * 30,
    "stars": lambda: [nx.star_graph(20)] * 200,
    "bicliques": lambda: [nx.complete_bipartite_graph(5, 9)] * 200,
    "larger grid": lambda: [nx.grid_2d_graph(60, 60)],
}


@pytest.mark.parametrize("purpose", PURPOSES)
@pytest.mark.parametrize("case", OTHER_COMPONENTS)
def test_other_components_do_not_lower_the_score(case, purpose, device):
    matrix, labels = make_groups()
    graph = make_union(matrix, *OTHER_COMPONENTS[case]())
    vectors = graphemb.embed(graph, purpose=purpose, seed=0, device=device)
    assert compute_f1(vectors, labels) > compute_clean_f1(purpose) - 0.02 > 0.85


def test_directed_cliques_do_not_degrade_direction_view(device):
    labels = np.arange(600) % 3
    probabilities = 0.02 + 0.02 * (np.roll(np.eye(3), 1, 1) - np.roll(np.eye(3), -1, 1))
    arcs = np.random.default_rng(0).random((600, 600)) < probabilities[labels][:, labels]
    graph = make_union(arcs, *[1 - np.eye(30)] * 20)
    assert graph.directed
    assert compute_f1(graphemb.embed(graph, 32, seed=0, device=device), labels) > 0.85


@pytest.mark.parametrize("effort", ["fast", "best"])
def test_groups_of_several_large_components_are_separable(effort, device):
    parts = [make_groups(4, size, seed=size) for size in (200, 150, 100)]
    labels = np.concatenate([labels + 4 * index for index, (_, labels) in enumerate(parts)])
    graph = make_union(*(matrix for matrix, _ in parts))
    assert (
        compute_f1(graphemb.embed(graph, 64, effort=effort, seed=0, device=device), labels) > 0.87
    )


def test_small_components_are_rarely_recommended_to_the_large_one(device):
    graph = make_union(make_groups()[0], *OTHER_COMPONENTS["stars"]())
    vectors = graphemb.embed(graph, purpose="links", seed=0, device=device)
    table = graphemb.recommend(vectors, graph, graph.names[:300], device=device)
    assert (graph.names.find(table["neighbor"].to_pylist()) >= 3000).mean() < 0.01


@pytest.mark.parametrize("purpose", PURPOSES)
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("dim", [16, 128])
def test_nearest_node_of_a_disjoint_edge_is_its_neighbor(purpose, directed, dim, device):
    graph = graphemb.as_graph(np.arange(2000).reshape(-1, 2).T, directed=directed)
    vectors = graphemb.embed(graph, dim, purpose, seed=0, device=device)
    assert find_nearest_rows(vectors).equal(torch.arange(2000) ^ 1)


def test_nearest_node_in_acm_pairs_is_the_neighbor():
    graph = graphemb.read_graph(get_data_path("acm/pa.txt"), types=("paper", "author"))
    leaves = (graph.degrees == 1).nonzero()[:, 0]
    neighbors = graph.targets[graph.offsets[leaves]].long()
    is_pair = graph.degrees[neighbors] == 1
    rows = graphemb.embed(graph, seed=0, device="cpu").tensor
    assert is_pair.sum() > 50
    assert (
        (rows[leaves[is_pair]] @ rows.T).topk(2).indices.eq(neighbors[is_pair, None]).any(1).all()
    )


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(("row_count", "value"), [(1, -9999), (1, 1e30), (30, -9999)])
def test_outlying_feature_rows_do_not_erase_the_features(row_count, value, is_sparse, device):
    graph, labels = graphemb.as_graph(nx.gnm_random_graph(1000, 3000, seed=0)), np.arange(1000) % 5
    features = torch.randn(5, 20)[labels] + torch.randn(1000, 20)

    def score_features():
        attributed_graph = graph.replace(features=features.to_sparse() if is_sparse else features)
        return compute_f1(graphemb.embed(attributed_graph, 32, seed=0, device=device), labels)

    clean_f1 = score_features()
    features[:row_count] = value
    assert score_features() > clean_f1 - 0.05 > 0.6


def test_outlying_row_does_not_erase_word_indicators():
    graph, labels = load_public_graph("cora")
    features = graph.features.to_dense().clone()
    features[5] = -9999
    vectors = graphemb.embed(graph.replace(features=features), seed=0)
    assert node_classification(vectors, labels, 0.1).micro_f1 > 0.81


@pytest.mark.parametrize("weight", [1e5, 1e30])
@pytest.mark.parametrize("purpose", [*PURPOSES, "propagate"])
def test_one_huge_weight_does_not_lower_the_score(purpose, weight, device):
    matrix, labels = make_groups()
    edges = sp.triu(matrix).astype(float)
    edges.data[100] = weight
    graph = graphemb.as_graph(edges, directed=False).to(device)
    if purpose == "propagate":
        vectors = graphemb.propagate(graph, torch.eye(10)[labels] + 0.5 * torch.randn(3000, 10))
        assert compute_f1(vectors, labels) > 0.8
    else:
        vectors = graphemb.embed(graph, purpose=purpose, seed=0, device=device)
        assert compute_f1(vectors, labels) > compute_clean_f1(purpose) - 0.02


def compute_vectors(graph, purpose):
    if purpose == "propagate":
        return graphemb.propagate(graph, torch.randn(graph.num_nodes, 32))
    return graphemb.embed(graph, 32, purpose, seed=0, device=graph.device)


@pytest.mark.parametrize("purpose", [*PURPOSES, "propagate"])
@pytest.mark.parametrize("is_outward", [False, True])
def test_every_node_of_a_directed_star_has_a_vector(purpose, is_outward, device):
    arcs = np.stack([np.zeros(600, int), np.arange(1, 601)])
    graph = graphemb.as_graph(arcs if is_outward else arcs[::-1], directed=True).to(device)
    rows = compute_vectors(graph, purpose).tensor
    assert rows.isfinite().all() and rows.norm(dim=1).min() > 0.5
    assert (rows[1:] - rows[0]).norm(dim=1).min() > 0.01


@pytest.mark.parametrize("purpose", [*PURPOSES, "propagate"])
def test_nearest_nodes_on_a_long_cycle_are_close(purpose, device):
    vectors = compute_vectors(graphemb.as_graph(nx.cycle_graph(2000)).to(device), purpose)
    steps = (find_nearest_rows(vectors) - torch.arange(2000)) % 2000
    assert (steps.minimum(2000 - steps) <= 2).float().mean() > 0.98


@pytest.mark.parametrize("name", ["planted-hubs", "faint", "sparse", "opposed"])
def test_bfloat16_filters_keep_the_score(name, monkeypatch, device):
    graph, labels = graphs.load_graph(name)
    scores = []
    for min_rows in (graph.num_nodes + 1, 0):
        monkeypatch.setattr(component_views, "MIN_BFLOAT16_ROWS", min_rows)
        scores.append(compute_f1(graphemb.embed(graph, 64, seed=0, device=device), labels))
    assert scores[1] == pytest.approx(scores[0], abs=0.01)


@pytest.mark.parametrize("purpose", PURPOSES)
def test_large_disconnected_graph_is_thread_count_invariant(purpose, set_thread_count):
    arcs = np.random.default_rng(0).integers(40_000, size=(2, 50_000))
    results = []
    for count in (1, 3):
        set_thread_count(count)
        results.append(graphemb.embed(arcs, 8, purpose, seed=0, device="cpu").tensor)
    torch.testing.assert_close(*results, rtol=0, atol=0 if purpose == "classify" else 1e-3)


def test_purpose_and_halves_are_recorded():
    graph = graphemb.as_graph(nx.karate_club_graph())
    for purpose in PURPOSES:
        vectors = graphemb.embed(graph, 8, purpose)
        assert (vectors.purpose, vectors.halves) == (purpose, False)
    supervised = graphemb.Embedding(
        graph.names, vectors.tensor, is_supervised=True, training_names=graph.names
    )
    smoothed = graphemb.propagate(graph, supervised)
    assert smoothed.purpose == "classify" and smoothed.is_supervised
    assert smoothed.training_names == graph.names
