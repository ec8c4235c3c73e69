"""The methods with fused kernels, on kinds of graph where plain skip-gram does badly."""

import pytest
import torch

import graphemb
from benchmarks import graphs
from graphemb import nn
from graphemb.evaluate import node_classification
from tests.support import NO_PROGRESS, load_public_graph

pytestmark = pytest.mark.slow


def load_graph(name):
    return load_public_graph(name) if name in graphs.PUBLIC_GRAPHS else graphs.load_graph(name)


def compute_micro_f1(cls, name, device, epochs=None, **settings):
    graph, labels = load_graph(name)
    model = cls(graph, **settings).fit(
        device=device, seed=0, epochs=epochs, deterministic=device.type == "cpu", **NO_PROGRESS
    )
    return node_classification(model, labels, splits=2).micro_f1


@pytest.mark.parametrize(
    ("cls", "name", "minimum"),
    [
        (nn.Node2vec, "pos", 0.546),
        (nn.Node2vec, "cora-directed", 0.74),
        (nn.DeepWalk, "cora-directed", 0.74),
        (nn.Node2vec, "faint", 0.54),
        (nn.DeepWalk, "faint", 0.46),
        (nn.Node2vec, "opposed", 0.7),
        (nn.DeepWalk, "acyclic", 0.95),
    ],
)
def test_defaults_suit_every_kind_of_graph(cls, name, minimum, device):
    assert compute_micro_f1(cls, name, device) > minimum


def test_default_epochs_compensate_for_short_walks():
    pairs = graphemb.as_graph([range(50), range(50, 100)], directed=True, num_nodes=300)
    assert nn.Node2vec(pairs).get_training_defaults(fused=True).epochs == 40
    assert (
        nn.Node2vec(graphemb.as_graph(pairs, directed=False))
        .get_training_defaults(fused=True)
        .epochs
        == 1
    )


@pytest.mark.parametrize(
    ("cls", "settings"), [(nn.Node2vec, {}), (nn.LINE, {"num_samples": 4_000_000})]
)
def test_quality_is_robust_to_negative_ratio_and_epochs(cls, settings, device):
    baseline = compute_micro_f1(cls, "ppi", device, dim=32, **settings)
    for ratio in (1, 40):
        assert (
            compute_micro_f1(cls, "ppi", device, dim=32, negative_ratio=ratio, **settings)
            > baseline - 0.02
        )
    assert compute_micro_f1(cls, "ppi", device, epochs=5, dim=32, **settings) > baseline - 0.01


def test_line_trains_sinks_as_well_as_other_nodes(device):
    graph, labels = load_public_graph("cora-directed")
    model = nn.LINE(graph, order=2, num_samples=4_000_000).fit(device=device, seed=0, **NO_PROGRESS)
    sinks, others = (
        node_classification(model, {graph.names[row]: labels[graph.names[row]] for row in rows})
        for rows in (torch.where(side)[0] for side in (graph.degrees == 0, graph.degrees > 0))
    )
    assert sinks.micro_f1 > max(0.65, others.micro_f1 - 0.03)
