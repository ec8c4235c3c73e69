from collections import Counter
from itertools import pairwise, product

import networkx as nx
import numpy as np
import pytest
import torch

import graphemb
from graphemb import nn
from graphemb.evaluate import graph_classification
from tests.labeled_graphs import make_labeled_graph
from tests.nn.graph_level.test_weisfeiler_lehman import count_columns, to_row_dicts
from tests.support import NO_PROGRESS, assert_matches_distribution


def enumerate_walk_probabilities(graph, length):
    probabilities = Counter()
    for walk in product(graph, repeat=length):
        probability = 1 / len(graph)
        for source, target in pairwise(walk):
            probability *= (
                (target in graph[source]) / len(graph[source])
                if graph[source]
                else source == target
            )
        if probability:
            probabilities[tuple((walk.index(v), graph.nodes[v]["label"]) for v in walk)] += (
                probability
            )
    return probabilities


@pytest.mark.parametrize("directed", [False, True])
def test_labeled_histograms_match_enumerated_walks(directed, device):
    graphs = [
        make_labeled_graph(seed, size, directed, "CN") for seed, size in enumerate([6, 0, 1, 5])
    ]
    exact = to_row_dicts(
        nn.AnonymousWalkHistogram(4, exact=True, use_labels=True).to(device)(graphs)
    )
    rounded = [
        [{key: round(value + 1e-6 * np.pi, 4) for key, value in row.items()} for row in rows]
        for rows in (exact, [enumerate_walk_probabilities(graph, 4) for graph in graphs])
    ]
    assert count_columns(rounded[0]) == count_columns(rounded[1])
    sampled = to_row_dicts(
        nn.AnonymousWalkHistogram(4, 100_000, use_labels=True).to(device)(graphs)
    )
    for actual, probabilities in zip(sampled, exact, strict=True):
        assert actual.keys() <= probabilities.keys()
        if probabilities:
            assert_matches_distribution(
                [round(1e5 * actual.get(key, 0)) for key in probabilities],
                [*probabilities.values()],
            )


@pytest.mark.parametrize("settings", [{}, {"exact": True}, {"sparse": True}], ids=str)
def test_an_empty_graph_has_an_empty_histogram(settings, device):
    histogram = nn.AnonymousWalkHistogram(3, **settings).to(device)
    actual = histogram([nx.Graph(), nx.path_graph(2), nx.Graph()]).to_dense()
    assert actual.tolist() == [[0] * 5, [0, 0, 1, 0, 0], [0] * 5]
    assert not histogram([nx.Graph()]).to_dense().any()


def test_awe_separates_graphs_by_node_labels(device, tmp_path):
    cycles = [nx.cycle_graph(8) for _ in range(24)]
    for index, cycle in enumerate(cycles):
        nx.set_node_attributes(cycle, {v: "CN"[v // (1 + index % 2) % 2] for v in cycle}, "atom")
    graphs = graphemb.as_graphs([nx.Graph(), *cycles], labels=[None] + [0, 1] * 12)
    model = nn.AWE(graphs, 8, 3, use_labels=True).fit(device=device, **NO_PROGRESS)
    assert graph_classification(model, graphs, folds=3).accuracy == 1
    model.save(tmp_path / "model")
    loaded = graphemb.load(tmp_path / "model", device)
    assert loaded.graphs.node_labels.tolist() == graphs.node_labels.tolist()
    new = loaded.infer(cycles[1:2], **NO_PROGRESS).tensor
    assert torch.cdist(new, model.vectors.tensor).argmin() % 2 == 0
    assert not model.vectors["0"].any() and not loaded.infer([nx.Graph()]).matrix.any()


def test_degrees_replace_missing_labels():
    histogram = nn.AnonymousWalkHistogram(2, exact=True, use_labels=True)
    assert sorted(histogram([nx.star_graph(3)]).values().tolist()) == [0.25, 0.75]


def test_unused_labels_do_not_change_identity():
    graphs = graphemb.as_graphs([make_labeled_graph(0, 8)])
    unlabeled = graphemb.as_graphs(graphs, node_labels=False, edge_labels=False)
    assert nn.AWE(graphs, length=3).get_identity() == nn.AWE(unlabeled, length=3).get_identity()
