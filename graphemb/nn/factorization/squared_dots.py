"""The regularizer of Graph Factorization: the sum of all squared pairwise dot products."""

from typing import Any

import torch
from torch import Tensor

from graphemb.ops.dense import matmul
from graphemb.ops.memory import empty


class _SquaredDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor) -> Tensor:
        gram = matmul(vectors.T, vectors)
        ctx.save_for_backward(vectors, gram)
        return gram.square().sum()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        vectors, gram = ctx.saved_tensors
        result = empty(vectors.shape, vectors.dtype, vectors.device)
        return matmul(vectors, 4 * gradient * gram, result)


def sum_squared_dots(vectors: Tensor) -> Tensor:
    """Return the sum of (Y[i] . Y[j])^2 over all pairs as |Y' Y|^2, in time linear in the rows."""
    with torch.autocast(vectors.device.type, enabled=False):
        return _SquaredDots.apply(vectors)
