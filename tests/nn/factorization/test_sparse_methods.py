"""ProNE, NetMF, FastRP, HOPE, GraRep and LLE against their dense formulas, in NumPy.

An SVD leaves signs and rotations free, so vectors are compared by their dot products.
"""

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import graphemb
from benchmarks.graphs import generate_power_law
from graphemb import nn
from graphemb.evaluate import node_classification
from tests.formulas import (
    apply_propagation,
    assert_same_products,
    compute_transition_matrix,
    factorize,
    normalize_rows,
)
from tests.support import (
    NO_PROGRESS,
    graph_strategy,
    load_public_graph,
    make_random_graph,
    to_dense_adjacency,
)

METHODS = [nn.ProNE, nn.NetMF, nn.FastRP, nn.HOPE, nn.GraRep, nn.LLE]
GRAPH_OPTIONS = [{}, {"weighted": True}, {"weighted": True, "directed": True}]
parametrize_graph_options = pytest.mark.parametrize("case", GRAPH_OPTIONS, ids=str)


def fit_matrix(cls, graph, dim, device="cpu", **settings):
    model = cls(graph, dim, **settings).fit(seed=0, device=device, **NO_PROGRESS)
    return model.vectors.matrix.astype(float)


def fill_sink_rows(W, Y):
    return np.where(W.any(1)[:, None], Y, compute_transition_matrix(W.T) @ Y)


@parametrize_graph_options
@pytest.mark.parametrize("filter_options", [{}, {"mu": 0.7, "theta": 2.0, "steps": 3}], ids=str)
def test_prone_matches_dense_formula(case, filter_options, device):
    graph = make_random_graph(40, 0.2, **case)
    W = to_dense_adjacency(graph).numpy()
    P = compute_transition_matrix(W)
    noise = P.sum(0) ** 0.75
    ratios = np.divide(P, noise / noise.sum(), out=np.ones_like(P), where=W > 0)
    start = normalize_rows(fill_sink_rows(W, normalize_rows(factorize(np.log(ratios), 6))))
    actual = fit_matrix(nn.ProNE, graph, 6, device, iterations=20, **filter_options)
    assert_same_products(actual, apply_propagation(W, start, **filter_options))


@pytest.mark.parametrize("weighted", [False, True])
def test_netmf_matches_dense_formula(weighted, device):
    graph = make_random_graph(40, 0.15, weighted=weighted)
    W = to_dense_adjacency(graph).numpy()
    total = sum(np.linalg.matrix_power(compute_transition_matrix(W), r) for r in (1, 2, 3))
    matrix = np.log(np.maximum(1, W.sum() / (2 * 3) * total / W.sum(1).clip(1e-300)))
    actual = fit_matrix(nn.NetMF, graph, 6, device, window=3, negative_ratio=2)
    assert_same_products(actual, normalize_rows(factorize(matrix, 6)))


@parametrize_graph_options
def test_fastrp_approaches_the_unprojected_sum(case, device):
    graph = make_random_graph(30, 0.2, **case)
    W = to_dense_adjacency(graph).numpy()
    W += np.diag(~W.any(1) * graph.rms_weight)
    powers = (
        np.linalg.matrix_power(compute_transition_matrix(W), k) * W.sum(1) ** -0.8 for k in (1, 3)
    )
    expected = sum(weight * normalize_rows(P) for weight, P in zip((0.4, 0.6), powers, strict=True))
    actual = fit_matrix(nn.FastRP, graph, 40_000, device, weights=[0.4, 0, 0.6], beta=-0.8)
    assert_same_products(actual, expected, 0.02)


@parametrize_graph_options
@pytest.mark.parametrize("proximity", ["default", "katz", "common-neighbors"])
def test_hope_matches_dense_formula(case, proximity, device):
    graph = make_random_graph(40, 0.2, **case)
    W = to_dense_adjacency(graph).numpy()
    beta = 0.5 / np.linalg.norm(W, 2) if proximity == "default" else 0.02
    matrix = np.linalg.inv(np.eye(40) - beta * W) - np.eye(40)
    options = {"default": {}, "katz": {"beta": beta}}.get(proximity, {"proximity": proximity})
    U, S, Vt = np.linalg.svd(W @ W if "proximity" in options else matrix)
    left, right = np.split(fit_matrix(nn.HOPE, graph, 8, device, iterations=20, **options), 2, 1)
    np.testing.assert_allclose(left @ right.T, U[:, :4] * S[:4] @ Vt[:4], atol=1e-3 * S[0])
    np.testing.assert_allclose(left.T @ left, np.diag(S[:4]), atol=3e-3 * S[0])


def test_hope_rejects_invalid_settings():
    graph = nx.complete_graph(5)
    for beta in (0.25, 0.3, 1e30):
        with pytest.raises(ValueError, match="lower beta"):
            nn.HOPE(graph, 4, beta).fit(**NO_PROGRESS)
    with pytest.raises(ValueError, match="even"):
        nn.HOPE(graph, 3)
    with pytest.raises(ValueError, match="beta does not apply"):
        nn.HOPE(graph, 4, 0.1, proximity="common-neighbors")


def iterate_grarep_steps(W, width, steps):
    for k in range(1, steps + 1):
        P = np.linalg.matrix_power(compute_transition_matrix(W), k)
        yield factorize(np.log(np.maximum(1, len(W) * P / P.sum(0).clip(1e-300))), width)


@parametrize_graph_options
@pytest.mark.parametrize("unit_steps", [False, True])
def test_grarep_matches_dense_formula(case, unit_steps, device):
    graph = make_random_graph(30, 0.15, **case)
    W = to_dense_adjacency(graph).numpy()
    parts = list(iterate_grarep_steps(W, 7, 3))
    expected = (
        np.hstack([*map(normalize_rows, parts)]) if unit_steps else normalize_rows(np.hstack(parts))
    )
    actual = fit_matrix(nn.GraRep, graph, 21, device, kstep=3, unit_steps=unit_steps)
    assert_same_products(actual, fill_sink_rows(W, expected))


def test_grarep_in_several_blocks_of_columns(monkeypatch):
    graph = graphemb.as_graph(nx.planted_partition_graph(3, 40, 0.4, 0.02, seed=0))
    monkeypatch.setattr("graphemb.nn.factorization.grarep._CHUNK_ENTRIES", 1)
    monkeypatch.setattr("graphemb.nn.factorization.grarep._MIN_CHUNK_COLUMNS", 25)
    expected = normalize_rows(
        np.hstack(list(iterate_grarep_steps(to_dense_adjacency(graph).numpy(), 3, 2)))
    )
    assert_same_products(fit_matrix(nn.GraRep, graph, 6, kstep=2), expected, 0.01)


def make_digraph_with_closed_components():
    graph = nx.gnm_random_graph(400, 1200, seed=0, directed=True)
    graph.add_edges_from([(0, 400), (400, 401), (401, 400), (402, 403), (403, 402)])
    graph.add_node(404)
    return graph


LLE_GRAPHS = {
    "small": lambda: make_random_graph(40, 0.1, weighted=True),
    "small and directed": lambda: make_random_graph(40, 0.05, directed=True),
    "hubs": lambda: generate_power_law(500, 2000, exponent=2.05)[0],
    "components": lambda: nx.gnm_random_graph(500, 400, seed=0),
    "ring": lambda: nx.cycle_graph(400),
    "directed": make_digraph_with_closed_components,
}


@pytest.mark.parametrize("case", LLE_GRAPHS)
def test_lle_matches_dense_svd(case, device):
    model = nn.LLE(LLE_GRAPHS[case](), 6, tolerance=1e-3).fit(seed=0, device=device, **NO_PROGRESS)
    W, Y = to_dense_adjacency(model.graph).numpy(), model.vectors.matrix.astype(float)
    non_isolated = W.any(0) | W.any(1)
    assert not Y[~non_isolated].any()
    L, Y = (
        (np.eye(len(W)) - compute_transition_matrix(W))[non_isolated][:, non_isolated],
        Y[non_isolated],
    )
    singular = np.linalg.svd(L, compute_uv=False)[::-1]
    expected = singular[singular > 1e-9][:6]
    np.testing.assert_allclose(model.singular_values.cpu(), expected, rtol=2e-3)
    np.testing.assert_allclose(Y.T @ Y, np.eye(6), atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(L @ Y, axis=0), expected, rtol=2e-3)


@settings(max_examples=25)
@given(graph_strategy(), st.sampled_from(METHODS[:-1]), st.sampled_from([4, 64]))
def test_vectors_are_finite_and_zero_without_edges(graph, cls, dim):
    graph = graphemb.as_graph(graph, directed=False) if cls is nn.NetMF else graph
    actual, W = fit_matrix(cls, graph, dim), to_dense_adjacency(graph).numpy()
    assert np.isfinite(actual).all() and not actual[~(W.any(0) | W.any(1))].any()


@pytest.mark.parametrize("cls", METHODS)
def test_sampled_solver_is_accurate_and_thread_count_invariant(cls, set_thread_count):
    graph, labels = generate_power_law(1500, 12_000, mixing=0.15)
    options = {"columns": 300} if "columns" in cls.declared else {}
    options |= {"rank": 64} if cls is nn.NetMF else {}
    runs = []
    for count in (1, 3):
        set_thread_count(count)
        runs.append(fit_matrix(cls, graph, 64, **options))
    assert np.array_equal(*runs)
    assert node_classification(runs[0], labels, splits=1).micro_f1 > 0.9


@pytest.mark.parametrize("cls", METHODS)
def test_autocast_does_not_change_result(cls, device):
    graph = make_random_graph(100, 0.1)
    expected = fit_matrix(cls, graph, 16, device)
    with torch.autocast(device.type):
        assert np.array_equal(fit_matrix(cls, graph, 16, device), expected)


@pytest.mark.parametrize(
    ("cls", "minimum"),
    [(nn.ProNE, 0.664), (nn.NetMF, 0.659), (nn.FastRP, 0.641), (nn.HOPE, 0.59), (nn.GraRep, 0.649)],
)
def test_scores_on_wiki(cls, minimum):
    graph, labels = load_public_graph("wiki")
    assert node_classification(cls(graph).fit(seed=0, **NO_PROGRESS), labels).micro_f1 > minimum
