"""Parameter fingerprints, which detect training without a process-wide optimizer hook."""

import torch
from torch import Tensor

# The attribute in which a parameter of an untrained module stores its fingerprint.
_FINGERPRINT = "graphemb_fingerprint"
_INTEGER_DTYPES = {1: torch.int8, 2: torch.int16, 4: torch.int32}


def _compute_fingerprint(parameter: Tensor) -> tuple[int, int]:
    """Return torch's version counter and a checksum.

    The checksum detects the writes that the counter misses: fused optimizers, and `.data`.
    """
    version = 0 if parameter.is_inference() else parameter._version
    if parameter.is_meta or parameter.numel() == 0:
        return version, 0
    dtype = _INTEGER_DTYPES.get(parameter.element_size(), torch.int32)
    rows = torch.atleast_2d(parameter.detach()).flatten(1).contiguous().view(dtype)
    # Integer sums do not depend on the reduction order. An even number of sign flips cancels in a
    # sum, so the first column is also mixed in separately.
    sums = rows.sum(1, dtype=dtype) ^ (rows[:, 0] >> 1)
    return version, int((sums * torch.arange(1, len(sums) + 1, device=sums.device)).sum())


def store_fingerprint(parameter: Tensor) -> None:
    """Record the current value of `parameter` as its untrained state."""
    setattr(parameter, _FINGERPRINT, _compute_fingerprint(parameter))


def has_fingerprint(parameter: Tensor) -> bool:
    return hasattr(parameter, _FINGERPRINT)


def has_changed(parameter: Tensor) -> bool:
    """Return whether `parameter` has a stored fingerprint, and no longer matches it."""
    fingerprint = getattr(parameter, _FINGERPRINT, None)
    return fingerprint is not None and fingerprint != _compute_fingerprint(parameter)
