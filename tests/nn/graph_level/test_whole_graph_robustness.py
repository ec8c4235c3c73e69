"""Whole-graph methods with outliers, and inference on graphs with other attributes."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import graphemb
from graphemb import as_graphs, embed_graphs, nn
from tests.labeled_graphs import make_labeled_graph
from tests.support import NO_PROGRESS


def build_attributed_cycles(width, count=80):
    """The mean of attribute 0 is the only difference between even and odd graphs."""
    generator = np.random.default_rng(0)
    graphs = []
    for index in range(count):
        features = generator.normal(size=(16, width))
        features[:, : max(1, width // 4)] += index % 2
        graphs.append(graphemb.as_graph(nx.cycle_graph(16), features=features))
    return graphs


def replace_attribute(graph, value):
    features = graph.features.clone()
    features[3, 0] = value
    return graph.replace(features=features)


def compute_accuracy(vectors):
    labels, half = np.arange(len(vectors)) % 2, len(vectors) // 2
    classifier = LogisticRegression().fit(vectors.matrix[:half], labels[:half])
    return classifier.score(vectors.matrix[half:], labels[half:])


def compute_gram(vectors):
    return vectors.matrix @ vectors.matrix.T / 16


@pytest.mark.parametrize("value", [1e6, -9999.0, 3e38])
@pytest.mark.parametrize(("width", "is_sparse"), [(1, False), (3, True), (80, False), (80, True)])
def test_one_outlying_attribute_changes_little(width, is_sparse, value, device):
    graphs = build_attributed_cycles(width)
    results = []
    for first in (graphs[0], replace_attribute(graphs[0], value)):
        collection = [first, *graphs[1:]]
        if is_sparse:
            collection = [g.replace(features=g.features.to_sparse()) for g in collection]
        results.append(embed_graphs(collection, seed=0, device=device))
    clean, corrupted = results
    assert compute_accuracy(corrupted) >= compute_accuracy(clean) - 0.05 > 0.75
    assert np.abs(compute_gram(clean) - compute_gram(corrupted))[1:, 1:].max() < 0.02


def test_infer_applies_the_bounds_of_fit(device, tmp_path):
    graphs = build_attributed_cycles(2, 40)
    graphs[0] = replace_attribute(graphs[0], 1e6)
    nn.GraphEmbedder(graphs).fit(device=device, **NO_PROGRESS).save(tmp_path / "model")
    model = graphemb.load(tmp_path / "model", device)
    for graph in (graphs[0], replace_attribute(graphs[0], 1e12)):
        inferred = model.infer([graph]).tensor[0]
        torch.testing.assert_close(inferred, model.vectors.tensor[0], atol=5e-3, rtol=0)
    low, lower = (model.infer([replace_attribute(graphs[1], value)]) for value in (-1e4, -1e30))
    assert low == lower and low.matrix[0] @ model.vectors.matrix[1] / 16 > 0.8


def test_sparse_attribute_in_a_distant_column_costs_only_the_used_columns():
    def widen(graph):
        entries = graph.features.to_sparse()
        indices = entries.indices() * torch.tensor([[1], [10**9]])
        shape = 16, 10**9 + 1
        features = torch.sparse_coo_tensor(indices, entries.values(), shape, check_invariants=True)
        return graph.replace(features=features)

    assert compute_accuracy(embed_graphs([*map(widen, build_attributed_cycles(2))], seed=0)) > 0.8


def test_one_huge_weight_does_not_hide_the_other_weights(device):
    graphs = [nx.cycle_graph(12 + index // 2 % 4) for index in range(40)]
    for index, graph in enumerate(graphs):
        nx.set_edge_attributes(graph, 1 + index % 2, "weight")
    graphs[0].edges[0, 1]["weight"] = 1e9
    assert compute_accuracy(embed_graphs(graphs, seed=0, device=device)) == 1


def test_one_huge_weight_does_not_inflate_virtual_edges():
    host = nx.cycle_graph(60)
    host.edges[0, 1]["weight"] = 1e5
    augmented = nn.VirtualNode(host, [[10, 11, 12]], "line", dim=2).model.graph
    assert augmented.select_rows(torch.tensor([60])).values.tolist() == [1, 1, 1]


def test_one_huge_weight_changes_only_its_own_histogram():
    graphs = [nx.wheel_graph(5), nx.wheel_graph(6)]
    expected = nn.AnonymousWalkHistogram(4, exact=True)(graphs)[1]
    graphs[0].edges[0, 1]["weight"] = 1e30
    torch.testing.assert_close(nn.AnonymousWalkHistogram(4, exact=True)(graphs)[1], expected)


def build_molecules(**extra_attributes):
    """`extra_attributes` maps a name to the type of its values. `edge_*` go on the edges."""
    graphs = [make_labeled_graph(seed, 9, atoms="", bonds="") for seed in range(12)]
    attributes = {"element": str, "charge": int, "mass": float, "edge_bond": str}
    for seed, graph in enumerate(graphs):
        for key, value_type in (attributes | extra_attributes).items():
            generator = np.random.default_rng([seed, *key.encode()])
            for item in (graph.edges if key.startswith("edge_") else graph.nodes).values():
                item[key] = value_type(generator.integers(3))
    return graphs


CONTAINERS = {
    "networkx": list,
    "collection": as_graphs,
    "slice": lambda graphs: as_graphs(graphs * 2)[: len(graphs)],
    "members": lambda graphs: list(as_graphs(graphs)),
    "rebuilt": lambda graphs: as_graphs(as_graphs(graphs), weighted=False),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "extra", [{"color": str}, {"label": int}, {"area": float}, {"edge_ring": int}], ids=str
)
def test_infer_uses_the_attributes_of_fit(extra, container, tmp_path):
    nn.GraphEmbedder(build_molecules()).fit(**NO_PROGRESS).save(tmp_path / "model")
    model = graphemb.load(tmp_path / "model")
    inferred = model.infer(CONTAINERS[container](build_molecules(**extra)))
    torch.testing.assert_close(inferred.tensor, model.vectors.tensor, atol=2e-3, rtol=0)


def test_infer_selects_attributes_on_the_device(device):
    model = nn.GraphEmbedder(build_molecules()).fit(device=device, **NO_PROGRESS)
    inferred = model.infer(as_graphs(build_molecules(color=str, area=float)).to(device))
    torch.testing.assert_close(inferred.tensor, model.vectors.tensor, atol=2e-3, rtol=0)


def test_infer_repeats_an_explicit_choice():
    graphs = build_molecules(name=str)
    choices = {"node_labels": "name", "node_attributes": "charge"}
    model = nn.GraphEmbedder(as_graphs(graphs, **choices)).fit(**NO_PROGRESS)
    torch.testing.assert_close(model.infer(graphs).tensor, model.vectors.tensor, atol=2e-3, rtol=0)


def test_awe_infers_with_the_labels_of_fit():
    model = nn.AWE(build_molecules(), 4, 2, use_labels=True).fit(epochs=1, **NO_PROGRESS)
    expected, inferred = (
        model.infer(graphs, epochs=1, seed=0, **NO_PROGRESS)
        for graphs in (build_molecules(), build_molecules(color=str))
    )
    assert inferred == expected


def test_missing_attributes_are_reported(caplog):
    model = nn.GraphEmbedder(build_molecules(color=str)).fit(**NO_PROGRESS)
    model.infer(build_molecules())
    assert "lack the fitted ['color']" in caplog.text
    model = nn.GraphEmbedder(build_molecules(area=float)).fit(**NO_PROGRESS)
    with pytest.raises(ValueError, match=r"node_attributes: .* lack the fitted \['area'\]"):
        model.infer(build_molecules(volume=float))


def test_tu_labels_with_one_more_column_are_rejected(tmp_path):
    def read_with_labels(text):
        for part, content in {"A": "1, 2", "graph_indicator": "1\n1", "node_labels": text}.items():
            (tmp_path / f"set_{part}.txt").write_text(content + "\n")
        return graphemb.read_graphs(tmp_path)

    model = nn.GraphEmbedder(read_with_labels("1\n2")).fit(**NO_PROGRESS)
    with pytest.raises(ValueError, match="width 2 in these graphs, but 1"):
        model.infer(read_with_labels("1, 0\n2, 0"))


def test_released_model_with_outliers_infers_its_stored_vectors():
    model = graphemb.load(
        Path(__file__).parents[2] / "fixtures/0.3.0/graph-embedder-outliers.model"
    )
    inferred = model.infer(model.graphs)
    torch.testing.assert_close(inferred.tensor, model.vectors.tensor, atol=5e-3, rtol=0)
