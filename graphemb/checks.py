"""Argument validation and resource checks. `name` is the parameter that an error reports."""

__lazy_modules__ = ["psutil"]

import importlib
import math
import numbers
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

MAX_NODES = 2**31 - 1
MAX_DIM = 2**16
MAX_WALK_LENGTH = 2**20

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")

# By controller name, which is empty in cgroup v2: the files with the limit and the usage, and the
# keys in memory.stat that count reclaimable bytes.
_CGROUP_MEMORY_FILES = {
    "": ("memory.max", "memory.current", {"active_file", "inactive_file", "slab_reclaimable"}),
    "memory": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        {"total_active_file", "total_inactive_file"},
    ),
}

_PYG_INSTALL_HINT = (
    "it requires torch 2.15 or earlier and must be compiled for the installed torch; "
    "in a clone of graphemb, run: pip install 'torch<2.16' setuptools cmake ninja pybind11 "
    "&& pip install --no-build-isolation '.[pyg]'"
)
_INSTALL_HINTS = {
    "faiss": "run: pip install faiss-cpu",
    "torch_cluster": _PYG_INSTALL_HINT,
    "torch_geometric": _PYG_INSTALL_HINT,
    "torch_sparse": _PYG_INSTALL_HINT,
}


def validate_integer(name: str, value: Any, minimum: int = 1, maximum: int = 2**62) -> int:
    """Return `value` as an int.

    Raises:
        TypeError: if `value` is a bool or not an integer.
        ValueError: if it is outside [`minimum`, `maximum`].
    """
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    if int(value) > maximum:
        raise ValueError(f"{name} can be at most {maximum}, not {value}")
    return int(value)


def validate_number(
    name: str, value: Any, minimum: float = 0.0, maximum: float = math.inf
) -> float:
    """Return `value` as a float.

    Raises:
        TypeError: if `value` is a bool or not a real number.
        ValueError: if it is not finite or outside [`minimum`, `maximum`].
    """
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (math.isfinite(value) and minimum <= float(value) <= maximum):
        bounds = (
            f"at least {minimum:g}" if maximum == math.inf else f"from {minimum:g} to {maximum:g}"
        )
        raise ValueError(f"{name} must be a finite number, {bounds}, not {value}")
    return float(value)


def validate_positive(name: str, value: Any) -> float:
    """Return `value` as a float in [1e-30, 1e30]; raises as `validate_number` does."""
    return validate_number(name, value, 1e-30, 1e30)


def validate_fraction(name: str, value: Any) -> float:
    """Return `value` as a float in the open interval (0, 1); raises as `validate_number` does."""
    if not 0 < validate_number(name, value, -math.inf) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value}")
    return float(value)


def validate_row_indices(name: str, values: Any, row_count: int, minimum: int = 0) -> Tensor:
    """Return `values` as an int32 or int64 tensor.

    Raises:
        TypeError: if `values` has another dtype.
        ValueError: if an entry is outside [`minimum`, `row_count`). Meta tensors and compiled code
            skip this check.
    """
    if not isinstance(values, Tensor):
        array = np.array(values)
        if array.size and array.dtype.kind not in "iu":
            raise TypeError(
                f"{name} must hold row numbers, not {array.dtype} values; "
                "graph.names.index(name) gives the row of a name"
            )
        values = torch.from_numpy(array if array.dtype == np.int32 else array.astype(np.int64))
    if values.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be int32 or int64, not {values.dtype}")
    if values.numel() and not values.is_meta and not torch.compiler.is_compiling():
        min_index, max_index = (int(bound) for bound in torch.aminmax(values))
        if min_index < minimum or max_index >= row_count:
            invalid_index = min_index if min_index < minimum else max_index
            raise ValueError(
                f"{name} holds {invalid_index}, but rows run from 0 to {row_count - 1}"
            )
    return values


def _read_cgroup_available_bytes(directory: Path, controller: str) -> int | None:
    """The cgroup's limit minus the unreclaimable usage of all its processes; None if unlimited."""
    limit_file, usage_file, reclaimable_keys = _CGROUP_MEMORY_FILES[controller]
    try:
        available_bytes = int((directory / limit_file).read_text())
    except (OSError, ValueError):  # the file is absent, or contains "max"
        return None
    with suppress(OSError):  # some sandboxes expose only the limit
        available_bytes -= int((directory / usage_file).read_text())
        entries = map(str.split, (directory / "memory.stat").read_text().splitlines())
        available_bytes += sum(int(size) for key, size in entries if key in reclaimable_keys)
    return max(0, available_bytes)


def _list_memory_cgroups() -> Iterator[tuple[Path, str]]:
    """(directory, controller) for this process's cgroup and its ancestors, whose limits all apply.

    A container may mount its own cgroup as the root, so some directories may not exist.
    """
    for line in CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in _CGROUP_MEMORY_FILES:
            cgroup = Path(path.lstrip("/"))
            for ancestor in (cgroup, *cgroup.parents):
                yield CGROUP_ROOT / controller / ancestor, controller


def _get_available_host_bytes() -> int:
    cgroup_sizes = (_read_cgroup_available_bytes(*cgroup) for cgroup in _list_memory_cgroups())
    sizes = [psutil.virtual_memory().available, *cgroup_sizes]
    return min(size for size in sizes if size is not None)


def require_memory(required_bytes: float, device: torch.device, purpose: str, hint: str) -> None:
    """Check that `required_bytes` are available on `device`, before they are allocated.

    Raises:
        MemoryError: with `purpose`, both sizes and `hint`. Sizes under 64 MiB are not checked.
    """
    if required_bytes < 2**26 or device.type not in ("cpu", "cuda"):
        return
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        available_bytes = torch.cuda.mem_get_info(device)[0] + cached_bytes
    else:
        available_bytes = _get_available_host_bytes()
    if required_bytes > available_bytes:
        raise MemoryError(
            f"{purpose} would need {required_bytes / 1e9:,.1f} GB of memory on {device}, "
            f"where {available_bytes / 1e9:,.1f} GB is available; {hint}"
        )


def import_optional_module(name: str) -> Any:
    """Import an optional dependency. Any failure becomes an ImportError with its cause and a hint.

    A package built for another torch version raises OSError or AttributeError, for example.
    """
    try:
        return importlib.import_module(name)
    except Exception as error:
        package = name.partition(".")[0]
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            problem = "is not installed"
        else:
            problem = (
                f"is installed, but failed to import with torch {torch.__version__} "
                f"({type(error).__name__}: {error})"
            )
        hint = _INSTALL_HINTS.get(package, f"run: pip install {package}")
        raise ImportError(f"the optional package {package} {problem}; {hint}", name=name) from error
