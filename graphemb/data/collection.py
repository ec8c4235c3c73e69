"""A collection of graphs, stored as one block-diagonal graph."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.categories import Categories
from graphemb.data.graph import Graph
from graphemb.data.names import Names
from graphemb.linalg.rows import expand_ranges
from graphemb.storage import archive

# For "node_labels", "edge_labels" and "node_attributes": the attributes that they were taken from,
# in order, each with its number of values for one node or edge.
type AttributeKeys = dict[str, dict[str, int]]


def split_by_key(values: Categories | Tensor, widths: dict[str, int]) -> dict[str, Any]:
    """Splits labels, or feature columns, by the source attributes in `widths`."""
    if isinstance(values, Categories):
        return values.columns or (dict.fromkeys(widths, values) if len(widths) == 1 else {})
    if not widths or sum(widths.values()) != values.shape[1]:
        return {}
    return dict(zip(widths, values.split(list(widths.values()), 1), strict=True))


class MemberGraph(Graph):
    """One graph of a collection. Its node and edge labels are preserved by `as_graphs`."""

    node_labels: Categories | None = None
    edge_labels: Categories | None = None
    attribute_keys: AttributeKeys

    def to_networkx(self) -> Any:
        """Returns a NetworkX graph with labels as the attribute `label` and features as `x`."""
        graph = super().to_networkx()
        nodes = [graph.nodes[name] for name in self.names]
        edges = [
            graph.adj[self.names[u]][self.names[v]] for u, v in self.to_edge_index().T.tolist()
        ]
        features = None if self.features is None else self.features.to_dense()
        for attribute_dicts, key, values in (
            (nodes, "label", self.node_labels),
            (nodes, "x", features),
            (edges, "label", self.edge_labels),
        ):
            if values is not None:
                for attributes, value in zip(attribute_dicts, values.tolist(), strict=True):
                    attributes[key] = value
        return graph


def get_layout(graph: Graph) -> tuple[Any, ...]:
    """Returns a key that is equal for graphs that can be concatenated without conversion."""
    features = graph.features
    labels = (getattr(graph, kind, None) for kind in ("node_labels", "edge_labels"))
    return (
        graph.device,
        graph.directed,
        graph.weighted,
        repr(getattr(graph, "attribute_keys", None)),
        None if features is None else (features.layout, features.shape[1]),
        *(None if values is None else id(values.texts) for values in labels),
    )


class GraphCollection(Sequence[Graph]):
    """A sequence of graphs, stored as one block-diagonal graph.

    Create one with `read_graphs` or `as_graphs`. An integer index returns a `Graph`; a slice or a
    list of integers returns a `GraphCollection`. The constructor's arguments are the attributes.

    Attributes:
        union: the block-diagonal graph.
        offsets: int64, [len + 1]. Graph g has rows offsets[g] .. offsets[g + 1] of `union`.
        names: the graph names; by default "0", "1", ...
        labels: one label for each graph, or None.
        node_labels, edge_labels: `Categories` for the nodes and the arcs of `union`, or None.
        attribute_keys: the names of the attributes that labels and node attributes came from.

    Raises:
        ValueError: if there are no graphs, `offsets` does not ascend from 0 to `union.num_nodes`,
            or names or labels have the wrong length.

    >>> graphs = graphemb.as_graphs([nx.path_graph(3), nx.cycle_graph(4)], labels=[0, 1])
    >>> len(graphs), graphs[1].num_edges, graphs.sizes.tolist()
    (2, 4, [3, 4])
    """

    def __init__(
        self,
        union: Graph,
        offsets: Tensor,
        names: Iterable[Any] | None = None,
        labels: Iterable[Any] | None = None,
        node_labels: Categories | None = None,
        edge_labels: Categories | None = None,
        attribute_keys: AttributeKeys | None = None,
    ) -> None:
        self.attribute_keys = attribute_keys or {}
        self.union = union
        self.offsets = offsets.to(union.device, torch.int64)
        self.names = Names.from_range(len(self)) if names is None else Names.from_values(names)
        self.labels = None if labels is None else list(labels)
        self.node_labels = None if node_labels is None else node_labels.to(union.device)
        self.edge_labels = None if edge_labels is None else edge_labels.to(union.device)
        for values, kind, count, item_name in (
            (self.names, "names", len(self), "graphs"),
            (self.labels, "labels", len(self), "graphs"),
            (node_labels, "node labels", union.num_nodes, "nodes"),
            (edge_labels, "edge labels", union.num_arcs, "arcs"),
        ):
            if values is not None and len(values) != count:
                raise ValueError(f"there are {len(values)} {kind} for {count} {item_name}")
        if len(self) == 0:
            raise ValueError("there are no graphs")
        if union.device.type != "meta" and (
            offsets[0] != 0 or offsets[-1] != union.num_nodes or (self.sizes < 0).any()
        ):
            raise ValueError(
                f"offsets must ascend from 0 to the number of nodes, {union.num_nodes}"
            )

    @classmethod
    def concatenate(cls, graphs: Sequence[Graph], **metadata: Any) -> GraphCollection:
        """Concatenates graphs with equal `get_layout` on their device.

        `metadata` holds the constructor's `names` and `labels`.
        """
        first = graphs[0]
        node_counts, arc_counts = torch.tensor(
            [[0, *(g.num_nodes for g in graphs)], [0, *(g.num_arcs for g in graphs)]],
            device=first.device,
        )
        node_offsets = node_counts.cumsum(0)
        targets = torch.cat([graph.targets for graph in graphs])
        targets += (
            node_offsets[:-1].int().repeat_interleave(arc_counts[1:], output_size=len(targets))
        )
        row_ends = torch.cat([graph.offsets[1:] for graph in graphs])
        row_ends += arc_counts.cumsum(0)[:-1].repeat_interleave(
            node_counts[1:], output_size=len(row_ends)
        )
        features = [graph.features for graph in graphs if graph.features is not None]
        union = Graph(
            torch.nn.functional.pad(row_ends, (1, 0)),
            targets,
            torch.cat([graph.arc_weights for graph in graphs]) if first.weighted else None,
            directed=first.directed,
            features=torch.cat(features) if features else None,
        )
        labels: dict[str, Any] = {
            kind: Categories.concatenate([getattr(graph, kind) for graph in graphs])
            for kind in ("node_labels", "edge_labels")
            if getattr(first, kind, None) is not None
        }
        keys = getattr(first, "attribute_keys", None)
        return cls(union, node_offsets, **metadata, **labels, attribute_keys=keys)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __repr__(self) -> str:
        union = self.union
        counts = f"{len(self)} graphs, {union.num_nodes} nodes, {union.num_edges} edges"
        return f"GraphCollection({', '.join([counts, *self.list_annotations()])})"

    def list_annotations(self) -> list[str]:
        """Returns which of "node labels", "edge labels" and "node attributes" are present."""
        values_by_kind = {
            "node labels": self.node_labels,
            "edge labels": self.edge_labels,
            "node attributes": self.union.features,
        }
        return [kind for kind, values in values_by_kind.items() if values is not None]

    @property
    def device(self) -> torch.device:
        return self.union.device

    @property
    def sizes(self) -> Tensor:
        """int64, [len]: the number of nodes in each graph."""
        return self.offsets.diff()

    @property
    def membership(self) -> Tensor:
        """int64, [union.num_nodes]: the graph index of each row of `union`."""
        return torch.repeat_interleave(self.sizes, output_size=self.union.num_nodes)

    @property
    def node_attributes(self) -> Tensor | None:
        """float32, [nodes, k]: the features of `union`."""
        return None if self.union.features is None else self.union.features.to_dense()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            index = range(len(self))[index]
        elif torch.as_tensor(index).ndim == 0:
            return self[[range(len(self))[index]]]._as_member()
        graph_indices = (
            checks.validate_row_indices("the index", index, len(self)).to(self.device).long()
        )
        indices = graph_indices.tolist()
        part = self.select_graphs(graph_indices)
        part.names = Names.from_values(list(self.names.take(indices)))
        part.labels = None if self.labels is None else [self.labels[index] for index in indices]
        return part

    def select_graphs(self, graph_indices: Tensor) -> GraphCollection:
        """Returns the graphs at the valid int64 `graph_indices`, without `names` and `labels`."""
        union = self.union
        rows, offsets = expand_ranges(self.offsets[graph_indices], self.offsets[graph_indices + 1])
        arcs, arc_offsets = expand_ranges(union.offsets[rows], union.offsets[rows + 1])
        row_shifts = (torch.arange(len(rows), device=self.device) - rows).int()
        arc_shifts = row_shifts.repeat_interleave(arc_offsets.diff(), output_size=len(arcs))
        return self._build_subcollection(
            offsets, rows, arcs, arc_offsets, union.targets[arcs] + arc_shifts
        )

    def _build_subcollection(
        self,
        offsets: Tensor,
        rows: Tensor,
        arcs: Tensor | slice,
        arc_offsets: Tensor,
        targets: Tensor,
    ) -> GraphCollection:
        union = self.union
        part = Graph(
            arc_offsets,
            targets,
            None if union.weights is None else union.weights[arcs],
            directed=union.directed,
            features=None if union.features is None else union.features.index_select(0, rows),
        )
        node_labels = None if self.node_labels is None else self.node_labels[rows]
        edge_labels = None if self.edge_labels is None else self.edge_labels[arcs]
        return GraphCollection(
            part, offsets, None, None, node_labels, edge_labels, self.attribute_keys
        )

    def _as_member(self) -> MemberGraph:
        member = object.__new__(MemberGraph)
        vars(member).update(
            vars(self.union),
            node_labels=self.node_labels,
            edge_labels=self.edge_labels,
            attribute_keys=self.attribute_keys,
        )
        return member

    def iter_blocks(self, size: int, overhead: int = 0) -> Iterator[tuple[int, GraphCollection]]:
        """Yields consecutive subcollections, each with the index of its first graph.

        A block has about `size` nodes and arcs, where each graph adds 1 + `overhead`. Blocks may
        lack `names` and `labels`.
        """
        union, arc_offsets = self.union, self.union.offsets[self.offsets]
        rows = torch.arange(len(self) + 1, device=self.device)
        cumulative_costs = self.offsets + arc_offsets + rows * (1 + overhead)
        counts = (cumulative_costs[:-1] // size).unique_consecutive(return_counts=True)[1]
        if len(counts) == 1:
            yield 0, self
            return
        bounds = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        starts = torch.stack([bounds, self.offsets[bounds], arc_offsets[bounds]], 1).tolist()
        for (begin, first, first_arc), (end, last, last_arc) in pairwise(starts):
            arcs = slice(first_arc, last_arc)
            yield (
                begin,
                self._build_subcollection(
                    self.offsets[begin : end + 1] - first,
                    torch.arange(first, last, device=self.device),
                    arcs,
                    union.offsets[first : last + 1] - arcs.start,
                    union.targets[arcs] - first,
                ),
            )

    def to(self, device: str | torch.device) -> GraphCollection:
        """Returns this collection on `device`, without a copy if it is already there."""
        union = self.union.to(device)
        if union is self.union:
            return self
        return GraphCollection(
            union,
            self.offsets,
            self.names,
            self.labels,
            self.node_labels,
            self.edge_labels,
            self.attribute_keys,
        )

    def to_tensors(self) -> dict[str, Tensor]:
        """Returns the tensors that files store. They do not include the graph `labels`."""
        tensors = {"offsets": self.offsets}
        for key in ("union", "names", "node_labels", "edge_labels"):
            if (part := getattr(self, key)) is not None:
                tensors |= archive.add_prefix(key, part.to_tensors())
        if self.attribute_keys:
            encoded = bytearray(json.dumps(self.attribute_keys), "ascii")
            tensors["attribute_keys"] = torch.frombuffer(encoded, dtype=torch.uint8)
        return tensors

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], labels: list[Any] | None) -> GraphCollection:
        """Inverts `to_tensors`."""
        union = Graph.from_tensors(archive.select_prefix("union", tensors))
        names = Names.from_tensors(archive.select_prefix("names", tensors))
        sections = (archive.select_prefix(key, tensors) for key in ("node_labels", "edge_labels"))
        node_labels, edge_labels = (Categories.from_tensors(s) if s else None for s in sections)
        encoded = tensors.get("attribute_keys")
        keys = None if encoded is None else json.loads(encoded.numpy().tobytes())
        return cls(union, tensors["offsets"], names, labels, node_labels, edge_labels, keys)
