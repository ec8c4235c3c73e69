"""Several ranks, and graphs of growing size. Each case runs in a separate process."""

import json
from collections.abc import Iterator
from pathlib import Path

import graphemb
from benchmarks import graphs
from benchmarks.measure import BenchmarkRunner, Measurement, format_f1_scores
from benchmarks.process import create_temporary_directory, run_python, write_edge_list

_TWO_RANKS = "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2"
_WORKER = "-m", "benchmarks.worker"


def measure_ranks(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """Two one-thread ranks on the CPU against one such process; setup and training are timed."""
    for name, graph, labels in runner.load_graphs("blogcatalog dblp 1m"):
        is_scored = graph.num_nodes <= 10**5
        num_paths, rows = 10 if is_scored and not runner.quick else 1, []
        with create_temporary_directory() as directory:
            source, output = f"{directory}/g.graph", f"{directory}/v.npz" if is_scored else ""
            graph.save(source)
            for launcher in ((), _TWO_RANKS):
                command = *launcher, *_WORKER, "node2vec", source, num_paths, "cpu", output
                row, stdout = run_python(
                    f"node2vec, {name}, 2 ranks", *command, OMP_NUM_THREADS="1"
                )
                row.seconds = json.loads(stdout)[1]
                row.work, row.unit = 80 * num_paths * graph.num_nodes, "tokens"
                if is_scored:
                    row.quality = format_f1_scores(
                        graphemb.read_embedding(output).tensor, labels, graph
                    )
                rows.append(row)
        yield rows[1].record_peer("one process", rows[0].seconds, rows[0].quality)


def measure_embed_scaling(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """Measure `embed` for each purpose, and `recommend` for 1,000 nodes, on a stored graph."""
    for name in runner.graph_names or (
        ["planted-small"] if runner.quick else ["100k", "1m", "10m"]
    ):
        with create_temporary_directory() as directory:
            graph = graphs.load_graph(name)[0]
            graph.save(f"{directory}/g.graph")
            # Wider vectors of so many nodes would not fit in 24 GB.
            dim = 128 if graph.num_nodes < 5 * 10**6 else 32
            del graph
            for purpose in ("classify", "links"):
                arguments = f"{directory}/g.graph", purpose, dim, runner.device
                case = f"embed, {purpose}, dim {dim}, {name}"
                row, stdout = run_python(case, *_WORKER, "answers", *arguments)
                row.seconds, recommend_seconds = json.loads(stdout)
                row.quality = f"recommend {recommend_seconds:.2f} s" if purpose == "links" else ""
                yield row


def measure_node2vec_scaling(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """Measure node2vec from a text file to saved vectors, with one walk per node."""
    for name in runner.graph_names or (
        ["planted-small"] if runner.quick else ["100k", "1m", "10m"]
    ):
        with create_temporary_directory() as directory:
            graph = graphs.load_graph(name)[0]
            write_edge_list(graph, Path(directory) / "edges.txt")
            graph.save(f"{directory}/g.graph")
            token_count = 80 * graph.num_nodes
            del graph
            yield runner.measure_once(
                f"{name}, open the binary graph",
                lambda: graphemb.read_graph(f"{directory}/g.graph"),
            )[0]
            arguments = f"{directory}/edges.txt", 1, runner.device, f"{directory}/vectors.txt"
            row, stdout = run_python(f"{name}, text to vectors", *_WORKER, "node2vec", *arguments)
        read_seconds, fit_seconds, write_seconds = json.loads(stdout)
        per_token = f"{1e9 * fit_seconds / token_count:.0f} ns per token"
        row.quality = (
            f"read {read_seconds:.1f} s, fit {fit_seconds:.1f} s ({per_token}), "
            f"write {write_seconds:.1f} s"
        )
        yield row
