"""FastRP."""

from typing import Any

import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.graph import Graph
from graphemb.linalg import blocks
from graphemb.linalg.adjacency import add_self_loops, compute_transition_matrix
from graphemb.linalg.product import multiply_sparse
from graphemb.modules import setting
from graphemb.modules.registry import register
from graphemb.modules.table import require_table_memory
from graphemb.nn.factorization.componentwise import ComponentwiseModule
from graphemb.train import Task


def _validate_step_weights(name: str, weights: Any) -> list[float]:
    if isinstance(weights, str) or not hasattr(weights, "__iter__"):
        raise TypeError(f"{name} must be a list of numbers, one for each step, not {weights!r}")
    validated = [checks.validate_number(name, weight, maximum=1e15) for weight in weights]
    if not any(validated):
        raise ValueError(f"{name} needs a number above 0, but is {validated}")
    return validated


@register("fastrp")
class FastRP(ComponentwiseModule):
    """FastRP: random projections of the powers of the transition matrix (Chen et al. 2019).

        Y = sum_{k>=1} weights[k - 1] * normalize_rows(P^k D^beta R)

    P is the transition matrix, D the degree matrix, and R a random matrix [num_nodes, dim]. In a
    directed graph, each sink gets a self-loop.

    Args:
        graph: a `Graph`, or any input of `as_graph`.

    Raises:
        ValueError: if all `weights` are 0.

    >>> FastRP(nx.karate_club_graph(), dim=8).fit(progress=False)().shape
    torch.Size([34, 8])
    """

    weights: setting.Converted[list[float]] = setting.value(
        (0.0, 0.0, 1.0, 6.0),
        "the weights of P^1, P^2, ...",
        _validate_step_weights,
        type=list,
        parse=setting.parse_number_list,
        flag="--step-weights",
    )
    beta: float = setting.number(-0.25, "the degree exponent that scales the projection", -4, 4)

    def build(self) -> None:
        require_table_memory(5, self.graph.num_nodes, self.dim, self.device)
        super().build()

    def solve_graph(self, graph: Graph, task: Task) -> Tensor:
        adjacency_rows = graph.adjacency
        if graph.directed:
            loop_weights = (graph.degrees == 0) * graph.rms_weight
            adjacency_rows = add_self_loops(adjacency_rows, loop_weights.float())
        with blocks.limit_to_one_thread():
            scale = blocks.compute_powers(adjacency_rows.compute_row_sums(), self.beta)
            scale = (scale / scale.max().clamp(min=1e-300)).clamp(min=1e-12).float()
        transition_matrix, buffer = compute_transition_matrix(adjacency_rows), None
        weighted_sum = torch.zeros(graph.num_nodes, self.dim, device=self.device)
        block = blocks.sample_uniform_block(len(weighted_sum), self.dim, self.device).mul_(
            scale[:, None]
        )
        for weight in task.track(self.weights):
            block, buffer = multiply_sparse(transition_matrix, block, out=buffer), block
            if weight:
                weighted_sum.addcmul_(block, weight * blocks.compute_inverse_norms(block))
        return weighted_sum
