"""`clip_outlier_weights` changes outliers, and no other weight."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb.modules.matrices import clip_outlier_weights
from tests.support import get_data_path, load_public_graph

NODE_COUNT, EDGE_COUNT = 2000, 8000
DISTRIBUTIONS = {
    "constant": lambda rng: np.full(EDGE_COUNT, 1e-20),
    "ratings": lambda rng: rng.integers(1, 6, EDGE_COUNT),
    "counts": lambda rng: rng.zipf(2.2, EDGE_COUNT),
    "mostly ones": lambda rng: rng.geometric(0.99, EDGE_COUNT) ** 2,
    "pareto": lambda rng: 1 + rng.pareto(1.2, EDGE_COUNT),
    "lognormal": lambda rng: rng.lognormal(0, 3, EDGE_COUNT),
    "gaussian kernel": lambda rng: np.exp(-(rng.uniform(0, 7, EDGE_COUNT) ** 2)),
    "two levels": lambda rng: np.where(rng.random(EDGE_COUNT) < 0.05, 1e6, 1),
}


def build_circulant_graph(weights):
    sources = np.arange(EDGE_COUNT) % NODE_COUNT
    targets = (sources + 1 + np.arange(EDGE_COUNT) // NODE_COUNT) % NODE_COUNT
    return graphemb.as_graph([sources, targets], np.asarray(weights, float))


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_ordinary_weights_are_unchanged(distribution, device):
    for seed in range(5):
        weights = DISTRIBUTIONS[distribution](np.random.default_rng(seed))
        graph = build_circulant_graph(weights).to(device)
        assert clip_outlier_weights(graph) is graph


def test_real_heavy_tails_are_unchanged():
    listens = graphemb.read_graph(
        get_data_path("listens/user_artist.dat"), types=("user", "artist")
    )
    for graph in (listens, load_public_graph("pos")[0]):
        assert clip_outlier_weights(graph) is graph


@given(
    st.sampled_from(["constant", "ratings", "counts", "mostly ones", "gaussian kernel"]),
    st.lists(st.floats(1e5, 1e30), min_size=1, max_size=50),
)
def test_outliers_become_the_largest_other_weight(distribution, factors):
    weights = DISTRIBUTIONS[distribution](np.random.default_rng(0)).astype(float)
    maximum = weights[len(factors) :].max()
    weights[: len(factors)] = maximum * np.array(factors)
    clipped = clip_outlier_weights(build_circulant_graph(weights))
    assert torch.equal(clipped.weights, build_circulant_graph(weights.clip(max=maximum)).weights)
    assert clip_outlier_weights(clipped) is clipped


def test_clipping_is_logged_and_keeps_the_device(device, caplog):
    graph = build_circulant_graph([1e5] + [2] * (EDGE_COUNT - 1)).to(device)
    clipped = clip_outlier_weights(graph)
    assert clipped.device == device and (clipped.weights == 2).all()
    assert graph.weights.max() == 1e5 and "clipped 2 arcs" in caplog.text


@pytest.mark.parametrize("method", ["gcn", "gf"])
def test_released_model_with_outliers_keeps_its_vectors(method, device, tmp_path):
    """The graph has a weight of 1e30, a feature row of -9999, and 3 of 4,100 columns in use."""
    directory = Path(__file__).parents[1] / "fixtures" / "0.3.0-outliers"
    model = graphemb.load(directory / f"{method}.model", device)
    model.save(tmp_path / "model")
    with np.load(directory / "vectors.npz") as expected:
        for opened in (model, graphemb.load(tmp_path / "model")):
            np.testing.assert_allclose(opened.vectors.matrix, expected[method], 1e-3, 1e-12)
