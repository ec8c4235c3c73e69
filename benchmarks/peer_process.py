"""The client of `peer_jobs.py`, which runs in the environment that `make peers` creates."""

import atexit
import itertools
import os
import pickle
import subprocess
import sys
import weakref
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch

from benchmarks import peer_jobs
from benchmarks.graphs import UnavailableError

_DEFAULT_PYTHON = Path(__file__).parents[1] / ".venv-peers/bin/python"
_THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "NUMBA", "RAYON")]


def get_peer_python() -> str:
    """GRAPHEMB_PEER_PYTHON, or else the interpreter of `make peers`, or else the current one."""
    default = _DEFAULT_PYTHON if _DEFAULT_PYTHON.exists() else sys.executable
    return os.environ.get("GRAPHEMB_PEER_PYTHON", str(default))


class _Server:
    def __init__(self, thread_count: int) -> None:
        self.process = subprocess.Popen(
            [get_peer_python(), "-P", peer_jobs.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | dict.fromkeys(_THREAD_VARIABLES, str(thread_count)),
        )
        self.job_ids = itertools.count()
        self.released_ids: list[int] = []
        atexit.register(self.process.communicate)

    def send_request(self, job_id: int, setup: tuple[str, Any] | None = None) -> Any:
        assert self.process.stdin and self.process.stdout
        released_ids = [self.released_ids.pop() for _ in range(len(self.released_ids))]
        try:
            pickle.dump((job_id, setup, released_ids), self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (BrokenPipeError, EOFError):
            _start_server.cache_clear()
            raise RuntimeError(f"the peer process exited with code {self.process.wait()}") from None


@cache
def _start_server(thread_count: int) -> _Server:
    return _Server(thread_count)


class PeerJob:
    """Runs `prepare(*arguments)` in the peer process, with as many threads as torch has here.

    Raises `UnavailableError` if the peer is not installed there.
    """

    def __init__(self, prepare: Callable[..., peer_jobs.Job], *arguments: Any) -> None:
        self._server = _start_server(torch.get_num_threads())
        self._id = next(self._server.job_ids)
        weakref.finalize(self, self._server.released_ids.append, self._id)
        if error := self._server.send_request(self._id, (prepare.__name__, arguments)):
            raise UnavailableError(f"{error} in the peer environment, which `make peers` creates")

    def measure(self) -> tuple[float, Any]:
        """The seconds of the peer's own work, without setup and transfers, and the result."""
        return self._server.send_request(self._id)

    def __call__(self) -> Any:
        return self.measure()[1]


def require_peer(module: str) -> PeerJob:
    """Raises `UnavailableError` unless `module` can be imported in the peer process."""
    return PeerJob(peer_jobs.prepare_import, module)
