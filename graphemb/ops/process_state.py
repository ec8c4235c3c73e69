"""Temporary changes to settings that torch shares among all threads."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch


class SharedOverride:
    """A context manager for a process-wide setting, which threads may enter and exit in any order.

    `apply` changes the setting and returns a function that restores it, or returns None if the
    setting already has the required value. The last thread to exit restores it.
    """

    def __init__(self, apply: Callable[[], Callable[[], None] | None]) -> None:
        self._apply, self._lock, self._user_count = apply, threading.Lock(), 0
        self._restorers: list[Callable[[], None]] = []

    def __enter__(self) -> None:
        with self._lock:
            if restore := self._apply():
                self._restorers.append(restore)
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            while self._user_count == 0 and self._restorers:
                self._restorers.pop()()


@cache
def _load_thread_count_setters() -> list[Callable[[int], int]]:
    """The thread-local setters of the OpenMP and MKL runtimes that torch is linked with."""
    library = ctypes.CDLL(torch._C.__file__)
    names = "omp_set_num_threads", "MKL_Set_Num_Threads_Local"
    return [getattr(library, name) for name in names if hasattr(library, name)]


def _set_local_thread_count(count: int) -> None:
    for set_count in _load_thread_count_setters():
        set_count(count)
    if torch.get_num_threads() != count:  # a build of torch without OpenMP
        torch.set_num_threads(count)


@contextmanager
def limit_to_single_thread() -> Iterator[None]:
    """Limit the calling thread's operators to one thread.

    `torch.set_num_threads` would also change the count that other threads start with.
    """
    previous = torch.get_num_threads()
    if previous > 1:
        _set_local_thread_count(1)
    try:
        yield
    finally:
        if previous > 1:
            _set_local_thread_count(previous)
