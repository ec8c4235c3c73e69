"""`make portability`: the CPU kernels under Clang, and for 64-bit Arm under emulation."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
FLAGS = "-std=c++17 -O2 -Wall -Wextra -Werror -fopenmp-simd -ffp-contract=fast -fno-math-errno"


def compile_and_run(directory, compiler, simd, *emulator):
    source, program = Path(__file__).with_name("kernels.cpp"), directory / "kernels"
    options = [*FLAGS.split(), f"-DGRAPHEMB_SIMD=k{simd}", f"-I{ROOT / 'csrc'}"]
    subprocess.run([*compiler.split(), *options, source, "-o", program], check=True)
    lines = subprocess.check_output([*emulator, program], text=True).splitlines()
    return [(label, np.array(values, float)) for label, *values in map(str.split, lines)]


@pytest.fixture(scope="module")
def x86_results(tmp_path_factory):
    return compile_and_run(tmp_path_factory.mktemp("x86"), "g++", "Baseline")


@pytest.mark.parametrize(
    "build_options",
    [
        ("clang++ -mavx2 -mbmi2", "Avx2"),
        ("aarch64-linux-gnu-g++ -static", "Baseline", "qemu-aarch64"),
    ],
    ids=["clang", "arm"],
)
def test_walks_are_equal_and_updates_agree(build_options, x86_results, tmp_path):
    results = compile_and_run(tmp_path, *build_options)
    assert [label for label, _ in results] == ["walks"] * 4 + ["floats"] * 11
    for (label, values), (_, expected) in zip(results, x86_results, strict=True):
        assert len(np.unique(values)) > 50
        np.testing.assert_allclose(values, expected, rtol=0, atol=1e-5 if label == "floats" else 0)
