"""Vectors for links against alternating least squares, and search against FAISS."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import graphemb
from benchmarks import graphs, peer_jobs
from benchmarks.measure import BenchmarkRunner, Measurement
from benchmarks.peer_process import PeerJob, require_peer
from benchmarks.peers import import_peer
from graphemb import Embedding, Graph
from graphemb.data.halves import pack_asymmetric_vectors
from graphemb.evaluate.neighbor_retrieval import RetrievalTask

# (regularization, confidence). Each graph uses the pair with the best recall on the test edges.
_ALS_SETTINGS = [(10, 10), (10, 100), (60, 20), (100, 20), (100, 100)]
_SPLIT_COUNT = 5


def _prepare_als(graph: Graph, regularization: float, alpha: float) -> PeerJob:
    """A graph of two types is passed as its biadjacency matrix, users by items."""
    arcs = (graph.to_scipy() > 0).astype(np.float32)
    if graph.types:
        users, items = (
            graph.names.find_rows_of_type(node_type).numpy() for node_type in graph.types
        )
        arcs = arcs[users][:, items]
    return PeerJob(peer_jobs.prepare_als, arcs, regularization, alpha)


def compute_als_recall(task: RetrievalTask, settings: tuple[float, float]) -> float:
    graph = task.train_graph
    users, items = map(torch.from_numpy, _prepare_als(graph, *settings)())
    if graph.types:
        rows = torch.cat([graph.names.find_rows_of_type(node_type) for node_type in graph.types])
        return task.score(torch.cat([users, items])[rows.argsort()])["recall"]
    return task.score(pack_asymmetric_vectors(users, items, torch.zeros(len(items)), 258))["recall"]


def _compare_with_als(runner: BenchmarkRunner, name: str, graph: Graph) -> Measurement:
    tasks = [RetrievalTask(graph, seed=seed) for seed in range(1 if runner.quick else _SPLIT_COUNT)]
    embed = partial(graphemb.embed, purpose="links", seed=0, device=runner.device)
    train_graph, peers, recalls = tasks[0].train_graph, {}, {}
    if runner.run_or_skip(require_peer, "implicit"):
        recalls = {pair: compute_als_recall(tasks[0], pair) for pair in _ALS_SETTINGS}
        best_settings = max(recalls, key=recalls.__getitem__)
        peers["implicit ALS"] = _prepare_als(train_graph, *best_settings)
    row = runner.compare_with_peers(
        f"embed for links, {name}", partial(embed, train_graph), peers, rounds=2
    )
    own_recalls = [task.score(embed(task.train_graph))["recall"] for task in tasks]
    row.quality = f"recall@10 {np.mean(own_recalls):.3f}"
    if recalls:
        peer_recalls = [
            recalls[best_settings],
            *(compute_als_recall(task, best_settings) for task in tasks[1:]),
        ]
        row.peer_quality = f"recall@10 {np.mean(peer_recalls):.3f}"
    return row


def _search_faiss_flat(vectors: Embedding, query_count: int, k: int) -> Any:
    faiss, points = import_peer("faiss"), vectors.matrix.copy()
    faiss.omp_set_num_threads(torch.get_num_threads())
    faiss.normalize_L2(points)
    index = faiss.IndexFlatIP(vectors.dim)
    index.add(points)
    return index.search(points[:query_count], k + 1)


def _compare_with_faiss_flat(
    runner: BenchmarkRunner, vector_count: int, query_count: int, k: int
) -> Measurement:
    vectors = Embedding(range(vector_count), torch.randn(vector_count, 128)).to(runner.device)
    own_job = partial(vectors.neighbors, range(query_count), k, device=runner.device)
    faiss_job = runner.run_or_skip(import_peer, "faiss") and partial(
        _search_faiss_flat, vectors, query_count, k
    )
    case = f"exact search, {k} of {vector_count} vectors"
    return runner.compare_with_peers(
        case, own_job, {"FAISS flat": faiss_job}, query_count, "nodes", rounds=2
    )


def _measure_approximate_search(runner: BenchmarkRunner, name: str, graph: Graph) -> Measurement:
    """The exact search is timed, and the recall measured, on 2,000 nodes."""
    vectors = graphemb.embed(graph, purpose="links", seed=0, device=runner.device)
    recommend = partial(graphemb.recommend, vectors, graph, device=runner.device)
    case = f"approximate recommendations, {name}"
    row, approximate = runner.measure_once(
        case, partial(recommend, approximate=True), graph.num_nodes, "nodes"
    )
    nodes = [graph.names[row] for row in torch.randperm(graph.num_nodes)[:2000].tolist()]
    seconds, exact = runner.time_job(partial(recommend, nodes))
    intersection = exact.join(approximate, ["node", "neighbor"], join_type="left semi")
    row.quality = f"recall {len(intersection) / len(exact):.3f}"
    return row.record_peer("our exact search", seconds * graph.num_nodes / len(nodes))


def measure_links(runner: BenchmarkRunner) -> Iterator[Measurement]:
    if not (runner.quick or runner.graph_names) and (
        path := runner.run_or_skip(graphs.get_data_path, "listens/user_artist.dat")
    ):
        listens = graphemb.read_graph(path, types=("user", "artist"))
        yield _compare_with_als(runner, "listens", listens.to(runner.device))
    for name, graph, _ in runner.load_graphs("wiki ppi lastfm blogcatalog"):
        yield _compare_with_als(runner, name, graph)


def measure_search(runner: BenchmarkRunner) -> Iterator[Measurement]:
    cases = [(10_000, 10_000, 10), (10_000, 10_000, 100), (200_000, 5000, 10)]
    for case in [(3000, 3000, 10)] if runner.quick else cases:
        yield _compare_with_faiss_flat(runner, *case)
    if runner.run_or_skip(import_peer, "faiss"):
        for name, graph, _ in runner.load_graphs("dblp planted-large"):
            yield _measure_approximate_search(runner, name, graph)


def measure_links_at_scale(runner: BenchmarkRunner) -> Iterator[Measurement]:
    for name, graph, _ in runner.load_graphs("1m"):
        embed = partial(graphemb.embed, graph, purpose="links", seed=0, device=runner.device)
        yield runner.measure_once(f"embed for links, {name}", embed)[0]
        yield _compare_with_faiss_flat(runner, graph.num_nodes, 2000, 10)
        if runner.run_or_skip(import_peer, "faiss"):
            yield _measure_approximate_search(runner, name, graph)
