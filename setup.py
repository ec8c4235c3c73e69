"""Builds the native extension with CMake. All other settings are in pyproject.toml."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

DEFAULT_ARCHITECTURES = "7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "12.0"
# `make gpu-check` builds in place, on GPU images whose Python is older than the required one.
MIN_PYTHON_IN_PLACE = "3.12"


def find_nvcc() -> str | None:
    requested = os.environ.get("GRAPHEMB_CUDA", "auto")
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    nvcc = shutil.which(os.environ.get("CUDACXX", "nvcc")) or shutil.which(home / "bin" / "nvcc")
    if requested == "1" and nvcc is None:
        sys.exit("GRAPHEMB_CUDA=1, but nvcc is neither on PATH nor under CUDA_HOME")
    return None if requested == "0" else nvcc


def get_default_architectures(nvcc: str) -> str:
    """Return the default architectures that `nvcc` supports, with PTX of the last one."""
    known_codes = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    supported = [
        entry for entry in DEFAULT_ARCHITECTURES if f"sm_{entry.replace('.', '')}" in known_codes
    ]
    return " ".join(supported) + "+PTX"


def get_cuda_architectures(nvcc: str) -> str:
    """Convert TORCH_CUDA_ARCH_LIST to CMake's format: '8.0 9.0+PTX' becomes '80-real;90'."""
    entries = os.environ.get("TORCH_CUDA_ARCH_LIST") or get_default_architectures(nvcc)
    architectures = []
    for entry in entries.replace(";", " ").split():
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)
        if match is None:
            sys.exit(f"TORCH_CUDA_ARCH_LIST takes entries such as 8.0 or 9.0+PTX, not {entry!r}")
        architectures.append(match[1] + match[2] + ("" if match[3] else "-real"))
    return ";".join(architectures)


def find_pybind11_headers() -> Path:
    # Torch includes the same headers, which allows offline builds without pybind11.
    for package in ("pybind11", "torch"):
        spec = find_spec(package)
        if spec and spec.origin:
            return Path(spec.origin).parent / "include"
    sys.exit("building graphemb needs pybind11: pip install pybind11")


class CMakeBuild(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        # Setuptools clears `inplace` while it builds.
        self.is_in_place = bool(self.inplace)

    def build_extension(self, extension: Extension) -> None:
        # An environment's cmake and ninja count even when it has not been activated.
        os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
        build_directory = Path(self.build_temp).resolve()
        nvcc = find_nvcc()
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "Python_EXECUTABLE": sys.executable,
            "PYBIND11_INCLUDE_DIR": find_pybind11_headers(),
            "GRAPHEMB_STRICT": os.environ.get("GRAPHEMB_STRICT", "0"),
            "GRAPHEMB_CUDA_ARCHITECTURES": get_cuda_architectures(nvcc) if nvcc else "",
            **({"CMAKE_CUDA_COMPILER": nvcc} if nvcc else {}),
            **({"GRAPHEMB_MIN_PYTHON": MIN_PYTHON_IN_PLACE} if self.is_in_place else {}),
        }
        options = [f"-D{name}={value}" for name, value in settings.items()]
        # A cache left by an isolated build refers to tools that no longer exist.
        (build_directory / "CMakeCache.txt").unlink(missing_ok=True)
        subprocess.run(
            ["cmake", "-S", ".", "-B", build_directory, "-G", "Ninja", *options], check=True
        )
        subprocess.run(["cmake", "--build", build_directory], check=True)
        destination = Path(self.get_ext_fullpath(extension.name))
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(build_directory / "_C.so", destination)


if __name__ == "__main__":
    setup(ext_modules=[Extension("graphemb._C", sources=[])], cmdclass={"build_ext": CMakeBuild})
