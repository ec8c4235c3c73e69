"""Dense products with gradients, on the native CPU kernel where it is faster than BLAS.

There are two forward products. `ops.dense.matmul` takes any shapes. `blocks.matmul_tall` takes a
tall left side, and its result does not depend on the number of threads. They round differently.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from graphemb.linalg.blocks import compute_gram, matmul_tall
from graphemb.linalg.precision import full_precision
from graphemb.ops.dense import matmul
from graphemb.ops.memory import empty

type _Product = Callable[[Tensor, Tensor], Tensor]


class _Matmul(torch.autograd.Function):
    """`multiply(a, b)` computes a @ b, and `multiply_transposed(a, b)` computes a.T @ b."""

    @staticmethod
    def forward(
        ctx: Any, left: Tensor, right: Tensor, multiply: _Product, multiply_transposed: _Product
    ) -> Tensor:
        ctx.save_for_backward(left, right if left.requires_grad else None)
        ctx.multiply, ctx.multiply_transposed = multiply, multiply_transposed
        return multiply(left, right)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        left, right = ctx.saved_tensors
        left_gradient = None if right is None else ctx.multiply(gradient, right.T)
        return left_gradient, ctx.multiply_transposed(left, gradient), None, None


class _TallMatmul(_Matmul):
    """The tall products write to `out=` tensors, which have no second derivative."""

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _Matmul.backward(ctx, gradient)


def _multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    return matmul(left.T, right)


def _multiply_transposed_column_major(left: Tensor, right: Tensor) -> Tensor:
    """Has the layout of `weight.T`, so that autograd stores it in `weight.grad` without a copy."""
    result = empty((right.shape[1], left.shape[1]), left.dtype, left.device)
    return matmul(right.T, left, result).T


def differentiable_matmul(left: Tensor, right: Tensor) -> Tensor:
    """Compute `left` [m, k] @ `right` [k, n], with gradients."""
    return _Matmul.apply(left, right, matmul, _multiply_transposed)


def differentiable_matmul_tall(block: Tensor, small: Tensor) -> Tensor:
    """Compute `block` [n, k] @ `small` [k, m] for n >> k, with gradients and without autocast."""
    with torch.autocast(block.device.type, enabled=False):
        if block.is_cpu:
            return _TallMatmul.apply(block, small, matmul_tall, compute_gram)
        return block @ small


def wide_linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Compute `F.linear`. On the CPU, the gradient of `weight` is written to pooled memory."""
    is_cpu_matrix = inputs.is_cpu and inputs.ndim == 2
    if not is_cpu_matrix or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling():
        return F.linear(inputs, weight, bias)
    return _Matmul.apply(inputs, weight.T, matmul, _multiply_transposed_column_major).add_(bias)


@full_precision()
def compute_dot_products(left: Tensor, right: Tensor) -> Tensor:
    """Compute `left` [m, dim] @ `right` [n, dim].T in IEEE float32, ignoring TF32 and autocast."""
    return matmul(left, right.T)
