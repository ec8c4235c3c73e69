import io
import shlex
from pathlib import Path

import pytest

import graphemb
from graphemb.cli import main

EMBED_COMMAND = "embed --method line --dim 2 --epochs 1"


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys, set_thread_count):
    monkeypatch.chdir(tmp_path)
    Path("ratings.csv").write_text("user_id,movie_id\n1,1\n1,1\n1,2\n2,1\n3,2\n4,2\n")
    Path("friends.txt").write_text("1 2\n1 2\n")

    def invoke_main(command, expected_status=0):
        assert main(shlex.split(command)) == expected_status, capsys.readouterr().err
        return capsys.readouterr()

    return invoke_main


@pytest.mark.parametrize(
    ("flags", "total_weight"),
    [
        ("--input ratings.csv --types user movie --input friends.txt --types user user", 12),
        ("--types user movie --input ratings.csv --types user --input friends.txt", 12),
        (
            "--input ratings.csv --types user movie --repeats count --input friends.txt --types user",
            14,
        ),
        (
            "--input ratings.csv --types user movie --input friends.txt --types user --repeats count",
            16,
        ),
    ],
)
def test_reader_flags_apply_per_input(flags, total_weight, run_cli):
    run_cli(f"{EMBED_COMMAND} {flags} --save-model m")
    graph = graphemb.load("m").graph
    assert graph.types == ("user", "movie") and graph.arc_weights.sum() == total_weight


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            "--input ratings.csv --output v",
            "use --types user movie, and if they are one, --no-types",
        ),
        ("--input friends.txt --input ratings.csv --types user movie --output v", "its types"),
        ("--input friends.txt --input ratings.csv --output friends.txt", "would overwrite --input"),
        ("--input friends.txt --output link", "would overwrite --input"),
        ("--input hard --output friends.txt", "would overwrite --input"),
        ("--input friends.txt --output v --save-model ./v", "would overwrite --output"),
        ("--input friends.txt --output - --save-model /dev/stdout", "cannot share standard output"),
        ("--input - --label-file - --output v", "cannot share standard input"),
        ("--input friends.txt --output v --checkpoint -", "must be a file"),
    ],
)
def test_errors_use_flag_names(flags, message, run_cli):
    Path("link").symlink_to("friends.txt")
    Path("hard").hardlink_to("friends.txt")
    assert message in run_cli(f"{EMBED_COMMAND} {flags}", 1).err
    assert Path("friends.txt").read_text() == "1 2\n1 2\n" and not Path("v").exists()


def test_output_cannot_overwrite_input_model_or_directory(run_cli):
    run_cli(f"{EMBED_COMMAND} --input friends.txt --save-model m")
    for flag in ("--output", "--save-model"):
        assert (
            "overwrite --warm-start"
            in run_cli(f"embed --input friends.txt --warm-start m {flag} m", 1).err
        )
    Path("graphs").mkdir()
    Path("graphs/one.txt").symlink_to("../friends.txt")
    for output in ("graphs/new.txt", "friends.txt"):
        assert (
            "directory of --input"
            in run_cli(f"embed-graphs --input graphs --output {output}", 1).err
        )


def test_standard_input_to_standard_output(run_cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a b\n")))
    assert run_cli(f"{EMBED_COMMAND} --input - --output -").out.startswith("2 2\na ")
    assert not Path("-").exists()


def test_labels_and_features_apply_to_one_node_type(run_cli):
    Path("labels.txt").write_text("1 7\n2 8\n3 7\n")
    graph_flags = "--input ratings.csv --types user movie"
    Path("two.txt").write_text("1 7\n")
    assert (
        "say which with --label-type"
        in run_cli(f"{EMBED_COMMAND} {graph_flags} --label-file two.txt", 1).err
    )
    assert (
        "3 labeled"
        in run_cli(f"{EMBED_COMMAND} {graph_flags} --label-file labels.txt --label-type user").out
    )
    run_cli(
        f"embed --method tadw --dim 2 {graph_flags} --feature-file labels.txt --feature-type movie --save-model m"
    )
    assert graphemb.load("m").graph.features[:, 0].tolist() == [0, 0, 0, 0, 7, 8]


def test_hashtag_names_in_label_file_are_not_comments(run_cli):
    Path("tags.csv").write_text("source,target\n#art,ann\nann,bo\nbo,#jazz\n")
    Path("classes.txt").write_text("ann user\n#art tag\nbo user\n#jazz tag\n")
    assert (
        "of 4 labeled"
        in run_cli(f"{EMBED_COMMAND} --input tags.csv --label-file classes.txt --output v").out
    )
    assert "of 4 labeled" in run_cli("evaluate --embedding v --label-file classes.txt").out
