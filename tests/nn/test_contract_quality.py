"""Every node method gives useful vectors on inputs that are hard for some."""

from functools import cache

import networkx as nx
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import graphemb
from graphemb import nn
from graphemb.data.names import Names
from graphemb.evaluate import node_classification
from tests.support import NO_PROGRESS

METHODS = list(nn.NODE_METHODS.values())
DIRECTED_METHODS = [cls for cls in METHODS if cls not in (nn.LaplacianEigenmaps, nn.NetMF)]
FEATURE_METHODS = [cls for cls in METHODS if "features" in cls.declared]
every_method = pytest.mark.parametrize("cls", METHODS)

GROUP_COUNT, GROUP_SIZE, DIM = 4, 75, 16
MAIN_SIZE = GROUP_COUNT * GROUP_SIZE
GROUPS = np.arange(MAIN_SIZE) // GROUP_SIZE
# Less work than the defaults, for the methods that would take seconds.
SETTINGS = {
    nn.Node2vec: {"path_length": 20},
    nn.DeepWalk: {"path_length": 20},
    nn.Metapath2vec: {"path_length": 20, "metapaths": [["node", "node"]]},
    nn.LINE: {"num_samples": 400_000},
    nn.SDNE: {"encoder_layer_list": [64, DIM]},
}
EPOCHS = {nn.GCN: 60}


def build_main_component():
    return nx.planted_partition_graph(GROUP_COUNT, GROUP_SIZE, 0.12, 0.006, seed=0)


def build_features(labels, node_count):
    """Noisy indicators of the first nodes' `labels`."""
    features = np.random.default_rng(0).normal(0, 1, (node_count, 12))
    features[np.arange(len(labels)), labels] += 2
    return features


def fit_vectors(cls, graph, labels, device, features=None):
    """A supervised method sees every fifth of `labels`, which belong to the first nodes."""
    graph = graphemb.as_graph(graph)
    settings = SETTINGS.get(cls, {}) | ({} if cls is nn.SDNE else {"dim": DIM})
    if cls is nn.Metapath2vec:
        graph = graph.replace(names=Names.from_types({"node": range(graph.num_nodes)}))
    if cls in FEATURE_METHODS:
        features = build_features(labels, graph.num_nodes) if features is None else features
        graph = graph.replace(features=features)
    if issubclass(cls, nn.LabeledModule):
        settings["labels"] = {graph.names[row]: labels[row] for row in range(0, len(labels), 5)}
    options = {"epochs": EPOCHS.get(cls), "seed": 0, "deterministic": device.type == "cpu"}
    return cls(graph, **settings).fit(device=device, **options, **NO_PROGRESS).vectors.tensor.cpu()


def score_groups(vectors):
    return node_classification(vectors[:MAIN_SIZE], GROUPS, 0.2, splits=2).micro_f1


@cache
def get_clean_score(cls, device):
    score = score_groups(fit_vectors(cls, build_main_component(), GROUPS, device))
    assert score > 0.85
    return score


def compute_cosines(vectors):
    unit_rows = F.normalize(vectors.double(), eps=1e-30)
    return unit_rows @ unit_rows.T


SMALL_COMPONENTS = {
    "cliques": lambda: [nx.complete_graph(size) for size in [2, 3, 4, 7, 16] * 12],
    "paths": lambda: [nx.path_graph(size) for size in [2, 3, 12] * 20],
}


@every_method
@pytest.mark.parametrize("kind", SMALL_COMPONENTS)
def test_small_components_get_vectors_and_do_not_degrade_the_main_one(cls, kind, device):
    parts = [build_main_component(), *SMALL_COMPONENTS[kind]()]
    vectors = fit_vectors(cls, nx.disjoint_union_all(parts), GROUPS, device)
    assert score_groups(vectors) > get_clean_score(cls, device) - 0.05
    # The GCN's ReLU can zero a few rows.
    assert vectors.any(1).float().mean() >= (0.98 if cls is nn.GCN else 1)
    if cls not in FEATURE_METHODS:  # their vectors also follow the features, which are noise here
        components = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        nearest = compute_cosines(vectors).fill_diagonal_(-1).argmax(1)
        assert np.mean((components[nearest] == components)[MAIN_SIZE:]) > 0.9


@every_method
def test_one_huge_weight_does_not_degrade_the_vectors(cls, device):
    graph = build_main_component()
    nx.set_edge_attributes(graph, 1.0, "weight")
    graph.add_edge(0, MAIN_SIZE - 1, weight=1e5)
    vectors = fit_vectors(cls, graph, GROUPS, device)
    assert score_groups(vectors) > get_clean_score(cls, device) - 0.05


@pytest.mark.parametrize("cls", FEATURE_METHODS)
@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize("outlier", ["row", "entry"])
def test_outlying_feature_does_not_degrade_the_vectors(cls, layout, outlier, device):
    features = torch.tensor(build_features(GROUPS, MAIN_SIZE))
    if outlier == "row":
        features[7] = -9999
    else:
        features[7, 0] = 1e6
    features = features.to_sparse() if layout == "sparse" else features
    vectors = fit_vectors(cls, build_main_component(), GROUPS, device, features)
    assert score_groups(vectors) > get_clean_score(cls, device) - 0.05


@pytest.mark.parametrize("cls", DIRECTED_METHODS)
@pytest.mark.parametrize("direction", ["outward", "inward"])
def test_directed_star_has_no_zero_rows(cls, direction, device):
    star = nx.DiGraph((0, leaf) for leaf in range(1, 200))
    star = star if direction == "outward" else star.reverse()
    vectors = fit_vectors(cls, star, np.arange(200) % 2, device)
    assert vectors.isfinite().all() and vectors.any(1).all()


# The formulas of FastRP, TADW and the GCN read only a node's arcs out, which outward leaves lack.
@pytest.mark.parametrize(
    ("cls", "direction"),
    [(cls, "inward") for cls in DIRECTED_METHODS]
    + [(cls, "outward") for cls in DIRECTED_METHODS if cls not in (nn.FastRP, *FEATURE_METHODS)],
)
def test_leaves_of_directed_stars_are_classified_by_their_hub(cls, direction, device):
    stars = nx.empty_graph(MAIN_SIZE, nx.DiGraph)
    stars.add_edges_from((row - row % GROUP_SIZE, row) for row in stars if row % GROUP_SIZE)
    stars = stars if direction == "outward" else stars.reverse()
    assert score_groups(fit_vectors(cls, stars, GROUPS, device)) > 0.9


@every_method
def test_neighbors_on_a_long_cycle_are_more_similar_than_distant_nodes(cls, device):
    cosines = compute_cosines(
        fit_vectors(cls, nx.cycle_graph(1000), np.arange(1000) // 250, device)
    )
    # Nodes two steps apart share a neighbor, which is all that second-order methods look at.
    near, distant = cosines.diagonal(2), cosines.diagonal(375)
    assert (near[: len(distant)] > distant).float().mean() > 0.85
