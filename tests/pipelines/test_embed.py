"""`embed` on each kind of graph that it adapts to, and `propagate`."""

import logging

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from benchmarks import graphs
from graphemb.cli import main
from graphemb.evaluate import node_classification
from tests.formulas import apply_propagation, assert_same_products
from tests.support import (
    get_data_path,
    graph_strategy,
    load_public_graph,
    make_planted_partition,
    make_random_graph,
    to_dense_adjacency,
)


def compute_micro_f1(graph, labels, ratio=0.5, **options):
    return node_classification(graphemb.embed(graph, seed=0, **options), labels, ratio).micro_f1


def make_block_model(probabilities, nodes, directed=False):
    labels = np.arange(nodes) % len(probabilities)
    arcs = np.random.default_rng(0).random((nodes, nodes)) < probabilities[labels][:, labels]
    return graphemb.as_graph(
        sp.csr_array(arcs if directed else np.triu(arcs, 1)), directed=directed
    ), labels


def test_weak_communities_are_recovered(device):
    assert compute_micro_f1(*make_block_model(0.08 + 0.04 * np.eye(5), 2000), device=device) > 0.76


def test_heterophilous_classes_are_recovered(device):
    graph, labels = make_block_model(0.03 * (1 - np.eye(3)), 600)
    assert compute_micro_f1(graph, labels, dim=32, device=device) > 0.95
    assert "roles" in graphemb.embed(graph, 32).recipe
    assert "roles" not in graphemb.embed(make_planted_partition()[0], 32).recipe


def test_classes_are_recovered_from_edge_direction(device):
    probabilities = 0.02 + 0.02 * (np.roll(np.eye(3), 1, 1) - np.roll(np.eye(3), -1, 1))
    assert (
        compute_micro_f1(
            *make_block_model(probabilities, 600, directed=True), dim=32, device=device
        )
        > 0.9
    )


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_classes_are_recovered_from_edge_weights(scale, device):
    labels = np.arange(200) % 4
    weights = np.random.default_rng(0).exponential(1 + (labels[:, None] == labels))
    graph = graphemb.as_graph(sp.csr_array(scale * np.triu(weights, 1)), directed=False)
    assert compute_micro_f1(graph, labels, dim=16, device=device) > 0.9


def test_weight_exponent_adapts_to_informative_and_noisy_weights(device):
    graph, labels = graphs.load_graph("by-weight")
    assert compute_micro_f1(graph, labels, dim=32, device=device) > 0.85
    graph, labels = graphs.load_graph("planted-small")
    edges = sp.triu(graph.to_scipy())
    edges.data = np.random.default_rng(0).lognormal(0, 3, edges.nnz)
    assert (
        compute_micro_f1(graphemb.as_graph(edges, directed=False), labels, dim=32, device=device)
        > 0.8
    )


@pytest.mark.parametrize("sparse", [False, True])
def test_classes_are_recovered_from_small_scale_feature(sparse, device):
    graph, generator = make_random_graph(300, 0.03), np.random.default_rng(0)
    size = generator.uniform(1, 3, 300)
    columns = [1e-6 * size, generator.normal(1e9, 1e6, 300), np.ones(300), np.zeros(300)]
    features = torch.tensor(np.stack(columns, 1))
    graph = graph.replace(features=features.to_sparse() if sparse else features)
    assert compute_micro_f1(graph, size > 2, dim=16, device=device) > 0.9


@pytest.mark.parametrize(("count", "size"), [(30, 3), (400, 4)])
def test_components_are_separated_when_count_exceeds_dim(count, size):
    vectors = graphemb.embed(nx.disjoint_union_all([nx.complete_graph(size)] * count), 32, seed=0)
    nearest = (vectors.tensor @ vectors.tensor.T).cpu().fill_diagonal_(-1).argmax(1)
    assert torch.equal(nearest // size, torch.arange(count * size) // size)


@given(
    graph_strategy(), st.sampled_from([1, 5, 128]), st.sampled_from(["fast", "best"]), st.booleans()
)
def test_any_graph_gives_finite_vectors(graph, dim, effort, has_features):
    graph = graph if has_features else graph.replace(features=None)
    vectors, W = (
        graphemb.embed(graph, dim, effort=effort, seed=0),
        to_dense_adjacency(graph).numpy(),
    )
    assert vectors.names == graph.names and vectors.dim == dim
    assert np.isfinite(vectors.matrix).all()
    if not has_features:
        assert not vectors.matrix[~(W.any(0) | W.any(1))].any()


@pytest.mark.parametrize("edges", [[(0, 1)], [(0, 1), (1, 2), (2, 0)], [(0, 0), (1, 1)]])
def test_a_node_with_an_edge_has_a_vector(edges, device):
    vectors = graphemb.embed(nx.Graph(edges), device=device)
    assert vectors.tensor.device == device
    np.testing.assert_allclose(np.linalg.norm(vectors.matrix, axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("effort", ["fast", "best"])
def test_seeded_result_is_independent_of_global_state(effort, set_thread_count):
    edges = graphs.generate_power_law(3000, 15_000, mixing=0.9)[0].to_edge_index()[:, ::2]
    graph = graphemb.as_graph(
        edges, torch.rand(edges.shape[1]), 3000, True, features=torch.randn(3000, 40)
    )
    state, expected = torch.get_rng_state(), graphemb.embed(graph, 32, effort=effort, seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    set_thread_count(3)
    with torch.autocast("cpu"), torch.inference_mode():
        assert graphemb.embed(graph, 32, effort=effort, seed=1) == expected
    assert graphemb.embed(graph, 32, effort=effort, seed=2) != expected


@pytest.mark.parametrize("purpose", ["classify", "links"])
def test_embed_reads_path_and_logs_recipe(purpose, tmp_path, caplog):
    nx.write_edgelist(nx.karate_club_graph(), tmp_path / "edges.txt", data=False)
    with caplog.at_level(logging.INFO, "graphemb"):
        vectors = graphemb.embed(tmp_path / "edges.txt", 8, purpose, seed=0)
    assert len(vectors) == 34 and vectors.recipe in caplog.text
    assert ("communities" in vectors.recipe) == (purpose == "classify")
    files = f"--input={tmp_path}/edges.txt", f"--output={tmp_path}/v.npz"
    assert not main(
        ["embed", *files, "--method=auto", "--dim=8", "--seed=0", f"--purpose={purpose}"]
    )
    assert graphemb.read_embedding(tmp_path / "v.npz") == vectors


@pytest.mark.parametrize(
    "invalid_options", [{"dim": 0}, {"dim": 2.5}, {"purpose": "fun"}, {"effort": ["best"]}]
)
def test_invalid_option_is_rejected_before_reading(invalid_options):
    with pytest.raises((ValueError, TypeError), match=next(iter(invalid_options))):
        graphemb.embed("missing.txt", **invalid_options)


def test_insufficient_memory_raises_before_computation():
    with pytest.raises(MemoryError, match="lower dim"):
        graphemb.embed([range(400_000), range(1, 400_001)], 2**16)


@pytest.mark.parametrize(
    ("name", "ratio", "minimum"), [("wiki", 0.5, 0.67), ("lastfm", 0.5, 0.86), ("cora", 0.1, 0.81)]
)
def test_scores_on_public_graphs(name, ratio, minimum):
    assert compute_micro_f1(*load_public_graph(name), ratio) > minimum


def test_scores_on_directed_typed_and_weighted_graphs():
    get_data_path("acm")
    assert compute_micro_f1(*graphs.load_acm(), 0.2) > 0.81
    cora = graphemb.read_graph(get_data_path("cora/cora.edgelist"), directed=True)
    assert compute_micro_f1(cora, get_data_path("cora/cora.labels")) > 0.8
    assert compute_micro_f1(get_data_path("pos/POS.mat"), get_data_path("pos/POS.mat")) > 0.574


@pytest.mark.parametrize("directed", [False, True])
def test_propagate_joins_by_name_and_follows_its_formula(directed, device):
    graph, Y = (
        make_random_graph(30, 0.15, weighted=True, directed=directed),
        np.random.default_rng(0).normal(size=(30, 5)),
    )
    given = graphemb.Embedding(
        [*reversed(graph.names), "unknown"], 1e25 * np.vstack([Y[::-1], Y[0]])
    )
    actual = graphemb.propagate(graph.to(device), given)
    assert actual.names == graph.names
    assert_same_products(actual.matrix, apply_propagation(to_dense_adjacency(graph).numpy(), Y))
    with pytest.raises(ValueError, match="no vector"):
        graphemb.propagate(graph, {"0": [1.0]})
