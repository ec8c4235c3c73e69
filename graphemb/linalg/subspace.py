"""Chebyshev-filtered subspace iteration: the filter, Rayleigh-Ritz, and a fixed-cost solver.

A block method finds repeated eigenvalues, unlike single-vector Lanczos, and uses matrix products on
every device. `eigensolver.py` iterates the same two steps until the residuals are small.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from graphemb import checks
from graphemb.linalg import blocks
from graphemb.linalg.precision import full_precision
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows
from graphemb.ops.memory import empty

# For a matrix M: (block, alpha, beta, previous) -> alpha M block + beta block - previous.
type Recurrence = Callable[[Tensor, float, float, Tensor | None], Tensor]
type Bounds = tuple[float, float]

# The maximum amplification of one vector relative to another between orthogonalizations.
MAX_FILTER_GROWTH = 1e5
_DENSE_NODES_PER_VECTOR = 3
_LANCZOS_STEPS = 24


def compute_log_growth(value: float, damped_interval: Bounds) -> float:
    """Compute the log amplification, per filter degree, of the eigenvalue `value`."""
    low, high = damped_interval
    return max(1e-9, math.acosh(max(1.0, abs(2 * value - low - high) / (high - low))))


def apply_recurrence(
    matrix: SparseRows, block: Tensor, alpha: float, beta: float, previous: Tensor | None
) -> Tensor:
    """Apply the `Recurrence` of a sparse `matrix` in one pass. Overwrites `previous`."""
    terms = [(beta, block)] if previous is None else [(beta, block), (-1.0, previous)]
    return multiply_sparse(matrix, block, alpha=alpha, plus=terms, out=previous)


def apply_chebyshev_filter(
    step: Recurrence,
    block: Tensor,
    damped_interval: Bounds,
    degree: int,
    step_callback: Callable[[int, Tensor, Tensor], object] = lambda *_: None,
) -> Tensor:
    """Amplify the components of `block` outside `damped_interval`. Overwrites `block`.

    `step_callback(step_count, previous, current)` may modify the two iterates between steps.
    """
    center = (damped_interval[1] + damped_interval[0]) / 2
    radius = (damped_interval[1] - damped_interval[0]) / 2
    previous, current = block, step(block, 1 / radius, -center / radius, None)
    for step_count in range(1, degree):
        step_callback(step_count, previous, current)
        previous, current = current, step(current, 2 / radius, -2 * center / radius, previous)
    return current


def compute_ritz_pairs(
    multiply: Callable[[Tensor], Tensor],
    block: Tensor,
    tolerance: float,
    count: int | None = None,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Compute the largest Ritz pairs in the span of `block` (Rayleigh-Ritz). Overwrites `block`.

    Args:
        multiply: applies the symmetric matrix to a block.
        block: [size, width].
        tolerance: the target error in orthonormality, if the rank and dtype of `block` allow it.
        count: the number of pairs; by default `width`.
        dtype: the dtype of the vectors; by default that of `block`.

    Returns:
        Descending float64 values [count] on the CPU, and vectors [size, count].
    """
    whitening, error = blocks.compute_whitening(block)
    for _ in range(2):
        if error <= tolerance:
            break
        block = block.copy_(blocks.matmul_tall(block, whitening))
        whitening, error = blocks.compute_whitening(block)
    image = multiply(block)
    projected = blocks.compute_gram(block, image)
    with blocks.limit_to_one_thread():
        values, rotation = blocks.compute_descending_eigh(whitening.T @ projected @ whitening)
        values, rotation = values[:count], whitening @ rotation[:, :count]
    if (len(values), dtype or block.dtype) != (image.shape[1], image.dtype):
        del image
        image = empty((len(block), len(values)), dtype or block.dtype, block.device)
    return values, blocks.matmul_tall(block, rotation, image)


def estimate_spectral_bounds(
    matrix: SparseRows, generator: torch.Generator | None = None
) -> Bounds:
    """Estimate an interval that contains the eigenvalues of a symmetric `matrix`, by Lanczos."""
    vector = blocks.sample_uniform_block(matrix.row_count, 1, matrix.offsets.device, generator)
    previous, coefficients = vector, []
    with blocks.limit_to_one_thread(vector):
        vector /= vector.norm()
    norm = vector.new_zeros(())
    # The loop never synchronizes with the device. Steps after a breakdown are discarded below.
    for _ in range(_LANCZOS_STEPS):
        image = multiply_sparse(matrix, vector)
        with blocks.limit_to_one_thread(vector):
            projection = image.addcmul_(previous, norm, value=-1)[:, 0] @ vector[:, 0]
            norm = image.addcmul_(vector, projection, value=-1).norm()
        previous, vector = vector, image.div_(norm)
        coefficients += [projection, norm]
    steps = torch.stack(coefficients).cpu().double().numpy().reshape(-1, 2)
    is_before_breakdown = steps[:-1, 1] > 1e-5 * np.maximum.accumulate(abs(steps[:-1]).max(1))
    diagonal, off_diagonal = steps[: 1 + is_before_breakdown.cumprod().sum()].T
    values = np.linalg.eigvalsh(np.diag(diagonal) + np.diag(off_diagonal[:-1], -1))
    # Ritz values lie inside the spectrum, so widen the interval.
    margin = max(0.015 * (values[-1] - values[0]), 1e-3 * abs(values).max(), 1e-30)
    return float(values[0] - margin), float(values[-1] + margin)


@full_precision()
def compute_largest_eigenpairs(
    matrix: SparseRows,
    count: int,
    rounds: int,
    degree: int,
    *,
    bounds: Bounds | None = None,
    dtype: torch.dtype = torch.float32,
    generator: torch.Generator | None = None,
    report: Callable[[float], object] = lambda fraction: None,
) -> tuple[Tensor, Tensor]:
    """Approximate the largest eigenpairs of a symmetric matrix, at a cost linear in its entries.

    Args:
        matrix: [size, size]. A small matrix is solved exactly, and gives at most `size` pairs.
        count: the number of eigenpairs.
        rounds: the number of filter applications. A steep spectrum gives up to twice as many, of
            lower degree.
        degree: the degree of each filter. All filters together take `rounds * degree` products.
        bounds: an interval that contains the spectrum; estimated by default.
        dtype: the storage dtype of the filtered blocks. bfloat16 halves their memory traffic and
            leaves errors of about 1% in the vectors. Sums and results are always float32.
        generator: a CPU generator for the initial block.
        report: called with the completed fraction after each filter.

    Returns:
        Descending eigenvalues [count], and eigenvectors [size, count].

    Raises:
        MemoryError: if the blocks do not fit on the device.
    """
    size, device, matrix = matrix.row_count, matrix.offsets.device, matrix.compact()
    width = 16 * math.ceil((count + count // 16) / 16)
    is_direct = size <= _DENSE_NODES_PER_VECTOR * width
    required_bytes = size * (40 * size if is_direct else (5 + dtype.itemsize) * width)
    checks.require_memory(required_bytes, device, "the eigensolver", "lower dim")
    if is_direct:
        values, block = blocks.compute_descending_eigh(matrix.to_dense(size).double())
        return values[:count].float(), block[:, :count].float().contiguous()

    multiply, step = partial(multiply_sparse, matrix), partial(apply_recurrence, matrix)
    lower_bound, upper_bound = bounds or estimate_spectral_bounds(matrix, generator)
    margin = 0.02 * (upper_bound - lower_bound)
    block = blocks.sample_uniform_block(size, width, device, generator, dtype)
    cutoff, remaining_degree = 0.0, rounds * degree
    for iteration in range(1, 2 * rounds + 1):
        damped_interval = lower_bound, min(max(cutoff, lower_bound + margin), upper_bound - margin)
        max_safe_degree = max(
            1, int(math.log(MAX_FILTER_GROWTH) / compute_log_growth(upper_bound, damped_interval))
        )
        steps = min(degree, max_safe_degree, remaining_degree)
        block = apply_chebyshev_filter(step, block, damped_interval, steps)
        remaining_degree = remaining_degree - steps
        report(1 - remaining_degree / (rounds * degree))
        if 2 * remaining_degree <= steps or iteration == 2 * rounds:
            break
        values, block = compute_ritz_pairs(multiply, block, 0.1)
        cutoff = float(values[-1])
    values, block = compute_ritz_pairs(multiply, block, 1e-2, count, torch.float32)
    return values.to(block), block
