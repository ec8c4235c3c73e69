"""`Edges`: the edge list that every reader produces, and its conversion to a `Graph`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.arcs import EdgeList, estimate_merge_memory, merge_edges
from graphemb.data.graph import Graph
from graphemb.io.spelling import format_option

_FLOAT32 = np.finfo(np.float32)

# A NumPy array, or a tensor that is not on the CPU.
type EdgeArray = Any


def as_tensor(array: EdgeArray) -> Tensor:
    """Returns a tensor view of `array`; a copy if it is read-only or has negative strides."""
    if isinstance(array, Tensor):
        return array
    array = np.asarray(array)
    is_shareable = array.flags.writeable and min(array.strides) >= 0
    return torch.from_numpy(array if is_shareable else array.copy())


def as_edge_array(tensor: Tensor) -> EdgeArray:
    return tensor.numpy() if tensor.is_cpu else tensor


def validate_weights(
    weights: EdgeArray, get_location: Callable[[int], str], negative: str | None = None
) -> None:
    """Raises ValueError for a weight outside float32, or a negative one unless `negative="drop"`.

    `get_location` formats an entry's index for the message.
    """
    magnitudes = abs(weights) if negative == "drop" else weights
    in_range = (magnitudes >= float(_FLOAT32.tiny)) & (magnitudes <= float(_FLOAT32.max))
    if not (is_valid := in_range | (weights == 0)).all():
        index = int((~is_valid).nonzero()[0][0])
        if magnitudes[index] < 0:
            problem = f"is negative; leave out such edges with {format_option('negative', 'drop')}"
        else:
            problem = "is not finite or beyond float32; correct it"
        raise ValueError(
            f"{get_location(index)}: the weight {float(weights[index]):g} {problem}, "
            f"or ignore all weights with {format_option('weighted', False)}"
        )


@dataclass
class Edges:
    """A parsed edge list. Its arrays are all NumPy arrays, or all tensors on one GPU."""

    sources: EdgeArray
    targets: EdgeArray
    num_nodes: int
    weights: EdgeArray | None = None
    # As declared by the source; the `directed` argument overrides it.
    directed: bool = False
    names: Iterable[Any] | None = None
    features: Any = None
    # A symmetric matrix lists each edge twice by construction, so duplicates are not reported.
    is_matrix: bool = False
    # Messages for the summary that `read_graph` logs.
    warnings: list[str] = field(default_factory=list)
    # Whether parallel edges are intentional, and so counted by default.
    is_multigraph: bool = False
    # Whether a comment declares the graph directed, which only causes a warning.
    has_directed_comment: bool = False
    # The parsed graph object of a file, from which a collection takes labels and features.
    parsed: Any = None
    # The `excluded_pairs` of the source `Graph`.
    excluded_pairs: Graph | None = None

    def to_graph(
        self,
        directed: bool | None = None,
        weighted: bool | None = None,
        repeats: str | None = None,
        negative: str | None = None,
    ) -> Graph:
        """Builds the graph. The arguments are those of `read_graph`.

        Duplicate weights in one direction are summed, and an undirected edge gets the maximum of
        its two directions. With `repeats="count"`, each occurrence adds 1 to the weight.
        """
        node_count = checks.validate_integer(
            "the number of nodes", self.num_nodes, 1, checks.MAX_NODES
        )
        if directed is None and self.has_directed_comment:
            self.warnings.append(
                f"a comment says directed ({format_option('directed', True)} reads it so)"
            )
        directed = self.directed if directed is None else directed
        is_counted = repeats == "count" or (
            self.is_multigraph
            and self.weights is None
            and repeats is None
            and weighted is not False
        )
        if weighted and self.weights is None and not is_counted:
            raise ValueError(f"{format_option('weighted', True)}, but the edges have no weights")
        uses_weights = weighted is not False and not is_counted
        edges = self._select_edges(uses_weights, negative)
        input_count = len(edges.sources) if edges.mask is None else int(edges.mask.count_nonzero())
        _require_memory(edges, node_count, directed=directed, is_counted=is_counted)
        excluded = self._collect_excluded_pairs(edges)
        if is_counted:
            edges = _assign_unit_weights(edges, is_ordered=directed or self.is_matrix)
        arcs = merge_edges(edges, node_count, directed=directed)
        graph = Graph(*arcs, directed=directed, names=self.names, features=self.features)
        graph = graph.exclude_pairs(excluded)
        if not self.is_matrix and input_count > graph.num_edges:
            outcome = "repeats counted" if is_counted else "duplicates merged"
            self.warnings.append(f"{input_count - graph.num_edges:,} {outcome}")
        return graph

    def _select_edges(self, uses_weights: bool, negative: str | None) -> EdgeList:
        """Validates the weights, and masks the edges whose weight is not positive."""
        sources, targets = as_tensor(self.sources), as_tensor(self.targets)
        if self.weights is None or not (uses_weights or negative == "drop"):
            return EdgeList(sources, targets)
        weights = as_tensor(self.weights)
        weights = weights if weights.dtype == torch.float32 else weights.double()
        validate_weights(
            as_edge_array(weights), lambda index: f"edge {self._format_edge(index)}", negative
        )
        mask = None
        for is_dropped, reason in ((weights == 0, "weight 0"), (weights < 0, "negative weight")):
            if count := int(is_dropped.count_nonzero()):
                self.warnings.append(f"{count:,} edges of {reason} left out")
                mask = weights > 0
        return EdgeList(sources, targets, weights if uses_weights else None, mask)

    def _collect_excluded_pairs(self, edges: EdgeList) -> list[EdgeList]:
        pair_lists = []
        if edges.mask is not None:
            indices = (~edges.mask).nonzero()[:, 0]
            pair_lists.append(EdgeList(edges.sources[indices], edges.targets[indices]))
        if self.excluded_pairs is not None:
            pairs = self.excluded_pairs.to(edges.sources.device)
            pair_lists.append(EdgeList(pairs.compute_sources(), pairs.targets))
        return pair_lists

    def to_host(self) -> Edges:
        """Returns these edges with NumPy arrays."""
        if not isinstance(self.sources, Tensor):
            return self
        tensors = {key: getattr(self, key) for key in ("sources", "targets", "weights")}
        return replace(self, **{k: t.cpu().numpy() for k, t in tensors.items() if t is not None})

    def get_weights_or_ones(self) -> EdgeArray:
        if self.weights is not None:
            return self.weights
        return as_edge_array(torch.ones_like(as_tensor(self.sources), dtype=torch.float64))

    def add_reverse_arcs(self, is_undirected: np.ndarray) -> None:
        """Marks a mixed list as directed, and adds the reverse of each `is_undirected` edge."""
        self.directed = not is_undirected.all()
        if self.directed and is_undirected.any():
            index = np.flatnonzero(is_undirected & (self.sources != self.targets))
            endpoints = self.sources, self.targets
            self.sources = np.concatenate([endpoints[0], endpoints[1][index]])
            self.targets = np.concatenate([endpoints[1], endpoints[0][index]])
            if self.weights is not None:
                self.weights = np.concatenate([self.weights, self.weights[index]])

    def to_symmetric_arcs(self) -> Edges:
        """Returns both arcs of each edge, treating the edges as undirected."""
        graph = self.to_graph(directed=False)
        matrix = graph.to_scipy().tocoo()
        weights = matrix.data if graph.weighted else None
        return Edges(matrix.row, matrix.col, self.num_nodes, weights, directed=True)

    def _format_edge(self, index: int) -> str:
        names: Any = range(self.num_nodes) if self.names is None else list(self.names)
        return f"{names[int(self.sources[index])]} -> {names[int(self.targets[index])]}"


def _require_memory(edges: EdgeList, node_count: int, *, directed: bool, is_counted: bool) -> None:
    edge_count, device = len(edges.sources), edges.sources.device
    is_weighted = is_counted or edges.weights is not None
    required_bytes = estimate_merge_memory(
        node_count, edge_count, device, directed=directed, is_weighted=is_weighted
    )
    if is_counted:  # float64 ones, and the ordered endpoints of undirected edges
        required_bytes += (8 if directed else 8 + 2 * edges.sources.element_size()) * edge_count
    if edges.mask is not None:  # the selected edges, and the search for excluded pairs
        required_bytes += 16 * edge_count
    has_gaps = node_count > 2 * edge_count
    hint = "number them without gaps" if has_gaps else "use fewer edges or more memory"
    checks.require_memory(
        required_bytes, device, f"{node_count:,} nodes and {edge_count:,} edges", hint
    )


def _assign_unit_weights(edges: EdgeList, *, is_ordered: bool) -> EdgeList:
    """Gives each edge weight 1. Unless `is_ordered`, (u, v) and (v, u) become repeats."""
    sources, targets = edges.sources, edges.targets
    if not is_ordered:
        sources, targets = sources.minimum(targets), sources.maximum(targets)
    return EdgeList(sources, targets, torch.ones_like(sources, dtype=torch.float64), edges.mask)
