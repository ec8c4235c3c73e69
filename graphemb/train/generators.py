"""Random generators that belong to one run, in place of torch's process-wide ones."""

import threading
import traceback
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

# Names of the random functions that take `generator=`.
_WITH_GENERATOR = frozenset(
    {"rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"}
    | {"bernoulli", "binomial", "multinomial", "normal", "poisson"}
    | {"bernoulli_", "cauchy_", "exponential_", "geometric_", "log_normal_", "normal_"}
    | {"random_", "uniform_", "kaiming_uniform_", "_sample_dirichlet", "_standard_gamma"}
)
# Names of those that always draw from the default generator.
_WITHOUT_GENERATOR = frozenset(
    {"dropout", "dropout_", "dropout1d", "dropout2d", "dropout3d", "feature_dropout"}
    | {"alpha_dropout", "feature_alpha_dropout", "native_dropout", "rrelu", "rrelu_"}
    | {"gumbel_softmax", "scaled_dot_product_attention", "multi_head_attention_forward"}
    | {"gru", "lstm", "rnn_relu", "rnn_tanh", "fractional_max_pool2d", "fractional_max_pool3d"}
)
_CPU = torch.device("cpu")

_default_generator_lock = threading.RLock()


def is_real_cuda_device(device: torch.device) -> bool:
    """Under a dispatch mode, such as `FakeTensorMode`, tensors may only claim to be on CUDA."""
    return device.type == "cuda" and torch.cuda.is_available() and not is_in_torch_dispatch_mode()


def _get_target_device(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.device:
    if kwargs.get("device") is not None:
        return torch.device(kwargs["device"])
    tensors = (value for value in (*args, *kwargs.values()) if isinstance(value, Tensor))
    return next((tensor.device for tensor in tensors), None) or torch.get_default_device()


def _requires_default_generator() -> bool:
    """Compiled code cannot take a generator, and activation checkpointing repeats draws in the
    backward pass by rewinding the default one."""
    if torch.compiler.is_dynamo_compiling():
        return True
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return "torch.utils.checkpoint" in modules


class RunGenerators(TorchFunctionMode):
    """While entered, the calling thread's draws without a `generator` come from these.

    Other threads, and torch's default generators, neither affect them nor are affected.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        super().__init__()
        devices = {_CPU, device} if is_real_cuda_device(device) else {_CPU}
        self._generators = {d.type: torch.Generator(d).manual_seed(seed) for d in devices}

    def get_states(self) -> dict[str, Tensor]:
        """Return the generator states, by device type."""
        return {name: generator.get_state() for name, generator in self._generators.items()}

    def set_states(self, states: dict[str, Tensor]) -> None:
        for name in states.keys() & self._generators.keys():
            self._generators[name].set_state(states[name].clone())

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        is_random = name in _WITH_GENERATOR or name in _WITHOUT_GENERATOR
        if not is_random or kwargs.get("generator") is not None or _requires_default_generator():
            return func(*args, **kwargs)
        generator = self._generators.get(_get_target_device(args, kwargs).type)
        if generator is not None and name in _WITH_GENERATOR:
            return func(*args, **(kwargs | {"generator": generator}))
        if (
            generator is not None
            and func is F.dropout
            and kwargs["training"]
            and 0 < kwargs["p"] < 1
        ):
            probability = 1 - kwargs["p"]
            mask = torch.empty_like(args[0]).bernoulli_(probability, generator=generator)
            return (Tensor.mul_ if kwargs["inplace"] else Tensor.mul)(args[0], mask / probability)
        return _call_with_state(generator or self._generators["cpu"], lambda: func(*args, **kwargs))


def _call_with_state(generator: torch.Generator, function: Callable[[], Any]) -> Any:
    """Call `function` with the state of `generator` swapped into the default generator."""
    device, default = generator.device, torch.default_generator
    if device.type == "cuda":
        default = torch.cuda.default_generators[device.index]
    with _default_generator_lock:
        previous = default.get_state()
        default.set_state(generator.get_state())
        try:
            return function()
        finally:
            generator.set_state(default.get_state())
            default.set_state(previous)
