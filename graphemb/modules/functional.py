"""The elastic-net penalty on large tables, computed without large temporaries."""

from typing import Any

import torch
from torch import Tensor

from graphemb.ops.memory import empty

_CACHED_VALUES = 2**19


def _split_into_chunks(tensor: Tensor) -> tuple[Tensor, ...]:
    """Return chunks that stay in a CPU's cache between operations."""
    return tensor.view(-1).split(tensor.numel() if tensor.is_cuda else _CACHED_VALUES)


def _compute_l1_norm(values: Tensor, scratch: Tensor) -> Tensor:
    """A GPU reads `values` once; the CPU's `vector_norm` is slower than two passes in the cache."""
    if values.is_cuda:
        return torch.linalg.vector_norm(values, 1)
    return torch.abs(values, out=scratch[: len(values)]).sum()


class _ElasticNet(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, l1: float, l2: float) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.factors = l1, l2
        # Allocating a temporary for each chunk would cost more in page faults than the arithmetic.
        scratch = weight.new_empty(min(weight.numel(), _CACHED_VALUES))
        terms = []
        for chunk in _split_into_chunks(weight):
            term = l2 * (chunk @ chunk)
            terms.append(term + l1 * _compute_l1_norm(chunk, scratch) if l1 else term)
        return torch.stack(terms).sum() if len(terms) > 1 else terms[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (weight,), (l1, l2) = ctx.saved_tensors, ctx.factors
        result = empty(weight.shape, weight.dtype, weight.device)
        if not l1:
            return torch.mul(weight, 2 * l2 * gradient, out=result), None, None
        for chunk, result_chunk in zip(
            _split_into_chunks(weight), _split_into_chunks(result), strict=True
        ):
            torch.sign(chunk, out=result_chunk).mul_(gradient * l1).addcmul_(
                chunk, gradient, value=2 * l2
            )
        return result, None, None


def compute_elastic_net(weight: Tensor, l1: float, l2: float) -> Tensor:
    """Return l1 * |weight|_1 + l2 * |weight|_2^2, with one temporary where autograd needs five."""
    if torch.compiler.is_compiling():
        return l1 * weight.abs().sum() + l2 * weight.square().sum()
    with torch.autocast(weight.device.type, enabled=False):
        return _ElasticNet.apply(weight.contiguous(), l1, l2)
