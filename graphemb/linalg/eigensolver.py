"""The smallest positive eigenpairs of a Laplacian, by filtered subspace iteration to a tolerance.

The filter is a Chebyshev polynomial. If the eigenvalues cluster near zero and the matrix has sparse
LU factors, the solver uses shift-invert iteration instead.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from graphemb import checks
from graphemb.linalg import blocks
from graphemb.linalg.laplacians import Laplacian
from graphemb.linalg.precision import full_precision
from graphemb.linalg.subspace import (
    MAX_FILTER_GROWTH,
    apply_chebyshev_filter,
    compute_log_growth,
    compute_ritz_pairs,
)

# A dense solver is faster up to this many nodes per block column, or twice that on a dense graph.
_DENSE_NODES_PER_VECTOR = 6
_MAX_ITERATIONS = 300
_MIN_FLOAT32_TOLERANCE = 2e-6
# The inverse is shifted so that it amplifies no eigenvector more than this against the last one
# requested. Otherwise the errors of the locked vectors would outgrow the rest of the block.
_MAX_INVERSE_GROWTH = 1e3
_MIN_SHIFT = 1e-13


def _apply_filter(
    laplacian: Laplacian,
    block: Tensor,
    locked: Tensor,
    values: Tensor,
    remaining_count: int,
    amplification: float,
) -> Tensor:
    """Amplify the last requested eigenvector against the spectrum above the Ritz `values`."""
    smallest, last_requested = float(values[0]), float(values[remaining_count - 1])
    # The factor 1.001 keeps the cutoff above a repeated eigenvalue that fills the block.
    cutoff = max(float(values[-1]), 1.001 * last_requested, 1e-12)
    damped_interval = cutoff, max(laplacian.get_spectral_bound(cutoff), cutoff + 1e-3)
    max_log_growth = math.log(MAX_FILTER_GROWTH)
    required_degree = math.log(amplification) / compute_log_growth(last_requested, damped_interval)
    max_safe_degree = max_log_growth / compute_log_growth(smallest, damped_interval)
    degree = max(2, math.ceil(min(max_safe_degree, required_degree, 500)))
    deflation_interval = max(1, int(max_log_growth / compute_log_growth(0, damped_interval)))

    def deflate_iterates(step_count: int, *iterates: Tensor) -> None:
        if step_count % deflation_interval == 0:
            for iterate in iterates:
                laplacian.deflate(iterate, locked)

    step = partial(laplacian.apply_filter_step, values.to(block))
    return apply_chebyshev_filter(step, block, damped_interval, degree, deflate_iterates)


@full_precision()
def compute_smallest_eigenpairs(
    laplacian: Laplacian,
    count: int,
    tolerance: Callable[[float], float],
    report: Callable[[float], object] = lambda fraction: None,
) -> tuple[Tensor, Tensor]:
    """Compute the `count` smallest eigenpairs outside the null space of `laplacian`.

    Args:
        tolerance: maps the largest requested eigenvalue to the maximum residual norm.
        report: called with the completed fraction after each iteration.

    Returns:
        Ascending eigenvalues [count], and eigenvectors [size, count].

    Raises:
        MemoryError: if the blocks do not fit on the device.
        RuntimeError: if the residuals do not reach the tolerance.
    """
    size, device = laplacian.size, laplacian.device
    width = 8 * math.ceil((count + max(22, count // 4)) / 8)
    max_direct_size = _DENSE_NODES_PER_VECTOR * width * (2 if laplacian.is_dense else 1)
    is_direct = size <= max_direct_size or size - laplacian.nullity < 2 * width
    required_bytes = 48 * size * size if is_direct else 28 * size * width
    checks.require_memory(required_bytes, device, "the eigensolver", "lower dim")
    if is_direct:
        with blocks.limit_to_one_thread():
            values, vectors = torch.linalg.eigh(laplacian.to_dense_deflated())
        return values[:count], vectors[:, :count]

    block = blocks.sample_uniform_block(size, width, device)
    locked, locked_values = block[:, :0].clone(), torch.zeros(0, dtype=torch.float64, device="cpu")
    apply_inverse, refactor_threshold = None, laplacian.SHIFT_INVERT_THRESHOLD
    for _ in range(_MAX_ITERATIONS):
        precision = 100 * torch.finfo(block.dtype).eps
        values, block = compute_ritz_pairs(
            laplacian.multiply_negated, laplacian.deflate(block, locked), precision
        )
        values, remaining_count = -values, count - locked.shape[1]
        residuals = laplacian.multiply_negated(block).addcmul_(block, values.to(block))
        residuals = residuals[:, :remaining_count]
        residual_norms = blocks.compute_gram(residuals, residuals).diagonal().sqrt()
        del residuals
        last_requested = float(values[remaining_count - 1])
        max_residual = float(residual_norms.max())
        target_residual = max(1e-13, tolerance(last_requested))
        log_residual = math.log(min(0.99, max(max_residual, target_residual)))
        report(log_residual / math.log(min(0.98, target_residual)))
        if max_residual <= target_residual:
            values = torch.cat([locked_values, values[:remaining_count]])
            values, order = values.to(device).sort(stable=True)
            return values, torch.cat([locked, block[:, :remaining_count]], 1)[:, order]

        if target_residual < _MIN_FLOAT32_TOLERANCE and block.dtype == torch.float32:
            checks.require_memory(40 * size * width, device, "the eigensolver", "lower dim")
            laplacian.set_dtype(torch.float64)
            block = torch.cat([locked, block], 1).double()
            locked, locked_values = block[:, :0].clone(), locked_values[:0]
            continue
        # Lock a vector only well within the tolerance, since deflation propagates its error.
        converged_count = int((residual_norms <= target_residual / 4).cumprod(0).sum())
        if converged_count:
            locked = torch.cat([locked, block[:, :converged_count]], 1)
            locked_values = torch.cat([locked_values, values[:converged_count]])
            block, values = block[:, converged_count:].contiguous(), values[converged_count:]
        if last_requested < refactor_threshold:
            shift = max(_MIN_SHIFT, last_requested / _MAX_INVERSE_GROWTH)
            apply_inverse = laplacian.factorize_shifted(shift)
            refactor_threshold = 3 * shift if apply_inverse and shift > _MIN_SHIFT else -math.inf
        if apply_inverse:
            block = apply_inverse(block).contiguous()
        else:
            amplification = min(100.0, 4 * max_residual / target_residual)
            block = _apply_filter(
                laplacian, block, locked, values, remaining_count - converged_count, amplification
            )
    raise RuntimeError(
        f"the eigenvectors did not converge in {_MAX_ITERATIONS} iterations "
        f"(residual {max_residual:.1e}, tolerance {target_residual:.1e}); try another dim"
    )
