"""Adam on the rows of a sparse gradient; see csrc/core/adam.h."""

import torch
from torch import Tensor

from graphemb.ops import device as devices
from graphemb.ops.native import operators


def can_step_sparse(gradient: Tensor, *tensors: Tensor) -> bool:
    """Return whether the kernel supports `gradient`, and the parameter and moments in `tensors`."""
    return (
        gradient.is_sparse
        and gradient.sparse_dim() == 1
        and gradient.numel() > 0
        and all(tensor.dtype == torch.float32 and tensor.is_contiguous() for tensor in tensors)
    )


def step_sparse_adam(
    parameter: Tensor,
    moments: tuple[Tensor, Tensor],
    gradient: Tensor,
    step: Tensor,
    lr: float | Tensor,
    betas: tuple[float, float],
    eps: float,
) -> None:
    """Apply Adam (Kingma and Ba 2015) in place to the rows of `gradient`, and increment `step`.

    On a GPU this does not synchronize with the host.

    Args:
        parameter: float32 [rows, ...].
        moments: the first and second moments, shaped like `parameter`.
        gradient: sparse COO, with duplicate rows allowed.
        step: float32, 0-dimensional, on the parameter's device.
        lr: the learning rate. A tensor on that device may change between CUDA graph replays.
    """
    is_on_gpu = devices.runs_cuda_kernels(parameter.device) or not parameter.is_cpu
    if is_on_gpu:
        needs_coalescing = torch.are_deterministic_algorithms_enabled()
    else:
        needs_coalescing = not (gradient._indices().diff() > 0).all()
    gradient = gradient.coalesce() if needs_coalescing else gradient
    indices, values = gradient._indices()[0].contiguous(), gradient._values().contiguous()
    representatives = sums = None
    if is_on_gpu:
        representatives = indices.new_empty(len(parameter), dtype=torch.int32)
        sums = torch.zeros_like(values)
    is_device_rate = isinstance(lr, Tensor) and not lr.is_cpu
    operators.step_sparse_adam(
        *(tensor.view(len(parameter), -1) for tensor in (parameter.detach(), *moments)),
        indices,
        values,
        step.add_(1),
        torch.as_tensor(lr).float() if is_device_rate else None,
        0.0 if is_device_rate else float(lr),
        *betas,
        eps,
        representatives,
        sums,
    )
    torch.autograd.graph.increment_version(parameter)
