"""Graph Factorization."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, replace

import torch
from torch import Tensor

from graphemb.data.graph import Graph
from graphemb.linalg.padded import PaddedRows, compute_padded_dots
from graphemb.linalg.product import compute_sampled_dots
from graphemb.linalg.rows import SparseRows
from graphemb.modules import setting
from graphemb.modules.functional import compute_elastic_net
from graphemb.modules.matrices import choose_weight_scale, clip_outlier_weights, divide_weights
from graphemb.modules.registry import register
from graphemb.modules.row_batches import RowSampler
from graphemb.modules.table import Table, require_table_memory
from graphemb.modules.table_module import TableModule
from graphemb.nn.factorization.squared_dots import sum_squared_dots
from graphemb.train import Batch, Span, TrainingDefaults


@dataclass(frozen=True)
class NodeBatch(Batch):
    """A batch of rows of the adjacency matrix.

    Attributes:
        nodes: the row indices, or None for all nodes.
        rows: those rows of W.
        loss_weights: the weight of each entry's squared error; 0.5 for an undirected edge's arcs,
            times the inverse sampling probability.
        step: the index of the training step.
    """

    nodes: Tensor | None
    rows: SparseRows | PaddedRows
    loss_weights: Tensor
    step: int = 0


@register("gf")
class GraphFactorization(TableModule):
    """Graph Factorization: dot products that regress the edge weights (Ahmed et al. 2013).

        L = sum over edges (W[i, j] - Y[i] . Y[j])^2 + weight_decay * sum_i |Y[i]|^2

    An undirected edge counts once. The minimizer of L collapses to a few directions, so `fit` adds
    a regularizer: per edge, `spread` times the mean squared dot product of all node pairs.

    Args:
        graph: a `Graph`, or any input of `as_graph`.

    Attributes:
        embedding: the table [num_nodes, dim] of trainable vectors.

    >>> GraphFactorization(nx.karate_club_graph(), dim=8).fit(progress=False)().shape
    torch.Size([34, 8])
    """

    purpose = "links"

    dim: int = setting.dim()
    weight_decay: setting.Derived[float] = setting.number(
        None, "the L2 penalty (the RMS edge weight)"
    )
    _: KW_ONLY
    spread: float = setting.number(1.0, "the weight of the regularizer on non-edges")
    sparse: bool = setting.sparse()
    clip_outliers: bool = setting.switch(True, "bound outlying edge weights", flag=None)

    def build(self) -> None:
        # The stored weights are divided by `weight_scale`, and `embed` undoes that scaling.
        clipped = clip_outlier_weights(self.graph) if self.clip_outliers else self.graph
        self.weight_scale = choose_weight_scale(clipped)
        self.clipped_graph = (
            None if clipped is self.graph else divide_weights(clipped, self.weight_scale)
        )
        self.graph = divide_weights(self.graph, self.weight_scale)
        graph = self.clipped_graph or self.graph
        if self.weight_decay is None:
            self.resolve_settings(weight_decay=graph.rms_weight)
        require_table_memory(1, graph.num_nodes, self.dim, graph.device)
        self.embedding = Table(graph.num_nodes, self.dim, graph.device, self.sparse)
        # The magnitude of an entry for which a dot product is about the RMS edge weight.
        self.entry_scale = math.sqrt(graph.rms_weight / self.dim)
        # The two dense products of the `spread` term can cost more than all edges. It is then
        # applied only every `steps_per_spread` steps, and the optimizer's momentum averages it.
        self.steps_per_spread = min(16, math.ceil(96 * graph.num_nodes / max(1, graph.num_arcs)))
        self.row_sampler = RowSampler(graph)
        rows = graph.adjacency._replace(columns=graph.targets.long())
        loss_weights = self._compute_loss_weights(rows.compute_row_indices(), rows.columns)
        self.whole_graph = NodeBatch(None, rows, loss_weights)

    def get_extras(self) -> dict[str, Tensor]:
        return super().get_extras() | {"unit": torch.tensor(self.weight_scale, dtype=torch.float64)}

    def set_extras(self, extras: dict[str, Tensor]) -> None:
        super().set_extras(extras)
        self.weight_scale = float(extras.get("unit", self.weight_scale))

    def _rescale_weights(self, graph: Graph) -> Graph:
        return divide_weights(graph, self.weight_scale)

    def _create_extended(self, graph: Graph, origin: Tensor) -> GraphFactorization:
        model = super()._create_extended(graph, origin)
        model.weight_scale = self.weight_scale
        return model

    def initialize(self) -> None:
        self.embedding.fill_uniform(0.1 * self.entry_scale)

    def embed(self, rows: Tensor | None) -> Tensor:
        return self.embedding.get_rows(rows) * math.sqrt(self.weight_scale)

    def get_epoch_size(self) -> int:
        return self.graph.num_nodes

    def get_training_defaults(self, fused: bool) -> TrainingDefaults:
        return TrainingDefaults(90, self.graph.num_nodes, 0.1 * self.entry_scale)

    def prefers_sparse_gradients(self) -> bool:
        return False

    def _compute_loss_weights(self, sources: Tensor, targets: Tensor) -> Tensor:
        return torch.where((sources == targets) | self.graph.directed, 1.0, 0.5)

    def _sample_rows(self, span: Span) -> NodeBatch:
        """Gather the rows of `span`, padded to a fixed capacity on a GPU to avoid a host sync."""
        graph = self.clipped_graph or self.graph
        nodes = span.sample_indices(graph.num_nodes, self.device).long()
        uniform = span.sample_uniform(1, "keep", self.device)[0]
        rows, sampling_weights = self.row_sampler.gather_weighted_rows(graph, nodes, uniform)
        loss_weights = self._compute_loss_weights(nodes[rows.row_indices], rows.columns)
        return NodeBatch(nodes, rows, loss_weights * sampling_weights[rows.row_indices])

    def make_batch(self, span: Span, fused: bool = False) -> NodeBatch:
        batch = self.whole_graph if len(span) == self.graph.num_nodes else self._sample_rows(span)
        return replace(batch, step=span.begin // len(span))

    def _get_batch_nodes(self, batch: NodeBatch) -> Tensor | None:
        """Return `batch.nodes`, made explicit if the gradient is sparse."""
        if batch.nodes is None and self.embedding.sparse:
            return torch.arange(self.graph.num_nodes, device=self.device)
        return batch.nodes

    def _compute_dots(self, rows: SparseRows | PaddedRows, source_vectors: Tensor) -> Tensor:
        """Return the dot product of the endpoints' vectors for each entry of `rows`."""
        if isinstance(rows, SparseRows):
            return compute_sampled_dots(
                rows, source_vectors, source_vectors, not self.graph.directed
            )
        if self.embedding.sparse and not source_vectors.is_cpu:  # `distinct` would synchronize
            target_vectors = self.embedding(rows.columns)
            columns = torch.arange(len(target_vectors), device=self.device)
        else:
            target_vectors, columns = self.embedding.gather_unique(rows.columns)
        return compute_padded_dots(rows._replace(columns=columns), source_vectors, target_vectors)

    def loss(self, batch: NodeBatch) -> Tensor:
        """Return an unbiased estimate of L, which is exact for a batch of all nodes."""
        source_vectors = self.embedding.get_rows(self._get_batch_nodes(batch))
        residuals = self._compute_dots(batch.rows, source_vectors) - batch.rows.values
        squared_error = (batch.loss_weights * residuals * residuals).sum()
        penalty = compute_elastic_net(source_vectors, 0, self.weight_decay)
        return (squared_error + penalty) * (self.graph.num_nodes / len(source_vectors))

    def training_loss(self, batch: NodeBatch) -> Tensor:
        """Return `loss(batch)` plus, at every `steps_per_spread`-th step, the `spread` term."""
        if batch.step % self.steps_per_spread or self.spread == 0 or self.has_overridden_loss:
            return self.loss(batch)
        graph, vectors = self.graph, self.embedding.get_rows(self._get_batch_nodes(batch))
        mean_squared_dot = sum_squared_dots(vectors) / len(vectors) ** 2
        # Scale by the fraction of node pairs that are non-edges.
        pair_weight = graph.num_edges * (1 - graph.num_arcs / graph.num_nodes**2)
        return (
            self.loss(batch) + self.steps_per_spread * self.spread * pair_weight * mean_squared_dot
        )
