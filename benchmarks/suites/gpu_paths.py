"""End-to-end paths on a GPU, from device tensors to results."""

from collections.abc import Iterator
from functools import partial

import torch

import graphemb
from benchmarks import graphs
from benchmarks.measure import BenchmarkRunner, Measurement
from benchmarks.suites.methods import measure_sdne_case
from benchmarks.suites.skipgram import make_loop_steps
from graphemb import Embedding, Graph, nn


def _time_loop(
    runner: BenchmarkRunner, name: str, graph: Graph, batch_size: int | None
) -> Measurement:
    model, step_count = nn.Node2vec(graph, sparse=True), 3 if runner.quick else 100
    batch_size = batch_size or model.get_training_defaults(fused=False).batch_size
    case = f"node2vec in your own loop, {name}, batches of {batch_size}"
    steps = make_loop_steps(model, batch_size, step_count)
    return runner.compare_with_peers(
        case, steps, {}, step_count * batch_size * model.path_length, "tokens", 2
    )


def _time_search(runner: BenchmarkRunner, case: str, vectors: Embedding) -> Measurement:
    search = partial(vectors.neighbors, k=10, device=runner.device)
    return runner.compare_with_peers(
        f"exact top ten of all nodes, {case}", search, {}, len(vectors), "nodes", 1
    )


def measure_gpu_paths(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """Every time includes the setup of its call."""
    for name, graph, _ in runner.load_graphs("1m"):
        arcs = graph.to_edge_index()
        embed = partial(graphemb.embed, arcs[:, arcs[0] <= arcs[1]], device=runner.device)
        yield runner.compare_with_peers(f"edge_index to embed's vectors, {name}", embed, {})

        def fit(graph: Graph = graph) -> None:
            nn.Node2vec(graph).fit(**runner.fit_options)

        yield runner.compare_with_peers(
            f"node2vec by fit(), {name}", fit, {}, 800 * graph.num_nodes, "tokens", 2
        )
        yield from (_time_loop(runner, name, graph, size) for size in (None, 512))
        yield _time_search(runner, f"embed's vectors of {name}", embed())
        random_rows = torch.randn(graph.num_nodes, 128, device=runner.device)
        yield _time_search(runner, "random vectors", Embedding(graph.names, random_rows))

    has_blogcatalog = runner.run_or_skip(
        graphs.get_data_path, graphs.PUBLIC_GRAPHS["blogcatalog"][0]
    )
    for name, graph, _ in runner.load_graphs("blogcatalog" if has_blogcatalog else "10k"):
        yield measure_sdne_case(runner, name, graph)
