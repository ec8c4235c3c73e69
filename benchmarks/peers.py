"""The libraries that graphemb is measured against, each with its best settings."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import peer_jobs
from benchmarks.graphs import UnavailableError
from benchmarks.peer_process import PeerJob, require_peer
from graphemb import Graph, checks


def import_peer(module: str) -> Any:
    """Import a peer that runs in this process."""
    try:
        return checks.import_optional_module(module)
    except ImportError as error:
        raise UnavailableError(str(error)) from None


def prepare_torch_cluster_walks(
    graph: Graph, length: int, p: float, q: float
) -> Callable[[Tensor], Any]:
    """Call torch-cluster's kernel directly, since its wrapper sorts the edges in every call."""
    import_peer("torch_cluster")
    if graph.weighted:
        raise UnavailableError("torch-cluster has no weighted walks")
    arrays = graph.offsets, graph.targets.long()
    return lambda starts: torch.ops.torch_cluster.random_walk(*arrays, starts, length - 1, p, q)[0]


def prepare_fastnode2vec_walks(
    graph: Graph, starts: Tensor, length: int, p: float, q: float
) -> PeerJob:
    if graph.device.type != "cpu":
        raise UnavailableError("fastnode2vec runs only on the CPU")
    arguments = graph.to_scipy(), graph.weighted, starts.numpy(), length, p, q
    return PeerJob(peer_jobs.prepare_fastnode2vec, *arguments)


def train_gensim_word2vec(
    walks: Tensor, node_count: int, dim: int, hs: bool
) -> tuple[np.ndarray, float]:
    """Return the vectors in row order, and the seconds of training from a corpus file."""
    require_peer("gensim")
    job = PeerJob(peer_jobs.prepare_word2vec, walks.cpu().numpy(), node_count, dim, hs)
    seconds, vectors = job.measure()
    return vectors, seconds


def prepare_cleora(graph: Graph, dim: int, netmf: bool = False, **options: Any) -> PeerJob:
    """pycleora's `embed` or NetMF. The construction of its sparse matrix is not timed."""
    require_peer("pycleora")
    arcs = graph.to_edge_index().cpu().numpy()
    edges = arcs.T[(arcs[0] <= arcs[1]) | graph.directed]
    return PeerJob(peer_jobs.prepare_cleora, edges, graph.num_nodes, dim, netmf, options)
