import numpy as np
import pytest

import graphemb
from benchmarks import graphs
from graphemb import nn
from graphemb.cli import main
from graphemb.evaluate import node_classification
from tests.support import NO_PROGRESS, get_data_path, make_random_graph


def make_paper_graph():
    """Authors follow a paper's parity, and subjects its half."""
    generator, ids = np.random.default_rng(0), np.arange(200).repeat(3)
    authors = 2 * generator.integers(30, size=600) + ids % 2
    subjects = 2 * generator.integers(10, size=600) + ids // 100
    return graphemb.Graph.union(
        graphemb.as_graph(np.stack([ids, others]), types=("paper", node_type))
        for node_type, others in (("author", authors), ("subject", subjects))
    )


@pytest.mark.parametrize(("node_type", "other"), [("author", "subject"), ("subject", "author")])
def test_metapath_decides_what_is_learned(node_type, other, device, tmp_path):
    model = nn.Metapath2vec(make_paper_graph(), [["paper", node_type, "paper"]], dim=8).fit(
        device=device, **NO_PROGRESS
    )
    label_functions = {"author": lambda paper: paper % 2, "subject": lambda paper: paper // 100}
    scores = {
        name: node_classification(model, {f"paper:{i}": get_label(i) for i in range(200)}).micro_f1
        for name, get_label in label_functions.items()
    }
    assert scores[node_type] > 0.95 and scores[other] < 0.65
    assert not model.vectors[f"{other}:0"].any()
    model.save(tmp_path / "model")
    assert graphemb.load(tmp_path / "model", device).vectors == model.vectors


@pytest.mark.parametrize(
    ("metapaths", "message"),
    [
        ([["author", "subject"]], "needs an edge author -> subject; the graph has paper -> author"),
        ([["paper", "venue"]], "paper -> venue.*subject -> paper"),
        ([], "lists of types"),
        ([["paper", 3]], "lists of types"),
    ],
)
def test_metapath_that_cannot_be_followed_is_rejected(metapaths, message):
    with pytest.raises(ValueError, match=message):
        nn.Metapath2vec(make_paper_graph(), metapaths)


def test_graph_without_types_is_rejected():
    with pytest.raises(ValueError, match="types="):
        nn.Metapath2vec(make_random_graph(5, 0.5), [["a", "b"]])


def test_command_line_takes_metapaths(tmp_path):
    make_paper_graph().save(tmp_path / "papers.graph")
    flags = ["--method=metapath2vec", "--metapaths=paper,author,paper;paper,subject", "--dim=4"]
    files = [f"--input={tmp_path}/papers.graph", f"--save-model={tmp_path}/model"]
    assert main(["embed", "--quiet", *flags, *files]) == 0
    paths = [["paper", "author", "paper"], ["paper", "subject"]]
    assert graphemb.load(tmp_path / "model").metapaths == paths


@pytest.mark.slow
def test_quality_on_acm(device):
    get_data_path("acm")
    graph, labels = graphs.load_acm()
    metapaths = [["paper", "author", "paper"], ["paper", "subject", "paper"]]
    model = nn.Metapath2vec(graph, metapaths).fit(device=device, seed=0, **NO_PROGRESS)
    assert node_classification(model, labels, 0.2).micro_f1 > 0.82
