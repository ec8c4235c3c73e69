"""Builds the CUDA kernels for the host, and routes graphemb's operators to them."""

import ctypes
import importlib.util
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

from graphemb.ops import device, native

ROOT = Path(__file__).parents[2]


def build_host_extension(sanitize):
    import pybind11

    build_directory = ROOT / "build" / ("cuda-host-sanitized" if sanitize else "cuda-host")
    sanitizer_flags = "-fsanitize=address,alignment,bounds -fno-sanitize-recover=all"
    settings = {
        "CMAKE_CXX_FLAGS": f"-O1 -DGRAPHEMB_EMULATE_INSTRUCTIONS {sanitizer_flags}"
        if sanitize
        else "-O2",
        "Python_EXECUTABLE": sys.executable,
        "PYBIND11_INCLUDE_DIR": pybind11.get_include(),
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    for command in (
        ["cmake", "-S", Path(__file__).parent, "-B", build_directory, "-G", "Ninja", *options],
        ["cmake", "--build", build_directory],
    ):
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    return build_directory / "extension" / "_C.so"


@cache
def _load_extension(path):
    spec = importlib.util.spec_from_file_location("cuda_host._C", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Traffic(ctypes.Structure):
    """As in cuda_runtime.h."""

    _fields_ = [
        (name, ctypes.c_int64)
        for name in ("loaded_bytes", "added_bytes", "watched_address", "watched_atomic_count")
    ]


def count_traffic(path, watched_tensor):
    """Reset and return the traffic counters of the extension at `path`."""
    traffic = Traffic.in_dll(ctypes.CDLL(path), "traffic")
    traffic.__init__(0, 0, watched_tensor.data_ptr(), 0)
    return traffic


@contextmanager
def use_host_build(path, cuda_kernels):
    """Route CPU tensors to the extension at `path`.

    With `cuda_kernels` they run on its CUDA kernels, launched as on an H100.
    """
    with (
        mock.patch.object(native, "_C", _load_extension(path)),
        mock.patch.multiple(
            device,
            _C=_load_extension(path),
            runs_cuda_kernels=lambda _: cuda_kernels,
        ),
    ):
        yield
