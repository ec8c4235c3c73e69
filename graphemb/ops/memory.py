"""Allocation for the kernels."""

import mmap
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

_HUGE_PAGE_BYTES = 2**21
_HAS_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage").exists()
_MAX_REUSED_BYTES = 2**26

# Freed mappings. Loops allocate the same sizes at every step, and page faults dominate that cost.
_free_mappings: deque[mmap.mmap] = deque(maxlen=4)


def _acquire_mapping(byte_count: int) -> mmap.mmap:
    for mapping in _free_mappings.copy():
        if len(mapping) == byte_count:
            with suppress(ValueError, IndexError, RuntimeError):  # taken by another thread
                _free_mappings.remove(mapping)
                return mapping
    mapping = mmap.mmap(-1, byte_count, mmap.MAP_PRIVATE)
    mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Like `torch.empty`, but back a large CPU tensor with huge pages where Linux has them.

    Random access to a table is otherwise bound by TLB misses.
    """
    tensor = torch.empty(shape, dtype=dtype, device=device)
    is_plain_cpu_tensor = (
        not torch.compiler.is_compiling() and type(tensor) is Tensor and tensor.is_cpu
    )
    if not (is_plain_cpu_tensor and _HAS_HUGE_PAGES and tensor.nbytes >= _HUGE_PAGE_BYTES // 2):
        return tensor
    mapping = _acquire_mapping((tensor.nbytes // _HUGE_PAGE_BYTES + 2) * _HUGE_PAGE_BYTES)
    # The tensor's storage keeps this view alive, so it is finalized after the tensor's last use.
    view = np.frombuffer(mapping, np.uint8)
    if tensor.nbytes <= _MAX_REUSED_BYTES:
        weakref.finalize(view, _free_mappings.append, mapping)
    offset = -view.ctypes.data % _HUGE_PAGE_BYTES
    values = torch.frombuffer(view, dtype=dtype, count=tensor.numel(), offset=offset)
    # Autograd adds a gradient in place only to a tensor that is not a view and owns its storage.
    return values.resize_(tensor.shape)
