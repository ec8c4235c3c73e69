"""The base class of the whole-graph methods that count substructures and need no fitting."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.collection import GraphCollection
from graphemb.io import as_graphs
from graphemb.modules import setting
from graphemb.modules.configurable import Configurable

type EntryBlocks = Iterable[tuple[Tensor, Tensor]]


class GraphFeaturizer(Configurable):
    """Maps graphs to count vectors, on a GPU if the graphs or the module are on one."""

    device_marker: Tensor = setting.attribute()

    def build(self) -> None:
        self.register_buffer("device_marker", torch.empty(0), persistent=False)

    def move_to_device(self, graphs: Any) -> GraphCollection:
        """Convert `graphs` to a collection and, if it is on the CPU, move it to this device."""
        graphs = as_graphs(graphs)
        return graphs.to(self.device_marker.device) if graphs.device.type == "cpu" else graphs

    @staticmethod
    def assemble_sparse_matrix(graphs: GraphCollection, width: int, blocks: EntryBlocks) -> Tensor:
        """Sum `blocks` of (graph * width + column, value) into a float32 COO matrix."""
        max_graph_count = (2**63 - 1) // width
        checks.validate_integer(
            "the number of graphs in a sparse result", len(graphs), 1, max_graph_count
        )
        empty = graphs.offsets[:0]
        flat_indices, values = map(torch.cat, zip((empty, empty), *blocks, strict=True))
        rows, shape = flat_indices.div(width, rounding_mode="trunc"), (len(graphs), width)
        indices = torch.stack([rows, flat_indices.sub(rows, alpha=width)])
        options: dict[str, Any] = {"check_invariants": False}
        options["is_coalesced"] = bool(flat_indices.diff().gt(0).all())
        return torch.sparse_coo_tensor(indices, values, shape, **options).coalesce().float()

    @staticmethod
    def assemble_dense_matrix(graphs: GraphCollection, width: int, blocks: EntryBlocks) -> Tensor:
        """Sum `blocks` of (graph * width + column, value) into a dense float32 matrix."""
        entry_count, device = len(graphs) * width, graphs.device
        checks.require_memory(
            12 * entry_count, device, "the counts", "ask for fewer columns or a sparse result"
        )
        sums = torch.zeros(entry_count, dtype=torch.float64, device=device)
        for flat_indices, values in blocks:
            sums.index_add_(0, flat_indices, values.double())
        return sums.view(-1, width).float()
