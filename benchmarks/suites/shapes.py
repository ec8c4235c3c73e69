"""Every method on graph shapes, dimensions and instruction sets that were not used for tuning."""

import os
from collections.abc import Iterator
from unittest import mock

from benchmarks import graphs
from benchmarks.measure import BenchmarkRunner, Measurement, use_thread_count
from benchmarks.suites import methods, skipgram, walks
from graphemb import Graph, nn
from graphemb.ops.device import get_simd_paths


def _measure_fused_methods(
    runner: BenchmarkRunner, name: str, graph: Graph, dim: int = 128
) -> Iterator[Measurement]:
    num_paths = max(1, 5000 // graph.num_nodes)
    for cls in (nn.Node2vec, nn.DeepWalk):
        yield skipgram.measure_fit_case(
            runner, f"{cls.__name__}, {name}", graph, None, cls, num_paths, dim
        )
    yield methods.measure_line_case(runner, f"LINE, {name}", graph, 2 * 10**6, dim)


def _measure_unfused_methods(
    runner: BenchmarkRunner, name: str, graph: Graph, dim: int = 128
) -> Iterator[Measurement]:
    yield methods.measure_sdne_case(runner, name, graph, dim)
    # The baseline holds three vectors for each edge.
    if graph.num_arcs * dim < 2**25:
        yield methods.measure_factorization_case(runner, name, graph, None, dim)
    if not graph.directed:
        yield methods.measure_eigenmaps_case(runner, name, graph, min(dim, graph.num_nodes // 4))
    if graph.num_nodes <= 20_000:
        yield methods.measure_tadw_case(runner, name, graph, None, dim)


def measure_shapes(runner: BenchmarkRunner) -> Iterator[Measurement]:
    for name, graph, _ in runner.load_graphs(" ".join(graphs.SHAPE_GRAPHS), quick_names="tiny"):
        for p, q in ((1, 1), (0.5, 2)):
            yield walks.measure_walk_case(runner, f"walks, {name}", graph, 20_000, p, q)
        yield from _measure_fused_methods(runner, name, graph)
        yield skipgram.measure_loop_case(runner, f"own loop, {name}", graph)
        yield from _measure_unfused_methods(runner, name, graph)
    if runner.quick:
        return
    for name, graph, _ in runner.load_graphs("planted-hubs"):
        for dim in (2, 50, 128, 300, 512):
            yield from _measure_fused_methods(runner, f"{name}, dim {dim}", graph, dim)
            yield from _measure_unfused_methods(runner, f"{name}, dim {dim}", graph, dim)
        if runner.device.type == "cpu":
            with use_thread_count(1):
                yield from _measure_fused_methods(runner, f"{name}, one thread", graph)
            for path in get_simd_paths()[:-1]:
                with mock.patch.dict(os.environ, GRAPHEMB_SIMD=path):
                    yield from _measure_fused_methods(runner, f"{name}, {path}", graph)
