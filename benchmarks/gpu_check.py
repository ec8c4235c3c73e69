"""`make gpu-check`: builds, tests, sanitizes and measures on a GPU, offline, into one report.

It does not import graphemb, which may not be built yet.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

_TOTAL_TIMEOUT_SECONDS = 470
_MAX_OUTPUT_LINES = 400


class Step(NamedTuple):
    title: str
    command: list[str]
    timeout_seconds: float


def build_steps(device: str, quick: bool, build: bool) -> list[Step]:
    def build_python_command(arguments: str) -> list[str]:
        return [sys.executable, *arguments.split()]

    def build_test_command(selection: str, *extra_arguments: str) -> list[str]:
        return [
            *build_python_command(
                f"-m pytest -q --tb=short -rf --ignore=tests/cuda_host {selection}"
            ),
            *extra_arguments,
        ]

    def build_benchmark_command(arguments: str) -> list[str]:
        quick_flag = "--quick" if quick else ""
        return build_python_command(f"-m benchmarks {arguments} --device={device} {quick_flag}")

    def build_sanitizer_command(tool: str) -> list[str]:
        program = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
        # Without the caching allocator, the sanitizer sees each tensor's own bounds.
        wrapper = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", program, f"--tool={tool}"]
        wrapper += ["--error-exitcode=1", "--kernel-name=kns=graphemb"]
        return (wrapper if device == "cuda" else []) + build_test_command(
            f"-k {device} -m", "kernels and sanitized"
        )

    # The tests are small, and mostly wait for the host, so several processes share the GPU.
    workers = "-n 8" if find_spec("xdist") and not quick else ""
    test_directory, graph_flag = ("tests/sampling", "") if quick else ("tests", " --graph=1m")
    # Three tests need no GPU, but cover whether and how one is selected.
    keyword_expression = f"({device} or nccl or nvcc or skips_unusable_gpu) and not compiles"

    def build_parallel_test_command(marker_expression: str) -> list[str]:
        return [
            "env",
            "OMP_NUM_THREADS=2",
            *build_test_command(
                f"{test_directory} {workers} -k", keyword_expression, "-m", marker_expression
            ),
        ]

    build_step = Step("Build", build_python_command("setup.py -q build_ext --inplace"), 100)
    return [
        *([build_step] if build else []),
        Step("Info", build_python_command("-m graphemb info"), 20),
        Step("Tests of the kernels", build_parallel_test_command("kernels"), 50),
        Step("Tests of the methods", build_parallel_test_command("not kernels"), 140),
        Step("Paths from end to end", build_benchmark_command("gpu-paths"), 70),
        Step("memcheck", build_sanitizer_command("memcheck"), 50),
        Step("Quality and training speed, beside the CPU", build_benchmark_command("devices"), 90),
        Step("racecheck", build_sanitizer_command("racecheck"), 50),
        Step("A million nodes", build_benchmark_command("million"), 70),
        Step(
            "Walks and the sparse product",
            build_benchmark_command("walks typed product" + graph_flag),
            45,
        ),
        Step("LINE", build_benchmark_command("line" + graph_flag), 50),
        Step("Whole graphs", build_benchmark_command("graphs colours embed-graphs --quick"), 40),
    ]


def run_step(step: Step, timeout_seconds: float) -> tuple[str, str]:
    """Run `step`, and return its outcome and its combined output."""
    if timeout_seconds <= 0:
        return "no time left", ""
    with subprocess.Popen(
        step.command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as child:
        try:
            output = child.communicate(timeout=timeout_seconds)[0]
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            return "timed out", child.communicate()[0]
    return "passed" if child.returncode == 0 else "failed", output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--quick", action="store_true", help="small inputs, to check this script")
    parser.add_argument("--no-build", action="store_true")
    parser.add_argument("--only", nargs="+", help="run the steps whose titles begin with these")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    args = parser.parse_args()
    device_name = "the CPU; no GPU was tested"
    os.environ["PYTHONUNBUFFERED"] = "1"
    if args.device == "cuda":
        if not torch.cuda.is_available():
            sys.exit("torch finds no GPU; DEVICE=cpu runs the same steps on the CPU")
        device_name = torch.cuda.get_device_name()
        architecture = "{}.{}".format(*torch.cuda.get_device_capability())
        os.environ.update(GRAPHEMB_CUDA="1", TORCH_CUDA_ARCH_LIST=architecture)

    deadline, outcomes = time.monotonic() + _TOTAL_TIMEOUT_SECONDS, []
    args.report.write_text(f"# Check on {device_name}\n")
    for step in build_steps(args.device, args.quick, not args.no_build):
        if args.only and not step.title.startswith(("Build", *args.only)):
            continue
        start = time.monotonic()
        outcome, output = run_step(
            step, min(step.timeout_seconds * (3 if args.quick else 1), deadline - start)
        )
        outcomes.append(outcome)
        title = f"{step.title}: {outcome} in {time.monotonic() - start:.0f} s"
        print(title, flush=True)
        with args.report.open("a") as report:
            report.write(
                "\n".join(
                    [f"\n## {title}\n```", *output.splitlines()[-_MAX_OUTPUT_LINES:], "```\n"]
                )
            )
    print(f"The report is in {args.report}")
    return int(set(outcomes) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
