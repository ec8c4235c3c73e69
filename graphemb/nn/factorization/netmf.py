"""NetMF."""

from dataclasses import KW_ONLY

import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.graph import Graph
from graphemb.linalg import blocks
from graphemb.linalg.adjacency import compute_normalized_adjacency
from graphemb.linalg.precision import full_precision
from graphemb.linalg.subspace import compute_largest_eigenpairs
from graphemb.linalg.svd import Operator, compute_truncated_svd
from graphemb.modules import setting
from graphemb.modules.registry import register
from graphemb.nn.factorization.componentwise import ComponentwiseModule, validate_undirected
from graphemb.train import Task

_CHUNK_ENTRIES = 2**21
_OVERSAMPLING_COUNT = 32


@register("netmf")
class NetMF(ComponentwiseModule):
    """NetMF: an SVD of the matrix that DeepWalk factorizes implicitly (Qiu et al. 2018).

        log max(1, vol / (negative_ratio * window) * sum_{r=1..window} P^r D^-1)

    `vol` is the sum of the degrees. The series is approximated from the `rank` largest eigenpairs
    of D^-1/2 W D^-1/2, and the logarithm is evaluated on `columns` sampled columns. The vectors are
    the L2-normalized rows of U S^1/2.

    Args:
        graph: an undirected `Graph`, or any input of `as_graph`.

    Raises:
        ValueError: if the graph is directed.

    >>> NetMF(nx.karate_club_graph(), dim=8).fit(progress=False)().shape
    torch.Size([34, 8])
    """

    window: int = setting.integer(
        10, "the context window size, in walk steps", 1, 1000, flag="--window-size"
    )
    negative_ratio: float = setting.number(0.5, "negative samples per positive pair", 1e-3, 1e6)
    _: KW_ONLY
    rank: int = setting.integer(256, "the number of eigenpairs", maximum=checks.MAX_DIM)
    columns: setting.Derived[int] = setting.integer(
        None, "the number of sampled columns (2048, or twice dim)"
    )

    def build(self) -> None:
        validate_undirected(self.graph, "NetMF")
        super().build()
        if self.columns is None:
            self.resolve_settings(columns=max(2048, 2 * self.dim))
        required_bytes = 4 * min(self.columns, self.graph.num_nodes) ** 2
        checks.require_memory(
            required_bytes, self.device, "the sampled matrix", "lower columns or dim"
        )

    def _compute_low_rank_factors(self, graph: Graph, task: Task) -> tuple[Tensor, Tensor]:
        """Return F and g such that F diag(g) F' approximates the argument of the logarithm."""
        weights = graph.adjacency
        eigenvalues, vectors = compute_largest_eigenpairs(
            compute_normalized_adjacency(weights),
            self.rank,
            3,
            8,
            report=lambda progress: task.report(0.6 * progress),
        )
        degrees = weights.compute_row_sums()
        with blocks.limit_to_one_thread():
            exponents = torch.arange(1, self.window + 1, device=self.device)[:, None]
            filtered_eigenvalues = (eigenvalues.double().clamp(-1, 1) ** exponents).mean(
                0
            ) / self.negative_ratio
            # The clamp keeps products finite if a weighted degree is close to 0.
            scale = blocks.compute_powers(degrees / degrees.sum(), -0.5).clamp(max=1e15)
        return vectors.mul_(scale.float()[:, None]), filtered_eigenvalues.float()

    @full_precision()
    def solve_graph(self, graph: Graph, task: Task) -> Tensor:
        factor, filtered_eigenvalues = self._compute_low_rank_factors(graph, task)
        non_isolated_nodes = graph.degrees.nonzero()[:, 0]
        sampled_rows = factor[
            non_isolated_nodes[
                torch.randperm(len(non_isolated_nodes))[: self.columns].to(self.device)
            ]
        ]
        contexts = (sampled_rows * filtered_eigenvalues).T.contiguous()

        def compute_truncated_log(rows: Tensor) -> Tensor:
            return blocks.matmul_tall(rows, contexts).clamp_(min=1).log_()

        # Compute the basis from the sampled rows, so that the full matrix needs only one pass.
        sketch_rank = self.dim + _OVERSAMPLING_COUNT
        axes = compute_truncated_svd(
            Operator.from_matrix(compute_truncated_log(sampled_rows)), sketch_rank, rounds=2
        ).right
        vectors = factor.new_empty(len(factor), sketch_rank)
        chunk_rows = max(64, _CHUNK_ENTRIES * (1 if factor.is_cpu else 32) // len(sampled_rows))
        for start in task.track(range(0, len(factor), chunk_rows), 0.95):
            rows = slice(start, start + chunk_rows)
            blocks.matmul_tall(compute_truncated_log(factor[rows]), axes, vectors[rows])
        del factor
        return blocks.normalize_rows(blocks.reduce_dimension(vectors, self.dim))
