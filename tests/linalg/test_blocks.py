"""Random blocks, symmetrization and bfloat16 products on each device."""

import torch
from hypothesis import given

from graphemb.linalg import blocks
from graphemb.linalg.adjacency import symmetrize
from tests.support import graph_strategy, to_dense_adjacency


def test_device_sampled_block_is_uniform_and_seeded(device, monkeypatch):
    monkeypatch.setattr(blocks, "_MAX_HOST_SAMPLE_SIZE", 0)
    block, same, other = (
        blocks.sample_uniform_block(20_000, 7, device, torch.Generator().manual_seed(seed)).cpu()
        for seed in (1, 1, 2)
    )
    assert block.equal(same) and not block.equal(other) and block.abs().max() <= 1
    torch.testing.assert_close(block.T @ block / len(block), torch.eye(7) / 3, atol=0.02, rtol=0)


@given(graph_strategy())
def test_symmetrize_keeps_maximum_weight(device, graph):
    actual, weights = symmetrize(graph.to(device).adjacency).to("cpu"), to_dense_adjacency(graph)
    expected = weights.maximum(weights.T).float()
    assert torch.stack([actual.compute_row_indices(), actual.columns], 1).equal(expected.nonzero())
    assert actual.values.equal(expected[expected > 0])


def test_bfloat16_blocks_are_multiplied_in_float32_across_slabs(device, monkeypatch):
    monkeypatch.setattr(blocks, "_SLAB_VALUES", {device.type: 0})
    left, right = (torch.randn(5000, width).to(device, torch.bfloat16) for width in (9, 4))
    small = torch.randn(9, 9)
    for other in (left, right):
        expected = (left.double().T @ other.double()).cpu()
        torch.testing.assert_close(blocks.compute_gram(left, other), expected, atol=5e-3, rtol=0)
    actual = blocks.matmul_tall(left, small, torch.empty(5000, 9, device=device))
    torch.testing.assert_close(actual, left.float() @ small.to(device))
    assert blocks.matmul_tall(left, small, left).equal(actual.bfloat16())
