"""Graphs and statistics that many tests use."""

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.stats
import torch
from hypothesis import strategies as st

import graphemb
from benchmarks import graphs
from graphemb import nn

NO_PROGRESS = {"progress": False}

# Settings that make each node method fast. A method without an override gets `dim=4`.
SMALL_SETTINGS = {
    cls: {"dim": 4} for cls in nn.NODE_METHODS.values() if cls is not nn.Metapath2vec
} | {
    nn.Node2vec: {"dim": 4, "path_length": 12, "num_paths": 4, "q": 0.5},
    nn.DeepWalk: {"dim": 4, "path_length": 12, "num_paths": 4},
    nn.LINE: {"dim": 4, "num_samples": 3000},
    nn.SDNE: {"encoder_layer_list": [12, 4]},
}
TRAINABLE_CLASSES = [cls for cls in SMALL_SETTINGS if issubclass(cls, nn.TrainableModule)]


def get_data_path(relative_path):
    try:
        return graphs.get_data_path(relative_path)
    except graphs.UnavailableError as reason:
        pytest.skip(str(reason))


def load_public_graph(name):
    get_data_path(graphs.PUBLIC_GRAPHS[name][0])
    return graphs.load_graph(name)


def make_graph_from_dense(matrix, directed=None):
    return graphemb.as_graph(sp.csr_array(np.asarray(matrix, float)), directed=directed)


def make_random_graph(nodes, density, *, weighted=False, directed=False, seed=0):
    """Create a graph with self-loops, features and, if `directed`, a node without out-arcs."""
    generator = np.random.default_rng(seed)
    matrix = (generator.random((nodes, nodes)) < density) * 1.0
    if weighted:
        matrix *= generator.lognormal(0, 1, matrix.shape)
    if directed:
        matrix[-1] = 0
    else:
        matrix = np.triu(matrix) + np.triu(matrix, 1).T
    return make_graph_from_dense(matrix, directed).replace(features=generator.random((nodes, 6)))


def to_dense_adjacency(graph):
    return torch.tensor(graph.to_scipy().toarray(), dtype=torch.float64)


def make_planted_partition(group_count=4, group_size=40, seed=0):
    graph = nx.planted_partition_graph(group_count, group_size, 0.25, 0.015, seed=seed)
    labels = np.arange(group_count * group_size) // group_size
    features = np.eye(group_count)[labels] + np.random.default_rng(seed).normal(
        0, 1, (len(labels), group_count)
    )
    return graphemb.as_graph(graph, features=features), labels


def make_any_model(cls, graph, labels=None, **settings):
    """Construct `cls`. A supervised method gets half of `labels`, by default 3 random classes."""
    if issubclass(cls, nn.LabeledModule):
        nodes = graphemb.as_graph(graph).num_nodes
        labels = np.random.default_rng(0).integers(3, size=nodes) if labels is None else labels
        settings["labels"] = [None if row % 2 else label for row, label in enumerate(labels)]
    return cls(graph, **settings)


def make_small_model(cls, graph=None, **settings):
    graph = make_random_graph(20, 0.3) if graph is None else graph
    return make_any_model(cls, graph, **(SMALL_SETTINGS[cls] | settings))


def get_named_edges(graph):
    """{(source, target): weight}, by name."""
    sources, targets = graph.to_edge_index().tolist()
    arcs = zip(sources, targets, graph.arc_weights.tolist(), strict=True)
    return {(graph.names[u], graph.names[v]): weight for u, v, weight in arcs}


@st.composite
def graph_strategy(draw):
    options = {"weighted": draw(st.booleans()), "directed": draw(st.booleans())}
    nodes, density = draw(st.integers(1, 40)), draw(st.sampled_from([0.0, 0.05, 0.3, 1.0]))
    return make_random_graph(nodes, density, seed=draw(st.integers(0, 1000)), **options)


def assert_matches_distribution(counts, probabilities):
    """Test each of `counts` against its binomial distribution, with a Bonferroni correction."""
    counts, probabilities = np.asarray(counts), np.asarray(probabilities, float).clip(0, 1)
    distribution = scipy.stats.binom(counts.sum(-1, keepdims=True), probabilities)
    tail_probabilities = np.minimum(distribution.cdf(counts), distribution.sf(counts - 1))
    assert tail_probabilities.min() > 1e-5 / counts.size, (
        counts.flat[tail_probabilities.argmin()],
        distribution.mean().flat[tail_probabilities.argmin()],
    )
