import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb.sampling import random_walk
from tests.support import (
    assert_matches_distribution,
    graph_strategy,
    make_graph_from_dense,
    make_random_graph,
    to_dense_adjacency,
)

GRAPH_OPTIONS = [{}, {"weighted": True}, {"directed": True}, {"weighted": True, "directed": True}]
BIASES = [(1, 1), (0.25, 0.25), (0.5, 2), (4, 1), (0.25, 1), (0.001, 1000), (1000, 0.001)]
BIASES += [(1000, 1000), (0.001, 0.001)]


def compute_transition_probabilities(matrix, p, q):
    """Return P(x | t, v) as [t, v, x], with one extra x for a dead end."""
    node_count = len(matrix)
    bias = np.where(np.eye(node_count, dtype=bool), 1 / p, np.where(matrix > 0, 1, 1 / q))
    weights = matrix[None] * bias[:, None]
    weights = np.concatenate([weights, weights.sum(-1, keepdims=True) == 0], -1)
    return weights / weights.sum(-1, keepdims=True)


def assert_transitions_match_reference(graph, p, q, device, count=40_000, length=12):
    node_count, matrix = graph.num_nodes, to_dense_adjacency(graph).numpy()
    starts = torch.arange(count, device=device) % node_count
    walks = random_walk(graph, starts, length, p, q, seed=1).cpu().numpy()
    first_counts = np.zeros((node_count, node_count + 1), int)
    np.add.at(first_counts, (walks[:, 0], walks[:, 1]), 1)
    assert_matches_distribution(first_counts, compute_transition_probabilities(matrix, 1, 1)[0])
    triples = np.lib.stride_tricks.sliding_window_view(walks, 3, 1).reshape(-1, 3)
    assert (triples[triples[:, 1] < 0, 2] == -1).all()
    later_counts = np.zeros((node_count, node_count, node_count + 1), int)
    np.add.at(later_counts, tuple(triples[triples[:, 1] >= 0].T), 1)
    assert_matches_distribution(later_counts, compute_transition_probabilities(matrix, p, q))


@pytest.mark.parametrize("graph_options", GRAPH_OPTIONS, ids=str)
@pytest.mark.parametrize(("p", "q"), BIASES)
def test_step_frequencies_match_second_order_probabilities(graph_options, p, q, device):
    assert_transitions_match_reference(make_random_graph(9, 0.45, **graph_options), p, q, device)


@pytest.mark.parametrize(("p", "q"), [(1000, 1000), (0.001, 0.001), (1e12, 1e12), (1e-12, 3)])
def test_transition_probabilities_are_exact_around_hub(p, q, device):
    matrix = np.zeros((60, 60))
    matrix[0, 1:] = matrix[1, 2:6] = 1
    assert_transitions_match_reference(make_graph_from_dense(matrix + matrix.T), p, q, device)


def test_transition_probabilities_are_exact_for_wide_weight_range(device):
    weights = 10.0 ** np.random.default_rng(0).choice([-30, -3, 0, 0.5, 30], (7, 7))
    graph = make_graph_from_dense(
        weights * (to_dense_adjacency(make_random_graph(7, 0.6, directed=True)).numpy() > 0)
    )
    assert_transitions_match_reference(graph, 0.001, 1000, device)


def test_directed_bias_uses_out_neighbors_of_previous_node(device):
    t, v, x, y = range(4)
    graph = graphemb.as_graph([[t, v, v, t, y], [v, x, y, x, t]], directed=True)
    walks = random_walk(
        graph, torch.zeros(40_000, dtype=torch.int64, device=device), 3, q=4, seed=0
    )
    assert_matches_distribution(walks[walks[:, 1] == v, 2].bincount().cpu(), [0, 0, 0.8, 0.2])


@pytest.mark.kernels
@pytest.mark.parametrize("graph_options", GRAPH_OPTIONS, ids=str)
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.25), (500, 500)])
@pytest.mark.sanitized
def test_seeded_walks_are_device_independent(
    graph_options, p, q, kernel_device, cpu_kernels, set_thread_count
):
    for count, length, dtype in [(1, 1, torch.int32), (33, 2, torch.int64), (777, 67, torch.int32)]:
        starts = torch.arange(count, dtype=dtype) % 70
        with cpu_kernels(), pytest.MonkeyPatch.context() as patch:
            set_thread_count(1), patch.setenv("GRAPHEMB_SIMD", "baseline")
            expected = random_walk(
                make_random_graph(70, 0.2, **graph_options), starts, length, p, q, seed=5
            )
        set_thread_count(3)
        graph = make_random_graph(70, 0.2, **graph_options)
        walks = random_walk(graph, starts.to(kernel_device), length, p, q, seed=5)
        assert (walks.device, walks.dtype) == (kernel_device, dtype)
        assert torch.equal(walks.cpu(), expected)


@pytest.mark.kernels
@given(graph=graph_strategy(), length=st.integers(1, 40), bias=st.sampled_from(BIASES))
def test_walks_follow_arcs_and_end_only_at_dead_ends(graph, length, bias, device):
    walks = random_walk(graph, torch.arange(graph.num_nodes, device=device), length, *bias).cpu()
    sources, targets = walks[:, :-1], walks[:, 1:]
    assert (to_dense_adjacency(graph)[sources[targets >= 0], targets[targets >= 0]] > 0).all()
    assert torch.equal(targets < 0, (sources < 0) | (graph.degrees[sources] == 0))


def test_dead_ends_and_zero_weights(device):
    graph = graphemb.as_graph([[0, 2, 1], [1, 3, 4]], weight=[1, 1, 0], directed=True).to(device)
    assert random_walk(graph, [0, 2, 4], 3).tolist() == [[0, 1, -1], [2, 3, -1], [4, -1, -1]]


def test_all_start_input_types_give_same_walks():
    graph = make_random_graph(10, 0.5)
    strided = torch.arange(10)[::2]
    start_inputs = [strided, strided.int(), strided.tolist(), strided.numpy(), range(0, 10, 2)]
    assert len({str(random_walk(graph, start, 9, seed=3).tolist()) for start in start_inputs}) == 1
    assert random_walk(graph, [], 9).shape == (0, 9)


def test_default_seed_comes_from_torch_generator():
    graph = make_random_graph(10, 0.5)
    torch.manual_seed(1)
    first, second = (random_walk(graph, [0], 40) for _ in range(2))
    torch.manual_seed(1)
    assert torch.equal(random_walk(graph, [0], 40), first) and not torch.equal(first, second)


@pytest.mark.parametrize(
    "invalid_arguments",
    [
        {"start": [9]},
        {"start": [-1]},
        {"start": [2**40]},
        {"start": [0.5]},
        {"start": ["0"]},
        {"start": [[0]]},
        {"length": 0},
        {"length": 2.5},
        {"length": 2**40},
        {"length": 2**31 - 1, "start": [0] * 10_000},
        {"p": 0},
        {"q": float("nan")},
        {"q": float("inf")},
        {"seed": "x"},
    ],
    ids=lambda invalid_arguments: str(invalid_arguments)[:30],
)
def test_error_names_invalid_argument(invalid_arguments):
    arguments = {"start": [0], "length": 3} | invalid_arguments
    with pytest.raises((ValueError, TypeError, MemoryError), match=next(iter(invalid_arguments))):
        random_walk(graphemb.as_graph([[0], [1]], num_nodes=5), **arguments)


def test_cpu_graph_is_copied_to_gpu_once(device, monkeypatch):
    if device.type != "cuda":
        pytest.skip("only a GPU needs a copy")
    graph, starts, transfers = make_random_graph(30, 0.3), torch.arange(30, device=device), []
    original_to = graphemb.Graph.to
    monkeypatch.setattr(
        graphemb.Graph, "to", lambda *args: transfers.append(args) or original_to(*args)
    )
    assert torch.equal(*(random_walk(graph, starts, 9, q=2, seed=0) for _ in range(2)))
    assert len(transfers) == 1
