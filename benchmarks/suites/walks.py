"""`random_walk` against the fastest peer."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks import baselines, peers
from benchmarks.measure import BenchmarkRunner, Job, Measurement
from graphemb import Graph
from graphemb.sampling import random_walk

P_Q_PAIRS = [(1, 1), (0.25, 0.25), (0.5, 2), (0.25, 4), (4, 0.25)]
WALK_LENGTH = 80


def measure_walk_case(
    runner: BenchmarkRunner, name: str, graph: Graph, walk_count: int, p: float, q: float
) -> Measurement:
    starts = torch.arange(walk_count, device=runner.device) % graph.num_nodes
    work_fraction = 1.0 if runner.device.type == "cuda" else 0.2
    arguments = (
        graph,
        starts[torch.randperm(walk_count)[: int(work_fraction * walk_count)]],
        WALK_LENGTH,
        p,
        q,
    )
    peer_jobs_by_name: dict[str, Job | None] = {}
    peer_jobs_by_name["fastnode2vec"] = runner.run_or_skip(
        peers.prepare_fastnode2vec_walks, *arguments
    )
    if walker := runner.run_or_skip(peers.prepare_torch_cluster_walks, graph, WALK_LENGTH, p, q):
        peer_jobs_by_name["torch-cluster"] = partial(walker, arguments[1])
    if p == q == 1 and not graph.weighted:
        peer_jobs_by_name["plain torch"] = partial(baselines.sample_torch_walks, *arguments[:3])
    own_job = partial(random_walk, graph, starts, WALK_LENGTH, p, q)
    step_count = walk_count * (WALK_LENGTH - 1)
    return runner.compare_with_peers(
        f"{name}, p={p}, q={q}",
        own_job,
        peer_jobs_by_name,
        step_count,
        "steps",
        peer_work_fraction=work_fraction,
    )


def measure_walks(runner: BenchmarkRunner) -> Iterator[Measurement]:
    on_gpu = runner.device.type == "cuda"
    values = torch.ones(2**28 if on_gpu else 2**25, device=runner.device)
    copy = partial(torch.empty_like(values).copy_, values)
    yield runner.compare_with_peers(
        "a copy, read and written", copy, {}, 2 * values.nbytes, "bytes"
    )
    del values, copy
    for name, graph, _ in runner.load_graphs("blogcatalog 1m"):
        walk_count = 2**22 if on_gpu else 20_000 if runner.quick else 100_000
        for p, q in P_Q_PAIRS:
            yield measure_walk_case(runner, name, graph, walk_count, p, q)
