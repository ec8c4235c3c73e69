import pickle
import warnings

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.linalg import orthogonal_procrustes

from graphemb import Embedding
from graphemb.data.halves import (
    has_asymmetry_sentinel,
    pack_asymmetric_vectors,
    split_asymmetric_vectors,
)
from graphemb.data.names import Names
from graphemb.plot import plot_embedding


def test_lookup_by_name_or_list():
    vectors = Embedding([7, 8, (0, 1)], [[1, 2], [3, 4], [5, 6]])
    for name in (7, "7", np.int32(7), torch.tensor(7)):
        assert vectors[name].tolist() == [1, 2]
    for names in (["8", 7, 8], (8, 7, 8), np.array([8, 7, 8]), pa.array([8, 7, 8])):
        assert vectors[names].tolist() == [[3, 4], [1, 2], [3, 4]]
    assert vectors[(0, 1)].tolist() == [5, 6] and vectors[[]].shape == (0, 2)
    assert vectors[[7] * 2000].shape == (2000, 2)
    assert 7 in vectors and [7] not in vectors and vectors.get(9) is None


@pytest.mark.parametrize(
    ("query", "suggestion"),
    [("Valjaen", "Valjean"), ("javert", "Javert"), (17, "user:17"), ("é", "node")],
)
def test_unknown_name_error_suggests_similar_names(query, suggestion):
    names = [*(f"node {i}" for i in range(2000)), "Valjean", "Javert", "user:17"]
    vectors = Embedding(names, torch.ones(len(names), 2))
    for call in (
        vectors.__getitem__,
        vectors.most_similar,
        lambda n: vectors.neighbors(["Javert", n]),
    ):
        with pytest.raises(KeyError, match=f"'{query}'.*'{suggestion}") as raised:
            call(query)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


@pytest.mark.filterwarnings("error")
def test_arrays_are_read_only_and_can_make_another_embedding():
    vectors = Embedding("ab", torch.ones(2, 2))
    for array in (vectors.matrix, vectors["a"], pickle.loads(pickle.dumps(vectors)).matrix):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 5
    Embedding("cd", vectors.matrix).tensor.zero_()
    assert vectors.matrix.sum() == 4


@pytest.mark.parametrize("query_count", [3, 60])
def test_neighbors_rank_by_cosine_and_skip_zero_rows(device, query_count):
    matrix = torch.randn(60, 5) * torch.rand(60, 1)
    matrix[1] = 0
    vectors = Embedding(range(100, 160), matrix).to(device)
    cosines = torch.cosine_similarity(matrix[:, None], matrix, dim=-1).fill_diagonal_(-2)
    cosines[:, 1] = -2
    table = vectors.neighbors(range(100, 100 + query_count), k=999, device=device).to_pydict()
    expected = cosines[[0, *range(2, query_count)]].topk(58)
    assert table["neighbor"] == (expected.indices + 100).flatten().tolist()
    assert table["score"] == pytest.approx(expected.values.flatten().tolist(), abs=1e-5)
    assert table["rank"] == list(range(1, 59)) * (query_count - 1) and 101 not in table["node"]
    assert vectors.most_similar(101) == [] and len(vectors.most_similar(100, 999)) == 58
    restricted = vectors.neighbors(range(100, 100 + query_count), among=[101, 102], device=device)
    assert set(restricted["neighbor"].to_pylist()) == {102}


def test_most_similar_distinguishes_vectors_from_names(device):
    vectors = Embedding([1, 2, 3], [[1, 0], [1, 1], [0, 1]]).to(device)
    for vector in ([0.0, 2.0], [0, 9], vectors[3], vectors.tensor[2], np.array([0.0, 1.0])):
        assert vectors.most_similar(vector, 1) == [("3", pytest.approx(1))]
    for names in ([1, 3], np.array([1, 3]), iter("13"), pa.array([1, 3])):
        assert [row[0][0] for row in vectors.most_similar(names, 1)] == ["2", "2"]
    assert [row[0][0] for row in vectors.most_similar(vectors[[3, 1]], 1)] == ["3", "1"]
    for invalid_vector in ([1.5, 2.5, 3.5], [np.nan, 1.0]):
        with pytest.raises(ValueError, match="2 finite numbers"):
            vectors.most_similar(invalid_vector)


def test_of_type_strips_the_prefix():
    pytest.importorskip("pandas")
    vectors = Embedding(Names.from_types({"user": ["1"], "movie": [5, 1]}), [[1], [2], [3]])
    frame = vectors.of_type("movie").to_frame()
    assert frame.index.tolist() == [5, 1] and frame[0].tolist() == [2, 3]
    frame.iloc[0, 0] = 0
    assert vectors.of_type("user").to_frame().index.tolist() == ["1"]
    assert vectors.neighbors("user:1", among="movie")["neighbor"].to_pylist()[0][:6] == "movie:"
    with pytest.raises(ValueError, match="user, movie"):
        vectors.of_type("film")


def test_align_solves_procrustes_on_the_shared_names(device):
    new, old = (
        Embedding(range(40), torch.randn(40, 4)),
        Embedding(range(49, 9, -1), torch.randn(40, 4)),
    )
    rotation = orthogonal_procrustes(new[range(10, 40)], old[range(10, 40)])[0]
    aligned = new.to(device).align(old)
    np.testing.assert_allclose(aligned.matrix, new.matrix @ rotation, atol=1e-4)
    with pytest.raises(ValueError, match="no name"):
        new.align(Embedding("a", torch.ones(1, 4)))
    with pytest.raises(ValueError, match="dim"):
        new.align(Embedding("1", torch.ones(1, 3)))


def test_align_keeps_the_scores_of_halves():
    factors, bias, rotation = (
        torch.randn(2, 20, 3),
        torch.randn(20),
        torch.linalg.qr(torch.randn(3, 3)).Q,
    )
    old, new = (
        Embedding(range(20), pack_asymmetric_vectors(*s, bias, 9))
        for s in (factors, factors @ rotation)
    )
    aligned = new.align(old).tensor
    torch.testing.assert_close(aligned, old.tensor, atol=1e-4, rtol=0)
    sources, targets = split_asymmetric_vectors(aligned)
    torch.testing.assert_close(
        sources @ targets.T, factors[0] @ factors[1].T + bias, atol=1e-4, rtol=0
    )
    assert has_asymmetry_sentinel(aligned) and not any(
        map(has_asymmetry_sentinel, [torch.ones(3, 8), torch.zeros(3, 8)])
    )


def test_label_color_is_independent_of_other_labels():
    def get_label_colors(labels):
        figure = plot_embedding(torch.randn(len(labels), 3), labels)
        legend_labels = [text.get_text() for text in figure.legends[0].get_texts()]
        scatters = figure.axes[0].collections
        return {
            t: tuple(d.get_facecolor()[0]) for t, d in zip(legend_labels, scatters, strict=True)
        }

    first_colors, second_colors = (
        get_label_colors(["oak", "oak", "ash", "elm", 3, 4]),
        get_label_colors(["elm", "elm", "oak", 4, "fir"]),
    )
    assert len(set(first_colors.values())) == 5 and all(
        first_colors[key] == second_colors[key] for key in ("elm", "oak", "4")
    )


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_names_in_any_script_are_plotted_without_a_warning(suffix, tmp_path):
    names = ["東京", "القاهرة", "मुंबई", "🙂", "a\x00b", "⌒"]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        figure = plot_embedding(
            Embedding(names, torch.randn(6, 3)), names, tmp_path / f"m.{suffix}"
        )
    assert (
        figure.axes[0].texts[0].get_text() == "東京" and (tmp_path / f"m.{suffix}").stat().st_size
    )
    # A font that comes with matplotlib has the last name, and the default font does not.
    assert len(figure.axes[0].texts[-1].get_fontfamily()) > 1
