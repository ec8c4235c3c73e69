"""Weisfeiler-Lehman subtree features."""

from dataclasses import KW_ONLY
from itertools import starmap
from typing import Any

from torch import Tensor

from graphemb.data.collection import GraphCollection
from graphemb.modules import setting
from graphemb.nn.graph_level.colors import (
    COLOR_BITS,
    compute_node_colors,
    count_unique,
    truncate_hashes,
)
from graphemb.nn.graph_level.featurizer import GraphFeaturizer


class WeisfeilerLehman(GraphFeaturizer):
    """Weisfeiler-Lehman subtree features: color counts of all rounds (Shervashidze et al. 2011).

    A node's initial color is its label, or its degree if it is unlabeled. Each round replaces it by
    a hash of itself and of the multiset of (edge label, neighbor color) pairs. A color's column is
    derived from its hash, so no fitting is needed, and results of separate calls are comparable.

    >>> counts = WeisfeilerLehman(rounds=1)([nx.path_graph(5)])
    >>> counts.shape[1] == 2**42, sorted(counts.values().tolist())
    (True, [1.0, 2.0, 2.0, 2.0, 3.0])
    >>> WeisfeilerLehman(rounds=1, dim=64)([nx.path_graph(5), nx.Graph()]).sum(1)
    tensor([10.,  0.])
    """

    rounds: int = setting.integer(4, "the number of color refinement rounds", 0, 100)
    dim: int | None = setting.dim(None)
    _: KW_ONLY
    use_labels: bool = setting.switch(True, "use the labels of nodes and edges", flag=None)

    def colours(self, graphs: Any) -> Tensor:
        """Compute the untruncated color of each node in each round.

        Args:
            graphs: a `GraphCollection`, or any input of `as_graphs`.

        Returns:
            int64 [rounds + 1, total node count], in the node order of `graphs.union`.
        """
        graphs = self.move_to_device(graphs)
        return compute_node_colors(graphs, self.rounds, self.use_labels, graphs.union.degrees)

    def forward(self, graphs: Any) -> Tensor:
        """Count the nodes of each color in each graph.

        Args:
            graphs: a `GraphCollection`, or any input of `as_graphs`.

        Returns:
            float32 counts: dense [len(graphs), dim], or sparse COO [len(graphs), 2**42] if `dim` is
                None.
        """
        graphs = self.move_to_device(graphs)
        width = self.dim or 2**COLOR_BITS

        def count_block_colors(first_graph: int, block: GraphCollection) -> tuple[Tensor, Tensor]:
            columns = truncate_hashes(self.colours(block))
            columns = columns % width if self.dim else columns
            return count_unique(columns.add_((first_graph + block.membership) * width))

        blocks = starmap(
            count_block_colors, graphs.iter_blocks(2**19 if graphs.device.type == "cpu" else 2**24)
        )
        return (self.assemble_dense_matrix if self.dim else self.assemble_sparse_matrix)(
            graphs, width, blocks
        )
