"""Random walks that follow cyclic sequences of node types."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb import checks
from graphemb.data.graph import Graph
from graphemb.linalg.rows import SparseRows
from graphemb.ops import sampling as kernels


def _list_type_pairs(path: Sequence[str]) -> list[tuple[str, str]]:
    """Return the consecutive type pairs of `path`, closed into a cycle."""
    is_closed = len(path) > 1 and path[0] == path[-1]
    return list(pairwise(path if is_closed else [*path, path[0]]))


class MetapathWalker:
    """A state machine for typed walks, with one state per step of each metapath.

    See `TypedSteps` in csrc/core/walk.h.

    Attributes:
        arcs: the graph's arcs that some metapath follows.
    """

    def __init__(self, graph: Graph, metapaths: Sequence[Sequence[str]]) -> None:
        if graph.node_types is None:
            raise ValueError(
                "metapaths need a graph with types of node; read it with types=('user', 'movie') "
                "(--types user movie)"
            )
        self.node_types, self.num_types, device = graph.node_types, len(graph.types), graph.device
        slot_count = checks.validate_integer(
            "nodes times types", graph.num_nodes * self.num_types, 1, 2**31 - 1
        )
        rows = graph.adjacency
        sources, target_types = rows.compute_row_indices(), self.node_types[rows.columns]
        relations = self.node_types[sources].long() * self.num_types + target_types
        relation_ids = {}
        for relation in torch.bincount(relations).nonzero()[:, 0].tolist():
            source_type, target_type = divmod(relation, self.num_types)
            relation_ids[graph.types[source_type], graph.types[target_type]] = relation
        transitions: list[tuple[int, int]] = []
        states: list[list[int]] = [[] for _ in graph.types]
        is_followed = torch.zeros(self.num_types**2, dtype=torch.bool, device=device)
        for path in metapaths:
            steps, first_state = _list_type_pairs(path), len(transitions)
            for index, step in enumerate(steps):
                if step not in relation_ids:
                    existing = ", ".join(" -> ".join(pair) for pair in relation_ids)
                    raise ValueError(
                        f"the metapath {', '.join(path)} needs an edge {' -> '.join(step)}; the "
                        f"graph has {existing or 'none'}"
                    )
                is_followed[relation_ids[step]] = True
                states[graph.types.index(step[0])].append(len(transitions))
                transitions.append(
                    (graph.types.index(step[1]), first_state + (index + 1) % len(steps))
                )
        max_state_count = max(map(len, states))
        self.transitions = torch.tensor(transitions, dtype=torch.int32, device=device)
        self.state_counts = torch.tensor(
            [len(type_states) for type_states in states], device=device
        )
        padded = [
            type_states + [-1] * (max_state_count - len(type_states)) for type_states in states
        ]
        self.states = torch.tensor(padded, dtype=torch.int32, device=device)

        arc_indices = is_followed[relations].nonzero()[:, 0]
        slots = sources[arc_indices] * self.num_types + target_types[arc_indices]
        slots, order = slots.sort(stable=True)
        offsets = F.pad(torch.bincount(slots, minlength=slot_count).cumsum(0), (1, 0))
        arc_indices = arc_indices[order]
        weights = None if graph.weights is None else graph.weights[arc_indices]
        tables = kernels.GraphTables(
            offsets, graph.targets[arc_indices], weights, None, None, None, True
        )
        self.tables = kernels.add_alias_tables(tables) if graph.weighted else tables

    @property
    def arcs(self) -> SparseRows:
        offsets, targets, weights = self.tables[:3]
        values = torch.ones(len(targets), device=targets.device) if weights is None else weights
        return SparseRows(offsets[:: self.num_types].contiguous(), targets, values)

    def to(self, device: torch.device) -> Self:
        moved = copy.copy(self)
        vars(moved).update(
            {name: value.to(device) for name, value in vars(self).items() if torch.is_tensor(value)}
        )
        moved.tables = kernels.GraphTables._make(
            table.to(device) if torch.is_tensor(table) else table for table in self.tables
        )
        return moved

    def sample_walks(self, starts: Tensor, length: int, seed: int) -> Tensor:
        """Return [len(starts), length] walks, each from a random state of its start's type."""
        types = self.node_types[starts]
        draws = torch.empty(len(starts), dtype=torch.float32, device=starts.device)
        kernels.fill_uniform(draws, 1.0, seed ^ 1)
        state_counts = self.state_counts[types]
        state_indices = torch.minimum((draws.abs_() * state_counts).long(), state_counts - 1)
        first_states = self.states[types, state_indices]
        arguments = starts, length, self.num_types, self.transitions, first_states, seed
        return kernels.draw_typed_walks(self.tables, *arguments)
