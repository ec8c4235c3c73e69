"""Contexts that set torch's modes, for the calling thread only where torch supports that."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from graphemb.ops.device import resolve_device
from graphemb.ops.process_state import SharedOverride
from graphemb.train.default_dtype import Float32Default
from graphemb.train.protocol import TorchModule


def choose_device(requested: str | torch.device, current: torch.device) -> torch.device:
    """As `resolve_device`, except that "auto" keeps `current` if it is a GPU."""
    return current if requested == "auto" and current.type == "cuda" else resolve_device(requested)


@contextmanager
def default_torch_state(model: TorchModule | None = None) -> Iterator[None]:
    """Disable inference mode, and default to float32 unless `model` has the default dtype."""
    dtype = torch.get_default_dtype()
    keeps_default = dtype == torch.float32 or (
        model is not None and any(p.dtype == dtype for p in model.parameters())
    )
    with torch.inference_mode(False), nullcontext() if keeps_default else Float32Default():
        yield


def leave_inference_mode(model: TorchModule) -> None:
    """Replace the parameters and buffers created in inference mode, which cannot be updated."""
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if parameter.is_inference():
                setattr(
                    module, name, torch.nn.Parameter(parameter.clone(), parameter.requires_grad)
                )
        for name, buffer in list(module.named_buffers(recurse=False)):
            if buffer.is_inference():
                setattr(module, name, buffer.clone())


def _enable_deterministic_algorithms() -> Callable[[], None] | None:
    if torch.get_deterministic_debug_mode():
        return None
    # Only warn, because strict mode rejects cuBLAS unless its workspace was configured at startup.
    torch.set_deterministic_debug_mode("warn")
    return lambda: torch.set_deterministic_debug_mode("default")


_deterministic_override = SharedOverride(_enable_deterministic_algorithms)


def deterministic_algorithms(enabled: bool) -> AbstractContextManager[None]:
    """Enable torch's deterministic algorithms if `enabled`. The switch is process-wide."""
    return _deterministic_override if enabled else nullcontext()
