"""Color refinement and triangles; see csrc/core/color_refinement.h."""

import torch
from torch import Tensor

from graphemb.ops.memory import empty
from graphemb.ops.native import operators


def refine_colors(
    offsets: Tensor, targets: Tensor, edge_labels: Tensor | None, colors: Tensor
) -> Tensor:
    """Run one round of Weisfeiler-Lehman color refinement.

    Args:
        offsets, targets: the arcs in CSR form.
        edge_labels: int64 [arcs], or None.
        colors: int64 [nodes].

    Returns:
        int64 [nodes]: a hash of each node's color and its multiset of (edge label, neighbor color).
    """
    refined_colors = empty(colors.shape, torch.int64, colors.device)
    operators.refine_colors(offsets, targets, edge_labels, colors.contiguous(), refined_colors)
    return refined_colors


def count_triangles(offsets: Tensor, targets: Tensor) -> Tensor:
    """Return int64 [nodes]: the number of arcs between each node's targets, without self-loops.

    `targets` must be ascending within each row.
    """
    triangle_counts = empty((len(offsets) - 1,), torch.int64, offsets.device)
    operators.count_triangles(offsets, targets, triangle_counts)
    return triangle_counts


def hash_pairs(first: Tensor, second: Tensor) -> Tensor:
    """Return an int64 hash of each ordered pair (first[i], second[i])."""
    hashes = empty(first.shape, torch.int64, first.device)
    operators.hash_pairs(first.contiguous(), second.contiguous(), hashes)
    return hashes
