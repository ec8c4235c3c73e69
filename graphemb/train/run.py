"""The training loop: steps, loss history, callbacks and checkpoints."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import torch

from graphemb.train import distributed
from graphemb.train.batch import Span
from graphemb.train.checkpoint import Checkpoint, RunState
from graphemb.train.engines import Engine, FusedEngine
from graphemb.train.progress import Progress, create_progress_bar
from graphemb.train.protocol import Trainable, TrainingDefaults

logger = logging.getLogger("graphemb")

_LOG_INTERVAL_COUNT = 100
# How often a run without callbacks reads the recorded losses, which synchronizes with a GPU.
_LOSS_READ_COUNT = 10
_MAX_LOSS_GROWTH = 5


def _are_parameters_finite(model: Trainable) -> bool:
    bounds = [torch.stack(torch.aminmax(p.detach())).isfinite() for p in model.parameters()]
    return bool(torch.cat(bounds).all())


def _crosses_boundary(span: Span, total: int, part_count: int) -> bool:
    return span.end * part_count // total > span.begin * part_count // total


@contextmanager
def _defer_signals() -> Iterator[list[int]]:
    """Defer SIGINT and SIGTERM so that the block can save. A second SIGINT raises at once."""
    received: list[int] = []

    def record_signal(signal_number: int, _: Any) -> None:
        if signal_number == signal.SIGINT and signal_number in received:
            raise KeyboardInterrupt
        received.append(signal_number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {
        signal_number: signal.signal(signal_number, record_signal)
        for signal_number in signal_numbers
    }
    try:
        yield received
    finally:
        for signal_number, handler in previous.items():
            signal.signal(signal_number, handler)
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])


@dataclass
class Run:
    """One training run of `model`."""

    model: Trainable
    engine: Engine
    options: TrainingDefaults
    state: RunState
    callbacks: list[Callable[[Progress], Any]]
    checkpoint: Checkpoint | None = None
    # (position, [loss sum, term count]) for the intervals that are not yet in the history.
    _pending: list[tuple[int, torch.Tensor]] = field(default_factory=list, init=False)

    def resume(self, checkpoint: Checkpoint) -> None:
        """Continue from `checkpoint` if its file exists, and save to it from now on."""
        engine, state, path = self.engine, self.state, checkpoint.path
        checkpoint.resume(state, self.model, engine.optimizer)
        positions = torch.tensor(state.position, device=self.model.device)
        if distributed.all_reduce_sum(positions) != state.position * engine.world_size:
            raise ValueError(f"the ranks read different versions of {path}; use a shared directory")
        if state.position:
            logger.info("resuming %s at %.0f%%", path, 100 * state.position / engine.total)
            engine.synchronize_parameters()
        self.checkpoint = checkpoint

    def train(self, shows_progress: bool) -> None:
        """Run the remaining steps, until the end, a callback's request to stop, or a signal."""
        title = f"{type(self.model).__name__} on {self.model.device}"
        bar = create_progress_bar(title, self.engine.total, self.state.position, shows_progress)
        with bar, ExitStack() as stack:
            signals = stack.enter_context(_defer_signals()) if self.checkpoint else []
            self.model.train()
            self._run_steps(bar, signals)

    def _run_steps(self, bar: Any, signals: list[int]) -> None:
        engine, state, checkpoint = self.engine, self.state, self.checkpoint
        total, last_save_time = engine.total, time.monotonic()
        for span in Span(state.position, total, state.seed).split(engine.items_per_step):
            loss_stats = engine.step(span, lambda position: bar.update(position - bar.n))
            state.loss_stats += distributed.all_reduce_sum(loss_stats)
            state.position = span.end
            should_stop = span.end == total
            if _crosses_boundary(span, total, _LOG_INTERVAL_COUNT):
                self._pending.append((span.end, state.loss_stats.clone()))
                state.loss_stats.zero_()
                if (
                    self.callbacks
                    or state.loss_stats.is_cpu
                    or _crosses_boundary(span, total, _LOSS_READ_COUNT)
                ):
                    should_stop |= self._record_losses(bar)
            is_save_due = (
                checkpoint is not None and time.monotonic() - last_save_time >= checkpoint.interval
            )
            should_stop, is_save_due, interrupted = self._all_reduce_any(
                should_stop, is_save_due, bool(signals)
            )
            if should_stop or is_save_due or interrupted:
                self._record_losses(bar)
                self._check_divergence(_are_parameters_finite(self.model))
                if checkpoint and engine.rank == 0:
                    checkpoint.save(state, self.model, engine.optimizer)
                last_save_time = time.monotonic()
            if interrupted:
                signals.append(signal.SIGTERM)  # in case only another rank got the signal
                # A barrier: no rank exits before the checkpoint is saved.
                distributed.all_reduce_sum(state.loss_stats.clone())
            if should_stop or interrupted:
                return

    def _all_reduce_any(self, *conditions: bool) -> list[bool]:
        if self.engine.world_size == 1 or not (self.checkpoint or self.callbacks):
            return list(conditions)
        flags = torch.tensor(conditions, dtype=torch.int32, device=self.model.device)
        return distributed.all_reduce_sum(flags).bool().tolist()

    def _record_losses(self, bar: Any) -> bool:
        """Move the pending losses to the history. Return True if a callback requests a stop."""
        if not self._pending:
            return False
        positions, loss_stats = zip(*self._pending, strict=True)
        self._pending.clear()
        entries = zip(positions, torch.stack(loss_stats).tolist(), strict=True)
        results = [self._record_loss(bar, position, *sums) for position, sums in entries]
        return any(results)

    def _record_loss(self, bar: Any, position: int, loss_sum: float, term_count: float) -> bool:
        if term_count == 0:
            return False
        loss, max_loss = loss_sum / term_count, math.inf
        if isinstance(self.engine, FusedEngine):
            max_loss = _MAX_LOSS_GROWTH * self.engine.model.estimate_initial_loss()
        self._check_divergence(loss < max_loss)
        epoch = self.options.epochs * position / self.engine.total
        self.state.history.record(epoch, loss)
        bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
        progress = Progress(cast(torch.nn.Module, self.model), epoch, self.options.epochs, loss)
        results = [callback(progress) for callback in self.callbacks]
        return any(result is True for result in results)

    def _check_divergence(self, is_stable: bool) -> None:
        if not is_stable:
            hint = f"lower the learning rate (lr), now {self.options.lr:g}"
            raise RuntimeError(f"training diverged; {hint}")
