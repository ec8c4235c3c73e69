"""The files of earlier releases: v1-* of 0.1, and a directory for each later one."""

import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch

import graphemb
from graphemb import nn
from graphemb.storage import archive, migrations
from graphemb.storage.migrations import Change
from tests.fixtures.samples import MODELS, OPTIONS, RUNS, build_sample_model
from tests.support import NO_PROGRESS

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASE_0_2 = FIXTURES / "0.2.0"
EXPECTED = dict(np.load(RELEASE_0_2 / "vectors.npz"))


@pytest.mark.parametrize("method", sorted(path.stem[3:] for path in FIXTURES.glob("v1-*.model")))
def test_models_of_format_version_1_still_open(method):
    model = graphemb.load(FIXTURES / f"v1-{method}.model")
    expected = graphemb.read_embedding(FIXTURES / f"v1-{method}.txt")
    assert model.vectors.names == expected.names
    np.testing.assert_allclose(model.vectors.matrix, expected.matrix, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("method", ["node2vec", "deepwalk", "line", "virtual-node"])
def test_model_saved_without_weight_decay_has_none(method):
    assert graphemb.load(FIXTURES / f"v1-{method}.model").wrapped_model.weight_decay == 0


def test_graph_and_a_checkpoint_of_format_version_1_still_open(tmp_path):
    graph = graphemb.read_graph(FIXTURES / "v1.graph")
    assert (graph.num_edges, graph.names[0], graph.features.shape) == (7, "Fox, Red", (6, 2))
    (tmp_path / "run").write_bytes((FIXTURES / "v1.checkpoint").read_bytes())
    progress_reports = []
    nn.Node2vec(graph, dim=2).fit(
        checkpoint=tmp_path / "run",
        epochs=2,
        lr=0.04,
        seed=0,
        callbacks=[progress_reports.append],
        **NO_PROGRESS,
    )
    assert progress_reports[0].epoch > 1


@pytest.mark.parametrize("start", ["cold", "warm"])
def test_deepwalk_checkpoint_whose_tree_has_ties_in_row_order_resumes(start, tmp_path):
    def make_model():
        if start == "cold":
            return nn.DeepWalk(nx.empty_graph(12), dim=2, walks=[[0, 1, 2, 3, 4, 5]] * 40)
        old = graphemb.load(FIXTURES / "v1-deepwalk.model")
        return old.extend(nx.cycle_graph([*old.names, *"tuvwxyz"]))

    (tmp_path / "run").write_bytes((FIXTURES / f"v1-deepwalk-{start}.checkpoint").read_bytes())
    for _ in range(2):
        model = make_model().fit(checkpoint=tmp_path / "run", epochs=2, seed=0, **NO_PROGRESS)
        assert model.history.epochs[0] < 1 and model.history.epochs[-1] == 2
    assert not torch.equal(model.tree.cpu(), make_model().tree)


def test_newer_version_and_wrong_kind_raise(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="holds a graphemb graph, not a model"):
        graphemb.load(FIXTURES / "v1.graph")
    monkeypatch.setattr(archive, "VERSION", 0)
    with pytest.raises(ValueError, match="upgrade graphemb"):
        graphemb.read_graph(FIXTURES / "v1.graph")


@pytest.mark.parametrize("name", MODELS)
def test_released_model_opens_with_its_vectors_and_saves_again(name, device, tmp_path):
    model = graphemb.load(RELEASE_0_2 / f"{name}.model", device)
    model.save(tmp_path / "model")
    for opened in (model, graphemb.load(tmp_path / "model")):
        np.testing.assert_allclose(opened.vectors.matrix, EXPECTED[name], rtol=1e-4, atol=1e-5)


def test_model_of_release_0_3_opens_with_its_vectors():
    expected = graphemb.read_embedding(FIXTURES / "0.3.0" / "line.txt")
    actual = graphemb.load(FIXTURES / "0.3.0" / "line.model").vectors
    np.testing.assert_allclose(actual.matrix, expected.matrix, rtol=1e-4, atol=1e-6)


def test_released_state_dict_loads():
    model = build_sample_model("gf", RELEASE_0_2)
    model.load_state_dict(torch.load(RELEASE_0_2 / "gf.pt"))
    np.testing.assert_array_equal(model.vectors.matrix[:-1], EXPECTED["gf"][:-1])


def resume_checkpoint(name, path, model=None, **options):
    if not path.exists():
        shutil.copy(RELEASE_0_2 / f"{name}.checkpoint", path)
    model = build_sample_model(name, RELEASE_0_2) if model is None else model
    return model.fit(checkpoint=path, **(OPTIONS | RUNS[name] | options))


@pytest.mark.parametrize("name", RUNS)
def test_released_checkpoint_resumes_repeatedly(name, tmp_path):
    header = archive.read(RELEASE_0_2 / f"{name}.checkpoint", "checkpoint")[0]
    epochs, losses = map(list, zip(*header["history"], strict=True))
    resume_checkpoint(name, tmp_path / "run", callbacks=[lambda _: True])
    model = resume_checkpoint(name, tmp_path / "run")
    history = model.history
    assert history[: len(losses)] == losses and history.epochs[: len(epochs)] == epochs
    assert history.epochs == sorted(history.epochs)
    assert 0.9 < history.epochs[-1] / header["identity"]["epochs"] <= 1
    if name in ("gf", "sdne", "awe"):  # these do not depend on the processor's instruction set
        np.testing.assert_allclose(model.vectors.matrix[:-1], EXPECTED[name][:-1], atol=2e-3)


def test_setting_with_changed_meaning_and_default_is_migrated(tmp_path, monkeypatch):
    change = Change(("sdne",), "beta", becomes=lambda s: s["beta"] + 1, has_new_default=True)
    monkeypatch.setattr(migrations, "CHANGES", [*migrations.CHANGES, change])

    class Later(nn.SDNE):
        beta = nn.setting.number(9.0, "its new default")

    Later.__name__ = "SDNE"
    assert graphemb.load(RELEASE_0_2 / "sdne.model").beta == 6
    graph = graphemb.read_graph(RELEASE_0_2 / "directed.graph")
    for settings in ({}, {"beta": 5}):
        for _ in range(2):
            model = Later(graph, [5, 2], **settings)
            encoder, parameters = model.encoder, set(model.parameters())
            resume_checkpoint("sdne", tmp_path / str(settings), model, callbacks=[lambda _: True])
            assert (model.beta, model.encoder, set(model.parameters())) == (6, encoder, parameters)
    with pytest.raises(ValueError, match="beta=6.0, not 7"):
        resume_checkpoint("sdne", tmp_path / "other", Later(graph, [5, 2], beta=7))
