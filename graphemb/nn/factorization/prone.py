"""ProNE."""

from dataclasses import KW_ONLY

from torch import Tensor

from graphemb.data.graph import Graph
from graphemb.linalg import blocks
from graphemb.linalg.adjacency import fill_dead_ends
from graphemb.linalg.propagation import (
    DEFAULT_MU,
    DEFAULT_STEPS,
    DEFAULT_THETA,
    apply_spectral_propagation,
)
from graphemb.linalg.svd import Operator, compute_truncated_svd
from graphemb.modules import setting
from graphemb.modules.registry import register
from graphemb.nn.factorization.componentwise import ComponentwiseModule
from graphemb.train import Task


@register("prone")
class ProNE(ComponentwiseModule):
    """ProNE: a sparse matrix factorization followed by spectral propagation (Zhang et al. 2019).

    The matrix has the entry log P[i, j] - log q[j] for each edge, where P is the transition matrix
    and q is the distribution proportional to its column sums to the power 0.75. The L2-normalized
    rows of U S^1/2 from its SVD are filtered as in `graphemb.propagate`.

    Args:
        graph: a `Graph`, or any input of `as_graph`.

    >>> ProNE(nx.karate_club_graph(), dim=8).fit(progress=False)().shape
    torch.Size([34, 8])
    """

    _: KW_ONLY
    mu: float = setting.number(DEFAULT_MU, "the center of the filter's passband", maximum=2)
    theta: float = setting.number(
        DEFAULT_THETA, "the sharpness of the filter", minimum=1e-3, maximum=5
    )
    steps: int = setting.integer(
        DEFAULT_STEPS, "terms of the filter's Chebyshev series; 0 for no filter", 0, 100
    )
    iterations: int = setting.integer(3, "power iterations of the randomized SVD", 0, 1000)

    def _build_log_ratio_operator(self, graph: Graph) -> Operator:
        weights, node_count = graph.adjacency, graph.num_nodes
        weights, scale = weights.double(), 1 / weights.compute_row_sums()
        transition_matrix = weights.scale_axes(scale)
        transposed = (weights.transpose(node_count) if graph.directed else weights).scale_axes(
            None, scale
        )
        with blocks.limit_to_one_thread():
            noise = transposed.compute_row_sums() ** 0.75
            noise = (noise / noise.sum()).log()
        transition_matrix.values.log_().sub_(noise.index_select(0, transition_matrix.columns))
        transposed.values.log_().sub_(transposed.repeat_for_entries(noise))
        return Operator.from_sparse_rows(transition_matrix, node_count, transposed)

    def solve_graph(self, graph: Graph, task: Task) -> Tensor:
        weights = graph.adjacency
        vectors = compute_truncated_svd(
            self._build_log_ratio_operator(graph),
            self.dim,
            rounds=self.iterations,
            report=lambda progress: task.report(0.6 * progress),
        ).compute_left_vectors()
        if graph.directed:
            fill_dead_ends(weights, blocks.normalize_rows(vectors))
        blocks.normalize_rows(vectors)
        if not self.steps:
            return vectors
        return apply_spectral_propagation(
            weights,
            vectors,
            is_symmetric=not graph.directed,
            mu=self.mu,
            theta=self.theta,
            steps=self.steps,
            report=lambda progress: task.report(0.6 + 0.35 * progress),
        )
