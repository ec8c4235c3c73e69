"""Measurement of whole processes, for startup time and isolated peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.measure import Measurement
from graphemb import Graph

# A fresh parent, since a child's peak memory starts from that of the process that forked it.
_PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


def run_python(
    case: str, *arguments: object, python: str = sys.executable, **environment: str
) -> tuple[Measurement, str]:
    """Run Python with `arguments`; return its wall time and peak memory, and its stdout."""
    command = [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, python, *map(str, arguments)]
    start = time.perf_counter()
    output = subprocess.check_output(command, text=True, env=os.environ | environment)
    seconds = time.perf_counter() - start
    stdout, _, peak = output.strip().rpartition("\n")
    return Measurement(
        case, seconds, int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e9
    ), stdout


def create_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="graphemb-benchmark-")


def write_edge_list(graph: Graph, path: Path, prefix: str = "") -> None:
    """Write each edge once, tab-separated and in random order."""
    arcs = graph.to_scipy().tocoo()
    order = np.random.default_rng(0).permutation(
        np.flatnonzero((arcs.row <= arcs.col) | graph.directed)
    )
    names = pa.array([f"{prefix}{row}" for row in range(graph.num_nodes)]) if prefix else None
    columns = [
        endpoints[order] if names is None else names.take(endpoints[order])
        for endpoints in arcs.coords
    ]
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns, names=["source", "target"]), path, options)
