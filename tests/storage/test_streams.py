import gzip
import io
import os
import signal
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb import Embedding, read_embedding, read_graph, read_labels
from graphemb.storage import files, sources
from graphemb.storage.csv_fields import write_delimited

VECTORS = Embedding(["=1+1", "-7", "'@a", "+x", "Fox, Red", "a\nb", "#"], torch.randn(7, 3))


@pytest.fixture
def make_pipe(tmp_path):
    """Creates a named pipe that yields `content` once, or indefinitely with `repeat`."""
    threads = []

    def create_pipe(content, name="pipe", repeat=False):
        def write_content():
            with suppress(BrokenPipeError), (tmp_path / name).open("wb") as pipe:
                while pipe.write(content) and repeat:
                    pass

        os.mkfifo(tmp_path / name)
        threads.append(threading.Thread(target=write_content, daemon=True))
        threads[-1].start()
        return tmp_path / name

    yield create_pipe
    for thread in threads:
        thread.join(5)


@pytest.mark.parametrize("compress", [bytes, lambda data: gzip.compress(data, 1)])
def test_pipe_is_read_completely(compress, make_pipe):
    text = "".join(f"{index} {index + 1}\n" for index in range(300_000)).encode()
    assert read_graph(make_pipe(compress(text))).num_edges == 300_000


def test_every_reader_takes_a_pipe(make_pipe, tmp_path, monkeypatch):
    matrix_market = b"%%MatrixMarket matrix coordinate pattern general\n3 3 1\n1 2\n"
    graph = read_graph(make_pipe(matrix_market, "a"), features=make_pipe(b'{"2": [1]}', "b"))
    assert (graph.num_nodes, graph.features.indices().tolist()) == (3, [[1], [1]])
    assert read_labels(make_pipe(b"a x\n", "c")) == {"a": ["x"]}
    graph.save(tmp_path / "g.graph")
    assert read_graph(make_pipe((tmp_path / "g.graph").read_bytes(), "d"), "graph").num_nodes == 3
    for suffix in ("npz", "parquet", "csv"):
        VECTORS.save(tmp_path / f"v.{suffix}")
        content = (tmp_path / f"v.{suffix}").read_bytes()
        assert read_embedding(make_pipe(content, f"pipe.{suffix}")) == VECTORS
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read_embedding("-") == VECTORS and not sys.stdin.closed


@pytest.mark.parametrize("read", [read_graph, read_labels])
def test_unbounded_line_raises(read, make_pipe):
    with pytest.raises(ValueError, match="pipe.*limit of 16,777,216 characters"):
        read(make_pipe(b"1 " * 2**16, repeat=True))


def test_excessive_decompression_raises(make_pipe, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MIN_EXPANSION_LIMIT_BYTES", 2**20)
    lines = b"1 2\n" * 2**19
    with zipfile.ZipFile(tmp_path / "g.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("g.txt", lines)
    for path in (make_pipe(gzip.compress(lines), "g.gz", repeat=True), tmp_path / "g.zip"):
        with pytest.raises(ValueError, match="limit of 1 MiB and 100 times"):
            read_graph(path)


@pytest.mark.parametrize(
    "line",
    [" ".join(map(str, range(100_000))), "1" * 200_000 + "x b", "a" + " {'" * 60_000],
    ids=["labels", "digits", "braces"],
)
def test_long_line_takes_linear_time(line, tmp_path):
    (tmp_path / "labels.txt").write_text(f"{line}\nz y\n")
    start_time = time.process_time()
    assert len(read_labels(tmp_path / "labels.txt", header=False)) == 2
    assert len(read_labels(tmp_path / "labels.txt")) == 2
    assert time.process_time() - start_time < 5


@pytest.mark.parametrize("format", ["csv", "npz", "parquet"])
def test_append_mode_descriptor_is_not_truncated(format, tmp_path):
    (log := tmp_path / "log").write_bytes(b"before\n")
    with log.open("ab") as file:
        (tmp_path / "link").symlink_to(f"/dev/fd/{file.fileno()}")
        VECTORS.save(tmp_path / "link", format)
    before, _, content = log.read_bytes().partition(b"\n")
    (tmp_path / "v").write_bytes(content)
    assert before == b"before" and read_embedding(tmp_path / "v", format) == VECTORS


def test_writing_to_pipe_does_not_replace_it(tmp_path, capsysbinary):
    graph, received = graphemb.as_graph([(0, 1)]), []
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    graph.save(pipe)
    reader.join(5)
    graph.save("-")
    assert pipe.is_fifo() and received == [capsysbinary.readouterr().out] != [b""]


def test_cleanup_removes_only_abandoned_writes(tmp_path):
    program = (
        "import sys; from graphemb.storage.files import replace_atomically\n"
        "with replace_atomically(sys.argv[1]): print(flush=True); input()"
    )
    command = [sys.executable, "-c", program, tmp_path / "v.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        VECTORS.save(tmp_path / "v.csv")
        assert len(list(tmp_path.glob(".*.partial"))) == 1
        writer.send_signal(signal.SIGKILL)
    files.validate_writable(tmp_path / "v.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["v.csv"]


@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_csv_output_escapes_formulas(suffix, delimiter, tmp_path):
    VECTORS.save(path := tmp_path / f"v.{suffix}")
    frame = pd.read_csv(path, sep=delimiter)
    assert list(frame["name"]) == ["'=1+1", "-7", "''@a", "'+x", "Fox, Red", "a\nb", "#"]
    np.testing.assert_array_equal(frame.iloc[:, 1:].to_numpy(np.float32), VECTORS.matrix)
    frame.set_index("name").rename(columns=lambda column_name: column_name[1:]).to_csv(
        path, sep=";"
    )
    assert read_embedding(path) == VECTORS


NAME = st.text("=+-@'\"#,;1a", min_size=1, max_size=4)


@given(st.lists(st.tuples(NAME, NAME), min_size=1, max_size=5), st.sampled_from(",\t"))
def test_written_table_round_trips_as_graph(tmp_path, pairs, delimiter):
    with (tmp_path / "t.csv").open("wb") as file:
        write_delimited(file, pa.table(list(zip(*pairs, strict=True)), ["from", "to"]), delimiter)
    actual = read_graph(tmp_path / "t.csv", directed=True).to_networkx()
    assert set(actual.edges) == set(pairs)


@pytest.mark.parametrize(
    ("suffix", "removed_bytes"), [("txt", 9), ("txt", 12), ("txt", 2), ("bin", 9)]
)
def test_truncated_vectors_error_has_expected_and_actual_counts(suffix, removed_bytes, tmp_path):
    Embedding("abc", torch.full((3, 2), 0.25)).save(path := tmp_path / f"v.{suffix}")
    path.write_bytes(path.read_bytes()[:-removed_bytes])
    with pytest.raises(ValueError, match="promises 3 vectors, and there are 2"):
        read_embedding(path)


def test_word2vec_text_under_a_csv_name_still_opens(tmp_path):
    Path(tmp_path / "v.csv").write_text("1 2\na 0.5 2\n")
    assert read_embedding(tmp_path / "v.csv") == Embedding("a", [[0.5, 2]])
