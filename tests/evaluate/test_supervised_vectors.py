"""Vectors that were trained on labels are never scored on those labels."""

import json

import networkx as nx
import numpy as np
import pytest

import graphemb
from graphemb import nn
from graphemb.cli import main
from graphemb.evaluate import node_classification
from tests.support import NO_PROGRESS

NODE_COUNT, CLASS_COUNT = 400, 7
GRAPH = graphemb.as_graph(nx.random_regular_graph(3, NODE_COUNT, seed=0))
RANDOM_LABELS = dict(enumerate(np.random.default_rng(0).integers(CLASS_COUNT, size=400).tolist()))
MAX_CHANCE_SCORE = 0.25


def fit_gcn(graph, label_count, device="cpu"):
    labels = dict(list(RANDOM_LABELS.items())[:label_count])
    return nn.GCN(graph, labels).fit(epochs=60, seed=0, device=device, **NO_PROGRESS)


@pytest.mark.parametrize(("label_count", "test_count"), [(100, 200), (300, 100)])
def test_only_held_out_nodes_are_scored(label_count, test_count, device, tmp_path):
    model = fit_gcn(GRAPH, label_count, device)
    model.save(tmp_path / "model")
    for vectors in (model, model.vectors, graphemb.load(tmp_path / "model")):
        result = node_classification(vectors, RANDOM_LABELS, splits=1)
        assert result.micro_f1 < MAX_CHANCE_SCORE and f"on {test_count} nodes" in result.protocol


def test_scoring_raises_if_no_node_is_held_out():
    model = fit_gcn(GRAPH, NODE_COUNT)
    leaked = graphemb.Embedding(model.names, model.vectors.matrix)
    assert node_classification(leaked, RANDOM_LABELS, splits=1).micro_f1 > 0.4
    for vectors in (model, model.vectors):
        with pytest.raises(ValueError, match="all 400 labeled nodes"):
            node_classification(vectors, RANDOM_LABELS)


def test_compare_scores_gcn_on_held_out_nodes():
    methods = {
        "most labels": lambda graph: fit_gcn(graph, 300),
        "all labels": lambda graph: fit_gcn(graph, NODE_COUNT),
        "by name": "gcn",
    }
    most_labels, all_labels, by_name, *_ = graphemb.compare(
        GRAPH, methods, RANDOM_LABELS, dim=16
    ).to_pylist()
    assert max(most_labels["micro_f1"], by_name["micro_f1"]) < MAX_CHANCE_SCORE
    assert all_labels["micro_f1"] is None and "none is left" in all_labels["error"]


@pytest.mark.parametrize("output", ["v.txt", "v.npz"])
def test_cli_scores_saved_model_and_rejects_vector_file(output, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    nx.write_edgelist(GRAPH.to_networkx(), "edges.txt", data=False)
    lines = (f"{node} {label}\n" for node, label in RANDOM_LABELS.items())
    (tmp_path / "labels.txt").write_text("".join(lines))
    labels = ["--label-file", "labels.txt"]
    embed_arguments = f"embed --input edges.txt --method gcn --epochs 60 --output {output}".split()
    assert main([*embed_arguments, "--save-model", "gcn.model", *labels]) == 0
    assert main(["evaluate", "--embedding", output, *labels]) != 0
    assert "--save-model" in capsys.readouterr().err
    assert main(["evaluate", "--embedding", "gcn.model", "--json", *labels]) == 0
    assert json.loads(capsys.readouterr().out)["micro_f1"] < MAX_CHANCE_SCORE
