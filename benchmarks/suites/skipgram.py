"""node2vec and DeepWalk: `fit()` against gensim, and the user's own loop against PyG's recipe."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks import baselines, peers
from benchmarks.measure import (
    BenchmarkRunner,
    Job,
    Measurement,
    format_f1_scores,
    repeat_job,
    use_thread_count,
)
from graphemb import Graph, nn
from graphemb.sampling import random_walk
from graphemb.train import LazyAdam

# On larger graphs gensim is timed on this many walks, and has no score.
_MAX_PEER_WALKS = 120_000
_GRAPH_NAMES = (
    "blogcatalog wiki ppi lastfm pos cora-directed "
    "faint sparse opposed by-weight one-way acyclic two-sided"
)


def sample_corpus(graph: Graph, num_paths: int) -> Tensor:
    starts = torch.cat([torch.randperm(graph.num_nodes) for _ in range(num_paths)])
    is_complete = len(starts) <= _MAX_PEER_WALKS
    return random_walk(graph, starts if is_complete else starts[: _MAX_PEER_WALKS // 10], 80)


def measure_fit_case(
    runner: BenchmarkRunner,
    case: str,
    graph: Graph,
    labels: Any,
    cls: Any,
    num_paths: int,
    dim: int = 128,
    walks: Tensor | None = None,
) -> Measurement:
    """graphemb's time includes setup and walks; gensim's is training only."""
    count = num_paths * graph.num_nodes

    def fit() -> Any:
        return cls(graph, num_paths=num_paths, dim=dim).fit(**runner.fit_options)

    row, model = runner.measure_once(case, fit, 80 * count, "tokens")
    is_scored = count <= _MAX_PEER_WALKS
    row.quality = format_f1_scores(model, labels, graph) if is_scored else ""
    del model
    walks = sample_corpus(graph, num_paths) if walks is None else walks
    if peer_result := runner.run_or_skip(
        peers.train_gensim_word2vec, walks, graph.num_nodes, dim, cls is nn.DeepWalk
    ):
        quality = format_f1_scores(peer_result[0], labels, graph) if is_scored else ""
        row.record_peer("gensim", peer_result[1] * count / len(walks), quality)
    if row.seconds < 15:
        row.seconds = min(row.seconds, runner.time_job(fit)[0])
    return row


def compare_with_gensim(runner: BenchmarkRunner) -> Iterator[Measurement]:
    for name, graph, labels in runner.load_graphs("100k 1m"):
        num_paths = 2 if runner.quick else 10 if graph.num_nodes < 10**5 else 1
        for cls in (nn.Node2vec, nn.DeepWalk):
            yield measure_fit_case(runner, f"{cls.__name__}, {name}", graph, labels, cls, num_paths)


def measure_graph_types(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """Measure the defaults on each type of graph; "same walks" is the F1 on gensim's corpus."""
    for name, graph, labels in runner.load_graphs(_GRAPH_NAMES, "acyclic"):
        walks = sample_corpus(graph, 10)
        for cls in (nn.Node2vec, nn.DeepWalk):
            row = measure_fit_case(
                runner, f"{cls.__name__}, {name}", graph, labels, cls, 10, walks=walks
            )
            same_walks_score = format_f1_scores(
                cls(graph, walks=walks).fit(**runner.fit_options), labels, graph
            )
            row.quality += f"; same walks {same_walks_score}"
            yield row


def _fit_on_threads(cls: Any, graph: Graph, num_paths: int, count: int) -> None:
    with use_thread_count(count):
        cls(graph, num_paths=num_paths).fit(device="cpu", progress=False)


def measure_thread_scaling(runner: BenchmarkRunner) -> Iterator[Measurement]:
    max_thread_count = torch.get_num_threads()
    thread_counts = sorted(
        {min(max_thread_count, 2**power) for power in range(1, max_thread_count.bit_length() + 1)}
    )
    rounds = 6 // (len(thread_counts) + 1) or 1
    for name, graph, _ in runner.load_graphs("blogcatalog pos 100k"):
        num_paths = 2 if runner.quick else 10 if graph.num_nodes < 10**5 else 1
        token_count = 80 * num_paths * graph.num_nodes
        for cls, count in itertools.product((nn.Node2vec, nn.DeepWalk), thread_counts):
            fit = partial(_fit_on_threads, cls, graph.to("cpu"), num_paths)
            case = f"{cls.__name__}, {name}, {count} threads"
            single_thread_job = {"one thread": partial(fit, 1)}
            yield runner.compare_with_peers(
                case, partial(fit, count), single_thread_job, token_count, "tokens", rounds
            )


def make_loop_steps(model: nn.Node2vec, batch_size: int, step_count: int) -> Job:
    """Return a job that runs the next `step_count` steps of a custom training loop."""
    optimizer, loader = LazyAdam(model.parameters(), lr=0.01), model.loader(batch_size)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def run_step() -> None:
        optimizer.zero_grad()
        model.loss(next(batches)).backward()
        optimizer.step()

    return repeat_job(run_step, step_count)


def _compare_loop_with_fit(runner: BenchmarkRunner, name: str, graph: Graph) -> Measurement:
    model = nn.Node2vec(graph, sparse=True)
    epoch = make_loop_steps(model, 512, math.ceil(model.get_epoch_size() / 512))
    fit = {"fit()": lambda: nn.Node2vec(graph).fit(**runner.fit_options)}
    case = f"Node2vec, an epoch in batches of 512, {name}"
    return runner.compare_with_peers(
        case, epoch, fit, 80 * model.get_epoch_size(), "tokens", rounds=1
    )


def measure_loop_case(
    runner: BenchmarkRunner, name: str, graph: Graph, negative_count: int = 5
) -> Measurement:
    model = nn.Node2vec(graph, negative_ratio=negative_count, sparse=True)
    walk = runner.run_or_skip(peers.prepare_torch_cluster_walks, graph, 80, 1, 1)
    walk = walk or partial(baselines.sample_torch_walks, graph, length=80)
    step_count = 2 if runner.quick else 5
    peer_job = baselines.prepare_pyg_step(graph, walk, negative_count)
    case = f"Node2vec, {name}, {negative_count} negatives"
    peer_jobs_by_name = {"PyG's recipe": peer_job}
    token_count = step_count * 128 * 80
    return runner.compare_with_peers(
        case,
        make_loop_steps(model, 128, step_count),
        peer_jobs_by_name,
        token_count,
        "tokens",
        peer_work_fraction=1 / step_count,
    )


def measure_custom_loop(runner: BenchmarkRunner) -> Iterator[Measurement]:
    for name, graph, _ in runner.load_graphs("blogcatalog 1m"):
        yield from (
            measure_loop_case(runner, name, graph, negative_count) for negative_count in (5, 1)
        )
    for name, graph, _ in runner.load_graphs("50k"):
        yield _compare_loop_with_fit(runner, name, graph)
