"""Comparison of several methods on one graph, by score, time and memory."""

import ctypes
import gc
import logging
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psutil
import pyarrow as pa
import torch

from graphemb import checks
from graphemb.data.graph import Graph
from graphemb.evaluate.methods import AUTO, fit_method, resolve_method
from graphemb.evaluate.neighbor_retrieval import RetrievalTask
from graphemb.evaluate.nodes import NodeClassificationTask
from graphemb.io import as_graph, select_vectors
from graphemb.ops.device import resolve_device

logger = logging.getLogger("graphemb")

DEFAULT_METHODS = ("auto", "prone", "node2vec", "line")


@contextmanager
def _track_peak_memory(device: torch.device) -> Iterator[list[int]]:
    """Yield a list whose maximum, after the block, is its peak memory increase in bytes."""
    gc.collect()
    byte_counts = [0]
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        initial_bytes = torch.cuda.memory_allocated(device)
        yield byte_counts
        torch.cuda.synchronize(device)
        byte_counts.append(torch.cuda.max_memory_allocated(device) - initial_bytes)
        return
    # Release the heap that glibc retains, or its reuse would hide this method's allocations.
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    process, finished = psutil.Process(), threading.Event()
    initial_bytes = process.memory_info().rss

    def poll_memory() -> None:
        while not finished.wait(0.005):
            byte_counts[0] = max(byte_counts[0], process.memory_info().rss - initial_bytes)

    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        yield byte_counts
    finally:
        finished.set()
    byte_counts.append(process.memory_info().rss - initial_bytes)


def _fit_with_shared_settings(
    method: Any, graph: Graph, purpose: str, labels: Any, dim: int, seed: int | None
) -> Any:
    """Fit `method` on the graph's device, with `dim` and `labels` if it takes them."""
    accepted = ("dim",) if method is AUTO else getattr(method, "declared", ())
    settings = {
        key: value
        for key, value in {"dim": dim, "labels": labels}.items()
        if key in accepted and value is not None
    }
    options = {"seed": seed, "device": graph.device, "progress": False}
    return fit_method(method, graph, options, settings, purpose)


def _name_methods(methods: Any) -> Mapping[str, Any]:
    if isinstance(methods, Mapping):
        return methods
    method_list = [methods] if isinstance(methods, str) else list(methods)
    names = [
        method if isinstance(method, str) else getattr(method, "__name__", repr(method))
        for method in method_list
    ]
    if len(set(names)) < len(names):
        raise ValueError(
            f"two methods have the same name in {names}; give a mapping from name to method"
        )
    return dict(zip(names, method_list, strict=True))


def _score_method(
    method: Any,
    graph: Graph,
    retrieval_task: RetrievalTask,
    classification_task: NodeClassificationTask | None,
    dim: int,
    seed: int | None,
) -> dict[str, float]:
    labels = classification_task and classification_task.sample_training_labels(seed)
    with _track_peak_memory(graph.device) as byte_counts:
        start = time.perf_counter()
        vectors = _fit_with_shared_settings(
            method, retrieval_task.train_graph, "links", labels, dim, seed
        )
        matrix = select_vectors(vectors, graph.names)
        float(matrix[0, 0])  # Synchronizes with the GPU.
        seconds = time.perf_counter() - start
    row = retrieval_task.score(vectors) | {
        "seconds": seconds,
        "memory_mb": max(*byte_counts, matrix.nbytes) / 1e6,
    }
    if classification_task:
        del vectors, matrix  # Frees their memory for the second run.
        vectors = _fit_with_shared_settings(method, graph, "classify", labels, dim, seed)
        result = classification_task.score(vectors, seed)
        row |= {key: result[key] for key in ("micro_f1", "macro_f1")}
    return row


def compare(
    graph: Any,
    methods: Sequence[Any] | Mapping[str, Any] = DEFAULT_METHODS,
    labels: Any = None,
    *,
    dim: int = 128,
    k: int = 10,
    seed: int | None = 0,
    device: str | torch.device = "auto",
) -> pa.Table:
    """Score several methods on the same held-out edges, and measure their time and memory.

    Each method is run for retrieval. With `labels`, it runs again on the whole graph for node
    classification. The GCN trains on the half of the labels that the classifier trains on.

    Args:
        graph: a `Graph`, a path, or anything that `as_graph` takes.
        methods: names, including "auto"; classes; functions from a graph to vectors; or a mapping
            from row names to any of those.
        labels: node labels, as for `evaluate.node_classification`.
        dim: the embedding dimension of the methods that are given by name or class.
        k: the cutoff of `recall` and `ndcg`.
        seed: for the splits and the methods.
        device: where the methods and the scoring run.

    Returns:
        An Arrow table with a row for each method and each retrieval baseline. Its columns are
        `method`; `micro_f1` and `macro_f1`, with labels; `recall`, `ndcg`, `mrr`, `seconds` and
        `memory_mb`, from the retrieval run; and `error`, the message of a method's exception.

    Raises:
        ValueError: if a name in `methods` is unknown or repeated.

    >>> compare(nx.karate_club_graph(), ["auto", "lap"], dim=8)["method"].to_pylist()
    ['auto', 'lap', 'popularity', 'shared_neighbors']
    """
    dim, device = checks.validate_integer("dim", dim, 1, checks.MAX_DIM), resolve_device(device)
    resolved_methods = {
        name: resolve_method(method) for name, method in _name_methods(methods).items()
    }
    graph = as_graph(graph).to(device)
    classification_task = None if labels is None else NodeClassificationTask(graph.names, labels)
    retrieval_task = RetrievalTask(graph, k, seed=seed)
    rows: list[dict[str, Any]] = []
    for name, method in resolved_methods.items():
        logger.info("running %s", name)
        try:
            scores = _score_method(method, graph, retrieval_task, classification_task, dim, seed)
            rows.append({"method": name, **scores})
        except Exception as error:
            logger.debug("%s failed", name, exc_info=True)
            rows.append({"method": name, "error": str(error) or type(error).__name__})
    rows += [
        {"method": name, **scores} for name, scores in retrieval_task.score_baselines().items()
    ]
    score_columns = ["micro_f1", "macro_f1"] if classification_task else []
    score_columns += ["recall", "ndcg", "mrr", "seconds", "memory_mb"]
    columns = {
        "method": pa.string(),
        **dict.fromkeys(score_columns, pa.float64()),
        "error": pa.string(),
    }
    return pa.Table.from_pylist(
        rows, pa.schema(columns, {"protocol": retrieval_task.protocol, "k": str(k)})
    )
