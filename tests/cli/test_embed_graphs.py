import re
import shutil

import networkx as nx
import numpy as np
import pytest

import graphemb
from benchmarks.suites.whole_graphs import write_molecules
from graphemb.cli import main
from graphemb.nn import WeisfeilerLehman


@pytest.fixture(autouse=True)
def molecule_dataset(tmp_path, monkeypatch, set_thread_count):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "set").mkdir()
    write_molecules(tmp_path / "set", 12)
    (tmp_path / "set/generated_graph_labels.txt").write_text("0\n1\n" * 6)
    shutil.make_archive("set", "zip", ".", "set")


def run_embed_graphs(flags):
    assert main(f"embed-graphs --input set.zip --output out.npz {flags}".split()) == 0
    return graphemb.read_embedding("out.npz")


def test_default_auto_model_is_saved_and_applied(capsys):
    fitted = run_embed_graphs("--seed 3 --save-model auto.model")
    assert fitted == graphemb.embed_graphs("set", seed=3)
    captured = capsys.readouterr()
    assert "cosine SVM" in captured.out and re.search("colou?rs from node labels", captured.err)
    assert np.allclose(run_embed_graphs("--model auto.model").matrix, fitted.matrix, atol=2e-3)


def test_node_level_model_is_rejected(capsys):
    graphemb.nn.LaplacianEigenmaps(nx.path_graph(4), 1).fit(progress=False).save("lap.model")
    assert main(["embed-graphs", "--input", "set", "--model", "lap.model"]) != 0
    assert "takes no other graphs" in capsys.readouterr().err


def test_non_default_methods_read_zip_archive(tmp_path):
    expected = WeisfeilerLehman(2, 64)(graphemb.read_graphs("set"))
    assert np.array_equal(run_embed_graphs("--method wl --rounds 2 --dim 64").matrix, expected)
    histograms = run_embed_graphs("--method histogram --length 3 --use-labels --exact")
    assert len((tmp_path / "out.npz.columns").read_text().split()) == histograms.dim > 5
    assert run_embed_graphs("--method mean --node-method lap --dim 2").matrix.shape == (12, 2)


def test_output_cannot_overwrite_model(capsys):
    run_embed_graphs("--method auto --save-model auto.model")
    assert (
        main(["embed-graphs", "--input", "set", "--model", "auto.model", "--output", "auto.model"])
        == 1
    )
    assert "--output would overwrite --model" in capsys.readouterr().err


def test_output_is_required_without_labels(tmp_path, capsys):
    (tmp_path / "set/generated_graph_labels.txt").unlink()
    assert main(["embed-graphs", "--method", "wl", "--input", "set"]) == 1
    assert "--output is required" in capsys.readouterr().err
