"""Modules whose parameters are lookup tables, and their warm start."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any, Self

import torch
from torch import Tensor

from graphemb.data.graph import Graph
from graphemb.io import as_graph
from graphemb.io.spelling import format_option
from graphemb.linalg.product import sparse_matmul
from graphemb.modules import setting
from graphemb.modules.inheritance import freeze_layers, inherit_layers
from graphemb.modules.table import Table
from graphemb.modules.trainable import TrainableModule
from graphemb.modules.warm_start import WarmStart, find_active_nodes
from graphemb.train import History, Span
from graphemb.train.context import default_torch_state

_FILL_ROUNDS = 3
_FINGERPRINT_SIZE = 64


class TableModule(TrainableModule):
    """A module whose parameters are `Table`s, so that `extend` can adapt it to a changed graph."""

    _warm_start: WarmStart | None = setting.attribute(None)

    def _get_tables(self) -> dict[str, Table]:
        return {name: table for name, table in self.named_modules() if isinstance(table, Table)}

    @property
    def _active_nodes(self) -> Tensor | None:
        """The rows that batches are sampled from; None for all rows."""
        return None if self._warm_start is None else self._warm_start.active_nodes

    @property
    def _active_node_count(self) -> int:
        return self.graph.num_nodes if self._active_nodes is None else len(self._active_nodes)

    def _sample_active_nodes(self, span: Span) -> Tensor:
        """Return a node for each item of `span`, cycling through the shuffled active nodes."""
        indices = span.sample_indices(self._active_node_count, self.device)
        return indices if self._active_nodes is None else self._active_nodes[indices]

    def _set_warm_start(self, warm_start: WarmStart | None) -> None:
        self._warm_start = warm_start

    @default_torch_state()
    def extend(
        self, graph: Any, freeze: bool = True, *, add: bool = False, drop: bool = False
    ) -> Self:
        """Return a module for a changed graph, initialized from this one's vectors by node name.

        The new graph has this module's edges and those of `graph`; an edge in both takes its
        weight from `graph`. A new node starts at the mean of its neighbors, and the layers that a
        subclass adds are copied. The next `fit()` samples around the changes; later ones train the
        whole graph.

        Args:
            graph: the new edges, or the whole new graph; anything that `as_graph` accepts.
            freeze: train only the new nodes. If False, also train every node whose edges changed.
            add: sum the weights of an edge that is in both graphs.
            drop: replace the graph with `graph`, removing the nodes and edges that it lacks.

        Raises:
            RuntimeError: if this module is untrained.
            ValueError: if `freeze` is set and no node is new, if `graph` shares no node name and
                `add` is not set, or if both `add` and `drop` are set.

        >>> model = graphemb.nn.Node2vec(nx.path_graph(5)).fit(progress=False)
        >>> grown = model.extend(nx.path_graph(6)).fit(progress=False)
        >>> (grown.vectors["4"] == model.vectors["4"]).all().item(), len(grown.vectors)
        (True, 6)
        """
        if not self.is_trained:
            raise RuntimeError("only a trained module can be extended: call fit() first")
        supplied_graph = self._read_supplied_graph(graph, add, drop)
        # Without `add`, the first part sets the row order and the last one the weights.
        parts = (
            [self.graph, supplied_graph] if add else [supplied_graph, self.graph, supplied_graph]
        )
        graph = supplied_graph if drop else Graph.union(parts, repeats="sum" if add else "last")
        old_indices = torch.from_numpy(self.names.find(graph.names)).to(self.device)
        is_new = old_indices < 0
        if self.isolated_mask is not None:
            is_new |= self.isolated_mask[old_indices]
        model = self._create_extended(graph, old_indices)
        is_isolated = (
            torch.zeros_like(is_new) if model.isolated_mask is None else model.isolated_mask
        )
        if freeze and not (is_new & ~is_isolated | (old_indices < 0)).any():
            raise ValueError("the graph has no new nodes; pass freeze=False to train the old ones")
        with torch.no_grad():
            inherit_layers(model, self, old_indices, len(self.names))
            for name, table in model._get_tables().items():
                old = self._get_tables()[name]
                if len(old.weight) != len(self.names) and table.weight.shape == old.weight.shape:
                    # This table is not indexed by node, and its shape is unchanged.
                    table.weight.copy_(old.weight)
                    is_old = is_new.new_ones(len(old.weight))
                else:
                    is_old = model._inherit_table(table, old, old_indices.masked_fill(is_new, -1))
                # A node that has lost its last edge has no training data, so its row is frozen.
                has_isolated_rows = is_isolated.any() and len(is_old) == len(is_isolated)
                isolated_rows = is_old & is_isolated if has_isolated_rows else None
                table.freeze_rows(is_old if freeze else isolated_rows)
        model._set_isolated_mask(is_isolated & is_new)
        old_graph = None if freeze else self.graph
        values = next(self.parameters()).detach().view(-1)
        warm_start = WarmStart(
            new_node_indices=(old_indices < 0).nonzero()[:, 0].int(),
            active_nodes=find_active_nodes(model.graph, is_new & ~is_isolated, old_graph),
            is_frozen=bool(freeze),
            parent_fingerprint=values[:: len(values) // _FINGERPRINT_SIZE | 1].float().clone(),
            supplied_graph=None if add or drop else supplied_graph,
        )
        model._set_warm_start(warm_start)
        model._set_trained(is_trained=True)
        return model

    def _read_supplied_graph(self, source: Any, add: bool, drop: bool) -> Graph:
        if add and drop:
            raise ValueError("add=True keeps every node, so drop does not apply")
        if not drop and self.graph.directed and isinstance(source, Graph) and not source.directed:
            hint = f"read the new edges with {format_option('directed', True)}"
            raise ValueError(f"the trained graph is directed; {hint}")
        graph = self._rescale_weights(
            as_graph(source, directed=None if drop else self.graph.directed)
        )
        if not add and (self.names.find(graph.names) < 0).all():
            raise ValueError(
                "the graph shares no node name with the trained one; "
                f"to add it as new components, use {format_option('add', True)}"
            )
        return graph.to(self.device)

    def _rescale_weights(self, graph: Graph) -> Graph:
        """Return `graph` with its weights in this module's units."""
        return graph

    def _create_extended(self, graph: Graph, old_indices: Tensor) -> Self:
        return type(self)(graph, **self._get_extended_settings(old_indices))

    def _get_extended_settings(self, old_indices: Tensor) -> dict[str, Any]:
        """Return the settings of a module whose node i is node old_indices[i] here, or new (-1)."""
        return dict(self.settings)

    def _inherit_table(self, table: Table, old: Table, old_indices: Tensor) -> Tensor:
        """Initialize `table` from `old`, and return a mask of the copied rows."""
        is_old = old_indices >= 0
        is_initialized = is_old.clone()
        weight = table.weight
        weight[is_initialized] = old.weight[old_indices[is_initialized]].float()
        for _ in range(_FILL_ROUNDS):
            pending_rows = (~is_initialized).nonzero()[:, 0]
            rows = self.graph.select_rows(pending_rows)
            rows = rows._replace(values=rows.values * is_initialized[rows.columns])
            weight_sums = sparse_matmul(rows, weight.new_ones(len(weight), 1))
            has_initialized_neighbor = weight_sums[:, 0] > 0
            means = (sparse_matmul(rows, weight) / weight_sums)[has_initialized_neighbor]
            filled_rows = pending_rows[has_initialized_neighbor]
            weight[filled_rows], is_initialized[filled_rows] = means, True
        return is_old

    def freeze_inherited_layers(self) -> AbstractContextManager[None]:
        masks = (table.frozen for table in self._get_tables().values() if table.frozen is not None)
        frozen_nodes = next((mask for mask in masks if len(mask) == len(self.names)), None)
        if self._warm_start and self._warm_start.is_frozen and frozen_nodes is not None:
            return freeze_layers(self, frozen_nodes)
        return super().freeze_inherited_layers()

    def finish_training(self, history: History) -> None:
        super().finish_training(history)
        if self._warm_start is not None:
            self._set_warm_start(None)
            for table in self._get_tables().values():
                table.freeze_rows(None)

    def get_extras(self) -> dict[str, Tensor]:
        tables = self._get_tables().items()
        masks = {f"frozen.{name}": t.frozen for name, t in tables if t.frozen is not None}
        warm_start = self._warm_start.to_tensors() if self._warm_start else {}
        return super().get_extras() | masks | warm_start

    def set_extras(self, extras: dict[str, Tensor]) -> None:
        super().set_extras(extras)
        for name, table in self._get_tables().items():
            table.freeze_rows(extras.get(f"frozen.{name}"))
        supplied_graph = self._warm_start.supplied_graph if self._warm_start else None
        if warm_start := WarmStart.from_tensors(extras, supplied_graph):
            self._set_warm_start(warm_start)

    def get_identity(self) -> dict[str, Any]:
        digests = self._warm_start.compute_digests() if self._warm_start else {}
        return super().get_identity() | {"warm_start": None, "start": None} | digests
