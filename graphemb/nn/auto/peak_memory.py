"""The memory check of `embed`."""

import torch

from graphemb import checks

# On the CPU, malloc and `ops.memory` keep a few freed blocks of up to 64 MiB for reuse.
_RETAINED_BLOCK_COUNT, _MIN_RETAINED_BYTES, _MAX_RETAINED_BYTES = 3, 20 * 2**20, 2**27


def require_peak_memory(
    tensor_bytes: float, block_bytes: int, device: torch.device, purpose: str
) -> None:
    """Raise MemoryError unless `tensor_bytes` plus the allocator's cache fit on `device`.

    `block_bytes` is the size of a typical temporary block, which is that of the result.
    """
    retained_bytes = min(
        _MAX_RETAINED_BYTES, _MIN_RETAINED_BYTES + _RETAINED_BLOCK_COUNT * block_bytes
    )
    required_bytes = tensor_bytes + (retained_bytes if device.type == "cpu" else 0)
    checks.require_memory(required_bytes, device, purpose, "lower dim")
