"""Device selection, and the launch parameters of the kernels."""

import logging
import os
from functools import cache
from typing import Any

import torch

from graphemb.ops.extension import _C

# At most one training warp for this many rows preserves quality on small graphs; see docs/gpu.md.
ROWS_PER_WARP = 32


def get_simd_paths() -> list[str]:
    """Return the instruction sets that this processor supports, narrowest first."""
    return [path.name for path in _C.get_supported_simd()]


def get_simd_path() -> str:
    """Return the instruction set in GRAPHEMB_SIMD, or by default the widest supported one."""
    paths = get_simd_paths()
    path = os.environ.get("GRAPHEMB_SIMD") or paths[-1]
    if path not in paths:
        raise ValueError(
            f"GRAPHEMB_SIMD is {path}, but this processor supports only {', '.join(paths)}"
        )
    return path


def get_cuda_architectures() -> list[str]:
    """Return the compiled architectures: machine code as `sm_90`, and PTX as `compute_90`."""
    entries = _C.CUDA_ARCHITECTURES.split()
    machine_code = [f"sm_{entry.removesuffix('-real')}" for entry in entries]
    return machine_code + [f"compute_{entry}" for entry in entries if "-" not in entry]


def get_cuda_unavailable_reason(index: int | None = None) -> str | None:
    """Return why GPU `index` cannot be used and how to fix it, or None if it can be used."""
    if not _C.CUDA_ARCHITECTURES:
        return (
            "graphemb was built without CUDA; install the CUDA toolkit, put nvcc on PATH "
            "and reinstall graphemb with GRAPHEMB_CUDA=1"
        )
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} has no CUDA; install a CUDA build from pytorch.org"
    if not torch.cuda.is_available():
        return "torch finds no GPU; check the NVIDIA driver (nvidia-smi) and CUDA_VISIBLE_DEVICES"
    if index is not None and index >= torch.cuda.device_count():
        return f"there is no GPU {index}; torch sees {torch.cuda.device_count()}"
    with torch.cuda.device(index):
        reason = _C.get_cuda_unavailable_reason(torch.cuda.current_device())
    if reason:
        return (
            f"the kernels do not load ({reason}); update the driver (a build with CUDA 13 needs "
            "580), or reinstall graphemb with an nvcc no newer than the driver and this card "
            "in TORCH_CUDA_ARCH_LIST"
        )
    return None


@cache
def _warn_about_cpu_fallback(reason: str) -> None:
    logging.getLogger("graphemb").warning("using the CPU, though torch sees a GPU: %s", reason)


def resolve_device(requested: str | torch.device | int) -> torch.device:
    """Return the device for "auto", "cpu", "cuda" or "cuda:N".

    Under torchrun, the default GPU index is LOCAL_RANK.

    Raises:
        ValueError: if `requested` is not a CPU, CUDA or meta device.
        RuntimeError: if CUDA is requested and unavailable.
    """
    local_rank = int(os.environ["LOCAL_RANK"]) if "LOCAL_RANK" in os.environ else None
    if requested == "auto":
        reason = get_cuda_unavailable_reason(local_rank)
        if reason and torch.cuda.is_available():
            _warn_about_cpu_fallback(reason)
        requested = "cpu" if reason else "cuda"
    try:
        device = torch.device(f"cuda:{requested}" if isinstance(requested, int) else requested)
    except RuntimeError:
        raise ValueError(f"device must be auto, cpu, cuda or cuda:N, not {requested!r}") from None
    if device.type in ("cpu", "meta"):
        return torch.device(device.type)
    if device.type != "cuda":
        raise ValueError(f"graphemb runs on cpu and cuda, not on {device.type}")
    index = local_rank if device.index is None else device.index
    if reason := get_cuda_unavailable_reason(index):
        raise RuntimeError(f"cannot use CUDA: {reason}")
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


def runs_cuda_kernels(device: torch.device) -> bool:
    return device.type == "cuda"


def has_tensor_cores(device: torch.device) -> bool:
    """Return whether `device` has tensor cores, as every supported GPU does."""
    return runs_cuda_kernels(device)


def count_resident_warps(device: torch.device) -> int:
    """Return the number of warps of the training kernel that `device` runs concurrently."""
    return _C.count_resident_warps(device.index or 0)


def count_training_workers(device: torch.device, row_count: int) -> int:
    """Return how many threads or warps concurrently update a table of `row_count` rows."""
    if not runs_cuda_kernels(device):
        return torch.get_num_threads()
    return max(1, min(count_resident_warps(device), row_count // ROWS_PER_WARP))


def compute_occupancy(device: torch.device, worker_count: int) -> float:
    """Return the fraction of a GPU that `worker_count` training warps occupy, or 1 for a CPU."""
    if not runs_cuda_kernels(device):
        return 1.0
    return min(1.0, worker_count / count_resident_warps(device))


def make_launch(device: torch.device, worker_count: int | None = None) -> Any:
    """Return the launch parameters for `device`; `worker_count` defaults to torch's threads."""
    return _C.Launch(
        runs_cuda_kernels(device),
        worker_count or torch.get_num_threads(),
        getattr(_C.Simd, get_simd_path()),
        device.index or 0,
        torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0,
    )
