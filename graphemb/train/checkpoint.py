"""Saving and resuming a training run."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from graphemb.storage import archive, migrations
from graphemb.storage.files import PathLike, is_stream, validate_writable
from graphemb.train import distributed
from graphemb.train.generators import RunGenerators
from graphemb.train.progress import History
from graphemb.train.protocol import Trainable


@dataclass
class RunState:
    """The state that a resumed run needs besides the parameters and the optimizer."""

    seed: int
    total: int
    # [loss sum, term count] since the last entry of `history`.
    loss_stats: Tensor
    generators: RunGenerators
    position: int = 0
    history: History = field(default_factory=History)


def _describe_mismatch(key: str, stored: Any, expected: Any) -> str:
    is_long = key in ("graph", "data", "start") or isinstance(expected, dict)
    return f"another {key}" if is_long else f"{key}={stored}, not {expected}"


class Checkpoint:
    """The file of one run, saved every `interval` seconds.

    Args:
        options: the trainer's options that identify the run.
        explicit_options: the names of those that the caller passed.

    Attributes:
        identity: the settings and options of the run. One that an earlier release began keeps its
            stored values, and `model` is reconfigured to match them.

    Raises:
        ValueError: if the file exists, and is corrupt or belongs to another run.
    """

    def __init__(
        self,
        path: PathLike,
        interval: float,
        model: Trainable,
        options: dict[str, Any],
        explicit_options: set[str],
    ) -> None:
        self.path, self.interval = path, interval
        self._stored: tuple[dict[str, Any], dict[str, Tensor], Callable[[int], int]] | None = None
        self._requested: dict[str, Any] = {}
        if not Path(path).exists():
            self.identity = model.get_identity() | options
            return
        header, tensors = archive.read(path, "checkpoint")
        run = migrations.migrate_checkpoint(
            header, model, options, explicit_options, archive.compute_digest
        )
        if run.mismatches:
            details = "; ".join(_describe_mismatch(k, *pair) for k, pair in run.mismatches.items())
            raise ValueError(
                f"{path} is a checkpoint of another run: it has {details}. "
                "Restore those settings, or choose another checkpoint path"
            )
        self.identity, self._requested = run.identity, run.requested
        self._stored = header, tensors, run.compute_position

    def save(
        self, state: RunState, model: Trainable, optimizer: torch.optim.Optimizer | None
    ) -> None:
        header: dict[str, Any] = {
            "identity": self.identity,
            "asked": self._requested,
            "seed": state.seed,
            "position": state.position,
            "total": state.total,
            "history": state.history.get_entries(),
            "optimizer": {},
        }
        tensors = archive.add_prefix("state", model.state_dict())
        tensors |= {"measured": state.loss_stats}
        tensors |= archive.add_prefix("random", state.generators.get_states())
        for index, parameter_state in (
            optimizer.state_dict()["state"] if optimizer else {}
        ).items():
            for key, value in parameter_state.items():
                if isinstance(value, Tensor):
                    tensors[f"optimizer.{index}.{key}"] = value.to_dense()
                else:
                    header["optimizer"][f"{index}.{key}"] = value
        archive.write(self.path, "checkpoint", header, tensors)

    def resume(
        self, state: RunState, model: Trainable, optimizer: torch.optim.Optimizer | None
    ) -> None:
        """Load the file, if it exists, into `state`, `model` and `optimizer`."""
        if self._stored is None:
            return
        (header, tensors, compute_position), self._stored = self._stored, None
        with archive.report_damage(self.path, "checkpoint"):
            model.load_state_dict(archive.select_prefix("state", tensors))
            if optimizer:
                parameter_state: dict[int, dict[str, Any]] = {}
                entries = header["optimizer"] | archive.select_prefix("optimizer", tensors)
                for name, value in entries.items():
                    index, key = name.split(".", 1)
                    parameter_state.setdefault(int(index), {})[key] = value
                optimizer.load_state_dict(optimizer.state_dict() | {"state": parameter_state})
            state.generators.set_states(archive.select_prefix("random", tensors))
            state.seed = header["seed"]
            state.position = compute_position(state.total)
            state.loss_stats.copy_(tensors["measured"])
            state.history = History(header["history"])


@contextmanager
def lock_checkpoint(path: PathLike | None) -> Iterator[None]:
    """Hold an exclusive lock on `path`. The operating system releases it if the process dies.

    Raises:
        ValueError: if `path` is a stream.
        RuntimeError: if another run holds the lock.
    """
    if path is None or distributed.get_rank_and_world_size()[0] > 0:
        yield
        return
    if is_stream(path):
        raise ValueError(f"checkpoint must be a file that can be read back, got {path}")
    validate_writable(path)
    target = Path(path).resolve()
    lock_path = target.with_name(f".{target.name[:200]}.lock")
    with lock_path.open("ab") as lock:
        is_acquired = True
        with suppress(OSError):  # a file system without locks
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                is_acquired = False
        # The previous holder may have just unlinked the file, which voids the lock.
        if not is_acquired or os.fstat(lock.fileno()).st_nlink == 0:
            raise RuntimeError(f"{path} is in use by another run; choose another checkpoint path")
        try:
            yield
        finally:
            lock_path.unlink(missing_ok=True)
