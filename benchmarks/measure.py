"""Timing and memory measurement: the runner that a suite receives, and the rows that it yields."""

import gc
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import psutil
import torch

import graphemb
from benchmarks import graphs
from benchmarks.graphs import UnavailableError
from benchmarks.peer_process import PeerJob
from graphemb import Graph

type Job = Callable[[], Any]


@dataclass
class Measurement:
    """One row of the report."""

    case: str
    seconds: float
    # The peak of the process's resident memory, or of the GPU's allocated memory.
    peak_gb: float
    work: float | None = None
    unit: str = ""
    quality: str = ""
    peer: str = ""
    peer_seconds: float | None = None
    peer_quality: str = ""
    suite: str = ""
    # For the chart.
    micro_f1: float | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.peer_seconds is None else self.peer_seconds / self.seconds

    def record_peer(self, peer: str, seconds: float | None, quality: str = "") -> Self:
        """Record `peer` if it is the fastest so far."""
        if seconds is not None and (self.peer_seconds is None or seconds < self.peer_seconds):
            self.peer, self.peer_seconds, self.peer_quality = peer, seconds, quality
        return self


def format_f1_scores(vectors: Any, labels: Any, graph: Graph, **options: Any) -> str:
    if labels is None:
        return ""
    if not isinstance(vectors, torch.nn.Module):
        vectors = graphemb.Embedding(graph.names, vectors)
    result = graphemb.evaluate.node_classification(vectors, labels, **options)
    return f"F1 {result.micro_f1:.3f} / {result.macro_f1:.3f}"


@contextmanager
def use_thread_count(count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@dataclass
class BenchmarkRunner:
    """The settings of a run, and the methods that measure jobs under them."""

    device: torch.device
    quick: bool
    # The user's graphs, which replace each suite's own.
    graph_names: Sequence[str] = ()
    skip_reasons: set[str] = field(default_factory=set)

    @property
    def fit_options(self) -> dict[str, Any]:
        return {"device": self.device, "progress": False}

    def run_or_skip[T](self, function: Callable[..., T], *args: Any) -> T | None:
        """Call `function`. If it raises `UnavailableError`, record the reason and return None."""
        try:
            return function(*args)
        except UnavailableError as reason:
            self.skip_reasons.add(str(reason))
            return None

    def load_graphs(
        self, default_names: str, quick_names: str = "planted-small"
    ) -> Iterator[tuple[str, Graph, Any]]:
        for name in self.graph_names or (quick_names if self.quick else default_names).split():
            if loaded := self.run_or_skip(graphs.load_graph, name):
                yield name, loaded[0].to(self.device), loaded[1]

    def time_job(self, job: Job) -> tuple[float, Any]:
        """Return the seconds and the result of `job`. On a GPU, CUDA events measure the time."""
        if isinstance(job, PeerJob):
            return job.measure()
        if self.device.type != "cuda":
            start, result = time.perf_counter(), job()
            return time.perf_counter() - start, result
        start_event, end_event = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        start_event.record()
        result = job()
        end_event.record()
        end_event.synchronize()
        return start_event.elapsed_time(end_event) / 1000, result

    def measure_once(
        self, case: str, job: Job, work: float | None = None, unit: str = ""
    ) -> tuple[Measurement, Any]:
        """Run `job` once; return its time and peak memory, and its result."""
        gc.collect()
        process, finished, peaks = psutil.Process(), threading.Event(), [0]

        def sample_memory() -> None:
            while not finished.wait(0.05):
                peaks.append(process.memory_info().rss)

        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        threading.Thread(target=sample_memory).start()
        try:
            seconds, result = self.time_job(job)
        finally:
            finished.set()
        host_peak = max(*peaks, process.memory_info().rss)
        peak = torch.cuda.max_memory_allocated() if self.device.type == "cuda" else host_peak
        return Measurement(case, seconds, peak / 1e9, work, unit), result

    def compare_with_peers(
        self,
        case: str,
        own_job: Job,
        peers: Mapping[str, Job | None],
        work: float | None = None,
        unit: str = "",
        rounds: int = 3,
        peer_work_fraction: float = 1.0,
    ) -> Measurement:
        """Measure the best of `rounds`, alternating the jobs so that background load affects all.

        A peer's job does `peer_work_fraction` of the work of `own_job`.
        """
        row = self.measure_once(case, own_job, work, unit)[0]
        for _ in range(min(rounds, 2) if self.quick else rounds):
            for name, job in peers.items():
                if job:
                    row.record_peer(name, self.time_job(job)[0] / peer_work_fraction)
            time.sleep(0.05)  # a peer's idle threads spin for a while
            row.seconds = min(row.seconds, self.time_job(own_job)[0])
        return row


def repeat_job(job: Job, count: int) -> Job:
    return lambda: [job() for _ in range(count)]
