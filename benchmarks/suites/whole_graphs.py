"""Whole graphs: Weisfeiler-Lehman, `embed_graphs`, anonymous-walk histograms and AWE."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch

import graphemb
from benchmarks import baselines, peer_jobs
from benchmarks.graphs import get_data_path
from benchmarks.measure import BenchmarkRunner, Job, Measurement
from benchmarks.peer_process import PeerJob
from benchmarks.process import create_temporary_directory, run_python
from graphemb import GraphCollection, nn
from graphemb.evaluate import graph_classification

_ROUNDS = 4


def generate_small_graphs(count: int, size: int = 16) -> GraphCollection:
    nodes = np.arange(count * size).repeat(2)
    targets = (
        nodes
        - nodes % size
        + (nodes + np.random.default_rng(0).integers(1, size, len(nodes))) % size
    )
    union = graphemb.as_graph(np.stack([nodes, targets]))
    return GraphCollection(union, torch.arange(count + 1) * size)


def write_molecules(directory: Path, count: int, size: int = 30) -> None:
    """Write `count` labeled random trees, each with three ring closures, in the TU format."""
    generator, options = np.random.default_rng(0), pyarrow.csv.WriteOptions(include_header=False)

    def append_columns(suffix: str, *columns: np.ndarray) -> None:
        with (directory / f"generated_{suffix}.txt").open("ab") as file:
            pyarrow.csv.write_csv(pa.table(dict(zip("ab", columns, strict=False))), file, options)

    for begin in range(0, count, 10_000):
        graphs = np.arange(begin, min(count, begin + 10_000))[:, None]
        children = np.arange(1, size) + np.zeros_like(graphs)
        parents = (children - generator.geometric(0.6, children.shape)).clip(0)
        rings = generator.integers(5, size, (len(graphs), 3))
        endpoints = [
            np.hstack(parts) + size * graphs + 1
            for parts in ([children, rings], [parents, rings - 5])
        ]
        append_columns("A", np.hstack(endpoints).ravel(), np.hstack(endpoints[::-1]).ravel())
        append_columns("graph_indicator", graphs.repeat(size) + 1)
        append_columns("node_labels", generator.geometric(0.7, len(graphs) * size))


def _format_accuracy(
    vectors: object, graphs: GraphCollection, splits: int = 2, kernel: str = "rbf"
) -> str:
    runs = (
        graph_classification(vectors, graphs, seed=seed, kernel=kernel) for seed in range(splits)
    )
    return f"accuracy {np.mean([result.accuracy for result in runs]):.3f}"


def _prepare_grakel(path: Path, graphs: GraphCollection, with_reading: bool) -> Job:
    if with_reading:
        arguments = str(path.resolve()), path.stem, _ROUNDS
        return PeerJob(peer_jobs.prepare_grakel_from_archive, *arguments)
    assert graphs.node_labels is not None
    labels, bounds = graphs.node_labels.tolist(), graphs.offsets.tolist()
    neighbor_lists = graphs.union.to_scipy().tolil().rows
    nodes = [range(*pair) for pair in pairwise(bounds)]
    data = [
        [{node: neighbor_lists[node] for node in members}, {node: labels[node] for node in members}]
        for members in nodes
    ]
    return PeerJob(peer_jobs.prepare_grakel, data, _ROUNDS)


def measure_weisfeiler_lehman(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """Weisfeiler-Lehman against GraKeL."""
    counter = nn.WeisfeilerLehman(_ROUNDS).to(runner.device)
    if runner.quick:
        yield runner.measure_once(
            "WL, generated", partial(counter, generate_small_graphs(300)), 300, "graphs"
        )[0]
    elif path := runner.run_or_skip(get_data_path, "NCI1/NCI1.zip"):
        graphs = graphemb.read_graphs(path)
        for case, job, with_reading in (
            ("in memory", partial(counter, graphs.to(runner.device)), False),
            ("with reading", lambda: counter(graphemb.read_graphs(path)), True),
        ):
            peers = {"GraKeL": runner.run_or_skip(_prepare_grakel, path, graphs, with_reading)}
            yield runner.compare_with_peers(
                f"WL, {_ROUNDS} rounds, NCI1, {case}", job, peers, len(graphs), "graphs"
            )


def measure_embed_graphs(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """`embed_graphs` from the files, scored by an SVM on the cosines."""
    embed = partial(graphemb.embed_graphs, seed=0, device=runner.device)
    with create_temporary_directory() as directory:
        write_molecules(Path(directory), count := 300 if runner.quick else 10_000)
        job = partial(embed, directory, 256)
        yield runner.measure_once(f"embed_graphs, dim 256, {count} graphs", job, count, "graphs")[0]
    for name, splits in () if runner.quick else (("MUTAG", 10), ("IMDB-BINARY", 10), ("NCI1", 1)):
        if path := runner.run_or_skip(get_data_path, name):
            row = runner.compare_with_peers(
                f"embed_graphs, {name}, with reading", partial(embed, path), {}
            )
            row.quality = _format_accuracy(
                embed(path), graphemb.read_graphs(path), splits, "cosine"
            )
            yield row


def measure_embed_graphs_at_scale(
    runner: BenchmarkRunner, count: int = 1_000_000
) -> Iterator[Measurement]:
    """Measure `embed_graphs` from TU files to vectors, in a separate process."""
    count = 1000 if runner.quick else count
    with create_temporary_directory() as directory:
        write_molecules(Path(directory), count)
        arguments = f"{str(directory)!r}, 256, device='{runner.device}'"
        program = f"import graphemb; graphemb.embed_graphs({arguments})"
        row = run_python(f"embed_graphs, dim 256, {count} graphs of 30 nodes", "-c", program)[0]
    row.work, row.unit = count, "graphs"
    yield row


def _measure_histogram(
    runner: BenchmarkRunner, name: str, graphs: GraphCollection, samples: int
) -> Measurement:
    own_job = partial(nn.AnonymousWalkHistogram(10, samples), graphs)
    subset = graphs[:: 1 if runner.device.type == "cuda" else 10]
    peer_jobs_by_name = {
        "plain torch": partial(baselines.compute_torch_histogram, subset, 10, samples)
    }
    case, walks = f"histogram, length 10, {name}", len(graphs) * samples
    return runner.compare_with_peers(
        case,
        own_job,
        peer_jobs_by_name,
        walks,
        "walks",
        peer_work_fraction=len(subset) / len(graphs),
    )


def measure_anonymous_walks(runner: BenchmarkRunner) -> Iterator[Measurement]:
    yield _measure_histogram(
        runner,
        "generated",
        generate_small_graphs(100).to(runner.device),
        10_000 if runner.quick else 100_000,
    )
    for count in (300,) if runner.quick else (10_000, 100_000):
        graphs = generate_small_graphs(count).to(runner.device)
        histogram = partial(nn.AnonymousWalkHistogram(7, 1000), graphs)
        yield runner.measure_once(
            f"histogram, 1,000 walks, {count} graphs", histogram, count, "graphs"
        )[0]
        epoch = partial(nn.AWE(graphs).fit, epochs=1, **runner.fit_options)
        yield runner.measure_once(f"AWE, an epoch, {count} graphs", epoch, count, "graphs")[0]
    for name in () if runner.quick else ("MUTAG", "IMDB-BINARY"):
        if path := runner.run_or_skip(get_data_path, name):
            graphs = graphemb.read_graphs(path).to(runner.device)
            yield _measure_histogram(runner, name, graphs, 100_000)
            jobs: dict[str, Any] = {
                "histogram": partial(nn.AnonymousWalkHistogram(), graphs),
                "AWE": lambda graphs=graphs: nn.AWE(graphs).fit(**runner.fit_options),
            }
            for method, job in jobs.items():
                row, vectors = runner.measure_once(f"{method}, defaults, {name}", job)
                row.quality = _format_accuracy(vectors, graphs)
                yield row
