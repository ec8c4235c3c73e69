"""IEEE float32 products for the solvers, regardless of the process's precision settings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

from graphemb.ops.process_state import SharedOverride

# The (backend, operator) flags behind `fp32_precision`, parents first. A flag that is "none" reads
# as its parent's value.
_MATMUL_FLAGS = ("cuda", "matmul"), ("mkldnn", "matmul")
_FLAGS = ("generic", "all"), ("cuda", "all"), ("mkldnn", "all"), *_MATMUL_FLAGS


def _clear_flags() -> list[str]:
    """Sets every flag to "none", and returns each one's own value rather than an inherited one."""
    values = []
    for flag in _FLAGS:
        values.append(torch._C._get_fp32_precision_getter(*flag))
        torch._C._set_fp32_precision_setter(*flag, "none")
    return values


def _disable_reduced_precision() -> Callable[[], None] | None:
    if all(torch._C._get_fp32_precision_getter(*f) in ("none", "ieee") for f in _MATMUL_FLAGS):
        return None
    # Reading the legacy flag raises if the newer flags contradict it.
    legacy_precision = "highest"
    with suppress(RuntimeError):
        legacy_precision = torch.get_float32_matmul_precision()
    saved = _clear_flags()
    if legacy_precision != "highest":
        torch.set_float32_matmul_precision("highest")
        _clear_flags()

    def restore_flags() -> None:
        # A flag that another thread has set in the meantime keeps its new value.
        current = _clear_flags()
        if legacy_precision != "highest" and current[-len(_MATMUL_FLAGS)] == "none":
            torch.set_float32_matmul_precision(legacy_precision)
        for flag, old, new in zip(_FLAGS, saved, current, strict=True):
            torch._C._set_fp32_precision_setter(*flag, old if new == "none" else new)

    return restore_flags


_ieee_matmul = SharedOverride(_disable_reduced_precision)


@contextmanager
def full_precision() -> Iterator[None]:
    """Disable TF32, reduced-precision products and autocast, as a context or a decorator."""
    with _ieee_matmul, torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield
