"""Real processes under torchrun, on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import graphemb
from tests.support import make_planted_partition

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def run_torchrun(world_size, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["--master-addr=127.0.0.1", f"--master-port={port}", f"--nproc-per-node={world_size}"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, *map(str, arguments)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | loopback, capture_output=True, text=True, timeout=600
    )


@pytest.mark.parametrize("world_size", [2, 4])
def test_ranks_split_the_work_and_agree(world_size, device):
    result = run_torchrun(world_size, "-m", "tests.train.rank_program", "train", device)
    assert result.returncode == 0 and "leaked thread" not in result.stdout, result.stderr


def test_dead_rank_fails_the_job_and_a_restart_resumes(tmp_path):
    arguments = "-m", "tests.train.rank_program", "crash_once", tmp_path
    assert run_torchrun(2, *arguments).returncode != 0 and (tmp_path / "crashed").exists()
    result = run_torchrun(2, *arguments)
    assert result.returncode == 0, result.stderr


def test_only_the_first_rank_writes_and_reports(tmp_path):
    graph, labels = make_planted_partition()
    graph.save(tmp_path / "g.graph")
    (tmp_path / "labels").write_text(
        "".join(f"{node} {label}\n" for node, label in enumerate(labels))
    )
    files = [
        f"--{flag}={tmp_path / name}"
        for flag, name in [("input", "g.graph"), ("label-file", "labels"), ("output", "v.txt")]
    ]
    result = run_torchrun(2, "-m", "graphemb", "embed", "--device=cpu", *files)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Micro-F1") == result.stderr.count("wrote") == 1
    assert len(graphemb.read_embedding(tmp_path / "v.txt")) == 160
