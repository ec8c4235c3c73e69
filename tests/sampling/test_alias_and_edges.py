import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb.sampling import AliasTable, sample_edges
from graphemb.train import Span
from tests.support import assert_matches_distribution, make_random_graph, to_dense_adjacency

WEIGHT_STRATEGY = st.one_of(
    st.just(0.0), st.just(1.0), st.floats(1e-300, 1e300), st.floats(0.1, 10)
)


@given(st.lists(WEIGHT_STRATEGY, min_size=1, max_size=60).filter(any))
def test_slots_encode_item_probabilities(weights):
    thresholds, aliases = AliasTable(weights)._slots.numpy().T
    own_probabilities = thresholds.view(np.uint32) / 2**32
    probabilities = (
        own_probabilities + np.bincount(aliases, 1 - own_probabilities, len(weights))
    ) / len(weights)
    expected = np.array(weights) / max(weights)
    assert probabilities == pytest.approx(expected / expected.sum(), abs=1e-9)
    assert not probabilities[np.array(weights) == 0].any()


@pytest.mark.kernels
@pytest.mark.sanitized
def test_draws_match_weights_and_are_device_independent(device, cpu_kernels):
    weights = torch.tensor([0, 5, 1, 0.01, 0, 2.0])
    draws = AliasTable(weights.to(device)).sample(30_001, seed=0).cpu()
    assert_matches_distribution(draws.bincount(), weights / weights.sum())
    with cpu_kernels():
        assert torch.equal(AliasTable(weights).sample(30_001, seed=0), draws)


@pytest.mark.parametrize("weights", [[], [0, 0], [1, -1], [float("nan")], [float("inf")], [[1]]])
def test_invalid_weights_are_rejected(weights):
    with pytest.raises(ValueError, match="weights"):
        AliasTable(weights)


@pytest.mark.kernels
@pytest.mark.parametrize("graph_options", [{}, {"weighted": True, "directed": True}], ids=str)
def test_edge_frequencies_are_proportional_to_weights(graph_options, device, cpu_kernels):
    graph = make_random_graph(8, 0.5, **graph_options)
    edges = sample_edges(graph.to(device), 30_001, seed=0).cpu()
    counts = (edges[0] * 8 + edges[1]).bincount(minlength=64)
    assert_matches_distribution(
        counts, to_dense_adjacency(graph).flatten() / to_dense_adjacency(graph).sum()
    )
    with cpu_kernels():
        assert torch.equal(
            sample_edges(make_random_graph(8, 0.5, **graph_options), 30_001, seed=0), edges
        )


def test_sampling_from_edgeless_graph_raises():
    with pytest.raises(ValueError, match="no edges"):
        sample_edges(graphemb.as_graph([[], []], num_nodes=3), 1)


@pytest.mark.kernels
@given(count=st.integers(1, 300), seed=st.integers(0, 2**62))
def test_each_round_is_permutation_of_items(count, seed, device):
    blocks = [span.sample_indices(count, device) for span in Span(0, 3 * count, seed).split(37)]
    rounds = torch.cat(blocks).view(3, count).cpu()
    assert (rounds.sort().values == torch.arange(count)).all()
    assert count < 20 or not torch.equal(rounds[0], rounds[1])


def test_shuffle_positions_are_uniform():
    rounds = Span(0, 7 * 20_000, 3).sample_indices(7, torch.device("cpu")).view(-1, 7)
    assert_matches_distribution(
        torch.stack([column.bincount() for column in rounds.T]), np.full((7, 7), 1 / 7)
    )
