"""GraRep."""

from collections.abc import Iterator
from dataclasses import KW_ONLY

import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.graph import Graph
from graphemb.io import as_graph
from graphemb.linalg import blocks
from graphemb.linalg.adjacency import (
    compute_normalized_adjacency,
    compute_transition_matrix,
    fill_dead_ends,
)
from graphemb.linalg.precision import full_precision
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows
from graphemb.linalg.subspace import compute_largest_eigenpairs
from graphemb.linalg.svd import Operator, compute_truncated_svd
from graphemb.modules import setting
from graphemb.modules.registry import register
from graphemb.nn.factorization.componentwise import ComponentwiseModule
from graphemb.train import Task

_CHUNK_ENTRIES = 2**25
_MIN_CHUNK_COLUMNS = 128
_OVERSAMPLING_COUNT = 22
_EIGENVECTOR_COUNT = 30
_REGULARIZATION = 0.2


@register("grarep")
class GraRep(ComponentwiseModule):
    """GraRep: concatenated factorizations of the k-step transition matrices (Cao et al. 2015).

    For k = 1 .. kstep, the embedding has U S^1/2, at rank dim / kstep, from the SVD of

        max(0, log(n P^k[i, j] / sum_i P^k[i, j]))

    The concatenated rows are L2-normalized. P^k is dense, so for k > 1 a graph of more than
    `columns` nodes has its columns summed over that many clusters of similar nodes.

    Args:
        graph: a `Graph`, or any input of `as_graph`.

    Raises:
        ValueError: if `dim` is not a multiple of `kstep`.

    >>> GraRep(nx.karate_club_graph(), dim=8).fit(progress=False)().shape
    torch.Size([34, 8])
    """

    kstep: int = setting.integer(
        4, "the highest power of P; must divide dim", maximum=checks.MAX_DIM
    )
    _: KW_ONLY
    columns: setting.Derived[int] = setting.integer(
        None, "the number of column clusters (1024, or twice dim)"
    )
    unit_steps: bool = setting.switch(False, "L2-normalize each step's columns separately")

    def build(self) -> None:
        if self.dim % self.kstep:
            raise ValueError(f"dim must be a multiple of kstep, {self.kstep}, not {self.dim}")
        super().build()
        if self.columns is None:
            self.resolve_settings(columns=max(1024, 2 * self.dim))

    def _cluster_nodes(self, graph: Graph) -> Tensor:
        """Assign each node to the nearest of `columns` random nodes in a spectral embedding."""
        if graph.num_nodes <= self.columns:
            return torch.arange(graph.num_nodes, device=self.device)
        if graph.directed:
            graph = as_graph(graph.replace(features=None), directed=False)
        matrix = compute_normalized_adjacency(graph.adjacency, _REGULARIZATION)
        coordinates = blocks.normalize_rows(
            compute_largest_eigenpairs(matrix, _EIGENVECTOR_COUNT, 3, 7)[1]
        )
        centers = coordinates[torch.randperm(len(coordinates))[: self.columns].to(self.device)].T
        chunks = coordinates.split(max(1, 2**22 // self.columns))
        return torch.cat([blocks.matmul_tall(chunk, centers).argmax(1) for chunk in chunks])

    def _factorize_first_step(self, transition_matrix: SparseRows, width: int) -> Tensor:
        node_count = transition_matrix.row_count
        column_means = transition_matrix.transpose(node_count).compute_row_sums() / node_count
        ratios = transition_matrix.double().scale_axes(
            None, blocks.compute_powers(column_means, -1)
        )
        ratios.values.clamp_(min=1).log_()
        return compute_truncated_svd(
            Operator.from_sparse_rows(ratios, node_count), width
        ).compute_left_vectors()

    def _iterate_log_ratios(
        self, transition_matrix: SparseRows, cluster_ids: Tensor, chunk_ids: Tensor
    ) -> Iterator[Tensor]:
        """Yield the columns `chunk_ids` of the clustered log-ratio matrix, for k = 2 .. kstep."""
        block = multiply_sparse(transition_matrix, (cluster_ids[:, None] == chunk_ids).float())
        cluster_weights = torch.bincount(
            cluster_ids, minlength=min(self.columns, len(cluster_ids))
        )[chunk_ids].sqrt()
        for _ in range(1, self.kstep):
            block = multiply_sparse(transition_matrix, block)
            column_means = blocks.compute_column_means(block, torch.ones_like(cluster_ids))
            ratios = block * blocks.compute_powers(column_means.clamp(min=1e-30), -1)
            yield ratios.clamp_(min=1).log_().mul_(cluster_weights)

    @full_precision()
    def solve_graph(self, graph: Graph, task: Task) -> Tensor:
        adjacency_rows, node_count, width = (
            graph.adjacency,
            graph.num_nodes,
            self.dim // self.kstep,
        )
        column_count, rank = min(node_count, self.columns), width + _OVERSAMPLING_COUNT
        chunk_width = min(column_count, max(_MIN_CHUNK_COLUMNS, _CHUNK_ENTRIES // node_count))
        required_bytes = 4 * node_count * (3 * chunk_width + (self.kstep + 3) * rank)
        checks.require_memory(required_bytes, self.device, "GraRep", "lower dim or kstep")
        transition_matrix = compute_transition_matrix(adjacency_rows)
        step_embeddings = [self._factorize_first_step(transition_matrix, width)]
        if self.kstep > 1:
            # Incremental SVD: per step, the U S of the preceding chunks replaces those chunks.
            sketches, cluster_ids = (
                [self.weight[:node_count, :0]] * (self.kstep - 1),
                self._cluster_nodes(graph),
            )
            for chunk_ids in task.track(
                torch.arange(column_count, device=self.device).split(chunk_width)
            ):
                for step, matrix in enumerate(
                    self._iterate_log_ratios(transition_matrix, cluster_ids, chunk_ids)
                ):
                    matrix = torch.cat([sketches[step], matrix], 1)
                    left, singular_values, _ = compute_truncated_svd(
                        Operator.from_matrix(matrix), rank, rounds=2
                    )
                    sketches[step] = left.mul_(singular_values)
            step_embeddings += [blocks.reduce_dimension(sketch, width) for sketch in sketches]
        vectors = torch.cat(step_embeddings, 1)
        blocks.normalize_rows(vectors.view(-1, width) if self.unit_steps else vectors)
        return fill_dead_ends(adjacency_rows, vectors) if graph.directed else vectors
