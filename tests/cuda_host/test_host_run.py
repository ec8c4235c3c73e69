"""The CUDA kernels' own source, run on the host."""

import os
import platform
import subprocess
import sys

import pytest

from benchmarks import graphs
from graphemb import nn
from graphemb.evaluate import node_classification
from graphemb.ops.training import Step
from graphemb.train import Span
from tests.cuda_host.harness import ROOT, build_host_extension, count_traffic, use_host_build
from tests.support import load_public_graph

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        (platform.system(), platform.machine()) != ("Linux", "x86_64"),
        reason="the fibers need GCC on x86-64 Linux",
    ),
]


def test_kernel_tests_pass_under_address_sanitizer():
    libraries = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = os.environ | {
        "GRAPHEMB_HOST_CUDA": str(build_host_extension(sanitize=True)),
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
    }
    command = [sys.executable, "-m", "pytest", "-qxs", "-m", "kernels", "tests"]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    assert "no usable GPU" not in result.stdout


@pytest.mark.parametrize("name", ["wiki", "planted-hubs"])
@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (nn.Node2vec, {"num_paths": 5, "path_length": 40}),
        (nn.DeepWalk, {"num_paths": 3, "path_length": 20}),
        (nn.LINE, {"num_samples": 1_500_000}),
    ],
)
def test_quality_is_preserved_at_h100_concurrency(name, method, settings):
    graph, labels = (
        load_public_graph(name) if name in graphs.PUBLIC_GRAPHS else graphs.load_graph(name)
    )

    def compute_micro_f1(**options):
        model = method(graph, dim=32, **settings).fit(
            seed=0, progress=False, device="cpu", **options
        )
        return node_classification(model, labels).micro_f1

    cpu_score = compute_micro_f1(deterministic=True)
    with use_host_build(build_host_extension(sanitize=False), cuda_kernels=True):
        assert compute_micro_f1() > cpu_score - 0.025
    assert cpu_score > 0.5


@pytest.mark.parametrize(("method", "max_rows"), [(nn.Node2vec, 3.5), (nn.DeepWalk, 24)])
def test_memory_traffic_and_root_atomics_are_bounded_per_center(method, max_rows):
    model = method(graphs.load_graph("planted-small")[0], dim=8)
    path = build_host_extension(sanitize=False)
    with use_host_build(path, cuda_kernels=True):
        # The batch's span depends on the backend.
        batch = model.make_batch(Span(0, 100, 0), fused=True)
        traffic = count_traffic(path, model.context.weight[-1])
        model.sgd_step(batch, Step(1320, 0.04, 0.04))
    center_count = int(((batch.window_radii if method is nn.DeepWalk else batch.walks) >= 0).sum())
    max_bytes = max_rows * center_count * model.context.weight[0].nbytes
    assert 0 < traffic.added_bytes <= traffic.loaded_bytes < max_bytes
    assert traffic.watched_atomic_count < center_count / 20
