"""LINE, SDNE, Graph Factorization, Laplacian Eigenmaps and TADW against plain implementations."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from benchmarks import baselines
from benchmarks.measure import BenchmarkRunner, Measurement, format_f1_scores, repeat_job
from graphemb import Graph, nn

_MAX_BASELINE_STEPS = 120


def measure_line_case(
    runner: BenchmarkRunner, case: str, graph: Graph, sample_count: int, dim: int = 128
) -> Measurement:
    batch_size = 2**16 if runner.device.type == "cuda" else 2**11
    peer_jobs_by_name = {
        "a plain torch baseline": repeat_job(
            baselines.prepare_line_step(graph, dim, batch_size), 20
        )
    }

    def fit() -> None:
        nn.LINE(graph, dim, order=2, num_samples=sample_count).fit(**runner.fit_options)

    return runner.compare_with_peers(
        case, fit, peer_jobs_by_name, sample_count, "samples", 2, 20 * batch_size / sample_count
    )


def measure_line(runner: BenchmarkRunner) -> Iterator[Measurement]:
    sample_count = 10**6 if runner.quick else 10**9 if runner.device.type == "cuda" else 3 * 10**7
    for name, graph, _ in runner.load_graphs("blogcatalog 1m"):
        yield measure_line_case(runner, f"LINE, second order, {name}", graph, sample_count)


def measure_sdne_case(
    runner: BenchmarkRunner, name: str, graph: Graph, dim: int = 128
) -> Measurement:
    """Time a whole `fit`, with its setup, against the baseline's steps after a warm-up step.

    On a GPU, up to 20,000 nodes, that is a default run against a whole epoch of the baseline.
    """
    steps = math.ceil(graph.num_nodes / 200)
    model, epochs, baseline_steps = nn.SDNE(graph, dim=dim), math.ceil(10 / steps), 10
    if runner.device.type == "cuda" and steps <= 100:
        epochs, baseline_steps = model.get_training_defaults(fused=False).epochs, max(10, steps)
    loss_mode = "sampled zeros" if model.prefers_sparse_gradients() else "exact"
    fit = partial(model.fit, epochs=epochs, **runner.fit_options)
    row = runner.measure_once(
        f"SDNE, an epoch, {name}, {loss_mode}", fit, graph.num_nodes, "nodes"
    )[0]
    step = baselines.prepare_dense_sdne_step(graph, dim)
    step()
    for _ in range(2):
        seconds = runner.time_job(repeat_job(step, baseline_steps))[0]
        row.record_peer("dense torch", seconds * steps / baseline_steps)
    row.seconds = min(row.seconds, runner.time_job(fit)[0]) / epochs
    return row


def measure_sdne(runner: BenchmarkRunner) -> Iterator[Measurement]:
    yield from (
        measure_sdne_case(runner, name, graph)
        for name, graph, _ in runner.load_graphs("blogcatalog dblp")
    )


def measure_factorization_case(
    runner: BenchmarkRunner, name: str, graph: Graph, labels: Any, dim: int = 128
) -> Measurement:
    """Time both on the paper's loss, from the same initial vectors.

    The baseline runs at its best learning rate until it reaches graphemb's final loss.
    """

    def fit() -> Any:
        return nn.GraphFactorization(graph, dim, spread=0).fit(**runner.fit_options)

    initial_model = nn.GraphFactorization(graph, dim)
    row, model = runner.measure_once(f"GF, {name}", fit)
    row.seconds = min(row.seconds, runner.time_job(fit)[0])
    target_loss = model.loss(model.whole_graph).item()
    row.quality = f"loss {target_loss:.0f} {format_f1_scores(model, labels, graph)}"
    max_step_count = _MAX_BASELINE_STEPS
    for factor in (1, 0.3):
        learning_rate = factor * model.get_training_defaults(False).lr
        step = baselines.prepare_factorization_step(
            graph, initial_model.embedding.weight, model.weight_decay, learning_rate
        )
        seconds, step_count = runner.time_job(
            partial(_count_steps_to_loss, step, target_loss, max_step_count)
        )
        if step_count < max_step_count:
            row.record_peer("plain torch", seconds, f"{step_count} steps")
        elif max_step_count == _MAX_BASELINE_STEPS:
            row.record_peer("plain torch", seconds, f"not converged after {step_count} steps")
        max_step_count = step_count
    return row


def _count_steps_to_loss(step: Any, target_loss: float, max_step_count: int) -> int:
    return next(
        (step_count for step_count in range(1, max_step_count) if step() <= target_loss),
        max_step_count,
    )


def measure_factorization(runner: BenchmarkRunner) -> Iterator[Measurement]:
    yield from (
        measure_factorization_case(runner, *loaded)
        for loaded in runner.load_graphs("wiki blogcatalog")
    )


def measure_eigenmaps_case(
    runner: BenchmarkRunner, name: str, graph: Graph, dim: int = 128
) -> Measurement:
    def solve() -> None:
        nn.LaplacianEigenmaps(graph, dim).fit(**runner.fit_options)

    case = f"Laplacian Eigenmaps, {name}"
    peer_job = partial(baselines.compute_scipy_eigenmaps, graph, dim)
    if graph.num_nodes < 50_000:
        return runner.compare_with_peers(case, solve, {"eigsh": peer_job}, rounds=2)
    return runner.measure_once(case, solve)[0].record_peer("eigsh", runner.time_job(peer_job)[0])


def measure_eigenmaps(runner: BenchmarkRunner) -> Iterator[Measurement]:
    for name, graph, _ in runner.load_graphs("blogcatalog 200k"):
        if not graph.directed:
            yield measure_eigenmaps_case(runner, name, graph)


def measure_tadw_case(
    runner: BenchmarkRunner, name: str, graph: Graph, labels: Any, dim: int = 160
) -> Measurement:
    if graph.features is None:
        graph, labels = graph.replace(features=torch.rand(graph.num_nodes, 500)), None

    def fit_tadw() -> Any:
        return nn.TADW(graph, dim).fit(**runner.fit_options)

    peer_job = partial(baselines.compute_dense_tadw, graph.to("cpu"), dim)
    row = runner.compare_with_peers(
        f"TADW, {name}", fit_tadw, {"dense NumPy": peer_job}, rounds=1 if labels is None else 3
    )
    if labels is not None:
        row.quality, row.peer_quality = (
            format_f1_scores(run(), labels, graph, clf_ratio=0.1) for run in (fit_tadw, peer_job)
        )
    return row


def measure_tadw(runner: BenchmarkRunner) -> Iterator[Measurement]:
    for name, graph, labels in runner.load_graphs("cora"):
        if graph.num_nodes > 20_000:
            runner.skip_reasons.add(f"{name} is too large for dense TADW")
        else:
            yield measure_tadw_case(runner, name, graph, labels)
