"""Products of sparse rows and dense blocks."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from graphemb.linalg.dense import differentiable_matmul
from graphemb.linalg.rows import SparseRows
from graphemb.ops.memory import empty
from graphemb.ops.product import multiply


@cache
def _consume_csr_warnings() -> None:
    """Torch gives these warnings once in a process, and `catch_warnings` is not thread-safe."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        offsets = torch.zeros(1, dtype=torch.int64, device="cpu")
        torch.sparse_csr_tensor(offsets, offsets[:0], offsets[:0], (0, 0), check_invariants=False)


def _as_csr(rows: SparseRows, column_count: int) -> Tensor:
    _consume_csr_warnings()
    arrays = rows.offsets, rows.columns.long(), rows.values
    return torch.sparse_csr_tensor(*arrays, (rows.row_count, column_count), check_invariants=False)


def multiply_sparse(
    rows: SparseRows,
    dense: Tensor,
    *,
    alpha: float = 1.0,
    plus: Sequence[tuple[float, Tensor]] = (),
    out: Tensor | None = None,
) -> Tensor:
    """Compute alpha * rows @ dense + sum(factor * block for factor, block in plus), in one pass.

    Args:
        rows: [r, n].
        dense: [n, dim]. It must not be `out`, and gets no gradient.
        plus: at most two (factor, block [r, dim]) terms. One block may be `out`.
        out: [r, dim], with the dtype of `dense`.
    """
    dense, values = dense.detach().contiguous(), rows.values.detach()
    if dense.dtype in (torch.float32, torch.bfloat16):
        arrays = rows.offsets.contiguous(), rows.columns.int().contiguous()
        return multiply(
            *arrays, values.float().contiguous(), dense, alpha=alpha, plus=plus, out=out
        )
    # The native kernel supports only float32 and bfloat16.
    result = empty((rows.row_count, dense.shape[1]), torch.float64, dense.device).zero_()
    result.addmm_(
        _as_csr(rows._replace(values=values).double(), len(dense)), dense.double(), alpha=alpha
    )
    for factor, block in plus:
        result.add_(block, alpha=factor)
    return result.to(dense.dtype) if out is None else out.copy_(result)


class _SparseMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, *arrays: Tensor) -> Tensor:
        """`arrays` are the three CSR arrays, optionally followed by those of the transpose."""
        ctx.is_transposed = len(arrays) > 3
        ctx.column_count = len(dense)
        ctx.array_count = len(arrays)
        ctx.save_for_backward(*arrays[-3:])
        return multiply_sparse(SparseRows(*arrays[:3]), dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        saved = SparseRows(*ctx.saved_tensors)
        transposed = saved if ctx.is_transposed else saved.transpose(ctx.column_count)
        return multiply_sparse(transposed, gradient), *[None] * ctx.array_count


def sparse_matmul(rows: SparseRows, dense: Tensor, transposed: SparseRows | None = None) -> Tensor:
    """Compute `rows` [r, n] @ `dense` [n, dim], with a gradient for `dense`.

    Passing `transposed`, the transpose of `rows`, saves computing it in the backward pass.
    """
    with torch.autocast(dense.device.type, enabled=False):
        if transposed is None and rows.is_dense(len(dense)):
            return differentiable_matmul(rows.to_dense(len(dense)).to(dense.dtype), dense)
        return _SparseMatmul.apply(dense, *rows, *(transposed or ()))


class _SampledDots(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, left: Tensor, right: Tensor, offsets: Tensor, columns: Tensor, symmetric: bool
    ) -> Tensor:
        ctx.save_for_backward(left, right, offsets, columns)
        ctx.symmetric = symmetric
        pattern = _as_csr(SparseRows(offsets, columns, left.new_zeros(len(columns))), len(right))
        return torch.sparse.sampled_addmm(pattern, left, right.T, beta=0).values().clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        left, right, offsets, columns = ctx.saved_tensors
        # With `symmetric`, `left` is `right` and their gradients are equal.
        rows = SparseRows(offsets, columns, 2 * gradient if ctx.symmetric else gradient)
        right_gradient = (
            None if ctx.symmetric else multiply_sparse(rows.transpose(len(right)), left)
        )
        return multiply_sparse(rows, right), right_gradient, None, None, None


def compute_sampled_dots(
    rows: SparseRows, left: Tensor, right: Tensor, symmetric: bool = False
) -> Tensor:
    """Compute left[i] . right[j] for each entry (i, j) of `rows` (SDDMM), in at least float32.

    `symmetric` requires that `left` is `right`, and that the loss is symmetric in (i, j).
    """
    dtype = torch.promote_types(right.dtype, torch.float32)
    left, right = left.to(dtype), right.to(dtype)
    with torch.autocast(left.device.type, enabled=False):
        if rows.is_dense(len(right)):
            return rows.gather_entries(left @ right.T)
        return _SampledDots.apply(left, right, rows.offsets, rows.columns, symmetric)
