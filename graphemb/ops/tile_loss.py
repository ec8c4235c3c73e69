"""The mean loss of a batch of tiles and its gradient, from the kernels that `fit()` uses."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphemb.ops import device as devices
from graphemb.ops.memory import empty
from graphemb.ops.native import operators
from graphemb.ops.training import Samples


class Operand(NamedTuple):
    """A table, float32 [rows, dim]. Rows whose `max_rate` is 0 get no gradient."""

    weight: Tensor
    is_sparse: bool
    max_rate: Tensor | None = None


def _pad_to_pair(tensors: Sequence[Tensor | None]) -> list[Tensor | None]:
    """Return the center's tensor and the context's, with None for any that is missing."""
    return [*tensors, None, None][:2]


class _LossCall(NamedTuple):
    """The arguments of one loss. A single operand is both the center and the context table."""

    operands: Sequence[Operand]
    samples: Samples
    weight_decay: float
    compute_reference_loss: Callable[[], Tensor]
    needs_gradient: bool

    def run_operator(
        self,
        used_rows: Sequence[Tensor | None],
        gradients: Sequence[Tensor | None] = (),
        gradient_scale: Tensor | None = None,
        losses: Tensor | None = None,
    ) -> None:
        getattr(operators, f"differentiate_{self.samples.objective}")(
            *_pad_to_pair([operand.weight for operand in self.operands]),
            *_pad_to_pair([operand.max_rate for operand in self.operands]),
            *_pad_to_pair(used_rows),
            *_pad_to_pair(gradients),
            gradient_scale,
            self.weight_decay,
            self.samples.score_offset,
            losses,
            *self.samples.arguments,
        )


def _make_row_set(weight: Tensor) -> Tensor:
    """Allocate an empty set of the rows of `weight`; see csrc/core/row_set.h."""
    return weight.new_zeros(2, math.ceil(len(weight) / 32) + 1, dtype=torch.int32)


def _count_gradient_rows(weight: Tensor, used_rows: Tensor | None, max_rows: int) -> int:
    """Return the row count of the gradient; on a GPU an upper bound, to avoid synchronizing.

    The surplus rows are zero, and repeat earlier indices.
    """
    if used_rows is None:
        return len(weight)
    if weight.is_cpu and not devices.runs_cuda_kernels(weight.device):
        return int(used_rows[1, -1])
    return min(len(weight), max_rows)


def _make_sparse_gradient(values: Tensor, used_rows: Tensor, shape: torch.Size) -> Tensor:
    indices = values.new_empty(1, len(values), dtype=torch.int64)
    operators.list_rows(used_rows, indices)
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=False)


class _TileLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _LossCall, *weights: Tensor) -> Tensor:
        used_rows = [
            _make_row_set(operand.weight) if operand.is_sparse and call.needs_gradient else None
            for operand in call.operands
        ]
        losses = weights[0].new_zeros(call.samples.task_count, 2)
        call.run_operator(used_rows, losses=losses)
        for row_set in used_rows:
            if row_set is not None:
                row_set[1].cumsum_(0)
        total, pair_count = losses.sum(0)
        ctx.call, ctx.used_rows, ctx.pair_count = call, used_rows, pair_count.clamp(min=1)
        # Saved so that autograd raises if any of them is modified before the backward pass.
        id_tensors = [value for value in call.samples.arguments if isinstance(value, Tensor)]
        ctx.save_for_backward(
            *weights, *(tensor for tensor in id_tensors if not tensor.is_inference())
        )
        return total / ctx.pair_count

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> Any:
        call, is_needed = ctx.call, ctx.needs_input_grad[1:]
        weights = ctx.saved_tensors[: len(is_needed)]
        if torch.is_grad_enabled():  # create_graph=True
            inputs = [weight for weight, needed in zip(weights, is_needed, strict=True) if needed]
            loss = call.compute_reference_loss()
            results = iter(torch.autograd.grad(loss, inputs, output_gradient, create_graph=True))
            return None, *(next(results) if needed else None for needed in is_needed)

        row_limits = call.samples.max_rows if len(weights) == 2 else [sum(call.samples.max_rows)]
        gradients: list[Tensor | None] = []
        for weight, used_rows, row_limit, needed in zip(
            weights, ctx.used_rows, row_limits, is_needed, strict=True
        ):
            shape = _count_gradient_rows(weight, used_rows, row_limit), weight.shape[1]
            gradients.append(empty(shape, weight.dtype, weight.device).zero_() if needed else None)
        call.run_operator(ctx.used_rows, gradients, output_gradient / ctx.pair_count)
        return None, *(
            values
            if values is None or used_rows is None
            else _make_sparse_gradient(values, used_rows, weight.shape)
            for values, used_rows, weight in zip(gradients, ctx.used_rows, weights, strict=True)
        )


def can_differentiate(weight: Tensor) -> bool:
    """Return whether the kernels support `weight` in torch's current modes."""
    if torch.compiler.is_compiling():  # the compiler fuses the plain-torch loss itself
        return False
    return (
        type(weight) is torch.nn.Parameter
        and weight.dtype == torch.float32
        and weight.is_contiguous()
        and not torch._C._are_functorch_transforms_active()
        # On a GPU the gradient is summed by atomics, in no fixed order.
        and not (weight.is_cuda and torch.are_deterministic_algorithms_enabled())
    )


def compute_tile_loss(
    operands: Sequence[Operand],
    samples: Samples,
    weight_decay: float,
    compute_reference_loss: Callable[[], Tensor],
) -> Tensor:
    """Return the mean loss per pair, including weight decay; see csrc/core/tile.h.

    Args:
        operands: the center and the context table, or one table that is both.
        samples: the batch, from a `make_*_samples` function of `graphemb.ops.training`.
        compute_reference_loss: the same loss in plain torch, for derivatives of higher order.
    """
    call = _LossCall(
        operands, samples, weight_decay, compute_reference_loss, torch.is_grad_enabled()
    )
    return _TileLoss.apply(call, *(operand.weight for operand in operands))
