"""The spectral propagation of ProNE (Zhang et al. 2019)."""

__lazy_modules__ = ["scipy.special"]

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.special import iv
from torch import Tensor

from graphemb.linalg import blocks
from graphemb.linalg.adjacency import add_self_loops, scale_rows_and_columns
from graphemb.linalg.precision import full_precision
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows

DEFAULT_MU, DEFAULT_THETA, DEFAULT_STEPS = 0.2, 0.5, 10
_TRUNCATION_TOLERANCE = 3e-4


@lru_cache(maxsize=16)
def _compute_coefficients(mu: float, theta: float, steps: int, is_symmetric: bool) -> list[float]:
    """Expand I - F as a Chebyshev series in the transition matrix, and truncate its tail.

    F is defined as a series in the square of that matrix, which would take twice as many products.
    """
    orders = np.arange(steps)
    series = Chebyshev(np.where(orders, 2, 1) * (-1.0) ** orders * iv(orders, theta))
    coefficients = (1 - series(Chebyshev([1 - mu, -1]) ** 2 / 2 - 1)).coef.astype(float)
    # A directed graph's eigenvalues fill the unit disk, where the terms are larger.
    term_bounds = abs(coefficients) * (1 if is_symmetric else 1 + 2**0.5) ** np.arange(
        len(coefficients)
    )
    tail_bounds = term_bounds[::-1].cumsum()[::-1]
    term_count = max(2, int((tail_bounds > _TRUNCATION_TOLERANCE * abs(coefficients).max()).sum()))
    return [*map(float, coefficients), 0.0][:term_count]


@full_precision()
def apply_spectral_propagation(
    weights: SparseRows,
    vectors: Tensor,
    *,
    is_symmetric: bool,
    mu: float = DEFAULT_MU,
    theta: float = DEFAULT_THETA,
    steps: int = DEFAULT_STEPS,
    report: Callable[[float], object] = lambda fraction: None,
) -> Tensor:
    """Apply ProNE's band-pass filter F to `vectors` Y. docs/sparse-methods.md defines F.

    Args:
        weights: the adjacency matrix W, [n, n].
        vectors: float32 [n, dim].
        is_symmetric: whether W is symmetric, which allows a shorter series.
        mu: the center of the filter's band.
        theta: the sharpness of the filter.
        steps: the number of terms in the filter's series.
        report: called with the completed fraction after each product.

    Returns:
        The L2-normalized rows of U S^1/2, [n, dim], from the SVD of (W + I)(Y - F).
    """
    with_self_loops = add_self_loops(weights)
    degrees = with_self_loops.compute_row_sums()
    transition_matrix = scale_rows_and_columns(with_self_loops, 1 / degrees)
    *lower_coefficients, last_coefficient = _compute_coefficients(mu, theta, steps, is_symmetric)
    # Clenshaw's recurrence: `current` and `previous` are the sums of the next two higher orders.
    current, previous = vectors * last_coefficient, None
    for order, coefficient in reversed(list(enumerate(lower_coefficients))):
        terms = [(coefficient, vectors)] + ([] if previous is None else [(-1.0, previous)])
        next_sum = multiply_sparse(
            transition_matrix, current, alpha=2 if order else 1, plus=terms, out=previous
        )
        current, previous = next_sum, current
        report(1 - order / len(lower_coefficients))
    filtered = multiply_sparse(transition_matrix, current, out=previous)
    del current, next_sum
    # The degrees weight the rows in the SVD, and cancel out of the result.
    weighted = filtered * (degrees / degrees.max()).float()[:, None]
    singular_values, axes = blocks.compute_principal_axes(
        blocks.compute_gram(weighted, weighted), vectors.shape[1]
    )
    return blocks.normalize_rows(
        blocks.matmul_tall(filtered, axes * blocks.compute_powers(singular_values, -0.5), weighted)
    )
