"""F1 against time for each method, over several seeds."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import graphemb
from benchmarks import peers, sparse_baselines
from benchmarks.measure import BenchmarkRunner, Measurement
from benchmarks.suites.skipgram import sample_corpus
from graphemb import Graph, nn

# Maps a seed to the seconds and the vectors.
type TimedRun = Callable[[int], tuple[float, Any]]


def _build_runs(runner: BenchmarkRunner, graph: Graph) -> dict[str, TimedRun]:
    def time_embed(effort: str, seed: int) -> tuple[float, Any]:
        job = partial(graphemb.embed, graph, effort=effort, seed=seed, device=runner.device)
        return runner.time_job(lambda: job().tensor)

    def time_fit(cls: Any, seed: int) -> tuple[float, Any]:
        return runner.time_job(
            lambda: cls(graph).fit(seed=seed, **runner.fit_options).vectors.tensor
        )

    def time_gensim(hs: bool, _: int) -> tuple[float, Any]:
        walks = sample_corpus(graph, 1 if runner.quick else 10)
        vectors, seconds = peers.train_gensim_word2vec(walks, graph.num_nodes, 128, hs)
        return seconds, vectors

    methods = nn.FastRP, nn.ProNE, nn.NetMF, nn.Node2vec, nn.DeepWalk, nn.LINE
    return {
        "embed": partial(time_embed, "fast"),
        "embed, best": partial(time_embed, "best"),
        **{cls.__name__: partial(time_fit, cls) for cls in methods},
        "ProNE baseline": lambda _: runner.time_job(sparse_baselines.prepare_torch_prone(graph)),
        "gensim node2vec": partial(time_gensim, False),
        "gensim DeepWalk": partial(time_gensim, True),
    }


def measure_frontier(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """Measure each method's median time, and the mean and range of its Micro-F1."""
    for name, graph, labels in runner.load_graphs("blogcatalog"):
        for method, run in _build_runs(runner, graph).items() if labels is not None else ():
            times, scores = [], []
            for seed in range(1 if runner.quick else 3):
                torch.manual_seed(seed)
                if result := runner.run_or_skip(run, seed):
                    vectors = graphemb.Embedding(graph.names, result[1])
                    times.append(result[0])
                    scores.append(graphemb.evaluate.node_classification(vectors, labels).micro_f1)
            if scores:
                row = Measurement(f"{method}; {name}", float(np.median(times)), 0.0)
                row.micro_f1 = float(np.mean(scores))
                row.quality = (
                    f"Micro-F1 {row.micro_f1:.3f} ({min(scores):.3f} to {max(scores):.3f})"
                )
                yield row
