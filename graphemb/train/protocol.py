"""The interfaces that the trainer requires. `graphemb.modules` documents each member."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import torch
from torch import Tensor

from graphemb.ops.training import Step
from graphemb.train.batch import Span
from graphemb.train.progress import History, Task


class TrainingDefaults(NamedTuple):
    """A method's default values for the `Trainer` options of the same names."""

    epochs: int
    batch_size: int
    lr: float


class TorchModule(Protocol):
    """The members of `torch.nn.Module` that the trainer uses."""

    def parameters(self) -> Iterator[torch.nn.Parameter]: ...
    def buffers(self) -> Iterator[Tensor]: ...
    def modules(self) -> Iterator[torch.nn.Module]: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: dict[str, Any]) -> Any: ...
    def train(self) -> Self: ...
    def to(self, device: torch.device) -> Self: ...


class Fittable(TorchModule, Protocol):
    """Any module that `Trainer.fit` accepts. Unless it is `Trainable`, `run_solver` fits it."""

    @property
    def device(self) -> torch.device: ...
    @property
    def wrapped_model(self) -> Fittable: ...
    def reinitialize_if_untrained(self) -> None: ...
    def run_solver(self, task: Task) -> None: ...
    def finish_training(self, history: History) -> None: ...


@runtime_checkable
class Trainable(Fittable, Protocol):
    """A module that trains on minibatches."""

    def get_epoch_size(self) -> int: ...
    def get_training_defaults(self, fused: bool) -> TrainingDefaults: ...
    def make_batch(self, span: Span, fused: bool = False) -> Any: ...
    def training_loss(self, batch: Any) -> Tensor: ...
    def prefers_sparse_gradients(self) -> bool: ...
    def can_fuse(self) -> bool: ...
    def begin_training(self) -> None: ...
    def freeze_inherited_layers(self) -> AbstractContextManager[None]: ...
    def get_identity(self) -> dict[str, Any]: ...


class Fusable(Trainable, Protocol):
    """A module with a native SGD kernel, which the trainer uses if `can_fuse()` is true."""

    def sgd_step(self, batch: Any, step: Step) -> Tensor:
        """Update the tables in place, and return [loss sum, number of terms in it]."""

    def estimate_initial_loss(self) -> float:
        """Return the mean loss before training. A much higher loss indicates divergence."""

    def get_exchange_interval(self) -> int:
        """Return the number of items, over all ranks, between merges of their tables."""


@runtime_checkable
class Capturable(Trainable, Protocol):
    """A module whose training step can be captured in a CUDA graph.

    Its batch shapes must depend only on the batch size, and `loss` must not read a value on the
    host. `make_batch(span)` equals `assemble_batch(draw_samples(span))`.
    """

    def draw_samples(self, span: Span) -> Any:
        """Return the random draws of a batch. They depend on seeds, so they are not captured."""

    def assemble_batch(self, samples: Any) -> Any:
        """Return the batch, as a function of the tensors in `samples` only."""
