"""The sparse product; see csrc/core/product.h."""

from collections.abc import Sequence

import torch
from torch import Tensor

from graphemb.ops import device as devices
from graphemb.ops.extension import _C
from graphemb.ops.memory import empty
from graphemb.ops.native import operators


def multiply(
    offsets: Tensor,
    columns: Tensor,
    values: Tensor | None,
    dense: Tensor,
    *,
    scale: Tensor | None = None,
    alpha: float = 1.0,
    plus: Sequence[tuple[float, Tensor]] = (),
    out: Tensor | None = None,
) -> Tensor:
    """Return `alpha * diag(scale) @ A @ dense + sum(factor * block for factor, block in plus)`.

    Args:
        offsets, columns, values: A in CSR form, as int64, int32, and float32 or None for ones.
        dense: [n, width], float32 or bfloat16. The blocks and `out` have the same dtype.
        scale: float32 [rows of A].
        plus: at most two (factor, block) terms, each block [rows of A, width].
        out: [rows of A, width]. It may be one of the blocks, but not `dense`.
    """
    if out is None:
        out = empty((len(offsets) - 1, dense.shape[1]), dense.dtype, dense.device)
    segments = None
    if devices.runs_cuda_kernels(dense.device):
        shape = len(columns) // _C.SEGMENT_ENTRIES, dense.shape[1]
        segments = dense.new_empty(shape, dtype=torch.float32)
    terms: list[tuple[float, Tensor | None]] = list(plus)
    terms += [(0.0, None)] * (2 - len(terms))
    (first_factor, first), (second_factor, second) = terms
    matrix = offsets, columns, values, alpha, scale
    operators.multiply_sparse(
        *matrix, dense, first_factor, first, second_factor, second, out, segments
    )
    return out
