"""The CUDA kernel against plain SGD a tile at a time, and its subsampled updates."""

import pytest
import torch

from graphemb.ops import training
from graphemb.ops.training import CUDA_TILE_ROWS, Step, Target

pytestmark = [pytest.mark.kernels, pytest.mark.parametrize("device", ["cuda"], indirect=True)]

ROW_COUNT, RATE = 64, 0.012


def make_tables(dim):
    return [torch.randn(ROW_COUNT, dim) * dim**-0.25 for _ in range(2)]


def make_chain_tree():
    """Return the links of a tree whose inner node j joins leaf j + 1 (code bit 1) to leaves 0..j."""
    inner = torch.arange(ROW_COUNT - 1)
    return torch.cat([torch.tensor([0]), 2 * inner + 1, 2 * inner[1:]])


def run_reference_sgd(center_table, context_table, max_rates, tiles):
    """Run plain SGD on `tiles`, each (center rows, context rows, positive, negative)."""
    center_table, context_table = center_table.double(), context_table.double()
    for rows, columns, positive, negative in tiles:
        x, y = center_table[rows], context_table[columns]
        slope = positive - (positive + negative) * (x @ y.T).sigmoid()
        center_table[rows] += RATE * slope @ y
        context_table[columns] += max_rates[columns, None].clamp(max=RATE) * slope.T @ x
    return center_table.float(), context_table.float()


def assert_matches_reference(make_samples, samples, tiles, dim, device):
    initial_tables = make_tables(dim)
    max_rates = torch.tensor([1, 0, RATE / 2, 1]).repeat(ROW_COUNT // 4)
    center_table, context_table = (table.to(device, copy=True) for table in initial_tables)
    samples = [value.to(device) if torch.is_tensor(value) else value for value in samples]
    targets = Target(center_table), Target(context_table, max_rates.to(device))
    training.run_sgd(Step(1, RATE, RATE), *targets, make_samples(*samples))
    expected = run_reference_sgd(*initial_tables, max_rates, tiles)
    torch.testing.assert_close(
        (center_table.cpu(), context_table.cpu()), expected, rtol=0, atol=2e-5
    )
    assert torch.equal(context_table.cpu()[max_rates == 0], initial_tables[1][max_rates == 0])


@pytest.mark.parametrize("dim", [7, 128, 132])
@pytest.mark.parametrize("radius", [2, 9, 12])
@pytest.mark.sanitized
def test_hierarchical_softmax_matches_tilewise_sgd(radius, dim, device):
    walk, window_radii, tiles = torch.arange(ROW_COUNT), torch.full((ROW_COUNT,), -1), []
    for center in (40, 41, 60):
        window_radii[center] = radius - 1
        window = walk[(walk != center) & ((walk - center).abs() <= radius)]
        for inner in torch.arange(center - 1, ROW_COUNT - 1).split(CUDA_TILE_ROWS):
            code_bits = (inner == center - 1).double()[:, None]
            tiles.append((inner, window, code_bits, 1 - code_bits))
    samples = walk.int()[None], window_radii.int()[None], make_chain_tree(), ROW_COUNT
    assert_matches_reference(
        training.make_hierarchical_softmax_samples, samples, tiles, dim, device
    )


@pytest.mark.parametrize("dim", [7, 128, 132])
@pytest.mark.parametrize("pool_size", [3, 13, 17])
@pytest.mark.sanitized
def test_negative_sampling_matches_tilewise_sgd(pool_size, dim, device):
    walk, window, span, tiles = torch.arange(29), 3, CUDA_TILE_ROWS, []
    pools = 29 + torch.arange(2 * pool_size).view(2, pool_size)
    for centers in walk.split(CUDA_TILE_ROWS):
        columns = torch.cat([walk, pools[centers[0] // span]])
        distance = (columns - centers[:, None]).abs()
        pairs = (window + 1 - distance).clamp(min=0) / window * (distance > 0) * (columns < 29)
        tiles.append(
            (centers, columns, pairs, pairs.sum(1, True) * 5 / pool_size * (columns >= 29))
        )
    samples = walk.int()[None], pools.int()[None], window, span, 5, 0
    assert_matches_reference(training.make_negative_sampling_samples, samples, tiles, dim, device)


def test_subsampled_updates_match_max_rate_in_expectation(device):
    rate, visit_count, nodes = 1e-5, 1200, torch.ones(ROW_COUNT, 4, device=device)
    rate_fractions = torch.tensor([0, 0.04, 0.1, 0.25, 0.6, 1], device=device)
    max_rates = torch.cat([rate_fractions.new_zeros(ROW_COUNT - 6), rate * rate_fractions]).roll(-1)
    walks, window_radii = (
        torch.tensor(row, dtype=torch.int32, device=device).repeat(visit_count, 1)
        for row in ([ROW_COUNT - 7, 0], [0, -1])
    )
    inner = Target(torch.zeros_like(nodes), max_rates)
    frozen = Target(nodes, torch.zeros_like(max_rates))
    step = Step(7, rate, rate)
    samples = training.make_hierarchical_softmax_samples(
        walks, window_radii, make_chain_tree().to(device), ROW_COUNT
    )
    training.run_sgd(step, inner, frozen, samples)
    # Each visit has code bit 0 and a score of about zero.
    relative_deltas = inner.weight[-7:-1, 0] / (-0.5 * rate * visit_count)
    torch.testing.assert_close(relative_deltas[:3], rate_fractions[:3], rtol=0.2, atol=0)
    torch.testing.assert_close(relative_deltas[3:], rate_fractions[3:], rtol=0.02, atol=0)
