"""First- and second-order random walks."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from graphemb import checks, seeds
from graphemb.data.graph import Graph
from graphemb.io import as_graph
from graphemb.ops import sampling as kernels

_device_copies: WeakKeyDictionary[Graph, dict[torch.device, Graph]] = WeakKeyDictionary()


def random_walk(
    graph: Any, start: Any, length: int, p: float = 1.0, q: float = 1.0, seed: int | None = None
) -> Tensor:
    """Sample exact node2vec walks (Grover and Leskovec, 2016).

    After the step t -> v, a walk moves to x with probability proportional to W[v, x] times 1/p if
    x is t, 1 if there is an arc t -> x, and 1/q otherwise. A seed gives the same walks on every
    device.

    Args:
        graph: a `Graph`, a path, or anything that `as_graph` takes.
        start: [count] node indices.
        length: the number of nodes in a walk, including the start.
        p: the return parameter. Lower values backtrack more often.
        q: the in-out parameter. Lower values move outward; higher values stay local.
        seed: None draws one from torch's generator.

    Returns:
        [count, length], with the dtype and device of `start`; -1 after a dead end.

    Raises:
        ValueError: if `start` is not a vector of node indices, or `p` or `q` is not positive.
        MemoryError: if the walks do not fit on the device.

    >>> random_walk(graphemb.as_graph([[0], [1]], directed=True), [0, 1], length=3)
    tensor([[ 0,  1, -1],
            [ 1, -1, -1]])
    """
    graph = as_graph(graph)
    length = checks.validate_integer("length", length, 1, 2**31 - 1)
    p, q = checks.validate_positive("p", p), checks.validate_positive("q", q)
    starts = checks.validate_row_indices("start", start, graph.num_nodes)
    if starts.ndim != 1:
        raise ValueError(f"start must be a vector, got shape {list(starts.shape)}")
    device = starts.device if isinstance(start, Tensor) else graph.device
    # The walks are drawn on a GPU if either argument is on one.
    if graph.device.type == "cpu" and device.type != "cpu":
        copies = _device_copies.setdefault(graph, {})
        if device not in copies:
            copies[device] = graph.to(device)
        graph = copies[device]
    byte_count = len(starts) * length * starts.itemsize
    checks.require_memory(
        byte_count, graph.device, "the walks", "lower length or walk from fewer nodes at once"
    )
    walks = draw_walks(graph, starts.to(graph.device), length, p, q, seeds.resolve_seed(seed))
    return walks.to(device)


def draw_walks(graph: Graph, starts: Tensor, length: int, p: float, q: float, seed: int) -> Tensor:
    """Run `random_walk` without validating its arguments, which would synchronize a GPU."""
    return kernels.draw_random_walks(
        graph.get_sampling_tables(neighbor_sets=q != 1), starts, length, p, q, seed
    )
