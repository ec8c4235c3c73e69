"""Writes measurements as a Markdown table, JSON and a chart."""

import json
import platform
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
import torch

from benchmarks.measure import Measurement
from graphemb.ops.device import get_simd_path
from graphemb.plot import plot_comparison

HEADER = (
    "| Suite | Case | Seconds | Rate | Peak GB | Quality "
    "| Fastest peer | Its seconds | Its quality | Ratio |\n"
    "|---|---|--:|--:|--:|---|---|--:|---|--:|"
)


def describe_hardware(device: torch.device) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    model = match[1] if match else platform.machine()
    cpu = f"{model}, {get_simd_path()}, {torch.get_num_threads()} threads"
    gpu = f"{torch.cuda.get_device_name(device)}; " if device.type == "cuda" else ""
    return f"{gpu}{cpu}; torch {torch.__version__}"


def _format_rate(row: Measurement) -> str:
    if row.work is None:
        return ""
    rate = row.work / row.seconds
    size, prefix = next(
        pair for pair in ((1e9, "G"), (1e6, "M"), (1e3, "k"), (0, "")) if rate >= pair[0]
    )
    return f"{rate / (size or 1):.3g}{prefix} {row.unit}/s"


def format_table_row(row: Measurement) -> str:
    peer_fields = (
        ["", ""] if row.ratio is None else [f"{row.peer_seconds:.3g}", f"{row.ratio:.1f}x"]
    )
    fields = [
        row.suite,
        row.case,
        f"{row.seconds:.3g}",
        _format_rate(row),
        f"{row.peak_gb:.2f}",
        row.quality,
    ]
    return (
        "| "
        + " | ".join([*fields, row.peer, peer_fields[0], row.peer_quality, peer_fields[1]])
        + " |"
    )


def draw_chart(rows: Sequence[Measurement], hardware: str, path: Path) -> None:
    """Plot F1 against time for the first graph in `rows`, whose cases are `method; graph`."""
    graph = rows[0].case.partition("; ")[2]
    points = [
        {"method": row.case.partition("; ")[0], "seconds": row.seconds, "micro_f1": row.micro_f1}
        for row in rows
        if row.case.endswith(f"; {graph}")
    ]
    figure = plot_comparison(pa.Table.from_pylist(points))
    figure.set_size_inches(8, 4.5)
    figure.suptitle(f"{graph}; {hardware}", size=10, parse_math=False)
    figure.savefig(path, dpi=110)


def write_report(
    directory: Path, rows: Sequence[Measurement], hardware: str, skipped: Sequence[str]
) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    results = [asdict(row) | {"ratio": row.ratio} for row in rows]
    content = {"hardware": hardware, "skipped": skipped, "results": results}
    (directory / "results.json").write_text(json.dumps(content, indent=1))
    lines = [
        hardware,
        "",
        HEADER,
        *map(format_table_row, rows),
        "",
        *(f"Skipped: {reason}" for reason in skipped),
    ]
    (directory / "results.md").write_text("\n".join(lines) + "\n")
    if scored_rows := [row for row in rows if row.micro_f1 is not None]:
        draw_chart(scored_rows, hardware, directory / "chart.png")
