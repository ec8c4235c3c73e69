"""Weisfeiler-Lehman color refinement, and hashed column indices."""

import torch
from torch import Tensor

from graphemb.data.collection import GraphCollection
from graphemb.linalg.rows import SparseRows
from graphemb.ops.color_refinement import hash_pairs, refine_colors

# The width of a truncated hash. The other bits of an int64 can hold a graph index.
COLOR_BITS = 42


def hash_node_labels(graphs: GraphCollection, fallback: Tensor) -> Tensor:
    """Return the hash of each node's label, or its entry of `fallback` if it is unlabeled."""
    if graphs.node_labels is None:
        return fallback
    labels = graphs.node_labels.compute_hashes()
    return torch.where(labels == 0, fallback, labels)


def compute_node_colors(
    graphs: GraphCollection, rounds: int, use_labels: bool, initial_keys: Tensor
) -> Tensor:
    """Run Weisfeiler-Lehman color refinement, and return int64 hashes [rounds + 1, num_nodes].

    An unlabeled node's initial color hashes its degree and its entry of `initial_keys`. A pair of
    opposite arcs acts as an undirected edge. A graph's colors are therefore the same whether or not
    the other graphs of the collection are labeled or directed.
    """
    union = graphs.union
    fallback_colors, edge_labels = hash_pairs(union.degrees, initial_keys), None
    colors = [hash_node_labels(graphs, fallback_colors) if use_labels else fallback_colors]
    if use_labels and graphs.edge_labels is not None:
        edge_labels = graphs.edge_labels.compute_hashes()
    if union.directed:
        arc_labels = torch.zeros_like(union.targets).long() if edge_labels is None else edge_labels
        transposed = SparseRows(union.offsets, union.targets, arc_labels).transpose(union.num_nodes)
        reverse_csr = transposed.offsets, transposed.columns.int(), transposed.values
    for _ in range(rounds):
        refined = refine_colors(union.offsets, union.targets, edge_labels, colors[-1])
        if union.directed:
            reverse_refined = refine_colors(*reverse_csr, colors[-1])
            refined = torch.where(
                refined == reverse_refined, refined, hash_pairs(refined, reverse_refined)
            )
        colors.append(refined)
    return torch.stack(colors)


def truncate_hashes(hashes: Tensor) -> Tensor:
    """Return the low `COLOR_BITS` bits of `hashes`, for use as column indices."""
    return hashes & (2**COLOR_BITS - 1)


def count_unique(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sorted unique `keys` and their counts. May reorder `keys` in place."""
    if keys.is_cpu:
        (keys := keys.flatten()).numpy().sort()  # 4x faster than torch.sort
        return keys.unique_consecutive(return_counts=True)
    return keys.unique(return_counts=True)
