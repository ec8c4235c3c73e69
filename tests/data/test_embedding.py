import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from graphemb import Embedding, as_graph, read_embedding
from graphemb.plot import plot_embedding

SUFFIXES = ["txt", "txt.gz", "bin", "npz", "parquet"]
NAME = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6)
FLOAT = st.floats(width=32, allow_nan=False, allow_infinity=False)


@pytest.mark.filterwarnings("ignore:word2vec files")
@pytest.mark.parametrize("suffix", SUFFIXES)
@given(
    names=st.lists(NAME, min_size=4, max_size=4, unique=True),
    matrix=arrays(np.float32, (4, 3), elements=FLOAT),
)
def test_every_format_round_trips_exactly(suffix, tmp_path, names, matrix):
    Embedding(names, matrix).save(tmp_path / f"v.{suffix}")
    actual = read_embedding(tmp_path / f"v.{suffix}")
    assert actual.names == names and actual.matrix.tobytes() == matrix.tobytes()


@pytest.mark.parametrize("suffix", ["txt", "bin"])
def test_quoted_names_in_word2vec_files_are_reported(suffix, tmp_path):
    with pytest.warns(UserWarning, match=r"\.npz or \.parquet"):
        Embedding(["Fox, Red", "x"], torch.randn(2, 5)).save(tmp_path / f"v.{suffix}")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_failed_write_preserves_file_and_truncated_file_raises(suffix, tmp_path):
    path = tmp_path / f"v.{suffix}"
    Embedding("abc", torch.ones(3, 9)).save(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="NaN"):
        Embedding("a", [[float("nan")]]).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]
    path.write_bytes(before[: len(before) * 2 // 3])
    with pytest.raises(ValueError, match=path.name):
        read_embedding(path)


def test_most_similar_ranks_by_cosine(device):
    matrix = torch.randn(50, 6)
    vectors = Embedding(range(50), matrix).to(device)
    cosines = torch.cosine_similarity(matrix[:, None], matrix, dim=-1).fill_diagonal_(-2).topk(3)
    actual = vectors.most_similar(list(vectors), topn=3)
    assert [[int(name) for name, _ in row] for row in actual] == cosines.indices.tolist()
    assert [score for _, score in vectors.most_similar("4", 3)] == pytest.approx(
        cosines.values[4].tolist(), abs=1e-5
    )
    assert len(vectors.most_similar(4, topn=999)) == 49
    with pytest.raises(KeyError):
        vectors.most_similar("oak")


@pytest.mark.parametrize("method", ["pca", "tsne"])
def test_plot_has_every_point_and_literal_text(method, tmp_path):
    labels = ["$\\bad{$", "_hidden", "<b>&"] * 10
    figure = plot_embedding(
        Embedding([f"${i}^$" for i in range(30)], torch.randn(30, 4)),
        labels,
        tmp_path / "map.svg",
        method,
    )
    assert [text.get_text() for text in figure.legends[0].get_texts()] == labels[:3]
    assert sum(len(points.get_offsets()) for points in figure.axes[0].collections) == 30
    assert (tmp_path / "map.svg").read_text().startswith("<?xml")


def test_array_conversion_returns_matrix():
    vectors = Embedding([7, 8], [[1, 2], [3, 4]])
    assert np.asarray(vectors).tolist() == [[1, 2], [3, 4]]
    assert np.array(vectors, np.float64).flags.writeable


@pytest.mark.parametrize(("dim", "column_name"), [(2, "node"), (3, "protein")])
def test_csv_header_of_data_frame_is_skipped(dim, column_name, tmp_path):
    vectors = Embedding([5, 6], torch.randn(2, dim))
    vectors.to_frame().to_csv(tmp_path / "frame.csv", index_label=column_name)
    assert read_embedding(tmp_path / "frame.csv") == vectors


def test_ragged_parquet_vectors_raise(tmp_path):
    table = pa.table({"name": ["a", "b"], "vector": [[1.0], [2.0, 3.0, 4.0]]})
    pq.write_table(table, tmp_path / "ragged.parquet")
    with pytest.raises(ValueError, match="one length"):
        read_embedding(tmp_path / "ragged.parquet")


def test_identical_vectors_can_be_plotted():
    figure = plot_embedding(np.full((9, 3), 0.1), method="tsne")
    assert np.isfinite(figure.axes[0].collections[0].get_offsets()).sum() == 18


def test_negative_stride_array_is_accepted():
    view = np.float32([[1, 2], [3, 4]])[:, ::-1]
    assert Embedding("ab", view)["a"].tolist() == [2, 1]
    assert as_graph([("a", "b")], features=view).features.tolist() == [[2, 1], [4, 3]]
