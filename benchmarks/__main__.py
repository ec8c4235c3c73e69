"""Measure graphemb against the peer libraries that are installed."""

import argparse
import logging
from pathlib import Path

import torch

from benchmarks import report
from benchmarks.measure import BenchmarkRunner
from benchmarks.suites import SUITES
from graphemb.ops.device import resolve_device


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="small inputs; a few minutes in all")
    parser.add_argument("--graph", action="append", default=[], help="a name, FILE or FILE+LABELS")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument(
        "--output", type=Path, default=Path("benchmark-results"), help="a directory"
    )
    args = parser.parse_args()
    if unknown_suites := set(args.suites) - set(SUITES):
        parser.error(
            f"unknown suites: {', '.join(unknown_suites)}; choose from {', '.join(SUITES)}"
        )
    logging.getLogger("graphemb").setLevel(logging.ERROR)
    torch.set_num_threads(args.threads)
    runner, rows = BenchmarkRunner(resolve_device(args.device), args.quick, args.graph), []
    hardware = report.describe_hardware(runner.device)
    print(f"{hardware}\n\n{report.HEADER}", flush=True)
    try:
        for name in args.suites or SUITES:
            for row in SUITES[name](runner):
                row.suite = name
                rows.append(row)
                print(report.format_table_row(row), flush=True)
    finally:
        report.write_report(args.output, rows, hardware, sorted(runner.skip_reasons))
    compared = [
        row for row in rows if row.ratio and row.suite not in ("threads", "ranks", "devices")
    ]
    lowest_speedups = sorted(compared, key=lambda row: row.ratio or 0)[:5]
    print(
        "", *(f"Lowest speedup: {row.case}, {row.ratio:.1f}x" for row in lowest_speedups), sep="\n"
    )
    print(*(f"Skipped: {reason}" for reason in sorted(runner.skip_reasons)), sep="\n")


if __name__ == "__main__":
    main()
