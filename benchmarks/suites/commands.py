"""Whole commands, with startup, saving and evaluation."""

import sys
from collections.abc import Iterator

from benchmarks import graphs
from benchmarks.measure import BenchmarkRunner, Measurement
from benchmarks.peer_process import get_peer_python, require_peer
from benchmarks.process import create_temporary_directory, run_python
from graphemb.nn import NODE_METHODS


def _measure_embed_command(
    runner: BenchmarkRunner, name: str, method: str, run_count: int
) -> Measurement:
    edges, labels = map(graphs.get_data_path, map(str, graphs.PUBLIC_GRAPHS[name]))
    flags = [f"--input={edges}", f"--label-file={labels}", "--method", *method.split()]
    if method in ("tadw", "gcn"):
        flags.append(f"--feature-file={graphs.get_data_path('cora/cora.features.gz')}")
    with create_temporary_directory() as directory:
        flags += [f"--output={directory}/v.txt", f"--device={runner.device}", "--quiet"]
        case = f"embed {name} --method {method}"
        results = [run_python(case, "-m", "graphemb", "embed", *flags) for _ in range(run_count)]
    row, stdout = min(results, key=lambda run: run[0].seconds)
    row.quality = stdout.splitlines()[0]
    return row


def _measure_best_run(case: str, *arguments: object, python: str = sys.executable) -> Measurement:
    rows = (run_python(case, "-m", *arguments, python=python)[0] for _ in range(3))
    return min(rows, key=lambda row: row.seconds)


def _measure_command(runner: BenchmarkRunner, case: str, *arguments: object) -> Measurement:
    return _measure_best_run(case, "graphemb", *arguments, f"--device={runner.device}", "--quiet")


def _compare_with_script(
    runner: BenchmarkRunner, row: Measurement, peer: str, *arguments: object
) -> Measurement:
    if runner.run_or_skip(require_peer, peer):
        script = _measure_best_run(
            "", "benchmarks.peer_commands", *arguments, python=get_peer_python()
        )
        row.record_peer(f"a script with {peer}", script.seconds)
    return row


def _measure_text_commands(runner: BenchmarkRunner, directory: str) -> Iterator[Measurement]:
    """Measure commands that read and write text files."""
    vectors, table = f"{directory}/v.txt", f"{directory}/table.csv"
    small, large = (graphs.PUBLIC_GRAPHS[name][0] for name in ("blogcatalog", "dblp"))
    for name in [small] if runner.quick else [small, large]:
        if path := runner.run_or_skip(graphs.get_data_path, name):
            flags = "--method=auto", f"--input={path}", f"--output={vectors}"
            yield _measure_command(runner, f"embed {path.name} --method auto", "embed", *flags)
            flags = "neighbors", f"--embedding={vectors}", f"--output={table}"
            row = _measure_command(runner, f"neighbors, {path.name}", *flags)
            yield _compare_with_script(runner, row, "faiss", "neighbors", vectors, table)
    if path := runner.run_or_skip(graphs.get_data_path, "listens/user_artist.dat"):
        options = "--types", "user", "artist", "--among=artist", f"--output={table}"
        row = _measure_command(
            runner, "recommend, listens", "recommend", f"--input={path}", *options
        )
        yield _compare_with_script(runner, row, "implicit", "recommend", path, table)
    if path := runner.run_or_skip(graphs.get_data_path, "MUTAG"):
        flags = "--method=auto", f"--input={path}", f"--output={vectors}"
        yield _measure_command(
            runner, "embed-graphs MUTAG --method auto, scored", "embed-graphs", *flags
        )


def measure_commands(runner: BenchmarkRunner) -> Iterator[Measurement]:
    yield run_python("graphemb --help", "-m", "graphemb", "--help")[0]
    yield run_python("import torch, as every command does", "-c", "import torch")[0]
    with create_temporary_directory() as directory:
        yield from _measure_text_commands(runner, directory)
    yield run_python("graphemb demo", "-m", "graphemb", "demo", "--quiet")[0]
    cases = [("blogcatalog", "auto", 3), ("blogcatalog", "node2vec --p 0.25 --q 0.25", 3)]
    if not runner.quick:
        cases += [("cora", method, 1) for method in NODE_METHODS if method != "metapath2vec"]
    for case in cases:
        if row := runner.run_or_skip(_measure_embed_command, runner, *case):
            yield row
