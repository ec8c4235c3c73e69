import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from scipy.optimize import isotonic_regression

import graphemb
from graphemb import Embedding, evaluate, read_embedding, recommend
from graphemb.data.halves import has_asymmetry_sentinel
from graphemb.data.names import Names
from graphemb.nn.auto.link_directions import _fit_isotonic_regression
from tests.support import (
    graph_strategy,
    load_public_graph,
    make_graph_from_dense,
    make_planted_partition,
    to_dense_adjacency,
)


def embed_for_links(graph, dim=32, **options):
    return graphemb.embed(graph, dim, "links", seed=0, device=graph.device, **options)


def make_cyclic_block_model(directed, groups=9, size=40):
    """Return a graph whose blocks connect only to the next block, and each node's block."""
    group = np.arange(groups * size) % groups
    probability = np.where((group[:, None] + 1) % groups == group, 0.3, 0)
    arcs = np.random.default_rng(0).random(probability.shape) < probability
    return make_graph_from_dense(arcs if directed else arcs | arcs.T, directed), group


def make_rating_graph(typed=True):
    """Return a user-item graph with rank-3 preferences and log-normal item popularity."""
    generator = np.random.default_rng(0)
    odds = np.exp(
        generator.normal(size=(400, 3)) @ generator.normal(size=(3, 300))
        + generator.normal(size=300)
    )
    rated = generator.random(odds.shape) < 40 * odds / odds.sum(1, keepdims=True)
    graph = make_graph_from_dense(
        np.block([[np.zeros((400, 400)), rated], [rated.T, np.zeros((300, 300))]])
    )
    names = Names.from_types({"user": range(400), "item": range(300)})
    return graph.replace(names=names) if typed else graph


@given(graph_strategy())
@settings(max_examples=25)
def test_recommendations_are_top_dot_products_among_non_neighbors(device, graph):
    graph, adjacency = graph.replace(features=None), to_dense_adjacency(graph) > 0
    matrix = torch.randn(graph.num_nodes, 3)
    matrix[::7] = 0
    valid_mask = (adjacency.any(0) | adjacency.any(1)) & matrix.any(1)
    candidate_mask = ~adjacency.fill_diagonal_(True) & valid_mask & valid_mask[:, None]
    best = (matrix @ matrix.T).masked_fill(~candidate_mask, -torch.inf).topk(min(4, len(matrix)))
    nodes, ranks = best.values.isfinite().nonzero().T
    table = recommend(matrix, graph, k=4, device=device).to_pydict()
    assert list(table) == ["node", "neighbor", "rank", "score"]
    assert (table["node"], table["rank"]) == (nodes.tolist(), (ranks + 1).tolist())
    assert table["neighbor"] == best.indices[nodes, ranks].tolist()
    assert table["score"] == pytest.approx(best.values[nodes, ranks].tolist(), abs=1e-5)


@pytest.mark.parametrize("typed", [True, False])
def test_bipartite_candidates_have_opposite_type(device, typed):
    graph = make_rating_graph(typed).to(device)
    vectors, names = Embedding(graph.names, torch.rand(700, 4)), graph.names

    def get_candidate_indices(row, **options):
        table = recommend(vectors, graph, [names[row]], k=999, device=device, **options)
        return names.find(table["neighbor"].to_pylist())

    assert get_candidate_indices(0).min() >= 400 > get_candidate_indices(400).max()
    assert len(get_candidate_indices(0)) == (graph.degrees[400:] > 0).sum() - graph.degrees[0]
    assert sorted(get_candidate_indices(0, among=[names[0], names[2], names[1], names[2]])) == [
        1,
        2,
    ]
    assert len(get_candidate_indices(0, among=[])) == 0
    if typed:
        assert sorted(get_candidate_indices(0, among="user")) == list(range(1, 400))


def test_vectors_are_joined_to_the_graph_by_name():
    graph = graphemb.as_graph(nx.path_graph("abcde"))
    vectors = Embedding("zdcba", [[9], [3], [2], [1], [1]])
    with pytest.warns(UserWarning, match="1 nodes have no vector.*'e'"):
        assert recommend(vectors, graph, ["a", "e"])["neighbor"].to_pylist() == ["d", "c"]
    with pytest.raises(ValueError, match="no node has a vector"):
        recommend(Embedding("z", [[1]]), graph)
    with pytest.raises(KeyError, match="did you mean 'a'"):
        recommend(vectors, graph, ["A"])
    with pytest.raises(ValueError, match="k must be"):
        recommend(vectors, graph, k=0)


@pytest.mark.parametrize(("directed", "suffix"), [(True, "txt"), (True, "csv"), (False, "parquet")])
def test_saved_asymmetric_embedding_recommends_on_heterophilous_graph(
    device, tmp_path, directed, suffix
):
    graph, group = make_cyclic_block_model(directed)
    embed_for_links(graph.to(device), 33).save(tmp_path / f"v.{suffix}")
    table = recommend(read_embedding(tmp_path / f"v.{suffix}"), graph, device=device)
    steps = (group[table["neighbor"]] - group[table["node"]]) % 9
    assert len(table) == 3600 and np.isin(steps, [1] if directed else [1, 8]).mean() > 0.98


def test_link_vectors_beat_both_baselines_on_ratings(device):
    embeddings = []
    result = evaluate.retrieval(
        make_rating_graph().to(device),
        lambda g: embeddings.append(embed_for_links(g, 128)) or embeddings[0],
    )
    assert "denoised" in embeddings[0].recipe and not has_asymmetry_sentinel(embeddings[0].tensor)
    assert result.recall > 1.03 * result.baselines["shared_neighbors"]["recall"]
    assert result.recall > 2 * result.baselines["popularity"]["recall"]


@pytest.mark.parametrize("effort", ["fast", "best"])
def test_popularity_bias_requires_preferential_attachment(device, effort):
    def compute_hub_score_margin(graph):
        graph = graphemb.as_graph(graph).to(device)
        vectors = embed_for_links(graph, effort=effort).tensor
        mean_scores = (vectors @ vectors.mean(0)).cpu()
        return float(
            mean_scores[graph.degrees.topk(20).indices.cpu()].mean() - mean_scores.median()
        )

    assert compute_hub_score_margin(nx.barabasi_albert_graph(800, 8, seed=0)) > 0.15
    assert compute_hub_score_margin(nx.random_geometric_graph(1500, 0.06, seed=0)) < 0.03


@pytest.mark.parametrize(("name", "minimum"), [("wiki", 0.502), ("ppi", 0.206)])
def test_recall_on_public_graphs(device, name, minimum):
    graph = load_public_graph(name)[0].to(device)
    recalls = [
        evaluate.retrieval(graph, lambda g: embed_for_links(g, 128), seed=seed).recall
        for seed in (0, 1)
    ]
    assert np.mean(recalls) > minimum


@given(graph_strategy())
@settings(max_examples=25)
def test_vectors_are_finite_and_zero_for_isolated_nodes(device, graph):
    vectors, adjacency = (
        embed_for_links(graph.to(device), 5).tensor.cpu(),
        to_dense_adjacency(graph) > 0,
    )
    assert vectors.shape == (graph.num_nodes, 5) and vectors.isfinite().all()
    assert vectors.any(1).equal(adjacency.any(0) | adjacency.any(1))


def test_seeded_vectors_are_invariant_to_weight_scale(device):
    graph = make_planted_partition()[0].to(device)
    graph = graph.replace(weights=graph.to_edge_index().sum(0) % 9 + 1)
    vectors = embed_for_links(graph)
    assert (
        embed_for_links(graph)
        == vectors
        != graphemb.embed(graph, 32, "links", seed=1, device=device)
    )
    for scale in (1e-30, 1e30):
        scaled = embed_for_links(graph.replace(weights=graph.weights * scale))
        torch.testing.assert_close(scaled.tensor, vectors.tensor, atol=1e-2, rtol=0)
    assert not np.allclose(
        embed_for_links(graph.replace(weights=None)).matrix, vectors.matrix, atol=1e-2
    )


def test_default_dtype_and_inference_mode_do_not_change_result():
    graph = make_cyclic_block_model(True)[0]
    expected = recommend(embed_for_links(graph), graph, device="cpu")
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            assert recommend(embed_for_links(graph), graph, device="cpu") == expected
            assert evaluate.retrieval(graph, embed_for_links).recall > 0.2
    finally:
        torch.set_default_dtype(torch.float32)


def test_gains_are_fitted_by_isotonic_regression():
    values = torch.randn(40, dtype=torch.float64) - torch.arange(40) / 10
    expected = isotonic_regression(values.numpy(), increasing=False).x
    np.testing.assert_allclose(_fit_isotonic_regression(values), expected, atol=1e-12)


def test_hope_embedding_stays_asymmetric_after_alignment():
    graph = graphemb.as_graph(nx.gnp_random_graph(30, 0.2, seed=0, directed=True))
    model = graphemb.nn.HOPE(graph, dim=8).fit(progress=False)
    expected = graphemb.recommend(model().detach(), graph, k=3, halves=True)["score"].to_numpy()
    other = graphemb.Embedding(graph.names, torch.randn(30, 8))
    for vectors in model.vectors, model.vectors.to("cpu").align(other):
        scores = graphemb.recommend(vectors, graph, k=3)["score"].to_numpy()
        assert scores == pytest.approx(expected, abs=1e-5)
