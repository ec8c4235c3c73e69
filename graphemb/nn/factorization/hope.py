"""HOPE."""

import math
from dataclasses import KW_ONLY
from functools import partial

import torch
from torch import Tensor

from graphemb.data.graph import Graph
from graphemb.linalg.blocks import limit_to_one_thread
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows
from graphemb.linalg.svd import Operator, compute_truncated_svd
from graphemb.modules import setting
from graphemb.modules.registry import register
from graphemb.nn.factorization.componentwise import ComponentwiseModule
from graphemb.train import Task

_SERIES_TOLERANCE = 1e-3
_MAX_TERMS = 1000


def _multiply_katz(matrix: SparseRows, term_count: int, block: Tensor) -> Tensor:
    """Return (A + A^2 + ... + A^term_count) @ block for A = `matrix`, by Horner's rule."""
    partial_sum, buffer = block, None
    for term in range(1, term_count + 1):
        addends = [(1, block)] if term < term_count else []
        product = multiply_sparse(matrix, partial_sum, plus=addends, out=buffer)
        partial_sum, buffer = product, None if partial_sum is block else partial_sum
    return partial_sum


def _multiply_squared(matrix: SparseRows, block: Tensor) -> Tensor:
    return multiply_sparse(matrix, multiply_sparse(matrix, block))


@register("hope")
class HOPE(ComponentwiseModule):
    """HOPE: an SVD of a high-order proximity matrix, which preserves direction (Ou et al. 2016).

    The proximity is the Katz index, sum_{k>=1} (beta W)^k, or the common-neighbor count, W W. For
    its SVD U S V', a vector concatenates a row of U S^1/2 (the source embedding) and a row of V
    S^1/2 (the target embedding). The dot product of i's source embedding and j's target embedding
    approximates the proximity from i to j.

    Args:
        graph: a `Graph`, or any input of `as_graph`.

    Raises:
        ValueError: if `dim` is odd, if `beta` is given without the Katz proximity or, in `fit`, if
            the Katz series diverges.

    >>> model = HOPE(nx.DiGraph([(0, 1), (1, 2)]), dim=4, beta=0.5).fit(progress=False)
    >>> (model()[0, :2] @ model()[:, 2:].T).round(decimals=3).abs().tolist()
    [0.0, 0.5, 0.25]
    """

    # A vector concatenates a source and a target embedding.
    halves = True
    purpose = "links"

    dim: int = setting.dim(minimum=2)
    beta: float | None = setting.positive(
        None, "the Katz decay factor (0.5 / the largest singular value of W)"
    )
    _: KW_ONLY
    proximity: str = setting.choice(
        "katz", "the proximity matrix to factorize", ["katz", "common-neighbors"]
    )
    iterations: int = setting.integer(4, "power iterations of the randomized SVD", 0, 1000)

    def build(self) -> None:
        if self.dim % 2:
            raise ValueError(
                f"dim must be even for HOPE, which concatenates two halves, not {self.dim}"
            )
        if self.beta is not None and self.proximity != "katz":
            raise ValueError(f"beta does not apply to the proximity {self.proximity}")
        super().build()

    def _count_katz_terms(self, matrix: SparseRows) -> int:
        """Return the number of terms above the tolerance, bounded using the all-ones vector."""
        term, first_norm = torch.ones(matrix.row_count, 1, device=self.device), None
        for term_count in range(_MAX_TERMS):
            term = multiply_sparse(matrix, term)
            with limit_to_one_thread(term):
                norm = float(term.double().norm())
            first_norm = norm if first_norm is None else first_norm
            if norm <= _SERIES_TOLERANCE * first_norm and math.isfinite(norm):
                return max(1, term_count)
            if not norm < 1e6 * first_norm:
                break
        raise ValueError(
            f"the Katz series does not converge at beta={self.beta:g}, which must be well under "
            "1 / the graph's spectral radius; lower beta or omit it"
        )

    def diffuse_vectors(self, graph: Graph, dim: int) -> Tensor:
        """Return equal source and target embeddings, zeroed at out-degree and in-degree 0."""
        half = super().diffuse_vectors(graph, dim // 2).mul_(0.5**0.5)
        is_source = graph.degrees > 0
        is_target = torch.zeros_like(is_source).index_fill_(0, graph.targets.long(), True)
        return torch.cat([half * is_source[:, None], half * is_target[:, None]], 1)

    def solve_graph(self, graph: Graph, task: Task) -> Tensor:
        weights, node_count = graph.adjacency, graph.num_nodes
        # Scale the weights to at most 1, so that no product overflows.
        max_weight = float(weights.values.max())
        scaled_weights = weights._replace(values=weights.values / max_weight).compact()
        matrices = (
            [scaled_weights, scaled_weights.transpose(node_count).compact()]
            if graph.directed
            else [scaled_weights]
        )
        if self.proximity == "katz":
            if self.beta is None:
                adjacency_operator = Operator.from_sparse_rows(
                    scaled_weights, node_count, matrices[-1]
                )
                decay = 0.5 / float(compute_truncated_svd(adjacency_operator, 1, rounds=3).singular)
            else:
                decay = self.beta * max_weight
            matrices = [matrix._replace(values=matrix.values * decay) for matrix in matrices]
            term_count, scale = self._count_katz_terms(matrices[0]), 1.0
            multipliers = [partial(_multiply_katz, matrix, term_count) for matrix in matrices]
        else:
            multipliers, scale = (
                [partial(_multiply_squared, matrix) for matrix in matrices],
                max_weight,
            )
        operator = Operator((node_count, node_count), self.device, multipliers[0], multipliers[-1])
        left, singular_values, right = compute_truncated_svd(
            operator, self.dim // 2, rounds=self.iterations, report=task.report
        )
        return torch.cat([left, right], 1).mul_(singular_values.sqrt().repeat(2) * scale)
