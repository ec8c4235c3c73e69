"""Minibatch training for any graphemb module."""

import logging
import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, cast

import torch

from graphemb import checks, seeds
from graphemb.ops.device import compute_occupancy, resolve_device
from graphemb.storage.files import PathLike
from graphemb.train import distributed
from graphemb.train.capture import MIN_CAPTURED_STEPS, CapturedEngine, can_capture_on
from graphemb.train.checkpoint import Checkpoint, RunState, lock_checkpoint
from graphemb.train.context import (
    choose_device,
    default_torch_state,
    deterministic_algorithms,
    leave_inference_mode,
)
from graphemb.train.custom_code import has_custom_code
from graphemb.train.engines import (
    AutogradEngine,
    Engine,
    FusedEngine,
    OptimizerOption,
    count_fused_workers,
    enable_sparse_gradients,
    make_optimizer,
)
from graphemb.train.generators import RunGenerators
from graphemb.train.progress import History, Progress, Task, create_progress_bar
from graphemb.train.protocol import Capturable, Fittable, Fusable, Trainable, TrainingDefaults
from graphemb.train.run import Run

logger = logging.getLogger("graphemb")

_MIN_FUSED_STEPS = 20


@dataclass(kw_only=True)
class Trainer:
    """Fits a module: with its fused SGD kernel, with autograd, or with its direct solver.

    Args:
        device: "auto" keeps a module that is on a GPU there, and otherwise uses an available GPU.
        epochs, batch_size, lr: by default the module's own. `batch_size` is per rank.
        optimizer: "adam", "sgd", an optimizer class or an instance. Any of them selects autograd.
        seed: determines the samples, and the initial values of an untrained module.
        deterministic: give bit-identical results for a seed. Fused kernels then use one worker.
        progress: show a progress bar.
        checkpoint: a file to save the run to, and to resume from if it exists.
        checkpoint_interval: seconds between saves.
        callbacks: functions of a `Progress`. One that returns True stops the run.

    Attributes:
        history: the losses of the last `fit`.

    >>> trainer = Trainer(epochs=2, seed=0, progress=False)
    >>> model = trainer.fit(graphemb.nn.Node2vec(nx.karate_club_graph()))
    >>> trainer.history[-1] < trainer.history[0]
    True
    """

    device: str | torch.device = "auto"
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    optimizer: OptimizerOption = None
    seed: int | None = None
    deterministic: bool = False
    progress: bool = True
    checkpoint: PathLike | None = None
    checkpoint_interval: float = 300.0
    callbacks: Iterable[Callable[[Progress], Any]] = ()
    history: History = field(default_factory=History, init=False, repr=False)

    def __post_init__(self) -> None:
        resolve_device(self.device)
        self.epochs = (
            None if self.epochs is None else checks.validate_integer("epochs", self.epochs)
        )
        if self.batch_size is not None:
            self.batch_size = checks.validate_integer("batch_size", self.batch_size)
        self.lr = None if self.lr is None else checks.validate_positive("lr", self.lr)
        self.seed = None if self.seed is None else seeds.resolve_seed(self.seed)
        checks.validate_number("checkpoint_interval", self.checkpoint_interval)
        if self.lr is not None and isinstance(self.optimizer, torch.optim.Optimizer):
            raise ValueError(f"lr={self.lr} does not apply to an optimizer that is already built")
        self.callbacks = list(self.callbacks)

    def fit[ModelT: Fittable](self, model: ModelT) -> ModelT:
        """Move `model` to the device, train it, and return it.

        Raises:
            ValueError: if an option does not apply to `model`, or the checkpoint is another run's.
            RuntimeError: if training diverges, or another run is using the checkpoint.
        """
        wrapped_model = model.wrapped_model
        device = choose_device(self.device, wrapped_model.device)
        distributed.join_process_group(device)
        logger.info("training %s on %s", type(wrapped_model).__name__, device)
        with default_torch_state(model):
            leave_inference_mode(model.to(device))
            seed_tensor = torch.tensor(seeds.resolve_seed(self.seed), device=device)
            seed, self.history = int(distributed.broadcast_from_first_rank(seed_tensor)), History()
            with RunGenerators(seed, device) as generators:
                if self.seed is not None:
                    wrapped_model.reinitialize_if_untrained()
                if not isinstance(wrapped_model, Trainable):
                    self._solve(wrapped_model, seed)
            if isinstance(wrapped_model, Trainable):
                # Built-in steps draw only from their spans, and run faster outside a function mode.
                scope = generators if self._runs_custom_code(wrapped_model) else nullcontext()
                with lock_checkpoint(self.checkpoint), scope:
                    self._train(wrapped_model, seed, generators)
            wrapped_model.finish_training(self.history)
            if model is not wrapped_model:
                model.finish_training(self.history)
        return model

    @property
    def _shows_progress(self) -> bool:
        return self.progress and distributed.get_rank_and_world_size()[0] == 0

    def _solve(self, model: Fittable, seed: int) -> None:
        name = type(model).__name__
        for option in ("epochs", "batch_size", "lr", "optimizer", "checkpoint", "callbacks"):
            if getattr(self, option):
                raise ValueError(f"{option} does not apply to {name}, which is solved directly")
        bar = create_progress_bar(f"{name} on {model.device}", 100, 0, self._shows_progress)
        with bar, deterministic_algorithms(self.deterministic):
            model.run_solver(task := Task(seed, bar))
            task.report(1)

    def _choose_batch_size(self, model: Trainable, fused: bool, epochs: int) -> int:
        batch_size = self.batch_size or model.get_training_defaults(fused).batch_size
        if fused and self.batch_size is None:
            # Scale the batch by the occupancy, to bound the latency of Ctrl-C.
            occupancy = compute_occupancy(
                model.device, count_fused_workers(model, self.deterministic)
            )
            maximum = epochs * model.get_epoch_size() / _MIN_FUSED_STEPS
            batch_size = math.ceil(min(occupancy * batch_size, maximum))
        elif self.batch_size is None:
            # Divide the default batch among the ranks, to keep the number of steps.
            batch_size = math.ceil(
                min(batch_size, model.get_epoch_size()) / distributed.get_rank_and_world_size()[1]
            )
        return min(batch_size, model.get_epoch_size())

    def _runs_custom_code(self, model: Trainable) -> bool:
        has_custom_optimizer = not isinstance(self.optimizer, str | None)
        return has_custom_optimizer or bool(self.callbacks) or has_custom_code(model)

    def _can_capture(self, model: Trainable, step_count: int) -> bool:
        """A replay runs no Python, so the step must not contain user code."""
        return (
            step_count >= MIN_CAPTURED_STEPS
            and self.optimizer in (None, "adam")
            and not (self.deterministic or self._runs_custom_code(model))
            and distributed.get_rank_and_world_size()[1] == 1
            and all(parameter.dtype == torch.float32 for parameter in model.parameters())
            and can_capture_on(model.device)
        )

    def _train(self, model: Trainable, seed: int, generators: RunGenerators) -> None:
        fused = self.optimizer is None and model.can_fuse()
        defaults, checkpoint = model.get_training_defaults(fused), None
        lr = self.lr or defaults.lr
        optimizer = None if fused else make_optimizer(self.optimizer, model, lr)
        is_prebuilt = optimizer is not None and optimizer is self.optimizer
        options: dict[str, Any] = {
            "epochs": self.epochs or defaults.epochs,
            "lr": float(optimizer.param_groups[0]["lr"]) if optimizer and is_prebuilt else lr,
            "batch_size": self.batch_size,
            "optimizer": type(optimizer).__name__ if optimizer else "fused",
            "seed": self.seed,
        }
        if self.checkpoint is not None:
            explicit_options = {name for name in options if getattr(self, name) is not None}
            checkpoint = Checkpoint(
                self.checkpoint, self.checkpoint_interval, model, options, explicit_options
            )
            options = checkpoint.identity
        epochs, lr = options["epochs"], options["lr"]
        resolved = TrainingDefaults(epochs, self._choose_batch_size(model, fused, epochs), lr)
        total = epochs * model.get_epoch_size()
        model.begin_training()
        for parameter in model.parameters():
            distributed.broadcast_from_first_rank(parameter.detach())
        with enable_sparse_gradients(model, self.optimizer):
            engine: Engine
            if optimizer is None:
                engine = FusedEngine(
                    cast(Fusable, model), total, resolved.batch_size, lr, self.deterministic
                )
            elif isinstance(model, Capturable) and self._can_capture(
                model, total // resolved.batch_size
            ):
                engine = CapturedEngine(model, total, resolved.batch_size, lr, optimizer)
            else:
                initial_lr = None if is_prebuilt else lr
                engine = AutogradEngine(model, total, resolved.batch_size, initial_lr, optimizer)
            loss_stats = torch.zeros(2, dtype=torch.float64, device=model.device)
            state = RunState(seed, total, loss_stats, generators)
            run = Run(model, engine, resolved, state, list(self.callbacks))
            if checkpoint:
                run.resume(checkpoint)
            self.history = state.history
            with (
                deterministic_algorithms(self.deterministic and not fused),
                model.freeze_inherited_layers(),
            ):
                run.train(self._shows_progress)
        # Buffers, such as a batch norm's statistics, were computed from each rank's own batches.
        for buffer in model.buffers():
            distributed.broadcast_from_first_rank(buffer)
