"""The process in which benchmarks run peers."""

import time

import pytest
import torch

from benchmarks import peer_jobs
from benchmarks.graphs import UnavailableError
from benchmarks.measure import BenchmarkRunner
from benchmarks.peer_process import PeerJob, require_peer


def test_missing_peer_is_skipped():
    with pytest.raises(UnavailableError, match="absent_package.*make peers"):
        require_peer("absent_package")


def test_time_comes_from_peer_process(monkeypatch):
    job = require_peer("this")  # prints on import, which must not corrupt the replies
    monkeypatch.setattr(time, "perf_counter", iter(range(0, 10**6, 100)).__next__)
    seconds, result = BenchmarkRunner(torch.device("cpu"), quick=True).time_job(job)
    assert 0 <= seconds < 1 and result is None


def test_process_restarts_after_failure():
    with pytest.raises(RuntimeError, match="exited with code 1"):
        PeerJob(peer_jobs.prepare_import, None)
    assert require_peer("json")() is None
