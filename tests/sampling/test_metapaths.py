import numpy as np
import pytest
import torch

from graphemb.data.names import Names
from graphemb.sampling.metapaths import MetapathWalker
from tests.support import assert_matches_distribution, make_random_graph, to_dense_adjacency

TYPES = np.repeat([0, 1, 2], [5, 4, 3])
GRAPH_OPTIONS = [{}, {"weighted": True}, {"weighted": True, "directed": True}]


def make_typed_graph(**graph_options):
    names = Names.from_types({"a": range(5), "b": range(4), "c": range(3)})
    return make_random_graph(12, 0.5, **graph_options).replace(names=names)


@pytest.mark.parametrize("graph_options", GRAPH_OPTIONS, ids=str)
def test_step_frequencies_match_typed_transition_probabilities(graph_options, device):
    """In a, b, c, b the type after b depends on the position in the cycle."""
    graph, cycle = make_typed_graph(**graph_options), [0, 1, 2, 1]
    walker = MetapathWalker(graph.to(device), [list("abcba")])
    walks = walker.sample_walks(torch.arange(30_000, device=device) % 5, 9, seed=3).cpu().numpy()
    for step in range(1, 9):
        weights = to_dense_adjacency(graph).numpy() * np.equal(TYPES, cycle[step % 4])
        weights = np.concatenate([weights, weights.sum(1, keepdims=True) == 0], 1)
        counts, is_active = np.zeros((12, 13), int), walks[:, step - 1] >= 0
        np.add.at(counts, tuple(walks[is_active, step - 1 : step + 1].T), 1)
        assert_matches_distribution(counts, weights / weights.sum(1, keepdims=True))
        assert (walks[~is_active, step] == -1).all()


def test_metapaths_of_start_type_are_chosen_uniformly(device):
    graph = make_random_graph(12, 1.1).replace(names=make_typed_graph().names).to(device)
    walker = MetapathWalker(graph, [["a", "b"], ["c", "a", "c"]])
    visited_types = TYPES[
        walker.sample_walks(torch.zeros(4000, device=device).long(), 6, seed=0).cpu()
    ]
    assert (visited_types[:, ::2] == 0).all() and (
        visited_types[:, 1::2] == visited_types[:, 1:2]
    ).all()
    assert_matches_distribution(np.bincount(visited_types[:, 1]), [0, 0.5, 0.5])
    unmatched_walk = MetapathWalker(graph, [["b", "c"]]).sample_walks(
        torch.zeros(1, device=device).long(), 3, 0
    )
    assert unmatched_walk.tolist() == [[0, -1, -1]]


@pytest.mark.kernels
@pytest.mark.parametrize("graph_options", GRAPH_OPTIONS, ids=str)
@pytest.mark.sanitized
def test_seeded_typed_walks_are_device_independent(graph_options, kernel_device, cpu_kernels):
    graph, starts, paths = (
        make_typed_graph(**graph_options),
        torch.arange(333).int() % 12,
        [list("abcb"), ["a"]],
    )
    with cpu_kernels():
        expected = MetapathWalker(graph, paths).sample_walks(starts, 67, seed=5)
    walker = MetapathWalker(graph.to(kernel_device), paths)
    assert torch.equal(walker.sample_walks(starts.to(kernel_device), 67, seed=5).cpu(), expected)
