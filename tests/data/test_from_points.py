"""`Graph.from_points` against all pairwise distances in float64."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from graphemb import Graph
from tests.fake_cuda import fake_cuda_device


def split_clusters(points, distance):
    return points + np.where(np.arange(len(points)) % 2, distance, -distance)[:, None]


TRANSFORMS = {
    "plain": lambda x: x,
    "far float32": lambda x: (x + 1e4).astype(np.float32),
    "far float64": lambda x: x + 1e9,
    "distant clusters": lambda x: split_clusters(x, 1e4),
    "very distant clusters": lambda x: split_clusters(x, 1e11),
    "outlier": lambda x: np.concatenate([x, x[:1] * 1e30]),
    "tiny": lambda x: x * 1e-30,
    "duplicates": lambda x: np.concatenate([x[:60], x[:60], x[:1].repeat(40, 0)]),
    "identical": np.ones_like,
    "ties": lambda x: (x > 0).astype(np.int64),
}


def assert_nearest(graph, distances, k, atol=0.0):
    np.fill_diagonal(distances, np.inf)
    assert graph.degrees.tolist() == [k] * len(distances)
    actual = np.take_along_axis(distances, graph.targets.cpu().numpy().reshape(-1, k), 1)
    np.testing.assert_allclose(np.sort(actual), np.sort(distances)[:, :k], rtol=1e-12, atol=atol)


@pytest.mark.parametrize("dim", [2, 20])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_euclidean_neighbors_are_exact(name, dim, device):
    points = TRANSFORMS[name](np.random.default_rng(0).normal(size=(200, dim)))
    graph = Graph.from_points(torch.from_numpy(points).to(device), 5, directed=True)
    assert graph.device == device
    assert_nearest(graph, cdist(points, points), 5)


@pytest.mark.parametrize("k", [3, 79])
@pytest.mark.parametrize("dim", [3, 20])
def test_cosine_neighbors_ignore_length_and_zero_rows(dim, k, device):
    generator = np.random.default_rng(0)
    points = generator.normal(size=(80, dim)) * 10.0 ** generator.integers(-20, 20, (80, 1))
    points[0] = 0
    graph = Graph.from_points(torch.from_numpy(points).to(device), k, directed=True, cosine=True)
    assert_nearest(graph, np.nan_to_num(cdist(points, points, "cosine"), nan=1), k, atol=1e-14)


def test_points_stay_on_the_device():
    points = split_clusters(np.random.default_rng(0).normal(size=(500, 3)), 1e11)
    with fake_cuda_device() as counters:
        graph = Graph.from_points(torch.from_numpy(points).cuda(), 4, directed=True)
        assert graph.features.is_cuda and counters.bytes_to_host < 500
        assert_nearest(graph, cdist(points, points), 4)


@pytest.mark.parametrize(
    ("x", "k", "message"),
    [([1.0, 2.0], 1, r"got \[2\]"), ([[0], [np.nan]], 1, "finite"), ([[0], [1]], 2, "k can be")],
)
def test_invalid_input(x, k, message):
    with pytest.raises(ValueError, match=message):
        Graph.from_points(x, k)
