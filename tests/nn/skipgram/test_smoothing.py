import numpy as np
import pytest
import scipy.linalg
import torch

from graphemb.nn.skipgram.smoothing import Smoother
from tests.support import make_planted_partition, make_random_graph, to_dense_adjacency


@pytest.mark.parametrize("directed", [False, True])
def test_round_follows_the_dense_formula(directed, device):
    graph, table = (
        make_random_graph(60, 0.02, weighted=True, directed=directed),
        torch.randn(60, 5) + 3,
    )
    weights, before = to_dense_adjacency(graph).numpy(), table.double().numpy()
    weights = weights + weights.T
    has_neighbors = weights.any(1)
    centered, neighbor_means = (
        before[has_neighbors],
        (weights @ before)[has_neighbors] / weights.sum(1)[has_neighbors, None],
    )
    centered, neighbor_means = centered - centered.mean(0), neighbor_means - neighbor_means.mean(0)
    rotated = neighbor_means @ scipy.linalg.orthogonal_procrustes(neighbor_means, centered)[0]
    combined = centered / np.linalg.norm(centered) + rotated / np.linalg.norm(rotated)
    expected = before.copy()
    expected[has_neighbors] = before[has_neighbors].mean(0) + combined * np.linalg.norm(
        centered
    ) / np.linalg.norm(combined)
    update_mask = torch.arange(60) % 7 > 0
    expected[~update_mask] = before[~update_mask]

    rows, table = graph.to(device).adjacency, table.to(device)
    arcs = [rows, rows.transpose(60)] if directed else [rows]
    Smoother(arcs).smooth(table, update_mask.to(device))
    np.testing.assert_allclose(table.cpu(), expected, atol=0.02)
    assert not has_neighbors.all() and np.array_equal(
        table.cpu()[~has_neighbors], before[~has_neighbors]
    )


def test_smoothing_preserves_covariance_and_raises_neighbor_similarity(device):
    graph = make_planted_partition()[0].to(device)
    before = (torch.randn(160, 6) * torch.arange(1, 7) + 2).to(device)
    Smoother([graph.adjacency]).smooth_preserving_covariance(table := before.clone(), 4)
    torch.testing.assert_close(table.T.cov(), before.T.cov(), atol=0.01, rtol=0)
    torch.testing.assert_close(table.mean(0), before.mean(0), atol=0.01, rtol=0)
    sources, targets = graph.to_edge_index()
    similarity = [
        ((t - 2)[sources] * (t - 2)[targets]).mean(0).abs().sum() for t in (before, table)
    ]
    assert similarity[1] > 3 * similarity[0]


def test_balance_preserves_scores_and_opposed_directions(device):
    basis = torch.linalg.qr(torch.randn(4, 4)).Q
    latent = torch.randn(300, 4)
    nodes, contexts = latent @ basis, latent * torch.tensor([1, 1, -1, -1]) @ basis
    scores, tables = (
        nodes @ contexts.T,
        [table.to(device, copy=True) for table in (nodes, contexts)],
    )
    Smoother([make_random_graph(300, 0.1).to(device).adjacency]).balance(*tables)
    torch.testing.assert_close((tables[0] @ tables[1].T).cpu(), scores, atol=1e-4, rtol=0)
    torch.testing.assert_close(sum(tables).cpu(), 2 * nodes, atol=1e-3, rtol=0)
