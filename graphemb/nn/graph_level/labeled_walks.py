"""Anonymous walks that include node labels."""

from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor

from graphemb import seeds
from graphemb.data.collection import GraphCollection
from graphemb.nn.graph_level.colors import (
    COLOR_BITS,
    count_unique,
    hash_node_labels,
    truncate_hashes,
)
from graphemb.ops.color_refinement import hash_pairs
from graphemb.ops.sampling import fill_uniform
from graphemb.sampling.walks import draw_walks

_WALKS_PER_CALL = 2**18


def select_start_nodes(graphs: GraphCollection, graph_ids: Tensor, uniform: Tensor) -> Tensor:
    """Map `uniform` values in [0, 1] to one int32 node of each graph in `graph_ids`."""
    node_offsets = graphs.offsets[graph_ids]
    sizes = graphs.offsets[graph_ids + 1] - node_offsets
    return (node_offsets + torch.minimum((uniform.double() * sizes).long(), sizes - 1)).int()


class LabeledWalkSampler:
    """Samples walks, and maps each to a column: a hash of its pattern and its node labels.

    An unlabeled node uses its degree as its label.
    """

    def __init__(self, graphs: GraphCollection, length: int) -> None:
        self.graphs, self.length = graphs, length
        self.labels = hash_node_labels(
            graphs, hash_pairs(graphs.union.degrees, graphs.union.degrees)
        )

    def to(self, device: torch.device) -> Self:
        return type(self)(self.graphs.to(device), self.length)

    def hash_walks(self, walks: Tensor) -> Tensor:
        """Map `walks` [count, length] to columns [count]. Padding repeats the last node."""
        steps = list(walks.T.contiguous())
        hashes = torch.zeros(len(walks), dtype=torch.int64, device=walks.device)
        for position, step in enumerate(steps):
            nodes = steps[position] = step.where(step >= 0, steps[position - 1])
            # A bit mask of the node's earlier positions determines the anonymous pattern.
            repeat_bits = torch.zeros_like(nodes)
            for earlier_nodes in steps[:position]:
                repeat_bits = torch.add(earlier_nodes == nodes, repeat_bits, alpha=2)
            hashes = hash_pairs(hashes, self.labels.index_select(0, nodes) + repeat_bits)
        return truncate_hashes(hashes)

    def sample_columns(self, start_nodes: Tensor, seed: int) -> Tensor:
        return self.hash_walks(
            draw_walks(self.graphs.union, start_nodes, self.length, 1.0, 1.0, seed)
        )

    def count_patterns(
        self, walks_per_graph: int, seed: int
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield blocks of (graph, column, count), for walks from uniformly sampled start nodes."""
        nonempty_graph_ids, device = self.graphs.sizes.nonzero()[:, 0], self.graphs.device
        walk_count = len(nonempty_graph_ids) * walks_per_graph
        for start in range(0, walk_count, _WALKS_PER_CALL):
            first_index, stop = start // walks_per_graph, min(walk_count, start + _WALKS_PER_CALL)
            indices = torch.arange(start, stop, device=device) // walks_per_graph
            centered = torch.empty(stop - start, dtype=torch.float32, device=device)
            fill_uniform(centered, 0.5, seeds.derive_seed(seed, "starts", start))
            start_nodes = select_start_nodes(
                self.graphs, nonempty_graph_ids[indices], centered + 0.5
            )
            keys = (indices - first_index) << COLOR_BITS | self.sample_columns(
                start_nodes, seeds.derive_seed(seed, start)
            )
            keys, counts = count_unique(keys)
            yield (
                nonempty_graph_ids[(keys >> COLOR_BITS) + first_index],
                truncate_hashes(keys),
                counts,
            )
