"""Lookup tables as operands of the native skip-gram kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.modules.table import Table
from graphemb.ops import device as devices
from graphemb.ops.tile_loss import Operand, can_differentiate
from graphemb.ops.training import CUDA_TILE_ROWS, MAX_HOT_ROWS, TILE_ROWS, Step, Target

# The per-thread load of a hot row, relative to the mean. At 1, rare classes lose F1.
_HOT_LOAD = 4
_CACHED_SLOTS = 2**16
_DOMINANCE_PER_LOAD_FRACTION = 4


class GatheredRows(NamedTuple):
    """Rows of a table, [..., dim], and their squared norms, [...]."""

    vectors: Tensor
    squared_norms: Tensor


def _assign_hot_slots(load: Tensor, thread_count: int) -> Tensor | None:
    """Assign thread-local slots to the most contended rows; see `Target`.

    Averaging the copies divides a row's learning rate by `thread_count`, so only rows with a high
    load get a slot.
    """
    count = min(MAX_HOT_ROWS, int((load > _HOT_LOAD * thread_count * load.mean()).sum()))
    loads, rows = load.topk(count)
    # In a large table a slot lookup is a cache miss, which pays off only if hot rows dominate.
    if count == 0 or (len(load) > _CACHED_SLOTS and 4 * loads.sum() < load.sum()):
        return None
    slots = torch.zeros_like(load, dtype=torch.int32)
    slots[rows] = torch.arange(1, count + 1).to(slots)
    return slots


class _WorkerConfig(NamedTuple):
    """The hot slots and learning-rate caps of a table for a number of workers.

    `stale_load` is the highest load that other workers put on a row while one has it cached.
    """

    workers: int
    hot_slots: Tensor | None
    stale_load: float
    caps: Tensor | None
    frozen_caps: Tensor | None


class SkipGramTable(Table):
    """A `Table` that caps the learning rates of the rows that many workers update at once."""

    load: Tensor | None = None
    _max_load = 0.0
    _worker_config: _WorkerConfig | None = None

    def gather(self, rows: Tensor) -> GatheredRows:
        """Look up `rows` with many repeats. A sparse gradient on the CPU lists each row once."""
        has_many_repeats = rows.is_cpu if self.sparse else self.num_embeddings < rows.numel()
        if not has_many_repeats:
            vectors = self(rows)
            return GatheredRows(vectors, vectors.square().sum(-1))
        vectors, inverse_indices = self.gather_unique(rows)
        columns = vectors, vectors.square().sum(1)
        selected = (column.index_select(0, inverse_indices.reshape(-1)) for column in columns)
        return GatheredRows(*(column.unflatten(0, rows.shape) for column in selected))

    def set_load(self, load: Tensor, stale_rate_budget: float = 1.0) -> None:
        """Set the per-row load from which the learning-rate caps are computed.

        Args:
            load: the mean weight of the loss terms that a tile of `TILE_ROWS` puts on each row.
            stale_rate_budget: the summed learning rate of other workers' updates to a row while one
                worker has it cached, in units of one loss term.
        """
        # A row with a large fraction of the load, such as a star's hub, gets correlated updates, so
        # its budget falls to 1.
        dominance = (_DOMINANCE_PER_LOAD_FRACTION * F.normalize(load, 1, 0)).clamp(max=1)
        load = load * (dominance + (1 - dominance) / stale_rate_budget)
        self.load, self._max_load = load.to(self.weight.device).float(), float(load.max())
        self._worker_config = None

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        super()._apply(fn, recurse)
        # `load` is not a buffer, because a cast to 16 bits would underflow it.
        self.load = None if self.load is None else self.load.to(self.weight.device)
        self._worker_config = None
        return self

    def freeze_rows(self, frozen: Tensor | None) -> None:
        super().freeze_rows(frozen)
        self._worker_config = None

    def _compute_frozen_caps(self) -> Tensor | None:
        return None if self.frozen is None else torch.where(self.frozen, 0.0, math.inf).float()

    def as_operand(self) -> Operand | None:
        """Return the table for the native loss; None if that would bypass a hook or an option."""
        is_unmodified = (
            can_differentiate(self.weight)
            and type(self) is SkipGramTable
            and self.max_norm is None
            and self.padding_idx is None
            and not (self.scale_grad_by_freq or self._forward_hooks or self._forward_pre_hooks)
        )
        return (
            Operand(self.weight, self.sparse, self._compute_frozen_caps())
            if is_unmodified
            else None
        )

    def _compute_worker_config(self, workers: int) -> _WorkerConfig:
        frozen_caps = self._compute_frozen_caps()
        if workers == 1 or self.load is None:
            return _WorkerConfig(workers, None, 0.0, None, frozen_caps)
        load, max_load, slots = self.load, self._max_load, None
        if devices.runs_cuda_kernels(load.device):
            ratio = CUDA_TILE_ROWS / TILE_ROWS
            load, max_load = ratio * load, ratio * max_load
        elif load.is_cpu:
            slots = _assign_hot_slots(load, workers)
        if slots is not None:
            load = load * (slots == 0)
            max_load = float(load.max())
        caps = 1 / ((workers - 1) * load)
        caps = caps if frozen_caps is None else caps.minimum(frozen_caps)
        return _WorkerConfig(workers, slots, (workers - 1) * max_load, caps, frozen_caps)

    def as_target(self, step: Step) -> Target:
        """Return the table for a fused kernel, with lower learning rates for contended rows."""
        if self._worker_config is None or self._worker_config.workers != step.workers:
            self._worker_config = self._compute_worker_config(step.workers)
        config = self._worker_config
        is_contended = config.stale_load * step.first_rate > 1
        caps = config.caps if is_contended else config.frozen_caps
        return Target(self.weight, caps, config.hot_slots)
