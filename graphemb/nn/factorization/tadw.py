"""TADW."""

import math
from dataclasses import KW_ONLY
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.linalg import blocks
from graphemb.linalg.adjacency import compute_transition_matrix
from graphemb.linalg.precision import full_precision
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.svd import Operator, compute_truncated_svd
from graphemb.modules import setting
from graphemb.modules.base import EmbeddingModule
from graphemb.modules.matrices import (
    clip_dominant_features,
    clip_outlier_weights,
    drop_unused_columns,
)
from graphemb.modules.registry import register
from graphemb.modules.table import require_table_memory
from graphemb.train import Task


def _compute_max_abs(features: Tensor) -> float:
    values = features.values() if features.is_sparse else features
    return float(values.abs().max()) if values.numel() else 0.0


@register("tadw")
class TADW(EmbeddingModule):
    """TADW: DeepWalk's matrix, factorized with node features as side input (Yang et al. 2015).

    With the transition matrix P, M = (P + P^2) / 2, and the leading left singular vectors T of the
    features, alternating least squares minimizes

        |M - U' H T'|^2 + lamb / 2 * (|U|^2 + |H|^2)

    A vector concatenates a row of U' and a row of T H', each L2-normalized.

    Args:
        graph: a `Graph`, or any input of `as_graph`.

    Attributes:
        U: [dim / 2, num_nodes].
        H: [dim / 2, feature_dim].
        T: [num_nodes, feature_dim].

    Raises:
        ValueError: if there are no nonzero features, or `dim` is odd.

    >>> TADW(nx.cycle_graph(6), dim=4, features=torch.eye(6)).fit()().shape
    torch.Size([6, 4])
    """

    dim: int = setting.dim(minimum=2)
    lamb: float = setting.positive(0.2, "the L2 penalty on U and H")
    _: KW_ONLY
    feature_dim: int = setting.integer(200, "the number of singular vectors in T")
    iterations: int = setting.integer(20, "iterations of alternating least squares")
    features: Any = setting.features()

    def build(self) -> None:
        graph = self.graph
        if graph.features is None or not _compute_max_abs(graph.features):
            raise ValueError("TADW needs the nodes' features: pass features= (--feature-file)")
        if self.dim % 2:
            raise ValueError(
                f"dim must be even for TADW, which concatenates two halves, not {self.dim}"
            )
        self.resolve_settings(feature_dim=min(self.feature_dim, *graph.features.shape))
        node_count, half_dim = graph.num_nodes, self.dim // 2
        require_table_memory(
            4, node_count, half_dim + self.feature_dim, graph.device, "dim or feature_dim"
        )
        self.U, self.H, self.T = (
            torch.nn.Parameter(torch.empty(shape, device=graph.device), requires_grad=False)
            for shape in (
                (half_dim, node_count),
                (half_dim, self.feature_dim),
                (node_count, self.feature_dim),
            )
        )

    def initialize(self) -> None:
        self.U.zero_()
        self.T.zero_()
        self.H.copy_(torch.randn(self.H.shape) / math.sqrt(self.feature_dim))

    def embed(self, rows: Tensor | None) -> Tensor:
        row_indices = slice(None) if rows is None else rows
        factors = self.U.T[row_indices], self.T[row_indices] @ self.H.T
        return torch.cat([F.normalize(factor, dim=1) for factor in factors], 1)

    @full_precision()
    def run_solver(self, task: Task) -> None:
        raw_features: Any = self.graph.features
        features = clip_dominant_features(drop_unused_columns(raw_features))
        scaled = Operator.from_matrix(features / (_compute_max_abs(features) or 1))
        T = compute_truncated_svd(
            scaled, self.feature_dim, report=lambda progress: task.report(0.7 * progress)
        ).left
        transition_matrix = compute_transition_matrix(clip_outlier_weights(self.graph).adjacency)
        one_hop = multiply_sparse(transition_matrix, T)
        # With A = M T, both updates need only A' A and T' T, whose size is independent of the
        # graph.
        A = multiply_sparse(transition_matrix, one_hop, alpha=0.5, plus=[(0.5, one_hop)])
        AA, TT = blocks.compute_gram(A, A), blocks.compute_gram(T, T)
        with blocks.limit_to_one_thread():
            projection, H = self._run_alternating_least_squares(AA, TT, task)
        self.U.copy_(blocks.matmul_tall(A, projection.T).T)
        self.H.copy_(H)
        self.T.copy_(T)

    def _run_alternating_least_squares(
        self, AA: Tensor, TT: Tensor, task: Task
    ) -> tuple[Tensor, Tensor]:
        """Return (projection, H), where U = projection @ A'."""
        H = self.H.to(AA)
        ridge = self.lamb / 2 * torch.eye(len(H), dtype=H.dtype, device=H.device)
        right_eigenvalues, right_basis = torch.linalg.eigh(TT)
        # If the penalty exceeds every singular value of M T, as on a directed star, the minimum is
        # U = H = 0. Fall back to the H that selects the leading columns of T.
        if torch.linalg.eigvalsh(AA)[-1] <= (self.lamb / 2) ** 2:
            H = torch.eye(*H.shape, dtype=H.dtype, device=H.device)
            return torch.linalg.solve(H @ TT @ H.T + ridge, H), H
        for _ in task.track(range(self.iterations)):
            projection = torch.linalg.solve(H @ TT @ H.T + ridge, H)  # U = projection A'
            # H solves the Sylvester equation U U' H T' T + lamb / 2 * H = U A.
            left_eigenvalues, left_basis = torch.linalg.eigh(projection @ AA @ projection.T)
            scale = left_eigenvalues[:, None] * right_eigenvalues + self.lamb / 2
            H = left_basis @ (left_basis.T @ projection @ AA @ right_basis / scale) @ right_basis.T
        return torch.linalg.solve(H @ TT @ H.T + ridge, H), H
