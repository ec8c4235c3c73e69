"""float32 as the default dtype of one thread. `torch.set_default_dtype` would change all."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

# Factories whose result always has the default dtype.
_FLOAT_FACTORIES = frozenset(
    {torch.empty, torch.zeros, torch.ones, torch.eye, torch.rand, torch.randn, torch.linspace}
)
_CASTS = frozenset({Tensor.double, Tensor.half, Tensor.bfloat16, Tensor.type})


def _determines_dtype(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.is_floating_point() or value.is_complex()
    return isinstance(value, torch.dtype) or (
        hasattr(value, "__array__") and not isinstance(value, np.generic)
    )


class Float32Default(TorchFunctionMode):
    """While entered, a result that would get the default dtype is computed in float32."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _FLOAT_FACTORIES and kwargs.get("dtype") is None and "out" not in kwargs:
            return func(*args, **(kwargs | {"dtype": torch.float32}))
        result = func(*args, **kwargs)
        if not isinstance(result, Tensor) or result.dtype != torch.get_default_dtype():
            return result
        inputs = tree_leaves((args, kwargs))
        if func in _CASTS or any(map(_determines_dtype, inputs)):
            return result
        # What remains was made from Python numbers, or promoted from integers.
        if not any(isinstance(value, Tensor) for value in inputs):
            return func(*args, **(kwargs | {"dtype": torch.float32}))
        if func is torch.where:
            return result.float()
        args, kwargs = tree_map_only(Tensor, Tensor.float, (args, kwargs))
        return func(*args, **kwargs)
