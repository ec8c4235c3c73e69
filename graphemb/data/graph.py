"""`Graph`: the immutable CSR graph that every method takes."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from graphemb import checks
from graphemb.data import features as feature_matrix
from graphemb.data.arcs import Arcs, EdgeList, find_missing_arcs, validate_csr
from graphemb.data.knn import build_knn_arcs
from graphemb.data.names import Names
from graphemb.data.union import compute_row_map, map_arcs, overlay_arcs, overlay_features, sum_arcs
from graphemb.linalg.rows import SparseRows, expand_ranges
from graphemb.ops import sampling as kernels
from graphemb.ops.device import resolve_device
from graphemb.storage import archive
from graphemb.storage.files import PathLike


class Graph:
    """An immutable graph in compressed sparse row (CSR) form.

    Create one with `read_graph` or `as_graph`. An undirected edge is stored as two arcs, and a
    self-loop as one. The constructor's arguments are the attributes.

    Attributes:
        offsets: int64, [num_nodes + 1]. Node v's arcs are offsets[v] .. offsets[v + 1].
        targets: int32, [num_arcs], ascending for each node.
        weights: positive float32, [num_arcs], or None.
        directed: if False, every arc has its reverse, with the same weight.
        names: the node names, in row order; by default "0", "1", ...
        features: float32, [num_nodes, k], or None. A coalesced COO tensor for sparse input.
        excluded_pairs: an unweighted `Graph` on the same rows, or None. It holds the input pairs
            that are not edges: those of weight 0, or negative with `negative="drop"`. They are
            never recommended.

    Raises:
        TypeError: if `offsets` or `targets` has another dtype.
        ValueError: if an index is out of range, a weight is not positive and finite, or a length
            does not match.

    >>> graph = graphemb.as_graph([[0, 1], [1, 2]])
    >>> graph.num_nodes, graph.num_edges, graph.degrees.tolist()
    (3, 2, [1, 2, 1])
    """

    offsets: Tensor
    targets: Tensor
    weights: Tensor | None
    features: Tensor | None
    directed: bool
    excluded_pairs: Graph | None = None

    def __init__(
        self,
        offsets: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
        *,
        directed: bool,
        names: Iterable[Any] | None = None,
        features: Any = None,
        excluded_pairs: Graph | None = None,
    ) -> None:
        node_count = validate_csr(offsets, targets)
        if weights is not None:
            weights = weights.detach().to(targets.device, torch.float32).contiguous()
            if weights.shape != targets.shape or not ((weights > 0) & (weights < np.inf)).all():
                raise ValueError(
                    "weights must be positive and finite, one for each arc: "
                    f"expected shape [{len(targets)}], got {list(weights.shape)}"
                )
        if features is not None:
            features = feature_matrix.as_features(features, targets.device)
            if len(features) != node_count:
                raise ValueError(
                    f"features must be a finite matrix with {node_count} rows, got {len(features)}"
                )
        if excluded_pairs is not None:
            if excluded_pairs.num_nodes != node_count:
                raise ValueError(
                    f"excluded_pairs must have {node_count} nodes, got {excluded_pairs.num_nodes}"
                )
            vars(self)["excluded_pairs"] = excluded_pairs.to(targets.device)
        vars(self).update(
            offsets=offsets.contiguous(),
            targets=targets.contiguous(),
            weights=weights,
            features=features,
            directed=bool(directed),
        )
        if names is not None:
            vars(self)["names"] = Names.from_values(names)
            if len(self.names) != node_count:
                raise ValueError(f"there are {len(self.names)} names for {node_count} nodes")

    @classmethod
    def from_csr(cls, matrix: Any, *, directed: bool, **attributes: Any) -> Graph:
        """Copies a canonical SciPy CSR `matrix`, symmetric unless `directed`.

        A bool matrix gives an unweighted graph.
        """
        return cls(*Arcs.from_scipy(matrix), directed=directed, **attributes)

    @classmethod
    def from_points(cls, x: Any, k: int, *, directed: bool = False, cosine: bool = False) -> Graph:
        """Builds the exact k-nearest-neighbor graph of `x`, on its device. Ties are arbitrary.

        Args:
            x: [num_nodes, d]. It also becomes the features.
            k: the number of neighbors of each point, excluding itself.
            directed: if False, two points are adjacent when either is a neighbor of the other.
            cosine: rank by cosine similarity instead of Euclidean distance.

        Raises:
            ValueError: if `x` is not a finite matrix, or `k` is not in 1 .. num_nodes - 1.

        >>> Graph.from_points([[0.0], [1.0], [3.0]], k=1, directed=True).targets.tolist()
        [1, 0, 1]
        """
        arcs, features = build_knn_arcs(x, k, directed=directed, cosine=cosine)
        return cls(*arcs, directed=directed, features=features)

    @classmethod
    def union(cls, graphs: Iterable[Graph], repeats: str = "sum") -> Graph:
        """Merges `graphs` by node name, on the device of the first, whose rows keep their order.

        Args:
            graphs: one or more `Graph` objects.
            repeats: for an edge in several graphs, "sum" adds the weights and "last" keeps the
                last.

        Returns:
            A graph that is directed, or weighted, if any input is. A node has its last nonzero
                feature row.

        Raises:
            ValueError: if feature widths differ, or only some graphs have node types.

        >>> wrote = [graphemb.as_graph(nx.Graph([(name, "p1")])) for name in ("ann", "bo")]
        >>> Graph.union(wrote).names
        Names(['ann', 'p1', 'bo'])
        """
        parts = list(graphs)
        if not parts or not all(isinstance(part, Graph) for part in parts):
            raise TypeError(
                "graphs must be one or more Graph objects, as from read_graph or as_graph, got "
                f"{[type(part).__name__ for part in parts[:3]]}"
            )
        if repeats not in ("sum", "last"):
            raise ValueError(f'repeats must be "sum" or "last", got {repeats!r}')
        parts = [part.to(parts[0].device) for part in parts]
        names = Names.union([part.names for part in parts])
        rows = [compute_row_map(names, part.names, part.device) for part in parts]
        combine_arcs = sum_arcs if repeats == "sum" else overlay_arcs
        graph = cls(
            *combine_arcs([part._csr_arrays for part in parts], rows, len(names)),
            directed=any(part.directed for part in parts),
            names=names,
            features=overlay_features([part.features for part in parts], rows, len(names)),
        )
        return graph.exclude_pairs(
            map_arcs([part.excluded_pairs._csr_arrays], [row_map])
            for part, row_map in zip(parts, rows, strict=True)
            if part.excluded_pairs is not None
        )

    def exclude_pairs(self, pair_lists: Iterable[EdgeList]) -> Graph:
        """Returns this graph with the non-edges among `pair_lists` as its `excluded_pairs`."""
        if not (pair_lists := list(pair_lists)):
            return self
        arcs = find_missing_arcs(self._csr_arrays, pair_lists, directed=self.directed)
        graph = copy.copy(self)
        has_pairs = len(arcs.targets) > 0
        vars(graph)["excluded_pairs"] = Graph(*arcs, directed=self.directed) if has_pairs else None
        return graph

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"cannot set {name}: a Graph is immutable")

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_tables"}

    def __repr__(self) -> str:
        return f"Graph({self.describe()})"

    def describe(self) -> str:
        """Returns a one-line summary: node and edge counts, direction and weighting."""
        kind = "directed" if self.directed else "undirected"
        weighted = "unweighted" if self.weights is None else "weighted"
        counts = (f"{len(self.names.find_rows_of_type(type))} {type}" for type in self.types)
        by_type = f" ({', '.join(counts)})" if self.types else ""
        return f"{self.num_nodes} nodes{by_type}, {self.num_edges} edges, {kind}, {weighted}"

    @cached_property
    def names(self) -> Names:
        return Names.from_range(self.num_nodes)

    @property
    def types(self) -> tuple[str, ...]:
        """The node type names; empty for an untyped graph."""
        return self.names.types if "names" in vars(self) else ()

    @property
    def node_types(self) -> Tensor | None:
        """int32, [num_nodes]: each node's index in `types`. None for an untyped graph."""
        type_ids = self.names.type_ids if self.types else None
        return None if type_ids is None else type_ids.to(self.device)

    @property
    def num_nodes(self) -> int:
        return len(self.offsets) - 1

    @property
    def num_arcs(self) -> int:
        return len(self.targets)

    @cached_property
    def num_edges(self) -> int:
        """The number of edges. An undirected edge counts once."""
        if self.directed:
            return self.num_arcs
        return (self.num_arcs + self._csr_arrays.count_self_loops()) // 2

    @property
    def _csr_arrays(self) -> Arcs:
        return Arcs(self.offsets, self.targets, self.weights)

    @property
    def weighted(self) -> bool:
        return self.weights is not None

    @property
    def device(self) -> torch.device:
        return self.offsets.device

    @property
    def degrees(self) -> Tensor:
        """int64, [num_nodes]: the out-degrees."""
        return self.offsets.diff()

    @property
    def non_isolated_mask(self) -> Tensor:
        """bool, [num_nodes]: whether a node has an incoming or outgoing arc."""
        mask = self.degrees > 0
        if self.directed and not mask.all():
            mask[self.targets] = True
        return mask

    @property
    def strengths(self) -> Tensor:
        """float64, [num_nodes]: the weighted out-degrees."""
        strength = self.get_sampling_tables().strength
        return self.degrees.double() if strength is None else strength

    @property
    def arc_weights(self) -> Tensor:
        """`weights`, or ones for an unweighted graph."""
        if self.weights is not None:
            return self.weights
        return torch.ones((), device=self.device).expand(self.num_arcs)

    @property
    def rms_weight(self) -> float:
        """The root mean square of `weights`; 1 for an unweighted graph."""
        if self.weights is None or self.num_arcs == 0:
            return 1.0
        return float(self.weights.double().square().mean().sqrt())

    @property
    def adjacency(self) -> SparseRows:
        """The weighted adjacency matrix, as a view of this graph's arrays. Columns are int32."""
        return SparseRows(self.offsets, self.targets, self.arc_weights)

    def select_rows(self, nodes: Tensor) -> SparseRows:
        """Returns a copy of the rows `nodes` of `adjacency`, with int64 columns."""
        arcs, offsets = expand_ranges(self.offsets[nodes], self.offsets[nodes + 1])
        return SparseRows(offsets, self.targets[arcs].long(), self.arc_weights[arcs])

    def compute_sources(self) -> Tensor:
        """Returns the source node of each arc: int32, [num_arcs], aligned with `targets`."""
        return self._csr_arrays.compute_sources()

    def contains_pairs(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Returns a mask of the pairs (sources[i], targets[i]) that are arcs."""
        return self._csr_arrays.contains_pairs(sources, targets)

    def get_sampling_tables(self, neighbor_sets: bool = False) -> kernels.GraphTables:
        """Returns the cached sampling tables, optionally with hash sets of neighbors."""
        tables = vars(self).get("_tables")
        if tables is None:
            arrays = self.offsets, self.targets, self.weights
            tables = kernels.GraphTables(*arrays, None, None, None, self.directed)
            tables = kernels.add_alias_tables(tables) if self.weighted else tables
        if neighbor_sets and tables.buckets is None:
            required_bytes = 8 * self.num_arcs + 32 * self.num_nodes
            checks.require_memory(required_bytes, self.device, "the neighbor sets", "use q=1")
            tables = kernels.add_neighbor_sets(tables)
        vars(self)["_tables"] = tables
        return tables

    def to(self, device: str | torch.device) -> Graph:
        """Returns this graph on `device`, without a copy if it is already there."""
        device = resolve_device(device)
        if device == self.device:
            return self
        tensors = {
            key: value for key, value in vars(self).items() if isinstance(value, Tensor | Graph)
        }
        required_bytes = sum(tensor.nbytes for tensor in self._get_arrays().values())
        checks.require_memory(required_bytes, device, "the graph", "use another device")
        moved = copy.copy(self)
        vars(moved).update({key: tensor.to(device) for key, tensor in tensors.items()})
        return moved

    def replace(self, **attributes: Any) -> Graph:
        """Returns the same arcs with other `names`, `features`, `weights` or `excluded_pairs`."""
        keys = "weights", "names", "features", "excluded_pairs"
        current = {key: vars(self).get(key) for key in keys}
        return Graph(self.offsets, self.targets, directed=self.directed, **(current | attributes))

    def to_scipy(self) -> sp.csr_array:
        """Returns a copy of the weighted adjacency matrix, [num_nodes, num_nodes]."""
        offsets = self.offsets.int() if self.num_arcs < 2**31 else self.offsets
        arrays = (tensor.cpu().numpy() for tensor in (self.arc_weights, self.targets, offsets))
        return sp.csr_array(tuple(arrays), shape=(self.num_nodes,) * 2).copy()

    def to_edge_index(self) -> Tensor:
        """Returns the arcs as int64, [2, num_arcs], in the order of `weights`."""
        return torch.stack([self.adjacency.compute_row_indices(), self.targets.long()])

    def to_networkx(self) -> Any:
        """Returns a NetworkX `Graph` or `DiGraph` whose nodes are `names`."""
        import networkx as nx

        graph = nx.DiGraph() if self.directed else nx.Graph()
        names = list(self.names)
        graph.add_nodes_from(names)
        endpoints = [map(names.__getitem__, rows) for rows in self.to_edge_index().tolist()]
        if self.weights is None:
            graph.add_edges_from(zip(*endpoints, strict=True))
        else:
            graph.add_weighted_edges_from(zip(*endpoints, self.weights.tolist(), strict=True))
        return graph

    def to_sparse_tensor(self) -> Any:
        """Returns a `torch_sparse.SparseTensor` with sources as rows. Needs the `pyg` extra."""
        return checks.import_optional_module("torch_sparse").SparseTensor(
            rowptr=self.offsets.clone(),
            col=self.targets.long(),
            value=None if self.weights is None else self.weights.clone(),
            sparse_sizes=(self.num_nodes,) * 2,
            is_sorted=True,
        )

    def _get_arrays(self) -> dict[str, Tensor]:
        arrays = {"offsets": self.offsets, "targets": self.targets}
        arrays |= {} if self.weights is None else {"weights": self.weights}
        if self.excluded_pairs is not None:
            arrays |= archive.add_prefix("excluded_pairs", self.excluded_pairs._get_arrays())
        return arrays | feature_matrix.to_tensors(self.features)

    def to_tensors(self) -> dict[str, Tensor]:
        """Returns the tensors that files store."""
        tensors = self._get_arrays() | {"directed": torch.tensor(self.directed)}
        return tensors | archive.add_prefix("names", self.names.to_tensors())

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Graph:
        directed, pairs = bool(tensors["directed"]), None
        if arrays := archive.select_prefix("excluded_pairs", tensors):
            pairs = Graph(arrays["offsets"], arrays["targets"], directed=directed)
        return cls(
            tensors["offsets"],
            tensors["targets"],
            tensors.get("weights"),
            directed=directed,
            excluded_pairs=pairs,
            names=Names.from_tensors(archive.select_prefix("names", tensors)),
            features=feature_matrix.from_tensors(tensors),
        )

    def save(self, path: PathLike) -> None:
        """Writes a binary file that `read_graph` opens without parsing. Name it `*.graph`."""
        archive.write(path, "graph", {"num_edges": self.num_edges}, self.to_tensors())

    @classmethod
    def load(cls, path: PathLike) -> Graph:
        """Reads a file that `save` wrote. Raises ValueError if it is damaged."""
        header, tensors = archive.read(path, "graph")
        with archive.report_damage(path, "graph"):
            graph = cls.from_tensors(tensors)
        vars(graph)["num_edges"] = header["num_edges"]
        return graph
