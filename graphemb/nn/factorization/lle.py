"""Locally linear embedding."""

from dataclasses import KW_ONLY

import numpy as np
import torch
from torch import Tensor

from graphemb.data.graph import Graph
from graphemb.linalg.blocks import compute_powers, fix_signs
from graphemb.linalg.components import Components
from graphemb.linalg.eigensolver import compute_smallest_eigenpairs
from graphemb.linalg.laplacians import SquaredLaplacian, compute_null_vectors
from graphemb.modules import setting
from graphemb.modules.registry import register
from graphemb.nn.factorization.componentwise import EigenvectorModule
from graphemb.train import Task


def _find_null_space(graph: Graph) -> tuple[Tensor, int]:
    """Label the supports of the piecewise constant null vectors of I - P, with -1 elsewhere.

    Also returns the number of non-constant null vectors, which the solver computes and LLE drops.
    """
    if not graph.directed:
        return Components.from_rows(graph.adjacency).labels, 0
    from scipy.sparse.csgraph import connected_components

    arcs = graph.to_scipy().tocoo()
    component_count, components = connected_components(arcs, connection="strong")
    # I - P has a null vector for each strongly connected component that no arc leaves.
    sources, targets = components[arcs.row], components[arcs.col]
    has_outgoing_arcs = np.bincount(sources, minlength=component_count) > 0
    is_closed = has_outgoing_arcs.copy()
    is_closed[sources[sources != targets]] = False
    has_incoming_arcs = np.bincount(targets[sources != targets], minlength=component_count) > 0
    # That vector is constant if no arc enters the component either.
    is_constant = (is_closed | ~has_outgoing_arcs) & ~has_incoming_arcs
    labels = np.where(is_constant, is_constant.cumsum() - 1, -1)[components]
    return torch.from_numpy(labels).to(graph.device), int((is_closed & has_incoming_arcs).sum())


@register("lle")
class LLE(EigenvectorModule):
    """LLE: vectors that the mean of their neighbors reconstructs (Roweis and Saul 2000).

    The columns are the right singular vectors of I - P with the `dim` smallest positive singular
    values, where P is the transition matrix. An isolated node gets a zero row.

    Args:
        graph: a `Graph`, or any input of `as_graph`.

    Attributes:
        singular_values: [dim], ascending, after `fit()`.

    Raises:
        ValueError: if `dim` exceeds the number of singular vectors outside the null space.

    >>> model = LLE(nx.cycle_graph(4), dim=3).fit(progress=False)
    >>> model.singular_values.round(decimals=4).tolist()
    [1.0, 1.0, 2.0]
    """

    _: KW_ONLY
    tolerance: float = setting.number(
        1e-2, "the maximum residual, relative to the last squared singular value", 1e-8, 0.5
    )

    def count_eigenvectors(self, graph: Graph) -> int:
        labels, nonconstant_count = _find_null_space(graph)
        return graph.num_nodes - (int(labels.max()) + 1 if len(labels) else 0) - nonconstant_count

    def build(self) -> None:
        super().build()
        self.singular_values = self.allocate_result(self.dim)

    def solve_graph(self, graph: Graph, task: Task) -> Tensor:
        weights = graph.adjacency.double()
        transition_matrix = weights.scale_axes(compute_powers(weights.compute_row_sums(), -1))
        labels, nonconstant_count = _find_null_space(graph)
        null_vectors = compute_null_vectors(labels, torch.ones_like(labels, dtype=torch.float64))
        eigenvalues, vectors = compute_smallest_eigenpairs(
            SquaredLaplacian(transition_matrix, null_vectors),
            nonconstant_count + self.dim,
            lambda max_eigenvalue: self.tolerance * max_eigenvalue,
            task.report,
        )
        self.singular_values.copy_(eigenvalues[nonconstant_count:].clamp(min=0).sqrt())
        return fix_signs(vectors[:, nonconstant_count:])
