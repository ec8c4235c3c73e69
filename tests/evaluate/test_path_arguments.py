"""Every public function of evaluate, plot and sampling that takes a graph or labels takes a path."""

import inspect
from pathlib import Path

import networkx as nx
import pytest
import torch

import graphemb
from benchmarks.suites.whole_graphs import write_molecules
from graphemb import evaluate, plot, sampling

VECTORS = graphemb.Embedding(
    [str(node) for node in range(34)],
    torch.randn(34, 4, generator=torch.Generator().manual_seed(0)),
)
GRAPH_CALLS = {
    "compare": lambda graph: graphemb.compare(graph, ["auto"], dim=4)["recall"].to_pylist(),
    "link_prediction": lambda graph: evaluate.link_prediction(graph, lambda _: VECTORS),
    "reconstruction": lambda graph: evaluate.reconstruction(VECTORS, graph),
    "retrieval": lambda graph: evaluate.retrieval(graph, lambda _: VECTORS),
    "split_edges": lambda graph: evaluate.split_edges(graph).test_edges.tolist(),
    "random_walk": lambda graph: sampling.random_walk(graph, [0, 1], 9, q=2, seed=0).tolist(),
    "sample_edges": lambda graph: sampling.sample_edges(graph, 9, seed=0).tolist(),
}
LABEL_CALLS = {
    "compare": lambda labels: graphemb.compare(
        nx.karate_club_graph(), {"fixed": lambda _: VECTORS}, labels
    )["micro_f1"].to_pylist(),
    "node_classification": lambda labels: evaluate.node_classification(VECTORS, labels),
    "graph_classification": lambda labels: evaluate.graph_classification(VECTORS, labels, folds=2),
    "plot_embedding": lambda labels: [
        collection.get_offsets().tolist()
        for collection in plot.plot_embedding(VECTORS, labels).axes[0].collections
    ],
}


@pytest.mark.parametrize(("parameter", "calls"), [("graph", GRAPH_CALLS), ("labels", LABEL_CALLS)])
def test_every_public_function_is_covered(parameter, calls):
    members = [
        getattr(package, name) for package in (evaluate, plot, sampling) for name in package.__all__
    ]
    functions = filter(inspect.isfunction, [graphemb.compare, *members])
    assert set(calls) == {
        function.__name__
        for function in functions
        if parameter in inspect.signature(function).parameters
    }


@pytest.mark.parametrize("name", GRAPH_CALLS)
def test_graph_path_matches_graph(name, tmp_path):
    path, call = tmp_path / "edges.txt", GRAPH_CALLS[name]
    nx.write_edgelist(nx.karate_club_graph(), path, data=False)
    assert call(path) == call(str(path)) == call(graphemb.read_graph(path))


@pytest.mark.parametrize("name", LABEL_CALLS)
def test_label_path_matches_mapping(name, tmp_path):
    path, call = tmp_path / "labels.txt", LABEL_CALLS[name]
    labels = {str(node): "ab"[node % 2] for node in range(34)}
    path.write_text("".join(f"{node} {label}\n" for node, label in labels.items()))
    assert call(path) == call(str(path)) == call(labels)


@pytest.mark.parametrize("path_type", [str, Path])
def test_collection_path_matches_collection(path_type, tmp_path):
    write_molecules(tmp_path, 12)
    (tmp_path / "generated_graph_labels.txt").write_text("0\n1\n" * 6)
    vectors = VECTORS.tensor[:12]
    expected = evaluate.graph_classification(vectors, graphemb.read_graphs(tmp_path), folds=2)
    assert evaluate.graph_classification(vectors, path_type(tmp_path), folds=2) == expected
