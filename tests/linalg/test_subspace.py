"""The fixed-cost eigensolver against LAPACK."""

import networkx as nx
import pytest
import torch

import graphemb
from graphemb.linalg.adjacency import compute_normalized_adjacency
from graphemb.linalg.subspace import compute_largest_eigenpairs, estimate_spectral_bounds

GRAPHS = {
    "groups": lambda: nx.planted_partition_graph(6, 100, 0.2, 0.01, seed=0),
    "hubs": lambda: nx.barabasi_albert_graph(500, 2, seed=0),
    "star": lambda: nx.star_graph(400),
    "complete": lambda: nx.complete_graph(150),
    "no edges": lambda: nx.empty_graph(300),
    "small": nx.karate_club_graph,
}


@pytest.mark.parametrize("graph_name", GRAPHS)
def test_largest_eigenpairs_and_spectral_bounds_match_lapack(graph_name, device):
    matrix = compute_normalized_adjacency(
        graphemb.as_graph(GRAPHS[graph_name]()).to(device).adjacency, 0.2
    )
    dense_matrix = matrix.to_dense(matrix.row_count)
    spectrum = torch.linalg.eigvalsh(dense_matrix).flip(0)
    lower_bound, upper_bound = estimate_spectral_bounds(matrix)
    assert spectrum[-1] - 0.05 < lower_bound <= spectrum[-1] and spectrum[0] <= upper_bound < 1.05
    values, vectors = compute_largest_eigenpairs(matrix, 20, 6, 10)
    torch.testing.assert_close(values, spectrum[:20], atol=2e-3, rtol=0)
    assert (dense_matrix @ vectors - vectors * values).norm(dim=0).max() < 0.02
    torch.testing.assert_close((vectors.T @ vectors).cpu(), torch.eye(20), atol=0.01, rtol=0)


@pytest.mark.parametrize("graph_name", ["groups", "hubs", "star"])
def test_bfloat16_blocks_give_float32_eigenpairs_within_one_percent(graph_name, device):
    matrix = compute_normalized_adjacency(
        graphemb.as_graph(GRAPHS[graph_name]()).to(device).adjacency, 0.2
    )
    dense_matrix = matrix.to_dense(matrix.row_count)
    values, vectors = compute_largest_eigenpairs(matrix, 20, 6, 10, dtype=torch.bfloat16)
    torch.testing.assert_close(
        values, torch.linalg.eigvalsh(dense_matrix).flip(0)[:20], atol=0.01, rtol=0
    )
    assert (dense_matrix @ vectors - vectors * values).norm(dim=0).median() < 0.01
