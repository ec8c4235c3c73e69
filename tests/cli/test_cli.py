import json
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import networkx as nx
import pytest

import graphemb
from graphemb import evaluate, nn
from graphemb.cli import main
from graphemb.cli.parser import COMMANDS
from tests.support import make_planted_partition


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch, set_thread_count):
    monkeypatch.chdir(tmp_path)
    graph, labels = make_planted_partition(2, 30)
    nx.write_edgelist(graph.to_networkx(), "edges.txt", data=False)
    Path("labels.txt").write_text("".join(f"{node} {label}\n" for node, label in enumerate(labels)))
    graphemb.Embedding(graph.names, graph.features).save("features.vec")
    Path("features.txt").write_text(Path("features.vec").read_text().split("\n", 1)[1])


@pytest.fixture
def run_cli(capsys):
    def invoke_main(command, expected_status=0):
        try:
            exit_status = main(shlex.split(command))
        except SystemExit as error:
            exit_status = error.code
        output = capsys.readouterr()
        assert exit_status == expected_status, output.err
        return output

    return invoke_main


@pytest.mark.parametrize(
    "flags",
    [
        "--method node2vec --p 0.25 --q 0.25 --number-walks 5 --walk-length 30 --window-size 5 --workers 2",
        "--method deepWalk --graph-format edgelist --no-auto-save",
        "--method line --order 2 --negative-ratio 3 --epochs 2 --directed",
        "--method sdne --encoder-list '[32, 8]' --alpha 0.1 --beta 5 --nu1 0 --nu2 0.1 --bs 20 --lr 0.01",
        "--method gf --weight-decay 0.5",
        "--method deepwalk --weight-decay 0",
        "--method lap --device cpu --seed 1",
        "--method tadw --feature-file features.txt --lamb 0.1",
    ],
)
def test_embed_writes_and_scores(flags, run_cli):
    output = run_cli(
        f"embed --input edges.txt --output v.txt --label-file labels.txt --clf-ratio 0.5 --representation-size 8 {flags}"
    )
    assert graphemb.read_embedding("v.txt").matrix.shape == (60, 8)
    assert float(output.out.split()[1]) > 0.7 and "Macro-F1" in output.out
    assert "60 nodes" in output.err and " on c" in output.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method line --p 2", "--p does not apply to --method line"),
        ("--method deepwalk --q 2", "--q does not apply"),
        ("--method lap --epochs 2", "--epochs does not apply"),
        ("--feature-file features.txt", "--feature-file does not apply"),
        ("--clf-ratio 0.3", "without --label-file"),
        ("--method oak", "no method 'oak'"),
        ("--method tadw", "--feature-file"),
        ("--method lap --directed", "--undirected"),
        ("--method lap", "at most 59"),
        ("--p 0", "p must be"),
        ("--p x", "invalid float"),
        ("--weighted", "no weights"),
        ("--input missing.txt", "missing.txt"),
        ("--output missing/v.txt", "cannot write"),
        ("--output edges.txt", "would overwrite --input"),
        ("--label-file labels.txt --clf-ratio 2", "clf_ratio"),
        ("--lr 1000", "learning rate"),
    ],
)
def test_error_is_one_line_and_preserves_existing_output(flags, message, run_cli):
    Path("v.txt").write_text("existing")
    output = run_cli(
        f"embed --quiet --input edges.txt --output v.txt {flags}", 2 if "invalid" in message else 1
    )
    assert message in output.err and output.err.count("\n") == 1
    assert Path("v.txt").read_text() == "existing"


def test_help_does_not_import_torch():
    program = "import sys, graphemb.cli as c\ntry: c.main(['-h'])\nfinally: assert 'torch' not in sys.modules"
    assert "embed-graphs" in subprocess.check_output([sys.executable, "-c", program], text=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, run_cli):
    assert f"usage: graphemb {command} [" in run_cli(f"{command} --help").out


def test_scores_go_to_stderr_when_vectors_use_stdout(run_cli):
    output = run_cli(
        "embed --input edges.txt --method gf --dim 2 --label-file labels.txt --output -"
    )
    assert len(output.out.splitlines()) == 61 and "Micro-F1" in output.err


def test_flags_set_model_settings(run_cli):
    flags = "--number-walks 2 --walk-length 9 --window-size 3 --dim 4 --p 2 --q 3"
    run_cli(f"embed --input edges.txt --method node2vec --save-model m {flags}")
    expected = {"num_paths": 2, "path_length": 9, "window": 3, "dim": 4, "p": 2, "q": 3}
    assert expected.items() <= graphemb.load("m").settings.items()
    run_cli("embed --input edges.txt --method gf --save-model m --epochs 2 --bs 30")
    assert graphemb.load("m").history.epochs == [0.5, 1, 1.5, 2]
    run_cli(
        "embed --input edges.txt --method sdne --save-model m --encoder-list 6,2 --no-both-ways"
    )
    assert (graphemb.load("m").encoder_layer_list, graphemb.load("m").both_ways) == ([6, 2], False)


def test_demo_and_info(run_cli):
    assert float(run_cli("demo").out.split("Micro-F1")[1].split()[0]) > 0.8
    assert all(
        field in run_cli("info").out
        for field in ("CUDA architectures", "SIMD", "threads", "devices")
    )


def test_walks_are_written_by_node_name(run_cli):
    Path("named.csv").write_text('source,target\n07,"Fox, Red"\n')
    lines = run_cli("walks --input named.csv --directed --number-walks 2 --q 2").out.splitlines()
    assert sorted(lines) == ['"Fox,\\u0020Red"'] * 2 + ['07 "Fox,\\u0020Red"'] * 2


def test_save_warm_start_evaluate_and_plot(run_cli):
    assert (
        run_cli("embed --input edges.txt --dim 8 --output v.npz --save-model m --quiet").err == ""
    )
    Path("extended.txt").write_text(Path("edges.txt").read_text() + "new 1\nnew 2\n")
    run_cli("embed --input extended.txt --warm-start m --output extended.parquet")
    original, extended = (
        graphemb.read_embedding("v.npz"),
        graphemb.read_embedding("extended.parquet"),
    )
    assert (extended["5"] == original["5"]).all() and len(extended) == 61
    graph, labels = graphemb.read_graph("edges.txt"), graphemb.read_labels("labels.txt")
    # The vectors only partly predict these labels, so every option affects the score.
    labels = {name: [str(int(name) % 3 // 2 + int(name) // 30)] for name in labels}
    Path("noisy_labels.txt").write_text(
        "".join(f"{name} {label}\n" for name, (label,) in labels.items())
    )
    trainer_options = {"seed": 1, "deterministic": True, "progress": False}
    for flags, key, expected in [
        (
            "--embedding v.npz --label-file noisy_labels.txt --clf-ratio 0.3 --splits 2",
            "macro_f1",
            evaluate.node_classification(original, labels, 0.3, 2, seed=1),
        ),
        (
            "reconstruction --embedding v.npz --input edges.txt --metric dot",
            "map",
            evaluate.reconstruction(original, graph, metric="dot", seed=1),
        ),
        (
            "link-prediction --input edges.txt --method gf --dim 8 --test-ratio 0.2 --deterministic",
            "auc",
            evaluate.link_prediction(
                graph, partial(nn.GraphFactorization, dim=8), 0.2, **trainer_options
            ),
        ),
        (
            "graph-classification --embedding v.npz --label-file noisy_labels.txt --folds 3",
            "accuracy",
            evaluate.graph_classification(original, labels, folds=3, seed=1),
        ),
    ]:
        result = json.loads(run_cli(f"evaluate {flags} --seed 1 --json").out)
        assert result[key] == pytest.approx(expected[key], abs=1e-3) and result[key] < 1
        assert result["protocol"] == expected["protocol"]
    run_cli("plot --embedding v.npz --label-file labels.txt --output map.png")
    run_cli("plot --history m --output loss.png")
    assert Path("map.png").read_bytes()[:4] == Path("loss.png").read_bytes()[:4] == b"\x89PNG"


@pytest.mark.parametrize(
    "flags",
    [
        "awe --dim 8 --length 5",
        "histogram --length 4 --exact",
        "histogram --length 10",
        "sum --node-method gf",
        "mean --dim 8",
        "virtual-node --node-method line",
    ],
)
def test_embed_graphs(flags, run_cli):
    Path("graphs").mkdir()
    for index in range(16):
        nx.write_edgelist(
            (nx.path_graph, nx.complete_graph)[index % 2](5 + index // 4), f"graphs/g{index}.txt"
        )
    Path("classes.txt").write_text("".join(f"g{index} {index % 2}\n" for index in range(16)))
    output = run_cli(
        f"embed-graphs --input graphs --label-file classes.txt --output g.txt --method {flags}"
    )
    vectors = graphemb.read_embedding("g.txt")
    assert vectors.names == [f"g{index}" for index in range(16)]
    accuracy = float(output.out.split("accuracy")[1].split()[0])
    expected = evaluate.graph_classification(vectors, graphemb.read_labels("classes.txt")).accuracy
    assert accuracy == pytest.approx(expected, abs=1e-3)
    assert accuracy > 0.9 or not flags.startswith(("awe", "histogram"))
    if flags.endswith("10"):
        assert len(Path("g.txt.columns").read_text().splitlines()) == vectors.dim


@pytest.mark.parametrize("method", ["mean", "virtual-node"])
def test_embed_subgraphs_of_host_graph(method, run_cli):
    Path("subgraphs.txt").write_text("left 0 1 2\nright 50 51\n")
    run_cli(
        f"embed-graphs --method {method} --input edges.txt --subgraphs subgraphs.txt --output g.txt"
    )
    assert graphemb.read_embedding("g.txt").names == ["left", "right"]
