"""Laplacian Eigenmaps and TADW against dense linear algebra."""

import networkx as nx
import numpy as np
import pytest
import scipy.linalg
import torch

import graphemb
from graphemb import nn
from graphemb.evaluate import node_classification
from tests.support import load_public_graph, make_random_graph, to_dense_adjacency

GRAPHS = {
    "two triangles and an isolated node": (
        lambda: nx.disjoint_union_all([nx.cycle_graph(3)] * 2 + [nx.empty_graph(1)]),
        2,
    ),
    "weighted": (lambda: make_random_graph(60, 0.1, weighted=True), 10),
    "large and weighted": (lambda: make_random_graph(1200, 0.006, weighted=True), 20),
    "path": (lambda: nx.path_graph(1500), 8),
    "ring": (lambda: nx.cycle_graph(1500), 40),
    "grid": (lambda: nx.grid_2d_graph(36, 36), 30),
    "star": (lambda: nx.star_graph(1300), 5),
    "tree": (lambda: nx.balanced_tree(2, 10), 16),
    "equal components": (lambda: nx.disjoint_union_all([nx.path_graph(4)] * 400), 12),
    "single edges": (lambda: nx.disjoint_union_all([nx.path_graph(2)] * 600), 3),
    "many components": (lambda: nx.gnm_random_graph(1800, 1100, seed=0), 32),
    "dense core with a tail": (lambda: nx.lollipop_graph(200, 1000), 6),
}


@pytest.mark.parametrize("case", GRAPHS)
def test_eigenmaps_solve_generalized_eigenproblem(case, device):
    make_graph, dim = GRAPHS[case]
    model = nn.LaplacianEigenmaps(make_graph(), dim).fit(device=device)
    W, Y = to_dense_adjacency(model.graph).numpy(), model.vectors.matrix.astype(float)
    non_isolated = W.any(1)
    assert not Y[~non_isolated].any()
    W, Y = W[non_isolated][:, non_isolated], Y[non_isolated]
    D = np.diag(W.sum(1))
    spectrum = scipy.linalg.eigh(D - W, D, eigvals_only=True)
    values = model.eigenvalues.cpu().numpy()
    np.testing.assert_allclose(values, spectrum[spectrum > 1e-11][:dim], rtol=2e-3)
    np.testing.assert_allclose(Y.T @ D @ Y, np.eye(dim), atol=1e-4)
    residuals = ((D - W) @ Y - D @ Y * values) / np.sqrt(W.sum(1))[:, None]
    assert np.linalg.norm(residuals, axis=0).max() < 2e-5


def test_eigenmaps_of_path_match_scipy_eigh():
    model = nn.LaplacianEigenmaps(nx.path_graph(1100), 5).fit()
    W = to_dense_adjacency(model.graph).numpy()
    expected = scipy.linalg.eigh(np.diag(W.sum(1)) - W, np.diag(W.sum(1)))[1][:, 1:6]
    actual = model.vectors.matrix
    np.testing.assert_allclose(
        actual * np.sign(actual[0]), expected * np.sign(expected[0]), atol=1e-4
    )


@pytest.mark.slow
def test_eigenmaps_of_a_long_ring_have_the_known_spectrum():
    node_count = 200_000
    model = nn.LaplacianEigenmaps([range(node_count), np.roll(range(node_count), 1)], 6).fit()
    expected = 1 - np.cos(2 * np.pi * np.arange(1, 4).repeat(2) / node_count)
    np.testing.assert_allclose(model.eigenvalues.cpu(), expected, rtol=1e-3)


@pytest.mark.parametrize("case", [{}, {"weighted": True, "directed": True}], ids=str)
def test_tadw_converges_to_stationary_point(case, device):
    graph = make_random_graph(30, 0.15, **case)
    model = nn.TADW(graph, 6, 0.1, feature_dim=4, iterations=300).fit(device=device).cpu()
    W, T = to_dense_adjacency(graph), model.T.double()
    P = W / W.sum(1, keepdim=True).clamp(min=1e-30)
    U, H = (factor.double().requires_grad_() for factor in (model.U, model.H))
    loss = ((P + P @ P) / 2 - U.T @ H @ T.T).square().sum() + 0.05 * (
        U.square().sum() + H.square().sum()
    )
    assert all(gradient.abs().max() < 1e-4 for gradient in torch.autograd.grad(loss, [U, H]))
    assert loss < ((P + P @ P) / 2).square().sum() - 0.1
    singular = torch.linalg.svd(graph.features.double(), full_matrices=False).U[:, :4]
    torch.testing.assert_close((singular.T @ T).abs(), torch.eye(4).double(), atol=1e-4, rtol=0)


def test_tadw_rejects_missing_features_and_odd_dim():
    with pytest.raises(ValueError, match="--feature-file"):
        nn.TADW(graphemb.as_graph(nx.path_graph(4)))
    with pytest.raises(ValueError, match="even"):
        nn.TADW(make_random_graph(5, 0.5), dim=3)


def test_tadw_on_cora():
    graph, labels = load_public_graph("cora")
    assert node_classification(nn.TADW(graph, 160).fit(seed=0), labels, 0.1).micro_f1 > 0.79
