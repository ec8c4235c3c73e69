"""Batches, and the spans of a run that determine them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from graphemb import seeds
from graphemb.ops.sampling import fill_uniform, shuffle


def _pair_tensors(name: str, target: Any, source: Any) -> Iterator[tuple[Tensor, Tensor]]:
    """The corresponding tensors of two values of the field `name`, which must otherwise agree."""
    if isinstance(target, Tensor) and isinstance(source, Tensor):
        if target.shape != source.shape:
            shapes = f"{list(target.shape)}, got {list(source.shape)}"
            raise ValueError(f"source.{name} must have shape {shapes}")
        yield target, source
    elif isinstance(target, tuple) and type(source) is type(target):
        for parts in zip(target, source, strict=True):
            yield from _pair_tensors(name, *parts)
    elif type(source) is not type(target) or source != target:
        raise ValueError(f"source.{name} must be {target!r}, as it is not a tensor; got {source!r}")


@dataclass(frozen=True)
class Batch:
    """The base class of all batches. Calling a module on a batch returns its loss."""

    def to(self, device: str | torch.device) -> Self:
        tensors = {key: value for key, value in vars(self).items() if hasattr(value, "to")}
        return dataclasses.replace(self, **{key: t.to(device) for key, t in tensors.items()})

    def copy_(self, source: Self) -> Self:
        """Overwrite this batch's tensors in place, so that a CUDA graph replays on `source`.

        Raises:
            TypeError: if `source` is another type of batch.
            ValueError: if a shape or a non-tensor field differs, since a CUDA graph fixes both.
        """
        if type(source) is not type(self):
            raise TypeError(f"source must be a {type(self).__name__}, got {type(source).__name__}")
        fields = vars(self).items()
        pairs = [
            p for name, value in fields for p in _pair_tensors(name, value, getattr(source, name))
        ]
        for target, values in pairs:
            target.copy_(values)
        return self


@dataclass(frozen=True)
class Span:
    """The items [begin, end) of a run.

    A batch is a pure function of its span, so workers, ranks and resumed runs need no other
    random state.
    """

    begin: int
    end: int
    run_seed: int
    # For a module with fixed batch shapes: the batch size that a shorter span is padded to.
    padded_size: int = 0

    def __len__(self) -> int:
        return self.end - self.begin

    def derive_seed(self, stream: str) -> int:
        """Return a seed for this span and the named `stream`."""
        return seeds.derive_seed(self.run_seed, self.begin, stream)

    def sample_indices(self, count: int, device: torch.device) -> Tensor:
        """Return int32 indices below `count`. Every `count` items of a run are a permutation."""
        return shuffle(self.begin, self.end, count, self.run_seed, device)

    def sample_uniform(self, count: int, stream: str, device: torch.device) -> Tensor:
        """Return `count` uniform samples from [0, 1], identical on every device."""
        values = torch.empty(count, dtype=torch.float32, device=device)
        fill_uniform(values, 1.0, self.derive_seed(stream))
        return values.abs_()

    def split(self, size: int) -> Iterator[Span]:
        """Yield consecutive spans of at most `size` items."""
        for begin in range(self.begin, self.end, size):
            yield Span(begin, min(self.end, begin + size), self.run_seed)

    def get_shard(self, rank: int, world_size: int) -> Span:
        """Return one rank's shard. It is never empty, so all ranks take equally many steps."""
        begin, end = (self.begin + len(self) * i // world_size for i in (rank, rank + 1))
        return Span(begin, max(end, begin + 1), self.run_seed)
