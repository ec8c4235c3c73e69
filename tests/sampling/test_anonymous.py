import itertools
import math
from collections import Counter

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb.nn import AnonymousWalkHistogram
from graphemb.ops.sampling import draw_anonymous_ranks
from graphemb.sampling import (
    anonymize,
    num_anonymous_walks,
    pattern_rank,
    pattern_unrank,
    required_samples,
)
from graphemb.sampling.anonymous import build_completion_table
from tests.support import assert_matches_distribution, make_random_graph, to_dense_adjacency


def anonymize_reference(walk):
    distinct_nodes = list(dict.fromkeys(walk))
    return tuple(distinct_nodes.index(node) for node in walk)


def enumerate_patterns(length):
    return sorted(
        {anonymize_reference(walk) for walk in itertools.product(range(length), repeat=length)}
    )


def compute_reference_histogram(graph, length):
    matrix, probabilities = to_dense_adjacency(graph), Counter()

    def extend_walk(walk, probability):
        if len(walk) == length:
            probabilities[anonymize_reference(walk)] += probability
        elif not (row := matrix[walk[-1]]).any():
            extend_walk([*walk, walk[-1]], probability)
        else:
            for node in row.nonzero()[:, 0].tolist():
                extend_walk([*walk, node], probability * float(row[node] / row.sum()))

    for start in range(graph.num_nodes):
        extend_walk([start], 1 / graph.num_nodes)
    return torch.tensor(
        [probabilities[pattern] for pattern in enumerate_patterns(length)], dtype=torch.float32
    )


def test_examples_from_paper():
    walks = [[ord(node) for node in walk] for walk in ("ABCBC", "CDBDB", "ABABD")]
    assert (anonymize(walks) + 1).tolist() == [[1, 2, 3, 2, 3], [1, 2, 3, 2, 3], [1, 2, 1, 2, 3]]
    assert [num_anonymous_walks(n) for n in (1, 2, 3, 7, 12)] == [1, 2, 5, 877, 4_213_597]
    assert required_samples(7, 0.1, 0.01) == 122_500


def test_required_samples_does_not_overflow():
    assert required_samples(3, 0.1, 0.01) == math.ceil(200 * (math.log(30) - math.log(0.01)))
    expected = 200 * math.log(2) * num_anonymous_walks(30)
    assert required_samples(30, 0.1, 0.01) == pytest.approx(expected)
    assert required_samples(300, 0.1, 0.01) > 10**400


@given(st.lists(st.integers(0, 6), min_size=1, max_size=30))
def test_anonymize_labels_by_first_visit(walk):
    assert tuple(anonymize(walk).tolist()) == anonymize_reference(walk)


@pytest.mark.parametrize("length", range(1, 7))
def test_ranks_are_lexicographic(length):
    patterns = torch.tensor(enumerate_patterns(length))
    assert pattern_rank(patterns).tolist() == list(range(num_anonymous_walks(length)))
    assert torch.equal(pattern_unrank(torch.arange(len(patterns)), length), patterns)


@given(st.integers(1, 16), st.floats(0, 1))
def test_rank_inverts_unrank(length, fraction):
    rank = round(fraction * (num_anonymous_walks(length) - 1))
    assert pattern_rank(pattern_unrank(rank, length)) == rank


GRAPH_OPTIONS = [{}, {"weighted": True}, {"weighted": True, "directed": True}]


@pytest.mark.kernels
def test_sampled_and_exact_histograms_match_enumeration(kernel_device):
    graphs = [
        make_random_graph(3 + index, 0.5, seed=index, **graph_options)
        for index, graph_options in enumerate(GRAPH_OPTIONS)
    ]
    expected = torch.stack([compute_reference_histogram(graph, 5) for graph in graphs])
    collection = graphemb.as_graphs(graphs).to(kernel_device)
    torch.testing.assert_close(AnonymousWalkHistogram(5, exact=True)(collection).cpu(), expected)
    sampled = AnonymousWalkHistogram(5, 5003)(collection).cpu()
    assert_matches_distribution((sampled * 5003).round().long(), expected)


@pytest.mark.kernels
@pytest.mark.parametrize("length", [1, 7, 16])
@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.sanitized
def test_seeded_histogram_is_device_independent(
    length, count, kernel_device, cpu_kernels, set_thread_count
):
    graphs = graphemb.as_graphs([make_random_graph(25, 0.6, seed=seed) for seed in range(count)])
    histogram = AnonymousWalkHistogram(length, 4500, sparse=True, seed=0)
    set_thread_count(3)
    actual = histogram(graphs.to(kernel_device)).cpu()
    with cpu_kernels():
        set_thread_count(1)
        expected = histogram(graphs)
    assert torch.equal(actual.indices(), expected.indices())
    assert torch.equal(actual.values(), expected.values())
    assert actual.values().sum() == pytest.approx(count, rel=1e-4)


@pytest.mark.kernels
def test_kernel_gives_maximum_rank_to_all_distinct_pattern(kernel_device):
    path = graphemb.as_graph([range(19), range(1, 20)], directed=True).to(kernel_device)
    starts = torch.tensor([0, 17], dtype=torch.int32, device=kernel_device)
    table = build_completion_table(16, kernel_device)
    ranks = draw_anonymous_ranks(
        path.get_sampling_tables(), starts, torch.ones_like(starts), 3, table, 0
    ).cpu()
    assert (ranks[0] == num_anonymous_walks(16) - 1).all()
    assert pattern_unrank(ranks[1, 0], 16).tolist() == [0, 1] + [2] * 14


def test_required_sample_size_meets_error_bound(device):
    graphs = graphemb.as_graphs([nx.karate_club_graph()]).to(device)
    sampled = AnonymousWalkHistogram(5, eps=0.05, delta=0.01)(graphs)
    assert (sampled - AnonymousWalkHistogram(5, exact=True)(graphs)).abs().sum() < 0.05


def test_histogram_is_invariant_to_node_permutation():
    graph = make_random_graph(9, 0.4, weighted=True)
    order = torch.randperm(9).numpy()
    renamed = graphemb.as_graph(graph.to_scipy()[order][:, order])
    torch.testing.assert_close(*AnonymousWalkHistogram(5, exact=True)([graph, renamed]))


def test_isolated_node_gives_constant_pattern():
    assert AnonymousWalkHistogram(3)([nx.empty_graph(1)]).tolist() == [[1, 0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"length": 17}, "at most 16"),
        ({"length": 16, "eps": 0.1}, "eps and delta can be at most"),
        ({"num_samples": 5, "eps": 0.1}, "only one"),
        ({"length": 12, "exact": True}, "lower length"),
    ],
)
def test_settings_beyond_limits_are_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        AnonymousWalkHistogram(**settings)([nx.complete_graph(30)])
