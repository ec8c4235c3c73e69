import csv
import json
import shlex
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch

import graphemb
from graphemb.cli import main
from tests.support import make_planted_partition

SPECIAL_NAMES = ["=1+1", "+x", "-2+3", "@sum", "-7", "'=quoted", "Fox, Red", "東京"]


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys, set_thread_count):
    monkeypatch.chdir(tmp_path)
    graph, labels = make_planted_partition(3, 20)
    Path("edges.txt").write_text("".join(f"{u} {v}\n" for u, v in graph.to_edge_index().T.tolist()))
    Path("labels.txt").write_text("".join(f"{node} {label}\n" for node, label in enumerate(labels)))

    def invoke_main(command, expected_status=0):
        exit_status, output = main(shlex.split(command)), capsys.readouterr()
        assert exit_status == expected_status, output.err
        return output.err if expected_status else output.out

    return invoke_main


def parse_csv(text):
    return list(csv.DictReader(text.splitlines()))


def test_recommend_output_matches_python_api(run_cli):
    vectors = graphemb.embed("edges.txt", 8, "links", seed=3)
    vectors.save("v.txt")
    expected = graphemb.recommend(vectors, "edges.txt", ["5", "2"], k=3)
    run_cli("recommend --input edges.txt --embedding v.txt --nodes 5 2 --k 3 --output r.parquet")
    assert pq.read_table("r.parquet") == expected
    printed = parse_csv(run_cli("recommend --input edges.txt --dim 8 --seed 3 --nodes 5 2 -k 3"))
    assert [row["neighbor"] for row in printed] == expected["neighbor"].to_pylist()
    restricted_rows = parse_csv(run_cli("recommend --input edges.txt --embedding v.txt --among 58"))
    assert {row["neighbor"] for row in restricted_rows} == {"58"}
    assert "did you mean '5" in run_cli("recommend --input edges.txt --nodes 5x", 1)
    assert "no type 'film'" in run_cli("recommend --input edges.txt --among film", 1)
    assert "not apply" in run_cli("recommend --input edges.txt --embedding v.txt --dim 4", 1)
    assert "overwrite" in run_cli("recommend --input edges.txt --output edges.txt", 1)


@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_names_are_formula_escaped_and_round_trip(run_cli, suffix, delimiter):
    graphemb.Embedding(SPECIAL_NAMES, torch.randn(8, 3)).save("v.npz")
    run_cli(f"neighbors --embedding v.npz --output n.{suffix}")
    with Path(f"n.{suffix}").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter=delimiter))
    fields = {row[column] for row in rows for column in ("node", "neighbor")}
    assert len(rows) == 56 and {field for field in fields if field[0] in "=+-@"} == {"-7"}
    assert min(float(row["score"]) for row in rows) < 0
    graph = graphemb.read_graph(f"n.{suffix}", source="node", target="neighbor", weighted=False)
    assert sorted(graph.names) == sorted(SPECIAL_NAMES)


def test_evaluate_retrieval_defaults_to_auto_method(run_cli):
    graph = graphemb.read_graph("edges.txt")
    expected = graphemb.evaluate.retrieval(
        graph, lambda g: graphemb.embed(g, 8, "links", seed=0), 5, device="auto"
    )
    assert (
        json.loads(run_cli("evaluate retrieval --input edges.txt --dim 8 --k 5 --json")) == expected
    )
    text = run_cli("evaluate retrieval --input edges.txt --method lap --dim 3 --metric cosine")
    assert float(text.split()[1]) > 2 * float(text.splitlines()[1].split()[2]) and "cosine" in text
    assert "seen the hidden" in run_cli("evaluate retrieval --input edges.txt --embedding v.txt", 1)


def test_compare_prints_writes_and_plots_same_table(run_cli):
    text = run_cli(
        "compare --input edges.txt --label-file labels.txt --methods auto,lap tadw --dim 4 "
        "--output t.csv --plot t.png"
    )
    rows, lines = parse_csv(Path("t.csv").read_text()), text.splitlines()
    assert lines[0].split()[:4] == ["method", "Micro-F1", "Macro-F1", "recall@10"]
    assert lines[2].split()[:4:3] == ["lap", f"{float(rows[1]['recall']):.4f}"]
    assert float(rows[1]["micro_f1"]) > 0.85 and lines[6].startswith("tadw: ")
    assert Path("t.png").read_bytes().startswith(b"\x89PNG")
    assert "overwrite" in run_cli("compare --input edges.txt --plot edges.txt", 1)


def test_table_output_rejects_non_table_suffix(run_cli):
    assert ".csv, .tsv or .parquet" in run_cli("recommend --input edges.txt --output top.npz", 1)
    assert not Path("top.npz").exists()


def test_missing_required_setting_names_its_flag(run_cli):
    message = run_cli("embed --method metapath2vec --input edges.txt --output v.txt", 1)
    assert "--metapaths is required" in message


@pytest.mark.parametrize("output", ["v.txt", "v.bin", "v.csv", "v.npz.gz", "-"])
@pytest.mark.parametrize("method", ["hope", "prone"])
def test_stored_vectors_and_model_give_same_recommendations(run_cli, method, output):
    printed = run_cli(
        f"embed --method {method} --dim 8 --input edges.txt --output {output} --save-model m"
    )
    Path("printed").write_text(printed)
    path = "printed" if output == "-" else output
    run_cli(f"recommend --input edges.txt --embedding {path} --output r.parquet")
    assert pq.read_table("r.parquet") == graphemb.recommend(graphemb.load("m"), "edges.txt")
