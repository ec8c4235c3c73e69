"""Reading a table of two node types, and vectors as CSV."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

import graphemb
from benchmarks import peers
from benchmarks.measure import BenchmarkRunner, Job, Measurement
from benchmarks.process import create_temporary_directory, write_edge_list


def _prepare_pandas_reader(path: Path) -> Job:
    """Return a job that reads the same graph with pandas' pyarrow engine and SciPy."""
    pandas = peers.import_peer("pandas")

    def read_graph() -> Any:
        frame = pandas.read_csv(path, sep="\t", header=None, engine="pyarrow")
        endpoints = tuple(pandas.factorize(frame[column], sort=True)[0] for column in (0, 1))
        counts = sp.csr_array((np.ones(len(frame), np.float32), endpoints))
        return sp.block_array([[None, counts], [counts.T, None]], format="csr")

    return read_graph


def _prepare_pandas_vector_jobs(vectors: graphemb.Embedding, path: Path) -> tuple[Job, Job]:
    pandas = peers.import_peer("pandas")
    frame = pandas.DataFrame(vectors.matrix, list(vectors.names))
    return partial(frame.to_csv, path), partial(pandas.read_csv, path, engine="pyarrow")


def measure_typed_files(runner: BenchmarkRunner) -> Iterator[Measurement]:
    for name, device_graph, _ in runner.load_graphs("100k"):
        graph = device_graph.to("cpu")
        with create_temporary_directory() as directory:
            write_edge_list(graph, path := Path(directory) / "interactions.tsv")
            read = partial(graphemb.read_graph, path, types=("user", "item"), repeats="count")
            peer_jobs_by_name = {
                "pandas and SciPy": runner.run_or_skip(_prepare_pandas_reader, path)
            }
            yield runner.compare_with_peers(
                f"read {name} as two types", read, peer_jobs_by_name, graph.num_edges, "edges", 2
            )

            count, path = min(graph.num_nodes, 20_000), Path(directory) / "vectors.csv"
            vectors = graphemb.Embedding(range(count), torch.randn(count, 128))
            pandas_jobs = runner.run_or_skip(
                _prepare_pandas_vector_jobs, vectors, path.with_name("pandas.csv")
            )
            own_jobs: dict[str, Job] = {
                "write": partial(vectors.save, path),
                "read": partial(graphemb.read_embedding, path),
            }
            for (operation, job), peer_job in zip(
                own_jobs.items(), pandas_jobs or (None, None), strict=True
            ):
                case = f"{operation} {count} x 128 as .csv"
                yield runner.compare_with_peers(case, job, {"pandas": peer_job}, count, "rows", 1)
