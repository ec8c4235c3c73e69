"""The memory, the work and the device traffic of `embed`."""

import subprocess
import sys
from pathlib import Path

import networkx as nx
import pytest
import torch

import graphemb
from graphemb.linalg import blocks
from tests.fake_cuda import fake_cuda_device

PEAK_PROGRAM = """
import sys
from pathlib import Path
import torch
import graphemb
from graphemb import checks

def read_status_bytes(field):
    return 1024 * int(Path("/proc/self/status").read_text().split(field)[1].split()[0])

purpose, effort, node_count = *sys.argv[1:3], int(sys.argv[3])
torch.manual_seed(0)
graphemb.embed(torch.randint(1000, (2, 4000)), 16, purpose, seed=0, device="cpu")
graph = graphemb.as_graph(torch.randint(node_count, (2, 5 * node_count)))
estimates = []
checks.require_memory = lambda required_bytes, *_: estimates.append(required_bytes)
Path("/proc/self/clear_refs").write_text("5")
before = read_status_bytes("VmRSS:")
graphemb.embed(graph, 128, purpose, effort, seed=0, device="cpu")
print(max(estimates) / (read_status_bytes("VmHWM:") - before))
"""


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux")
@pytest.mark.parametrize(
    ("purpose", "effort", "node_count"),
    [("classify", "fast", 60_000), ("classify", "best", 20_000), ("links", "fast", 50_000)],
)
def test_memory_check_is_within_30_percent_of_the_peak(purpose, effort, node_count):
    command = sys.executable, "-c", PEAK_PROGRAM, purpose, effort, str(node_count)
    assert 0.7 < float(subprocess.check_output(command)) < 1.3


@pytest.fixture
def block_shapes(monkeypatch):
    """The shapes of all blocks whose Gram matrices are taken."""
    shapes, original = [], blocks._multiply_transposed

    def record_shapes(left, right):
        shapes.append(right.shape)
        return original(left, right)

    monkeypatch.setattr(blocks, "_multiply_transposed", record_shapes)
    return shapes


@pytest.mark.parametrize("purpose", ["classify", "links"])
def test_work_on_a_small_graph_does_not_grow_with_dim(purpose, block_shapes):
    vectors = graphemb.embed(nx.karate_club_graph(), 4096, purpose, seed=0)
    assert vectors.dim == 4096 and max(width for _, width in block_shapes) <= 128


@pytest.mark.parametrize("is_sparse", [False, True])
def test_empty_feature_columns_change_nothing(is_sparse, block_shapes, device):
    graph, values = graphemb.as_graph(nx.karate_club_graph()), torch.randn(34)
    results = []
    for column in (0, 10**9 if is_sparse else 10**4):
        indices = torch.stack([torch.arange(34), torch.full((34,), column)])
        features = torch.sparse_coo_tensor(indices, values, check_invariants=True)
        attributed_graph = graph.replace(features=features if is_sparse else features.to_dense())
        results.append(graphemb.embed(attributed_graph, seed=0, device=device).tensor)
    torch.testing.assert_close(*results)
    assert max(max(shape) for shape in block_shapes) < 100


@pytest.mark.parametrize(
    ("purpose", "weighted", "directed", "layout"),
    [
        ("classify", False, False, torch.sparse_coo),
        ("classify", True, True, torch.strided),
        ("links", False, False, None),
        ("links", True, True, None),
    ],
)
def test_host_traffic_and_waits_do_not_grow_with_the_graph(purpose, weighted, directed, layout):
    totals = []
    for node_count in (1500, 24_000):
        arcs = torch.randint(node_count, (2, 4 * node_count))
        weights = torch.rand(arcs.shape[1]) + 0.1 if weighted else None
        features = layout and torch.randn(node_count, 4).relu()
        features = features.to_sparse() if layout == torch.sparse_coo else features
        graph = graphemb.as_graph(arcs, weights, node_count, directed, features=features)
        with fake_cuda_device() as counters:
            graph = graph.to("cuda")
            counters.reset()
            assert graphemb.embed(graph, 4, purpose, seed=0).tensor.is_cuda
        totals.append((counters.bytes_to_host, counters.wait_count))
    # The spectrum decides the number of rounds and of configurations evaluated, within fixed bounds.
    assert all(large < 1.15 * small for small, large in zip(*totals, strict=True))
