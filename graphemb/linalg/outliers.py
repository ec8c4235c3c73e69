"""Bounds on outlying feature values, such as -9999 for a missing measurement.

A column's center and spread are quantiles of its distinct values. An indicator therefore has spread
1 however rare it is, and a sentinel counts once however many rows hold it.
"""

import torch
from torch import Tensor

# The spread is this quantile of the distinct values' distances from their median.
_SPREAD_QUANTILE = 0.9
# An outlier lies more spreads than this from the median: 13 deviations of a normal distribution.
_MAX_SPREADS = 8.0
# The spread of few distinct values is uncertain: the limit for three is nine times as far.
_SMALL_SAMPLE_CORRECTION = 72.0
# Zero is no outlier in a column where at least this fraction of the rows is zero.
_COMMON_ZERO_FRACTION = 0.05
_MIN_SENTINEL_MAGNITUDE = 100.0
_DENSE_SAMPLE_ROWS = 4096
_SIGN_OFFSET = 2**31


def _flip_negative(bits: Tensor) -> Tensor:
    """Maps the bits of float32 values to int32 of the same order, and back."""
    return torch.where(bits < 0, bits ^ (_SIGN_OFFSET - 1), bits)


def _encode_entries(columns: Tensor, values: Tensor) -> Tensor:
    """int64 keys that sort by column, and then by float32 value."""
    return (columns << 32) + (_flip_negative(values.view(torch.int32)).long() + _SIGN_OFFSET)


def _decode_values(keys: Tensor) -> Tensor:
    return _flip_negative(((keys & (2**32 - 1)) - _SIGN_OFFSET).int()).view(torch.float32)


def _compute_bounds(
    columns: Tensor, values: Tensor, row_count: int, column_count: int
) -> tuple[Tensor, Tensor]:
    """Each column's lower and upper bound, from the nonzero entries of `row_count` rows."""

    def reduce_columns(indices: Tensor, terms: Tensor, reduction: str) -> Tensor:
        result = terms.new_zeros(column_count)
        return result.scatter_reduce_(0, indices, terms, reduction, include_self=False)

    zero_counts = row_count - reduce_columns(columns, torch.ones_like(columns), "sum")
    with_zeros = (zero_counts > 0).nonzero()[:, 0]
    keys = _encode_entries(
        torch.cat([columns, with_zeros]), torch.cat([values, values.new_zeros(len(with_zeros))])
    )
    keys, counts = keys.unique(return_counts=True)
    columns, values = keys >> 32, _decode_values(keys)
    sizes = reduce_columns(columns, torch.ones_like(columns), "sum")
    starts = sizes.cumsum(0) - sizes

    distances = (values - values[starts + (sizes - 1) // 2][columns]).abs_()
    # Rank 0 is the median itself. Rounding down leaves out the largest of two or more distances.
    ranks = (1 + _SPREAD_QUANTILE * (sizes - 2).double()).long()
    spreads = _decode_values(_encode_entries(columns, distances).sort().values[starts + ranks])
    limits = _MAX_SPREADS * spreads * (1 + _SMALL_SAMPLE_CORRECTION / sizes.square())
    is_outlier = distances > limits[columns]
    is_outlier &= (values != 0) | (zero_counts < _COMMON_ZERO_FRACTION * row_count)[columns]
    outlier_fractions = reduce_columns(columns, counts * is_outlier, "sum") / row_count
    # A column of two values has no spread of its own, so other columns identify its sentinel.
    sentinels = values[is_outlier & (values.abs() > _MIN_SENTINEL_MAGNITUDE)]
    is_outlier |= (sizes == 2)[columns] & torch.isin(values, sentinels)

    # A frequent outlier may be a category, so it stays apart from the nearest inlier.
    margins = torch.where(outlier_fractions > 0, spreads * outlier_fractions.sqrt(), 0)
    lower = reduce_columns(columns, values.masked_fill(is_outlier, torch.inf), "amin") - margins
    upper = reduce_columns(columns, values.masked_fill(is_outlier, -torch.inf), "amax") + margins
    has_inliers = lower <= upper
    return lower.where(has_inliers, -torch.inf), upper.where(has_inliers, torch.inf)


def _bound_dense(features: Tensor) -> Tensor:
    extremes, sample = torch.stack(features.aminmax(dim=0)), features
    if len(features) > _DENSE_SAMPLE_ROWS:
        generator = torch.Generator().manual_seed(0)
        rows = torch.randint(
            len(features), (_DENSE_SAMPLE_ROWS,), generator=generator, device="cpu"
        )
        sample = torch.cat([features[rows.to(features.device)], extremes])
    rows, columns = sample.nonzero().unbind(1)
    lower, upper = _compute_bounds(columns, sample[rows, columns], *sample.shape)
    if ((lower <= extremes[0]) & (extremes[1] <= upper)).all():
        return features
    return features.clamp(lower, upper)


def _bound_sparse(features: Tensor) -> Tensor:
    indices, values = features.indices(), features.values()
    used_columns, columns = indices[1].unique(return_inverse=True)
    nonzero = values.nonzero()[:, 0]
    lower, upper = _compute_bounds(
        columns[nonzero], values[nonzero], len(features), len(used_columns)
    )
    bounded = values.clamp(lower[columns], upper[columns]).masked_fill_(values == 0, 0)
    if bounded.equal(values):
        return features
    return torch.sparse_coo_tensor(
        indices,
        bounded,
        features.shape,
        device=features.device,
        check_invariants=False,
        is_coalesced=True,
    )


def bound_feature_outliers(features: Tensor) -> Tensor:
    """Clamps each column's outliers to just outside the range of its other values.

    Args:
        features: finite float32 [rows, columns], dense or coalesced sparse COO, on any device.
            The zeros of a sparse matrix stay zero.

    Returns:
        A matrix of the same layout; `features` itself if it has no outliers.

    >>> column = torch.tensor([[0.0], [1.0], [0.0], [-9999.0]])
    >>> bound_feature_outliers(column).flatten().tolist()
    [0.0, 1.0, 0.0, -0.5]
    """
    if not (features.values() if features.is_sparse else features).numel():
        return features
    return _bound_sparse(features) if features.is_sparse else _bound_dense(features)
