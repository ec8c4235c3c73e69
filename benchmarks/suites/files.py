"""Readers and writers."""

import gzip
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import networkx as nx
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
import scipy.sparse as sp
import torch

import graphemb
from benchmarks import peer_jobs
from benchmarks.measure import BenchmarkRunner, Job, Measurement
from benchmarks.peer_process import PeerJob
from benchmarks.process import create_temporary_directory, run_python, write_edge_list
from graphemb import Graph


def _prepare_gensim_jobs(
    vectors: graphemb.Embedding, row_count: int, path: Path
) -> tuple[Job, Job]:
    """Return gensim's jobs that write and read the first `row_count` vectors."""
    names, matrix = list(vectors.names[:row_count]), vectors.matrix[:row_count]
    write = PeerJob(peer_jobs.prepare_word2vec_write, str(path), names, matrix)
    return write, PeerJob(peer_jobs.prepare_word2vec_read, str(path), row_count)


def _measure_edge_lists(
    runner: BenchmarkRunner, name: str, graph: Graph, path: Path
) -> Iterator[Measurement]:
    for id_type, prefix in (("numbers", ""), ("words", "node")):
        write_edge_list(graph, path, prefix)
        read = partial(graphemb.read_graph, path)
        peer_jobs_by_name = {
            "ensmallen": runner.run_or_skip(PeerJob, peer_jobs.prepare_ensmallen_read, str(path))
        }
        row = runner.compare_with_peers(
            f"read {name}, {id_type}", read, peer_jobs_by_name, graph.num_edges, "edges", 2
        )
        program = f"import graphemb; graphemb.read_graph({str(path)!r})"
        row.peak_gb = run_python("", "-c", program)[0].peak_gb
        yield row


def _measure_vector_file(
    runner: BenchmarkRunner, vectors: graphemb.Embedding, path: Path
) -> Iterator[Measurement]:
    count, peer_row_count = len(vectors), min(len(vectors), 50_000)
    is_word2vec = path.suffix in (".txt", ".bin")
    gensim_jobs = (
        runner.run_or_skip(_prepare_gensim_jobs, vectors, peer_row_count, path)
        if is_word2vec
        else None
    )
    own_jobs: dict[str, Job] = {
        "write": partial(vectors.save, path),
        "read": partial(graphemb.read_embedding, path),
    }
    for (operation, job), peer_job in zip(
        own_jobs.items(), gensim_jobs or (None, None), strict=True
    ):
        case = f"{operation} {count} x {vectors.dim} as {path.suffix}"
        yield runner.compare_with_peers(
            case, job, {"gensim": peer_job}, count, "rows", 1, peer_row_count / count
        )
    path.unlink()


def _measure_other_formats(
    runner: BenchmarkRunner, graph: Graph, directory: Path
) -> Iterator[Measurement]:
    write_edge_list(graph, directory / "g.txt")
    text, matrix = (directory / "g.txt").read_text(), graph.to_scipy()
    (directory / "g.txt.gz").write_bytes(gzip.compress(text.encode(), 1))
    (directory / "g.csv").write_text("source,target\n" + text.replace("\t", ","))
    (directory / "quoted.csv").write_text(
        '"' + text[:-1].replace("\t", '","').replace("\n", '"\n"') + '"'
    )
    pq.write_table(
        pa.table(list(graph.to_edge_index().numpy()), ["source", "target"]), directory / "g.parquet"
    )
    sp.save_npz(directory / "g.npz", matrix)
    scipy.io.mmwrite(directory / "g.mtx", matrix)
    nx.write_adjlist(graph.to_networkx(), directory / "g.adjlist")
    graph.save(directory / "g.graph")
    for path in sorted(directory.iterdir()):
        read = partial(graphemb.read_graph, path)
        yield runner.compare_with_peers(
            f"read {path.name}", read, {}, graph.num_edges, "edges", rounds=1
        )


def measure_files(runner: BenchmarkRunner) -> Iterator[Measurement]:
    for name, device_graph, _ in runner.load_graphs("1m"):
        graph = device_graph.to("cpu")
        with create_temporary_directory() as directory:
            yield from _measure_edge_lists(runner, name, graph, Path(directory) / "edges.tsv")
            vectors = graphemb.Embedding(graph.names, torch.randn(graph.num_nodes, 128))
            for suffix in ("txt", "bin", "npz", "parquet"):
                yield from _measure_vector_file(
                    runner, vectors, Path(directory) / f"vectors.{suffix}"
                )
    for _, graph, _ in runner.load_graphs("100k"):
        with create_temporary_directory() as directory:
            yield from _measure_other_formats(runner, graph.to("cpu"), Path(directory))
