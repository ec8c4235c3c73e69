import csv
import io
import sys
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb import Embedding, read_embedding, recommend
from graphemb.storage.vectors import metadata as vector_metadata

SUFFIXES = ["txt", "bin", "csv", "tsv", "npz", "parquet"]
RELEASE_0_3 = Path(__file__).parents[1] / "fixtures" / "0.3.0"


@pytest.mark.parametrize("suffix", [*SUFFIXES, "txt.gz", "npz.gz", "npz.xz", "parquet.bz2"])
def test_every_format_keeps_purpose_and_halves(tmp_path, suffix):
    for metadata in vector_metadata._CODES:
        vectors = Embedding("abc", torch.randn(3, 4), **metadata._asdict())
        vectors.save(tmp_path / f"v.{suffix}")
        loaded = read_embedding(tmp_path / f"v.{suffix}")
        assert (loaded, loaded.purpose, loaded.halves, loaded.is_supervised) == (vectors, *metadata)
    assert len(list(tmp_path.iterdir())) == 1


def test_standard_streams_keep_purpose_and_halves(capsysbinary, monkeypatch):
    Embedding("a", [[0, 1]], purpose="links", halves=True).save("-")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(capsysbinary.readouterr().out)))
    loaded = read_embedding("-")
    assert (loaded["a"].tolist(), loaded.purpose, loaded.halves) == ([0, 1], "links", True)


@given(
    st.floats(width=32, allow_nan=False, allow_infinity=False),
    st.sampled_from(vector_metadata._CODES),
)
def test_padding_does_not_change_the_number(number, metadata):
    text = vector_metadata.encode_in_number(number, metadata)
    assert np.float32(text) == np.float32(number)
    assert vector_metadata.decode_from_numbers(f"a {text} 1\n") == metadata


def test_other_readers_see_only_names_and_numbers(tmp_path):
    vectors = Embedding("abc", torch.randn(3, 2), purpose="links", halves=True)
    for suffix in "txt", "csv":
        vectors.save(tmp_path / f"v.{suffix}")
    for suffix, delimiter, header in ("txt", " ", ["3", "2"]), ("csv", ",", ["name", "x0", "x1"]):
        lines = (tmp_path / f"v.{suffix}").read_text().splitlines()
        first_row, *rows = csv.reader(lines, delimiter=delimiter)
        assert first_row == header and [row[0] for row in rows] == list("abc")
        assert np.array_equal(np.array([row[1:] for row in rows], np.float32), vectors.matrix)


@pytest.mark.parametrize("number_format", ["%.18e", "%.22E", "%.30f"])
def test_long_numbers_are_not_decoded_as_metadata(tmp_path, number_format):
    numbers = " ".join(number_format % value for value in (0.5, 0.0))
    (tmp_path / "v.txt").write_text(f"1 2\na {numbers}\n")
    loaded = read_embedding(tmp_path / "v.txt")
    assert (loaded.purpose, loaded.halves) == (None, None)


def test_truncated_binary_trailer_is_rejected(tmp_path):
    Embedding("a", [[1, 2]], purpose="links", halves=True).save(path := tmp_path / "v.bin")
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(ValueError, match="v.bin.*cut short"):
        read_embedding(path)


@pytest.mark.parametrize("suffix", ["txt", "csv", "tsv"])
@pytest.mark.parametrize("removed_bytes", range(1, 9))
def test_truncation_within_the_last_number_is_reported(tmp_path, suffix, removed_bytes):
    Embedding("ab", [[1, 0.5], [2, 3.25e-7]]).save(path := tmp_path / f"v.{suffix}")
    path.write_bytes(path.read_bytes()[:-removed_bytes])
    with warnings.catch_warnings(action="error"), pytest.raises((UserWarning, ValueError)):
        read_embedding(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_saved_hope_vectors_keep_their_recommendations(tmp_path, suffix):
    graph = graphemb.as_graph(nx.gnp_random_graph(30, 0.2, seed=0, directed=True))
    model = graphemb.nn.HOPE(graph, dim=8).fit(progress=False)
    model.vectors.save(tmp_path / f"v.{suffix}")
    expected = recommend(model().detach(), graph, halves=True)
    assert recommend(read_embedding(tmp_path / f"v.{suffix}"), graph) == expected


@pytest.mark.parametrize(
    "name", ["halves.txt", "halves.bin", "halves.npz", "links.csv", "links.parquet", "line.txt"]
)
def test_files_of_release_0_3_keep_their_recommendations(name):
    graph = graphemb.read_graph(RELEASE_0_3 / "ring.graph")
    expected = pq.read_table(RELEASE_0_3 / f"{Path(name).stem}-recommendations.parquet")
    vectors = read_embedding(RELEASE_0_3 / name)
    actual = recommend(vectors, graph, k=3)
    assert bool(vectors.halves) == name.startswith("halves")
    assert actual.drop_columns("score") == expected.drop_columns("score")
    np.testing.assert_allclose(actual["score"], expected["score"], rtol=1e-5, atol=1e-6)


def test_invalid_metadata_is_rejected():
    with pytest.raises(ValueError, match="purpose must be .* not 'link'"):
        Embedding("a", [[1, 2]], purpose="link")
    with pytest.raises(ValueError, match="halves must be .* not 'yes'"):
        Embedding("a", [[1, 2]], halves="yes")
    with pytest.raises(ValueError, match="halves=True needs .* not 1"):
        Embedding("a", [[1]], halves=True)


@pytest.mark.parametrize("header", ["x0,x1,x2,x3", "0,1,2,3"])
def test_csv_without_a_column_of_names_is_rejected(tmp_path, header):
    (tmp_path / "v.csv").write_text(f"{header}\n0.5,1,2,3\n")
    with pytest.raises(ValueError, match="first column must hold the names"):
        read_embedding(tmp_path / "v.csv")


def test_csv_with_decimal_commas_is_read(tmp_path):
    (tmp_path / "v.csv").write_text("name;x0;x1\na;0,5;-1,25E-01\nb;2;3\n")
    assert read_embedding(tmp_path / "v.csv") == Embedding("ab", [[0.5, -0.125], [2, 3]])


def test_npz_and_parquet_obey_the_limit_on_expansion(tmp_path, monkeypatch):
    monkeypatch.setattr("graphemb.storage.sources.MIN_EXPANSION_LIMIT_BYTES", 2**20)
    zeros = np.zeros((1, 2**20), np.float32)
    np.savez_compressed(tmp_path / "v.npz", names=["a"], vectors=zeros)
    pq.write_table(pa.table({"name": ["a"], "vector": list(zeros)}), tmp_path / "v.parquet")
    for name in "v.npz", "v.parquet":
        with pytest.raises(ValueError, match=f"{name}.*expands beyond the limit"):
            read_embedding(tmp_path / name)
