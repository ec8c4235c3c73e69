"""The `DataLoader` for custom training loops."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from graphemb import seeds
from graphemb.train import distributed
from graphemb.train.batch import Span
from graphemb.train.protocol import Trainable


def _copy_without_parameters[ModuleT: torch.nn.Module](module: ModuleT) -> ModuleT:
    """Return a shallow copy with its parameters on the meta device, and no table caches."""
    stripped = object.__new__(type(module))
    state = vars(stripped)
    state |= vars(module)
    if isinstance(module, torch.nn.Embedding):
        state |= {name: None for name, value in state.items() if isinstance(value, Tensor | tuple)}
    state["_parameters"] = module._parameters | {
        name: torch.nn.Parameter(torch.empty_like(parameter, device="meta"), requires_grad=False)
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False)
    }
    layers = module._modules.items()
    state["_modules"] = {k: v if v is None else _copy_without_parameters(v) for k, v in layers}
    return stripped


class _BatchDataset(Dataset[Any]):
    def __init__(self, model: Trainable) -> None:
        self.model = model

    def __getstate__(self) -> dict[str, Any]:
        """For workers that are not forked. Pickling a tensor for one moves it to shared memory."""
        return {"model": _copy_without_parameters(cast(torch.nn.Module, self.model))}

    def __getitem__(self, index: Span) -> Any:
        return self.model.make_batch(index)


class _SpanSampler(Sampler[Span]):
    """Runs in the main process, so workers never repeat each other or an earlier epoch."""

    def __init__(self, epoch_size: int, batch_size: int, seed: int | None) -> None:
        self.rank, self.world_size = distributed.get_rank_and_world_size()
        self.epoch_size, self.items_per_step = epoch_size, batch_size * self.world_size
        self.padded_size = batch_size if self.items_per_step < epoch_size else 0
        # All ranks need the same permutation to partition an epoch.
        self.seed = seeds.resolve_seed(0 if seed is None and self.world_size > 1 else seed)
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return math.ceil(self.epoch_size / self.items_per_step)

    def __iter__(self) -> Iterator[Span]:
        begin, self.epoch = self.epoch * self.epoch_size, self.epoch + 1
        for span in Span(begin, begin + self.epoch_size, self.seed).split(self.items_per_step):
            yield replace(span.get_shard(self.rank, self.world_size), padded_size=self.padded_size)


def make_loader(
    model: Trainable, batch_size: int, seed: int | None, **options: Any
) -> DataLoader[Any]:
    """Return a `DataLoader` over one epoch of `model`'s batches. `options` are passed to it."""
    spans = _SpanSampler(model.get_epoch_size(), batch_size, seed)
    return DataLoader(_BatchDataset(model), batch_size=None, sampler=spans, **options)
