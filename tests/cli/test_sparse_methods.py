"""`graphemb embed` with the sparse-matrix methods, under OpenNE's names and flags."""

import shlex
from pathlib import Path

import networkx as nx
import pytest

import graphemb
from graphemb.cli import main
from tests.support import make_planted_partition


@pytest.fixture
def run_embed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    graph, labels = make_planted_partition(2, 30)
    nx.write_edgelist(graph.to_networkx(), "edges.txt", data=False)
    Path("labels.txt").write_text("".join(f"{node} {label}\n" for node, label in enumerate(labels)))
    Path("noise.txt").write_text("".join(f"{node} {node}\n" for node in range(60)))
    Path("features.txt").write_text(
        "".join(f"{node} {label} {1 - label}\n" for node, label in enumerate(labels))
    )

    def invoke_main(flags, expected_status=0):
        assert (
            main(shlex.split(f"embed --input edges.txt --output v.txt {flags}")) == expected_status
        )
        return capsys.readouterr()

    return invoke_main


@pytest.mark.parametrize(
    "flags",
    [
        "--method grarep --kstep 2 --representation-size 6",
        "--method HOPE --representation-size 6 --beta 0.01",
        "--method lle --representation-size 6",
        "--method prone --dim 6 --theta 0.4",
        "--method netmf --dim 6 --window-size 3 --negative-ratio 1",
        "--method fastrp --dim 6 --step-weights 0,1,1,1 --beta -0.5",
        "--method gcn --hidden 6 --dropout 0.2 --weight-decay 1e-4 --epochs 50 --lr 0.01",
        "--method gcn --representation-size 6 --feature-file features.txt --epochs 50",
        "--method auto --dim 6 --effort best --feature-file features.txt --deterministic",
    ],
)
def test_method_writes_vectors_and_prints_score(flags, run_embed):
    stdout = run_embed(f"{flags} --label-file labels.txt --clf-ratio 0.4 --seed 0").out
    assert float(stdout.split()[1]) > 0.85 and graphemb.read_embedding("v.txt").dim == 6


def test_gcn_is_scored_on_held_out_labels(run_embed):
    stdout = run_embed("--method gcn --label-file noise.txt --epochs 30").out
    assert stdout.startswith("accuracy 0.0000") and "the other 30" in stdout
    assert not run_embed("--method gcn --label-file labels.txt --epochs 1 --clf-ratio 1").out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method gcn", "--label-file"),
        ("--method auto --p 2", "--p"),
        ("--method auto --epochs 2", "--epochs"),
        ("--method auto --save-model m", "no model"),
        ("--method auto --effort most", "effort"),
        ("--method auto --purpose links --feature-file features.txt", "--feature-file"),
        ("--effort best", "--effort"),
        ("--method grarep --kstep 3", "kstep"),
    ],
)
def test_inapplicable_flags_are_rejected(flags, message, run_embed):
    assert message in run_embed(flags, 1).err and not Path("v.txt").exists()
