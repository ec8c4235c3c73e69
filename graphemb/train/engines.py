"""The two ways to run a training step: a fused kernel, or autograd with an optimizer."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from graphemb import checks
from graphemb.ops.device import count_training_workers
from graphemb.ops.training import Step
from graphemb.train import distributed
from graphemb.train.batch import Span
from graphemb.train.exchange import TableExchange, average_gradients
from graphemb.train.optimizer import LazyAdam, is_state_mismatched
from graphemb.train.protocol import Fusable, Trainable

OptimizerOption = str | torch.optim.Optimizer | Callable[..., torch.optim.Optimizer] | None

_FINAL_LR_FRACTION = 0.004  # word2vec decays from 0.025 to 0.0001
_MIN_EXCHANGES = 4


def count_fused_workers(model: Trainable, deterministic: bool) -> int:
    """Return the number of threads or warps that update the tables concurrently."""
    return (
        1 if deterministic else count_training_workers(model.device, len(next(model.parameters())))
    )


class FusedEngine:
    """SGD in the module's native kernel, with a linearly decaying learning rate."""

    optimizer = None

    def __init__(
        self, model: Fusable, total: int, batch_size: int, lr: float, deterministic: bool
    ) -> None:
        self.model, self.total, self.batch_size, self.lr = model, total, batch_size, lr
        self.rank, self.world_size = distributed.get_rank_and_world_size()
        tables = list(model.parameters())
        device, self.workers = model.device, count_fused_workers(model, deterministic)
        self.items_per_step, self.exchange = batch_size, None
        if self.world_size > 1:
            byte_count = sum(table.nbytes for table in tables)
            checks.require_memory(byte_count, device, "the tables' snapshots", "lower dim")
            self.exchange = TableExchange(tables)
            exchange_count = max(_MIN_EXCHANGES, math.ceil(total / model.get_exchange_interval()))
            self.items_per_step = math.ceil(total / exchange_count)

    def synchronize_parameters(self) -> None:
        """Update the exchange's snapshots after a checkpoint has replaced the parameters."""
        if self.exchange:
            self.exchange.update_snapshots()

    def _get_lr(self, position: float) -> float:
        return self.lr * (1 - (1 - _FINAL_LR_FRACTION) * position / self.total)

    def step(self, span: Span, report_position: Callable[[int], Any]) -> Tensor:
        """Train on this rank's shard of `span`, and return [loss sum, term count]."""
        shard, loss_stats = span.get_shard(self.rank, self.world_size), []
        for chunk in shard.split(self.batch_size):
            fractions = (
                (position - shard.begin) / len(shard) for position in (chunk.begin, chunk.end)
            )
            rates = (self._get_lr(span.begin + fraction * len(span)) for fraction in fractions)
            batch = self.model.make_batch(chunk, fused=True)
            loss_stats.append(self.model.sgd_step(batch, Step(self.workers, *rates)))
            if self.workers == 1 and loss_stats[-1].is_cuda:
                # Single-warp launches would queue for minutes, and delay Ctrl-C until they finish.
                torch.cuda.current_stream(self.model.device).synchronize()
            report_position(span.begin + (chunk.end - shard.begin) * len(span) // len(shard))
        if self.exchange:
            self.exchange()
        return torch.stack(loss_stats).sum(0)


def make_optimizer(option: OptimizerOption, model: Trainable, lr: float) -> torch.optim.Optimizer:
    """Return the optimizer for `Trainer.optimizer`. An instance's state follows its parameters."""
    if isinstance(option, torch.optim.Optimizer):
        if any(is_state_mismatched(state, p) for p, state in option.state.items()):
            for parameter, state in option.state.items():
                moments = (k for k, v in state.items() if isinstance(v, Tensor) and k != "step")
                state |= {key: state[key].to(parameter) for key in moments}
            option.load_state_dict(option.state_dict())  # moves the step counts
        return option
    factories: dict[str, Any] = {"adam": LazyAdam, "sgd": torch.optim.SGD}
    factory = factories.get(option.lower()) if isinstance(option, str) else option or LazyAdam
    if not callable(factory):
        raise ValueError(
            f"optimizer must be 'adam', 'sgd', an optimizer or its class, not {option!r}"
        )
    return factory([p for p in model.parameters() if p.requires_grad], lr=lr)


@contextmanager
def enable_sparse_gradients(model: Trainable, optimizer: OptimizerOption) -> Iterator[None]:
    """Enable sparse gradients for one run, if they are faster and `optimizer` accepts them."""
    tables = {t: t.sparse for t in model.modules() if isinstance(t, torch.nn.Embedding)}
    accepts_sparse = optimizer is None or isinstance(optimizer, str)
    for table in tables:
        table.sparse = table.sparse or (accepts_sparse and model.prefers_sparse_gradients())
    try:
        yield
    finally:
        for table, sparse in tables.items():
            table.sparse = sparse


class AutogradEngine:
    """`training_loss().backward()` and an optimizer step, on the mean gradient of all ranks."""

    def __init__(
        self,
        model: Trainable,
        total: int,
        batch_size: int,
        lr: float | None,
        optimizer: torch.optim.Optimizer,
    ) -> None:
        """If `lr` is None, the optimizer keeps its own learning rates."""
        self.model, self.total, self.lr = model, total, lr
        self.rank, self.world_size = distributed.get_rank_and_world_size()
        self.items_per_step = batch_size * self.world_size
        self.device = next(model.parameters()).device
        byte_count = 3 * sum(parameter.nbytes for parameter in model.parameters())
        checks.require_memory(
            byte_count, self.device, "the gradients and optimizer state", "choose a smaller model"
        )
        self.optimizer = optimizer

    def synchronize_parameters(self) -> None:
        """Do nothing: this engine keeps no copy of the parameters."""

    def get_lr(self, span: Span) -> float:
        """Constant for half of the run, then decaying to zero, which reduces sampling noise."""
        assert self.lr is not None
        return self.lr * min(1, 2 * (1 - span.begin / self.total))

    def step(self, span: Span, report_position: Callable[[int], Any]) -> Tensor:
        if self.lr is not None:
            for group in self.optimizer.param_groups:
                group["lr"] = self.get_lr(span)
        batch = self.model.make_batch(span.get_shard(self.rank, self.world_size))
        with torch.enable_grad():
            loss = self.model.training_loss(batch)
            self.optimizer.zero_grad()
            loss.backward()
        if self.world_size > 1:
            average_gradients(self.model.parameters())
        self.optimizer.step()
        self.optimizer.zero_grad()
        report_position(span.end)
        return torch.stack([loss.detach(), torch.ones_like(loss)]).double()


Engine = FusedEngine | AutogradEngine
