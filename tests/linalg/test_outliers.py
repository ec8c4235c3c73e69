"""Outlying feature values are bounded, and ordinary columns are kept."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from graphemb.linalg.outliers import bound_feature_outliers


def make_ordinary_columns(row_count):
    generator = np.random.default_rng(0)
    columns = [
        generator.normal(size=row_count),
        generator.normal(50, 1e-2, row_count),
        generator.uniform(1e-6, 3e-6, row_count),
        generator.random(row_count) < 0.5,
        np.arange(row_count) == 7,
        generator.poisson(0.3, row_count),
        generator.normal(30, 0.1, row_count) * (generator.random(row_count) < 0.6),
        np.ones(row_count),
        np.zeros(row_count),
    ]
    return torch.tensor(np.stack(columns, 1), dtype=torch.float32)


@pytest.mark.parametrize("row_count", [300, 20_000])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_ordinary_columns_are_unchanged(row_count, is_sparse, device):
    features = make_ordinary_columns(row_count)
    features = (features.to_sparse() if is_sparse else features).to(device)
    assert bound_feature_outliers(features) is features


@pytest.mark.parametrize(("row_count", "outlier_count"), [(300, 1), (300, 30), (20_000, 1)])
@pytest.mark.parametrize("sentinel", [-9999, 1e6, 3e38])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_sentinel_rows_are_clamped_near_the_range(
    row_count, outlier_count, sentinel, is_sparse, device
):
    clean = make_ordinary_columns(row_count)[:-outlier_count]
    features = torch.cat([clean, torch.full((outlier_count, clean.shape[1]), sentinel)])
    bounded = bound_feature_outliers((features.to_sparse() if is_sparse else features).to(device))
    assert bounded.is_sparse == is_sparse
    bounded, (minima, maxima) = bounded.cpu().to_dense(), clean.aminmax(dim=0)
    margins = (maxima - minima) / 2
    assert ((minima - margins <= bounded) & (bounded <= maxima + margins)).all()
    assert (bounded[: len(clean)] != clean).float().mean() < 1e-3


def test_heavy_tails_keep_their_order_and_most_values():
    column = torch.randn(3000, 1).mul_(2).exp_().sort(0).values
    bounded = bound_feature_outliers(column)
    assert (bounded.diff(dim=0) >= 0).all() and bounded[:2940].equal(column[:2940])


def test_frequent_distant_category_stays_distinct():
    column = torch.tensor([1.0, 2.0, 500.0]).repeat(50)[:, None]
    first, second, third = bound_feature_outliers(column)[:3, 0].tolist()
    assert (first, second) == (1, 2) and third > 2.5


@given(
    arrays(
        np.float32,
        array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=12),
        elements=st.floats(width=32, allow_nan=False, allow_infinity=False),
    )
)
def test_bounds_are_finite_monotonic_and_independent_of_layout(array):
    features = torch.from_numpy(array)
    bounded = bound_feature_outliers(features)
    assert bounded.isfinite().all()
    assert (bounded.gather(0, features.argsort(0)).double().diff(dim=0) >= 0).all()
    assert bound_feature_outliers(features.to_sparse()).to_dense().equal(bounded)
