"""The sparse product, the methods that use it, and `embed`."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

import graphemb
from benchmarks import graphs, peers
from benchmarks import sparse_baselines as baselines
from benchmarks.measure import BenchmarkRunner, Measurement, format_f1_scores, repeat_job
from benchmarks.process import create_temporary_directory, run_python
from graphemb import Graph, nn
from graphemb.linalg.product import multiply_sparse
from graphemb.sampling import random_walk

# pycleora's defaults. Fewer iterations, no whitening or symmetric propagation lower its F1.
_CLEORA_OPTIONS: dict[str, Any] = {"num_iterations": 40, "whiten": True}
_MAX_GENSIM_NODES = 100_000

_PEERS_BY_METHOD: dict[Any, dict[str, Any]] = {
    nn.ProNE: {
        "plain torch": baselines.prepare_torch_prone,
        "nodevectors": baselines.prepare_nodevectors_prone,
    },
    nn.NetMF: {
        "plain torch": baselines.prepare_torch_netmf,
        "pycleora": baselines.prepare_pycleora_netmf,
        "karateclub": baselines.prepare_karateclub_netmf,
    },
    nn.FastRP: {
        "plain torch": baselines.prepare_torch_fastrp,
        "pycleora": baselines.prepare_pycleora_projection,
    },
    nn.HOPE: {"dense formula": baselines.prepare_dense_hope},
    nn.GraRep: {"dense formula": baselines.prepare_dense_grarep},
    nn.LLE: {"LOBPCG": baselines.prepare_scipy_lle},
}


def _time_best_run(runner: BenchmarkRunner, job: Any) -> tuple[float, Any]:
    """Return the best time of three runs of a short job, or of one run of a long job."""
    seconds, result = runner.time_job(job)
    repeat_seconds = [runner.time_job(job)[0] for _ in range(2 if seconds < 1.5 else 0)]
    return min([seconds, *repeat_seconds]), result


def _measure_and_score(
    runner: BenchmarkRunner, case: str, job: Any, graph: Graph, labels: Any
) -> Measurement:
    row, vectors = runner.measure_once(case, job)
    row.seconds = min(row.seconds, _time_best_run(runner, job)[0])
    row.quality = format_f1_scores(vectors, labels, graph)
    return row


def measure_product(runner: BenchmarkRunner) -> Iterator[Measurement]:
    for name, graph, _ in runner.load_graphs("wiki blogcatalog dblp 1m"):
        block = torch.randn(graph.num_nodes, 128, device=runner.device)
        repeat_count = max(1, min(100, 10**7 // graph.num_arcs))
        matrix = baselines.to_torch_csr(graph)
        out = multiply_sparse(rows := graph.adjacency.compact(), block)
        own_job = repeat_job(partial(multiply_sparse, rows, block, out=out), repeat_count)
        peer_job = repeat_job(
            partial(torch.addmm, out, matrix, block, beta=0, out=out), repeat_count
        )
        case, work = f"sparse product, 128 columns, {name}", repeat_count * graph.num_arcs
        yield runner.compare_with_peers(case, own_job, {"torch CSR": peer_job}, work, "arcs")


def _fit_vectors(runner: BenchmarkRunner, cls: Any, graph: Graph) -> torch.Tensor:
    return cls(graph).fit(seed=0, **runner.fit_options).vectors.tensor


def measure_methods(runner: BenchmarkRunner) -> Iterator[Measurement]:
    for name, graph, labels in runner.load_graphs("wiki blogcatalog"):
        for cls, peer_factories in _PEERS_BY_METHOD.items():
            job = partial(_fit_vectors, runner, cls, graph)
            row = _measure_and_score(runner, f"{cls.__name__}, {name}", job, graph, labels)
            for peer_name, prepare in peer_factories.items():
                if peer_job := runner.run_or_skip(prepare, graph):
                    seconds, vectors = _time_best_run(runner, peer_job)
                    row.record_peer(peer_name, seconds, format_f1_scores(vectors, labels, graph))
            yield row


def measure_gcn(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """Two hundred epochs on Cora with a tenth of the labels, setup included."""
    if not (loaded := runner.run_or_skip(graphs.load_graph, "cora")):
        return
    graph, labels = loaded[0].to(runner.device), loaded[1]
    classes = np.unique([labels[name][0] for name in graph.names], return_inverse=True)[1]
    train_nodes, test_nodes = np.split(
        np.random.default_rng(0).permutation(len(classes)), [len(classes) // 10]
    )

    def build_model() -> nn.GCN:
        return nn.GCN(graph, {graph.names[row]: classes[row] for row in train_nodes})

    def predict_after_fit() -> list[int]:
        return list(build_model().fit(seed=0, **runner.fit_options).predict().values())

    def predict_after_loop() -> list[int]:
        model = build_model()
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        for _ in range(200):
            for batch in model.loader():
                optimizer.zero_grad()
                model.loss(batch).backward()
                optimizer.step()
        return list(model.predict().values())

    def format_accuracy(predicted: Any) -> str:
        is_correct = torch.as_tensor(predicted).cpu().numpy() == classes
        return f"accuracy {is_correct[test_nodes].mean():.3f}"

    train_tensors = (
        torch.from_numpy(array).to(runner.device) for array in (train_nodes, classes[train_nodes])
    )
    peer_job = runner.run_or_skip(baselines.prepare_pyg_gcn, graph, *train_tensors)
    for case, own_job in (
        ("GCN, cora", predict_after_fit),
        ("GCN in your own loop, cora", predict_after_loop),
    ):
        row, predicted = runner.measure_once(case, own_job, 200, "epochs")
        row.seconds = min(row.seconds, _time_best_run(runner, own_job)[0])
        row.quality = format_accuracy(predicted)
        if peer_job:
            seconds, predicted = _time_best_run(runner, peer_job)
            row.record_peer("PyG GCNConv", seconds, format_accuracy(predicted))
        yield row


def _compute_embedding(graph: Graph, effort: str) -> torch.Tensor:
    return graphemb.embed(graph, effort=effort, seed=0, device=graph.device).tensor


def _measure_embed_peers(runner: BenchmarkRunner, graph: Graph) -> Iterator[tuple[str, float, Any]]:
    """(name, seconds, vectors). gensim trains on ten walks of 80 nodes from each node."""
    if job := runner.run_or_skip(partial(peers.prepare_cleora, **_CLEORA_OPTIONS), graph, 128):
        yield "pycleora", *_time_best_run(runner, job)
    if (node_count := graph.num_nodes) > _MAX_GENSIM_NODES:
        runner.skip_reasons.add(f"gensim beside embed on more than {_MAX_GENSIM_NODES:,} nodes")
        return
    starts = torch.cat([torch.randperm(node_count) for _ in range(1 if runner.quick else 10)])
    walks = random_walk(graph, starts, 80)
    if result := runner.run_or_skip(peers.train_gensim_word2vec, walks, node_count, 128, False):
        yield "gensim", result[1], result[0]


def measure_embed(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """Yield a row per effort and peer. `embed` is timed with its setup, and a peer without."""
    for name, graph, labels in runner.load_graphs("wiki ppi pos lastfm blogcatalog"):
        results = [
            (peer, seconds, format_f1_scores(vectors, labels, graph))
            for peer, seconds, vectors in _measure_embed_peers(runner, graph)
        ]
        # Without labels there is no score to compare with the time of effort="best".
        for effort in ("fast",) if labels is None else ("fast", "best"):
            job = partial(_compute_embedding, graph, effort)
            row = _measure_and_score(runner, f"embed, {effort}, {name}", job, graph, labels)
            yield from [replace(row).record_peer(*result) for result in results] or [row]


def _measure_in_subprocess(
    runner: BenchmarkRunner, node_count: int, cases: list[str]
) -> Iterator[Measurement]:
    graph, labels = graphs.generate_power_law(node_count, 10 * node_count, mixing=0.6)
    with create_temporary_directory() as directory:
        graph.save(f"{directory}/g.graph")
        np.save(f"{directory}/labels.npy", labels)
        for case in cases:
            arguments = "-m", "benchmarks.worker", "planted", directory, case, runner.device
            row, stdout = run_python(f"{case}, {node_count:,} nodes in planted groups", *arguments)
            row.seconds, row.quality = json.loads(stdout)
            yield row


def measure_embed_at_scale(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """Measure `embed`, with the process's peak memory."""
    node_count = 3000 if runner.quick else 10**6
    fast, best, peer = _measure_in_subprocess(
        runner, node_count, ["embed, fast", "embed, best", "node2vec"]
    )
    yield from (row.record_peer("our node2vec", peer.seconds, peer.quality) for row in (fast, best))


def measure_methods_at_scale(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """Measure time and peak memory at two graph sizes, to show how the cost grows."""
    for node_count in (3000,) if runner.quick else (10**5, 10**6):
        yield from _measure_in_subprocess(
            runner, node_count, ["fastrp", "prone", "hope", "netmf", "grarep", "gcn", "lle"]
        )
