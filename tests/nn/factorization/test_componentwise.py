"""Small components are kept out of the factorization, and get diffused vectors."""

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from scipy.sparse.csgraph import connected_components

import graphemb
from graphemb import nn
from graphemb.evaluate import node_classification
from graphemb.linalg.components import Components, select_nodes
from tests.fake_cuda import fake_cuda_device
from tests.formulas import normalize_rows
from tests.support import NO_PROGRESS, graph_strategy, to_dense_adjacency

FACTORIZATIONS = [nn.ProNE, nn.NetMF, nn.FastRP, nn.HOPE, nn.GraRep]


def fit_matrix(cls, graph, dim, device="cpu"):
    return cls(graph, dim).fit(seed=0, device=device, **NO_PROGRESS).vectors.matrix.astype(float)


def build_groups(group_count, size):
    p_in, p_out = 4 / (size - 1), 1 / (size * (group_count - 1))
    return nx.planted_partition_graph(group_count, size, p_in, p_out, seed=0)


@given(graph_strategy())
def test_components_and_their_submatrices_match_scipy(graph):
    _, expected = connected_components(graph.to_scipy(), connection="weak")
    labels, sizes = Components.from_rows(graph.adjacency)
    assert labels.tolist() == expected.tolist() and sizes.tolist() == np.bincount(expected).tolist()
    mask = labels % 2 == 0
    submatrix = select_nodes(graph.adjacency, mask).double().to_dense(int(mask.sum()))
    assert torch.equal(submatrix, to_dense_adjacency(graph)[mask][:, mask])


@pytest.mark.parametrize("cls", FACTORIZATIONS)
def test_small_components_do_not_change_largest_component(cls, device):
    main = build_groups(4, 100)
    others = [nx.complete_graph(size) for size in [1, 2, 4, 19] * 25]
    expected = fit_matrix(cls, main, 16, device)
    actual = fit_matrix(cls, nx.disjoint_union_all([main, *others]), 16, device)
    rows = sorted(max(nx.connected_components(main), key=len))
    np.testing.assert_allclose(actual[rows], expected[rows], atol=1e-5)


def test_netmf_accuracy_with_2000_extra_cliques(device):
    graph = nx.disjoint_union_all([build_groups(10, 300), *[nx.complete_graph(4)] * 2000])
    vectors = fit_matrix(nn.NetMF, graph, 128, device)[:3000]
    assert node_classification(vectors, np.arange(3000) // 300, 0.1, splits=1).micro_f1 > 0.89


@pytest.mark.parametrize("cls", FACTORIZATIONS)
def test_the_nearest_node_in_disjoint_edges_is_the_neighbor(cls, device):
    edges = np.arange(2000).reshape(-1, 2).T
    vectors = normalize_rows(fit_matrix(cls, edges, 16, device))
    cosines = vectors @ vectors.T - 2 * np.eye(2000)
    assert (cosines.argmax(1) == np.arange(2000) ^ 1).all()


def test_hope_keeps_the_direction_of_disjoint_arcs(device):
    graph = graphemb.as_graph(np.arange(600).reshape(-1, 2).T, directed=True)
    sources, targets = np.split(fit_matrix(nn.HOPE, graph, 64, device), 2, 1)
    scores = sources @ targets.T
    assert (scores[::2].argmax(1) == np.arange(1, 600, 2)).all() and not scores[1::2].any()


def test_diffused_vectors_keep_the_communities_of_a_small_component():
    graph = nx.disjoint_union(build_groups(4, 100), nx.random_regular_graph(3, 3200, seed=0))
    vectors = fit_matrix(nn.ProNE, graph, 64)[:400]
    assert node_classification(vectors, np.arange(400) // 100, 0.2, splits=2).micro_f1 > 0.85


@pytest.mark.parametrize("cls", [nn.LLE, nn.LaplacianEigenmaps])
def test_path_components_are_excluded_from_eigenproblem(cls, device):
    main = nx.planted_partition_graph(4, 75, 0.12, 0.006, seed=0)
    graph = nx.disjoint_union_all([main, *[nx.path_graph(30)] * 20])
    expected, actual = fit_matrix(cls, main, 8, device), fit_matrix(cls, graph, 8, device)[:300]
    np.testing.assert_allclose(
        actual @ actual.T, expected @ expected.T, atol=0.02 * expected.max() ** 2
    )


@pytest.mark.parametrize("dim", [64, 128])
def test_lle_on_a_cycle_has_the_known_spectrum(dim, device):
    model = nn.LLE(nx.cycle_graph(1000), dim).fit(seed=0, device=device, **NO_PROGRESS)
    expected = 1 - np.cos(2 * np.pi * np.arange(1, dim // 2 + 1).repeat(2) / 1000)
    # The tolerance applies to the squares, which are the eigenvalues.
    squares = model.singular_values.cpu().square()
    np.testing.assert_allclose(squares, expected**2, rtol=0.01, atol=1e-5 * expected[-1] ** 2)


@pytest.mark.parametrize("cls", [nn.ProNE, nn.FastRP, nn.HOPE, nn.LaplacianEigenmaps, nn.LLE])
@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs the fake device")
def test_transfers_to_the_host_do_not_grow_with_the_graph(cls):
    def count_bytes(node_count):
        parts = [nx.random_regular_graph(6, node_count, seed=0)]
        edges = np.array(nx.disjoint_union_all(parts + [nx.path_graph(3)] * node_count).edges).T
        with fake_cuda_device() as counters:
            graph = graphemb.as_graph(edges, [1e6] + [1] * (edges.shape[1] - 1)).to("cuda")
            counters.reset()
            assert cls(graph, 4).fit(seed=0, **NO_PROGRESS)().is_cuda
            return counters.bytes_to_host

    # The eigensolver's small matrices cross once a round, and the number of rounds varies.
    assert count_bytes(1600) < 1.5 * count_bytes(400)
