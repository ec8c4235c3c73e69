"""Fixtures for the tests, and for the examples in docstrings."""

import os
import signal
from contextlib import nullcontext
from pathlib import Path

import networkx
import pytest
import torch
from hypothesis import HealthCheck, settings

import graphemb
from graphemb.ops.device import get_cuda_unavailable_reason, get_simd_paths
from tests.cuda_host.harness import use_host_build

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts background jobs with SIGINT ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

HOST_CUDA = os.environ.get("GRAPHEMB_HOST_CUDA")


@pytest.fixture(autouse=True)
def _seed_and_prepare_doctest(request, doctest_namespace):
    torch.manual_seed(0)
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
        doctest_namespace.update(graphemb=graphemb, nx=networkx, torch=torch, Path=Path)


@pytest.fixture(autouse=True)
def _restore_method_registry():
    """Unregister the methods that a test registers."""
    registries = graphemb.nn.METHODS, graphemb.nn.NODE_METHODS
    original_names = set(graphemb.nn.METHODS)
    yield
    for registry in registries:
        for name in set(registry) - original_names:
            del registry[name]


def _provide_device(name):
    if HOST_CUDA:
        with use_host_build(HOST_CUDA, cuda_kernels=name == "cuda"):
            yield torch.device("cpu")
    elif name == "cuda" and get_cuda_unavailable_reason():
        pytest.skip(f"no usable GPU: {get_cuda_unavailable_reason()}")
    else:
        yield torch.device("cuda", 0) if name == "cuda" else torch.device("cpu")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    yield from _provide_device(request.param)


@pytest.fixture(params=[*get_simd_paths(), "cuda"])
def kernel_device(request, monkeypatch):
    """As `device`, with the CPU once for each instruction set."""
    if request.param != "cuda":
        monkeypatch.setenv("GRAPHEMB_SIMD", request.param)
    yield from _provide_device(request.param)


@pytest.fixture
def cpu_kernels():
    """A context factory that gives CPU tensors the CPU kernels, even under the host CUDA build."""
    return lambda: use_host_build(HOST_CUDA, cuda_kernels=False) if HOST_CUDA else nullcontext()


@pytest.fixture
def set_thread_count():
    """`torch.set_num_threads`, with the thread count restored after the test."""
    previous_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(previous_count)
