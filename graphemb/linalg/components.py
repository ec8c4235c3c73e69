"""Connected components of a sparse matrix, and vectors for those that no solver covers."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from graphemb.linalg import blocks
from graphemb.linalg.adjacency import compute_transition_matrix
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows
from graphemb.ops.components import label_components

_LOCAL_STEPS, _TOTAL_STEPS = 2, 16
_LOCAL_WEIGHT = 0.3


class Components(NamedTuple):
    """Weakly connected components. An isolated node is a component of size 1.

    Attributes:
        labels: int64 [nodes], consecutive from 0 in the order of the components' smallest nodes.
        sizes: int64 [components], in nodes.
    """

    labels: Tensor
    sizes: Tensor

    @classmethod
    def from_rows(cls, rows: SparseRows) -> Self:
        """Label the components of the square matrix `rows`."""
        roots = label_components(rows.offsets, rows.columns)
        is_root = roots == torch.arange(rows.row_count, dtype=roots.dtype, device=roots.device)
        labels = is_root.cumsum(0).sub_(1).index_select(0, roots)
        return cls(labels, torch.bincount(labels))

    def compute_maxima(self, values: Tensor) -> Tensor:
        """Compute, for each node, the maximum of nonnegative `values` [nodes] in its component."""
        maxima = values.new_zeros(len(self.sizes)).scatter_reduce_(0, self.labels, values, "amax")
        return maxima[self.labels]


def select_nodes(rows: SparseRows, node_mask: Tensor) -> SparseRows:
    """Extract the submatrix of the nodes in `node_mask`, which must be a union of components."""
    entries = rows.repeat_for_entries(node_mask).nonzero()[:, 0]
    new_indices = node_mask.cumsum(0, dtype=torch.int32).sub_(1)
    columns = new_indices.index_select(0, rows.columns.index_select(0, entries))
    offsets = torch.nn.functional.pad(rows.offsets.diff()[node_mask].cumsum(0), (1, 0))
    values = (
        rows.values[: len(columns)] if rows.is_uniform else rows.values.index_select(0, entries)
    )
    return SparseRows(offsets, columns, values)


def diffuse_random_rows(
    rows: SparseRows, dim: int, generator: torch.Generator | None = None
) -> Tensor:
    """Compute unit rows [n, dim] by random projection of the lazy walk (I + P) / 2 on `rows`.

    `rows` is symmetric. Nearby nodes get a high cosine, and different components are nearly
    orthogonal. Step 16 gives the communities, and step 2 keeps their members distinct.
    """
    transition_matrix, buffer = compute_transition_matrix(rows), None
    block = blocks.sample_uniform_block(rows.row_count, dim, rows.offsets.device, generator)
    for step in range(1, _TOTAL_STEPS + 1):
        block, buffer = (
            multiply_sparse(transition_matrix, block, alpha=0.5, plus=[(0.5, block)], out=buffer),
            block,
        )
        if step == _LOCAL_STEPS:
            local_term = block * (_LOCAL_WEIGHT * blocks.compute_inverse_norms(block))
    return blocks.normalize_rows(local_term.addcmul_(block, blocks.compute_inverse_norms(block)))
