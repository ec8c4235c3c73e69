"""The state of a warm start, and the graph changes that it trains on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from graphemb.data.graph import Graph
from graphemb.storage import archive


@dataclass(frozen=True)
class WarmStart:
    """The state that `extend` leaves for the next `fit`.

    Attributes:
        new_node_indices: int32, the rows of the nodes that the parent module lacked.
        active_nodes: int32, the rows that batches are sampled from; None for all rows.
        is_frozen: whether only the new nodes are trained.
        parent_fingerprint: a sample of the inherited values, which identifies the parent module.
        supplied_graph: the argument of `extend`, unless `add` or `drop` was set. It is not saved.
    """

    new_node_indices: Tensor
    active_nodes: Tensor | None
    is_frozen: bool
    parent_fingerprint: Tensor | None
    supplied_graph: Graph | None = None

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], supplied_graph: Graph | None) -> Self | None:
        """Invert `to_tensors`. Return None if `tensors` holds no warm start."""
        if "arrivals" not in tensors:
            return None
        return cls(
            new_node_indices=tensors["arrivals"],
            active_nodes=tensors.get("focus"),
            is_frozen="is_frozen" in tensors,
            parent_fingerprint=tensors.get("heritage"),
            supplied_graph=supplied_graph,
        )

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the tensors to save, under the keys of docs/formats.md."""
        tensors = {
            "focus": self.active_nodes,
            "arrivals": self.new_node_indices,
            "heritage": self.parent_fingerprint,
            "is_frozen": torch.tensor(True) if self.is_frozen else None,
        }
        return {key: tensor for key, tensor in tensors.items() if tensor is not None}

    def to(self, device: torch.device) -> Self:
        moved = {key: value.to(device) for key, value in vars(self).items() if hasattr(value, "to")}
        return replace(self, **moved)

    def compute_digests(self) -> dict[str, str]:
        """Return the entries that distinguish this warm start in a checkpoint's identity."""
        if self.parent_fingerprint is None:
            return {}
        digests = {"start": archive.compute_digest({"heritage": self.parent_fingerprint})}
        if len(self.new_node_indices):
            new_nodes = archive.compute_digest({"focus": self.new_node_indices})[:12]
            digests["warm_start"] = f"{new_nodes} {'frozen' if self.is_frozen else 'free'}"
        return digests


def find_changed_nodes(new: Graph, old: Graph) -> np.ndarray:
    """Return a mask of the rows of `new` with an added, removed or reweighted arc, in or out."""
    arcs, node_count = old.to_scipy().tocoo(), new.num_nodes
    # One extra row represents all removed nodes.
    rows = new.names.find(old.names) % (node_count + 1)
    before = sp.csr_array((arcs.data, (rows[arcs.row], rows[arcs.col])), (node_count + 1,) * 2)
    after = new.to_scipy()
    after.resize(before.shape)
    is_changed = np.zeros(node_count + 1, bool)
    is_changed[np.concatenate((after != before).nonzero())] = True
    return is_changed[:node_count]


def find_active_nodes(graph: Graph, is_new: Tensor, old: Graph | None) -> Tensor | None:
    """Return the rows whose samples train the new nodes and, given `old`, the changed ones.

    The result is None, for all rows, if there are none or if most rows differ from `old`.
    """
    is_active = is_new.clone()
    if old is not None:
        is_active |= torch.from_numpy(find_changed_nodes(graph, old)).to(graph.device)
    if graph.directed:
        sources, targets = graph.to_edge_index()
        is_active[sources[is_new[targets]]] = True
    is_majority = old is not None and 2 * is_active.sum() > len(is_active)
    return None if is_majority or not is_active.any() else is_active.nonzero()[:, 0].int()
