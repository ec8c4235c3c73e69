"""Flags and functions for the device, the threads and the trainer."""

from typing import Any

import torch

from graphemb import checks
from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import FlagGroup, make_flag
from graphemb.modules.trainable import TrainableModule
from graphemb.ops.device import resolve_device
from graphemb.train import Trainer

DEVICE_FLAGS = FlagGroup(
    "running",
    [
        make_flag("--device", str, "auto, cpu, cuda or cuda:N (auto)"),
        make_flag("--workers", int, "the number of CPU threads (all)"),
    ],
)
RUNTIME_FLAGS = FlagGroup(
    "running",
    [
        *DEVICE_FLAGS.flags,
        make_flag("--seed", int, "the random seed; add --deterministic for identical vectors"),
    ],
)
TRAINER_FLAGS = FlagGroup(
    "training",
    [
        make_flag("--epochs", int, "passes over the samples (default: the method's)"),
        make_flag("--lr", float, "the learning rate (default: the method's)"),
        make_flag("--bs", int, "the batch size (default: the method's)", "batch_size"),
        make_flag("--deterministic", True, "bit-identical vectors for a seed; slower"),
        make_flag("--checkpoint", str, "a file to save the run to, and to resume from"),
        make_flag(
            "--checkpoint-interval", float, "seconds between saves (300)", requires="checkpoint"
        ),
    ],
)
# The flags that apply to every `fit`, and to `embed`.
FIT_DESTS = RUNTIME_FLAGS.dests | {"deterministic"}


def set_thread_count(options: Options) -> None:
    if "workers" in options:
        torch.set_num_threads(checks.validate_integer("--workers", options["workers"], 1, 4096))


def get_device(options: Options) -> torch.device:
    return resolve_device(options.get("device", "auto"))


def get_trainer_dests(cls: type) -> set[str]:
    """Return the runtime and trainer flags that apply to `cls`. Direct solvers have no epochs."""
    return FIT_DESTS | TRAINER_FLAGS.dests if issubclass(cls, TrainableModule) else FIT_DESTS


def get_trainer_options(options: Options) -> dict[str, Any]:
    """Return the validated arguments of `fit`."""
    trainer_options = options.select("device", "seed", *TRAINER_FLAGS.dests)
    trainer_options["progress"] = not options.quiet
    Trainer(**trainer_options)  # Validates the values before any file is read.
    return trainer_options
