import pytest
import torch

from graphemb.sampling.edge_splits import sample_test_mask, select_arcs
from tests.support import make_random_graph, to_dense_adjacency


def test_holdout_mask_is_symmetric_and_device_independent(device):
    graph = make_random_graph(200, 0.3)
    expected, mask = (
        sample_test_mask(graph.to(target).adjacency, 8, torch.Generator().manual_seed(0)).cpu()
        for target in ("cpu", device)
    )
    assert torch.equal(mask, expected)
    assert float(mask.float().mean()) == pytest.approx(1 / 8, abs=0.02)
    test_adjacency = to_dense_adjacency(select_arcs(graph, mask, directed=True))
    assert torch.equal(test_adjacency, test_adjacency.T)
