"""word2vec files against an independent statement of the format, and against gensim.

gensim runs in the environment of `make peers`.
"""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from benchmarks import peer_jobs
from benchmarks.graphs import UnavailableError
from benchmarks.peer_process import PeerJob, require_peer
from graphemb import Embedding, read_embedding

NAMES = ["07", "7", "é#"]
SUFFIXES = pytest.mark.parametrize("suffix", ["txt", "bin"])


def parse_word2vec(path):
    """A line `count dim`; then for each row its name, one space, and `dim` decimal numbers and a
    newline, or `dim` little-endian float32 values and an optional newline. Readers stop
    after `count` rows, so whitespace may follow."""
    header, body = path.read_bytes().split(b"\n", 1)
    count, dim = map(int, header.split())
    names, rows = [], []
    for _ in range(count):
        name, body = body.split(b" ", 1)
        names.append(name.decode())
        if path.suffix == ".bin":
            rows.append(struct.unpack_from(f"<{dim}f", body))
            body = body[4 * dim :].removeprefix(b"\n")
        else:
            line, body = body.split(b"\n", 1)
            rows.append([float(field) for field in line.rstrip().split(b" ")])
    assert not body.strip()
    return names, np.array(rows, np.float32).reshape(count, dim)


def write_word2vec(path, names, matrix, binary_terminator):
    with path.open("wb") as file:
        file.write(b"%d %d\n" % matrix.shape)
        for name, row in zip(names, matrix, strict=True):
            if path.suffix == ".bin":
                values = struct.pack(f"<{len(row)}f", *row) + binary_terminator
            else:
                values = " ".join(map(str, row)).encode() + b"\n"
            file.write(name.encode() + b" " + values)


def assert_same_rows(names, matrix, expected):
    assert list(names) == list(expected.names)
    np.testing.assert_array_equal(matrix, expected.matrix, strict=True)


@SUFFIXES
@given(
    matrix=arrays(
        np.float32, (3, 4), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)
    ),
    binary_terminator=st.sampled_from([b"", b"\n"]),
)
def test_files_follow_format(suffix, tmp_path, matrix, binary_terminator):
    expected = Embedding(NAMES, matrix)
    expected.save(output_path := tmp_path / f"output.{suffix}")
    assert_same_rows(*parse_word2vec(output_path), expected)
    write_word2vec(input_path := tmp_path / f"input.{suffix}", NAMES, matrix, binary_terminator)
    assert read_embedding(input_path) == expected


@pytest.fixture(params=["format", "gensim"])
def read_externally(request):
    if request.param == "format":
        return parse_word2vec
    request.getfixturevalue("_require_gensim")
    return lambda path: PeerJob(peer_jobs.prepare_word2vec_read, str(path))()


@pytest.fixture
def _require_gensim():
    try:
        require_peer("gensim")
    except UnavailableError as reason:
        pytest.skip(str(reason))


@SUFFIXES
@pytest.mark.parametrize("metadata", [{}, {"purpose": "classify"}, {"purpose": "links"}])
def test_external_readers_parse_saved_file(suffix, metadata, tmp_path, read_externally):
    matrix = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
    expected = Embedding(NAMES, matrix, **metadata)
    expected.save(path := tmp_path / f"vectors.{suffix}")
    assert_same_rows(*read_externally(path), expected)


@SUFFIXES
def test_name_with_space_warns_and_stays_readable(suffix, tmp_path, read_externally):
    with pytest.warns(UserWarning, match=r"\.npz or \.parquet"):
        Embedding(["Fox, Red", "x"], np.ones((2, 5))).save(path := tmp_path / f"vectors.{suffix}")
    assert read_externally(path)[1].shape == (2, 5)


@SUFFIXES
@pytest.mark.usefixtures("_require_gensim")
def test_gensim_file_is_read(suffix, tmp_path):
    matrix = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
    path = tmp_path / f"vectors.{suffix}"
    PeerJob(peer_jobs.prepare_word2vec_write, str(path), NAMES, matrix)()
    assert read_embedding(path) == Embedding(NAMES, matrix)
