from collections import Counter

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb.nn import WeisfeilerLehman
from graphemb.nn.graph_level.color_kernel import ColorCounts, HistogramIntersectionKernel
from tests.labeled_graphs import make_labeled_graph, shuffle_nodes


def count_reference_colors(graph, rounds):
    """Reference implementation, in which a color is a nested tuple instead of a hash."""
    successors, predecessors = (
        (graph.succ, graph.pred) if graph.is_directed() else (graph.adj, graph.adj)
    )
    colors = {v: graph.nodes[v].get("label", len(successors[v])) for v in graph}
    counts = Counter(colors.values())

    def collect_neighbor_colors(neighbors):
        pairs = Counter((edge.get("label"), colors[u]) for u, edge in neighbors.items())
        return frozenset(pairs.items())

    for _ in range(rounds):
        colors = {
            v: (
                colors[v],
                collect_neighbor_colors(successors[v]),
                collect_neighbor_colors(predecessors[v]),
            )
            for v in graph
        }
        counts.update(colors.values())
    return counts


def to_row_dicts(matrix):
    rows = [{} for _ in range(len(matrix))]
    for (row, column), value in zip(
        matrix.indices().T.tolist(), matrix.values().tolist(), strict=True
    ):
        rows[row][column] = value
    return rows


def count_columns(rows):
    """Return the multiset of columns, which identifies a matrix up to column order."""
    return Counter(tuple(row.get(key, 0) for row in rows) for key in set().union(*rows))


graph_parameters = st.tuples(
    st.integers(0, 999), st.booleans(), st.sampled_from(["", "CN"]), st.sampled_from(["", "-="])
)


@given(st.lists(graph_parameters, min_size=1, max_size=5), st.integers(0, 3))
def test_counts_match_reference_implementation(device, parameters, rounds):
    graphs = [make_labeled_graph(seed, None, *options) for seed, *options in parameters]
    module = WeisfeilerLehman(rounds).to(device)
    rows = to_row_dicts(counts := module(graphs))
    assert counts.device == device
    assert count_columns(rows) == count_columns([count_reference_colors(g, rounds) for g in graphs])
    assert rows == [to_row_dicts(module([shuffle_nodes(graph)]))[0] for graph in graphs]


def test_columns_are_the_same_in_every_run_and_release():
    graph = nx.Graph([(0, 1, {"label": "double"})])
    nx.set_node_attributes(graph, {0: "carbon", 1: "oxygen"}, "label")
    assert WeisfeilerLehman(1)([graph]).indices()[1].tolist() == [
        366558482242,
        3103476138798,
        3426757427088,
        4245265869083,
    ]


def test_fixed_dim_sums_columns_modulo_dim(device):
    graphs = graphemb.as_graphs([make_labeled_graph(seed) for seed in range(9)]).to(device)
    expected = np.zeros((9, 37))
    for index, row in enumerate(to_row_dicts(WeisfeilerLehman(2)(graphs))):
        np.add.at(expected[index], np.array(list(row), int) % 37, list(row.values()))
    assert np.array_equal(WeisfeilerLehman(2, dim=37)(graphs).cpu(), expected)


def test_labels_can_be_ignored():
    labeled, unlabeled = make_labeled_graph(1, 9), make_labeled_graph(1, 9, atoms="", bonds="")
    unlabeled.add_edges_from(labeled.edges)
    assert to_row_dicts(WeisfeilerLehman(use_labels=False)([labeled])) == to_row_dicts(
        WeisfeilerLehman()([unlabeled])
    )


def test_rows_are_identical_across_blocks():
    index = np.stack([np.arange(999), np.arange(1, 1000)])
    rows = to_row_dicts(WeisfeilerLehman(2)([index] * 400))
    assert rows == rows[:1] * 400 and sum(rows[0].values()) == 3000


@pytest.mark.parametrize("landmarks", [5, 80])
def test_histogram_intersection_is_sum_of_minimum_counts(landmarks, device):
    sets = (
        [make_labeled_graph(seed) for seed in range(landmarks)],
        [make_labeled_graph(s, atoms="CS") for s in range(20)],
    )
    collections = [graphemb.as_graphs(graphs).to(device) for graphs in sets]
    landmark_counts, query_counts = (
        ColorCounts.from_colors(WeisfeilerLehman(2).colours(c), c.membership) for c in collections
    )
    landmark_counters, query_counters = (
        [count_reference_colors(graph, 2) for graph in graphs] for graphs in sets
    )
    kernel = HistogramIntersectionKernel(landmark_counts, landmarks)
    for color_counts, counters in (
        (query_counts, query_counters),
        (landmark_counts, landmark_counters),
    ):
        expected = [
            [(query & landmark).total() for landmark in landmark_counters] for query in counters
        ]
        assert torch.equal(
            kernel(color_counts, len(counters)).cpu(), torch.tensor(expected).float()
        )
