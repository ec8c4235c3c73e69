"""The default optimizer."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from graphemb.ops.adam import can_step_sparse, step_sparse_adam


def is_state_mismatched(state: dict[str, Any], parameter: Tensor) -> bool:
    """Return whether the optimizer `state` has another device or dtype than `parameter`."""
    moments = (v for key, v in state.items() if isinstance(v, Tensor) and key != "step")
    return any((v.device, v.dtype) != (parameter.device, parameter.dtype) for v in moments)


class LazyAdam(torch.optim.Optimizer):
    """Fused Adam (Kingma and Ba 2015) that updates only the rows of a sparse gradient.

    Unlike `torch.optim.SparseAdam`, it accepts dense and sparse gradients in one model. On a GPU a
    step does not synchronize, and can be captured in a CUDA graph.

    Args:
        params: leaf tensors, or parameter groups.
        lr: the learning rate. Pass a tensor to change it between replays of a CUDA graph.
        betas: the decay rates of the first and second moments.
        eps: added to the denominator.

    >>> model = graphemb.nn.Node2vec(nx.path_graph(4), sparse=True)
    >>> optimizer = LazyAdam(model.parameters(), lr=0.01)
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})

    # Torch's versions of the next two methods import its compiler, which is slower than a short
    # run.
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        params = param_group["params"]
        entries = [params] if isinstance(params, Tensor) else params
        parameters = [entry[1] if isinstance(entry, tuple) else entry for entry in entries]
        registered = {parameter for group in self.param_groups for parameter in group["params"]}
        if not all(isinstance(p, Tensor) and p.is_leaf and p not in registered for p in parameters):
            raise ValueError("params must be leaf tensors, each in one group")
        self.param_groups.append(self.defaults | param_group | {"params": parameters})

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in (p for group in self.param_groups for p in group["params"]):
            if parameter.grad is not None:
                parameter.grad = None if set_to_none else parameter.grad.detach().zero_()

    def step(self, closure: Any = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, parameter.grad, group)
        return loss

    def _update(self, parameter: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if not state:
            state["exp_avg"], state["exp_avg_sq"] = (torch.zeros_like(parameter) for _ in range(2))
        elif is_state_mismatched(state, parameter):
            state |= {key: state[key].to(parameter) for key in ("exp_avg", "exp_avg_sq")}
        if "step" not in state:
            state["step"] = parameter.new_zeros((), dtype=torch.float32)
        state["step"] = state["step"].to(parameter.device, torch.float32)
        moments = state["exp_avg"], state["exp_avg_sq"]
        if can_step_sparse(gradient, parameter, *moments):
            options = group["lr"], group["betas"], group["eps"]
            return step_sparse_adam(parameter, moments, gradient, state["step"], *options)
        full_tensors = parts = [parameter, *moments]
        rows = None
        if gradient.is_sparse:
            gradient = gradient.coalesce()
            rows, gradient = gradient.indices()[0], gradient.values()
            parts = [tensor.index_select(0, rows) for tensor in full_tensors]
        adam(
            [parts[0]],
            [gradient.contiguous()],
            [parts[1]],
            [parts[2]],
            [],
            [state["step"]],
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=0.0,
            eps=group["eps"],
            maximize=False,
        )
        if rows is not None:
            for tensor, part in zip(full_tensors, parts, strict=True):
                tensor.index_copy_(0, rows, part)
