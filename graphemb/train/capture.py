"""Training steps replayed from a CUDA graph."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor

from graphemb.train.batch import Batch, Span
from graphemb.train.engines import AutogradEngine
from graphemb.train.generators import is_real_cuda_device
from graphemb.train.protocol import Capturable

# Capturing costs about as much as a few eager steps.
MIN_CAPTURED_STEPS = 8


def can_capture_on(device: torch.device) -> bool:
    """Only the main thread captures, since a process can record one CUDA graph at a time."""
    return (
        is_real_cuda_device(device)
        and threading.current_thread() is threading.main_thread()
        and not torch.is_autocast_enabled("cuda")
        and not torch.is_anomaly_enabled()
        and not torch.are_deterministic_algorithms_enabled()
    )


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One stream for all runs, because cuBLAS keeps a workspace for each stream it has used."""
    return torch.cuda.Stream(device)


def capture_function(function: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Runs `function` once, then records it without running it. Returns the replay function."""
    graph, stream = torch.cuda.CUDAGraph(), _get_capture_stream(device)
    current = torch.cuda.current_stream(device)
    with torch.cuda.device(device):
        # The eager run creates what capture cannot: optimizer state and library handles.
        stream.wait_stream(current)
        with torch.cuda.stream(stream):
            function()
        current.wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            function()
    return graph.replay


class CapturedEngine(AutogradEngine):
    """Replays batch assembly, loss, backward and `LazyAdam` with one launch for each step.

    The samples and the learning rate are inputs of the graph, copied in before each replay.
    """

    model: Capturable

    def __init__(
        self,
        model: Capturable,
        total: int,
        batch_size: int,
        lr: float,
        optimizer: torch.optim.Optimizer,
    ) -> None:
        super().__init__(model, total, batch_size, lr, optimizer)
        self._lr = torch.empty((), dtype=torch.float32, device=self.device)
        self._loss_stats = torch.ones(2, dtype=torch.float64, device=self.device)
        self._captured: tuple[Batch, Callable[[], None]] | None = None

    def step(self, span: Span, report_position: Callable[[int], Any]) -> Tensor:
        """The result is overwritten by the next step."""
        self._lr.fill_(self.get_lr(span))
        samples = self.model.draw_samples(span)
        if len(span) < self.items_per_step:
            self._update(samples)
        elif self._captured is None:
            self._captured = samples, capture_function(lambda: self._update(samples), self.device)
        else:
            static_samples, replay = self._captured
            static_samples.copy_(samples)
            replay()
        report_position(span.end)
        return self._loss_stats

    def _update(self, samples: Batch) -> None:
        # A parameter's own gradient accumulator may be bound to the default stream by an autograd
        # graph that the caller still holds, which would invalidate the capture. New leaves on the
        # same memory have their own.
        module = cast(torch.nn.Module, self.model)
        parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
        leaves = {name: p.detach().requires_grad_() for name, p in parameters.items()}
        with torch.enable_grad():
            batch = self.model.assemble_batch(samples)
            loss = torch.func.functional_call(module, leaves, (batch,))
            gradients = torch.autograd.grad(loss, list(leaves.values()), allow_unused=True)
        for parameter, gradient in zip(parameters.values(), gradients, strict=True):
            parameter.grad = gradient
        for group in self.optimizer.param_groups:
            group["lr"] = self._lr
        self.optimizer.step()
        self.optimizer.zero_grad()
        self._loss_stats[0].copy_(loss.detach())
