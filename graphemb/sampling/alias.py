"""Walker's alias method: constant-time sampling from a fixed discrete distribution."""

import copy
import math
from typing import Any, Self

import torch
from torch import Tensor

from graphemb import checks, seeds
from graphemb.ops import sampling as kernels

# A slot's probability mass, in the fixed-point unit of its threshold.
_SLOT_MASS = 2**32


def _compute_masses(weights: Tensor) -> Tensor:
    """Return int64 masses proportional to `weights` <= 1, with a mean of exactly `_SLOT_MASS`.

    All sums are of integers, so the result is the same on every device.
    """
    count = len(weights)
    scaled_weights = weights * 2.0 ** (62 - count.bit_length())
    total = scaled_weights.ceil().long().sum().double()
    masses = scaled_weights.mul_(total.reciprocal() * float(count * _SLOT_MASS)).long()
    return masses.index_add_(0, weights.argmax()[None], count * _SLOT_MASS - masses.sum()[None])


def _build_slots(weights: Tensor) -> Tensor:
    """Return int32 [count, 2]: each slot's threshold and alias, as csrc/core/alias.h reads them.

    Light items have a mass below the mean, heavy items above. A light item's alias is the heavy
    item whose interval in the prefix sum of surpluses contains the start of its interval in the
    prefix sum of deficits. A heavy item that donates more than its surplus aliases the next one.
    """
    excess = _compute_masses(weights).sub_(_SLOT_MASS)
    is_heavy = excess > 0
    surpluses, deficits = excess.clamp(min=0).cumsum_(0), excess.neg().clamp_(min=0).cumsum_(0)
    positions = torch.where(is_heavy, surpluses, deficits + excess)
    aliases = torch.searchsorted(surpluses, positions, right=True, out_int32=True)
    shortfalls = deficits[torch.searchsorted(deficits, surpluses, out_int32=True)].sub_(surpluses)
    thresholds = torch.where(is_heavy, shortfalls.neg_(), excess).add_(_SLOT_MASS)
    own_indices = torch.arange(len(weights), dtype=torch.int32, device=weights.device)
    is_full = thresholds == _SLOT_MASS
    return torch.stack([thresholds.int(), torch.where(is_full, own_indices, aliases)], 1)


class AliasTable:
    """Samples index i with probability proportional to `weights[i]`, by Walker's alias method.

    A draw takes constant time, on the device of `weights`.

    Args:
        weights: [count] finite, nonnegative numbers, not all zero.

    Raises:
        ValueError: if `weights` has another shape or other values.

    >>> AliasTable([0.0, 3.0, 0.0]).sample(4, seed=0)
    tensor([1, 1, 1, 1])
    """

    def __init__(self, weights: Any) -> None:
        device = weights.device if isinstance(weights, Tensor) else "cpu"
        values = torch.as_tensor(weights, dtype=torch.float64, device=device).detach()
        if values.ndim != 1 or not 0 < len(values) <= checks.MAX_NODES:
            raise ValueError(
                f"weights must be a vector of 1 to {checks.MAX_NODES} numbers, "
                f"got shape {list(values.shape)}"
            )
        bounds = torch.stack(torch.aminmax(values))
        min_weight, max_weight = bounds.tolist()
        if not (min_weight >= 0 and 0 < max_weight < math.inf):
            raise ValueError(
                "weights must be finite, not negative, and not all zero; "
                f"got values from {min_weight} to {max_weight}"
            )
        self._slots = _build_slots(values / bounds[1])

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def device(self) -> torch.device:
        return self._slots.device

    def to(self, device: str | torch.device) -> Self:
        """Return a copy of the table on `device`."""
        moved = copy.copy(self)
        moved._slots = self._slots.to(device)
        return moved

    def sample(
        self, size: int | tuple[int, ...], seed: int | None = None, dtype: torch.dtype = torch.int64
    ) -> Tensor:
        """Return independent draws in a tensor of shape `size`.

        Args:
            size: the shape of the result.
            seed: None draws one from torch's generator.
            dtype: the integer type of the result.
        """
        extents = size if isinstance(size, tuple | list) else (size,)
        shape = tuple(checks.validate_integer("size", extent, 0) for extent in extents)
        checks.require_memory(12 * math.prod(shape), self.device, "the draws", "lower size")
        return kernels.draw_from_alias(self._slots, shape, seeds.resolve_seed(seed)).to(dtype)
