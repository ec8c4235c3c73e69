"""Dense products on the CPU; see csrc/cpu/dense_job.h."""

import torch
from torch import Tensor

from graphemb.ops.device import get_simd_path
from graphemb.ops.native import operators

# With fewer rows, packing `right` costs more than the kernel saves.
_MIN_KERNEL_ROWS = 48


def prefers_dense_kernel(left: Tensor, right: Tensor, *, is_tall: bool = False) -> bool:
    """Return whether `multiply_dense` supports these operands and is faster than torch.

    On AMD processors, torch's BLAS does not use AVX-512, and is slower with AVX2 if `is_tall`.
    """
    return get_simd_path() in (("avx512", "avx2") if is_tall else ("avx512",)) and all(
        operand.is_cpu
        and operand.dtype == torch.float32
        and operand.numel()
        and not (operand.requires_grad and torch.is_grad_enabled())
        for operand in (left, right)
    )


def _get_storage_layout(matrix: Tensor) -> tuple[Tensor, bool]:
    is_transposed = matrix.T.is_contiguous() and not matrix.is_contiguous()
    return (matrix.T if is_transposed else matrix).detach().contiguous(), is_transposed


def multiply_dense(left: Tensor, right: Tensor, out: Tensor) -> Tensor:
    """Fill `out` with partial products whose sum is `left @ right`, without a gradient.

    Args:
        left: float32 [rows, depth].
        right: float32 [depth, width].
        out: [parts, rows, width]. The parts partition `depth` equally, so parts <= depth.
    """
    operators.multiply_dense(*_get_storage_layout(left), *_get_storage_layout(right), out)
    return out


def matmul(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """Return `left @ right` on any device, by the kernel if faster. `out` must be contiguous."""
    if out is None:
        out = left.new_empty(len(left), right.shape[1])
    if len(left) < _MIN_KERNEL_ROWS or not prefers_dense_kernel(left, right):
        return out.addmm_(left, right, beta=0)
    multiply_dense(left, right, out[None])
    return out


def compute_top_k_dots(
    queries: Tensor, candidates: Tensor, k: int, excluded: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    """Find the `k` largest dot products of each query, on the CPU.

    Args:
        queries, candidates: float32 [query_count, dim] and [candidate_count, dim].
        excluded: the query indices and the candidate indices of the pairs to skip.

    Returns:
        The scores in descending order and their candidate indices, both [query_count, k].
        Scores are padded with -inf if fewer than `k` candidates remain.
    """
    scores = queries.new_empty(len(queries), k)
    columns = torch.empty_like(scores, dtype=torch.int64)
    excluded_keys = (excluded[0].long() * len(candidates) + excluded[1]).sort().values
    operators.compute_top_k_dots(
        queries.contiguous(), candidates.contiguous(), excluded_keys, scores, columns
    )
    return scores, columns
