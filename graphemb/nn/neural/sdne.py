"""Structural Deep Network Embedding."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb import checks
from graphemb.data.graph import Graph
from graphemb.io import as_graph, as_rows
from graphemb.linalg.dense import wide_linear
from graphemb.linalg.padded import PaddedRows, compute_padded_dots, padded_matmul
from graphemb.modules import setting
from graphemb.modules.functional import compute_elastic_net
from graphemb.modules.matrices import choose_weight_scale, clip_outlier_weights, divide_weights
from graphemb.modules.registry import register
from graphemb.modules.table import Table, require_table_memory
from graphemb.modules.trainable import TrainableModule
from graphemb.nn.neural.sdne_batches import RowBatch, RowBatchSampler, RowSamples
from graphemb.ops.components import label_components
from graphemb.train import Span, TrainingDefaults

_MAX_EXACT_NODES = 2**14
_DEFAULT_ZERO_SAMPLES = 1024
# A small component has at most this many nodes, and at most this fraction of all.
_MAX_SMALL_NODES, _MAX_SMALL_FRACTION = 16, 1 / 8
_ACTIVATIONS = {
    "leaky_relu": torch.nn.LeakyReLU,
    "tanh": torch.nn.Tanh,
    "sigmoid": torch.nn.Sigmoid,
}


class LossTerms(NamedTuple):
    """Unbiased estimates for the whole graph. The loss is second_order + alpha * first_order +
    penalty."""

    second_order: Tensor
    first_order: Tensor
    penalty: Tensor


def _validate_widths(name: str, layers: Sequence[int]) -> list[int]:
    return [
        checks.validate_integer(f"a width in {name}", width, 1, checks.MAX_DIM) for width in layers
    ]


def _select_rows(table: Table, rows: Tensor, has_fixed_shape: bool) -> tuple[Tensor, Tensor]:
    """Return (vectors, indices) with vectors[indices] == table(rows).

    Counting unique rows synchronizes with a GPU, so a sparse gradient there repeats rows.
    """
    if not (table.sparse and torch.is_grad_enabled()):
        return table.get_all_rows(), rows
    if rows.is_cpu or not has_fixed_shape:
        return table.gather_unique(rows)
    # Adding the penalty's sparse gradient would coalesce, and so synchronize, where the sum has
    # more entries than the table has elements. A dense gradient is smaller there anyway.
    if len(rows) + table.num_embeddings > table.weight.numel():
        return table.get_all_rows(), rows
    return table(rows), torch.arange(len(rows), device=rows.device)


def _sum_pair_distances(vectors: Tensor, pairs: Tensor, weights: Tensor) -> Tensor:
    """The sum of weights[k] * |vectors[pairs[0, k]] - vectors[pairs[1, k]]|^2."""
    (count, dim), first, second = vectors.shape, pairs[0], pairs[1]
    if count**2 > len(weights) * dim:
        differences = vectors.index_select(0, first) - vectors.index_select(0, second)
        return (weights * differences.square().sum(1)).sum()
    # The dense Laplacian is smaller than the differences. Centering limits the cancellation.
    matrix = vectors.new_zeros(count * count)
    matrix = matrix.index_add_(0, second.add(first, alpha=count), weights.to(matrix.dtype))
    matrix = matrix.view(count, count) + matrix.view(count, count).T
    centered = vectors - vectors.mean(0)
    with torch.autocast(vectors.device.type, enabled=False):
        return (centered * ((matrix.sum(1).diag() - matrix) @ centered)).sum()


@register("sdne")
class SDNE(TrainableModule):
    """An autoencoder over the rows of the adjacency matrix W.

        L = sum_i |(decode(Y[i]) - W[i]) * B[i]|^2 + alpha * sum_ij W[i, j] |Y[i] - Y[j]|^2
            + nu1 * |weights|_1 + nu2 * |weights|_2^2,     B = beta where W != 0, else 1

    From Wang et al., "Structural Deep Network Embedding", KDD 2016. The defaults of `alpha`,
    `nu1` and `nu2` scale with the graph's RMS weight, which keeps the terms in the same ratio.

    To change the network, replace the modules `encoder` and `decoder`, which lie between the two
    widest layers, or override `encode` or one of the three `*_loss` methods.

    Args:
        graph: a `Graph`, a path, or any other input of `as_graph`.

    >>> model = SDNE(nx.karate_club_graph(), encoder_layer_list=[32, 8]).fit(progress=False)
    >>> model.encode([{"0": 1.0, "33": 2.0}]).shape, model.decode(model([0, 1])).shape
    (torch.Size([1, 8]), torch.Size([2, 34]))
    """

    encoder_layer_list: setting.Derived[Sequence[int]] = setting.value(
        None,
        "the layers' widths, the last being dim ([1000, 128])",
        _validate_widths,
        type=Sequence[int],
        parse=setting.parse_integer_list,
        flag="--encoder-list",
    )
    alpha: setting.Derived[float] = setting.number(None, "the weight of the first-order loss (1)")
    beta: float = setting.number(5.0, "the weight of an edge's error against a zero's", minimum=1)
    nu1: setting.Derived[float] = setting.number(None, "the L1 penalty (1e-5)")
    nu2: setting.Derived[float] = setting.number(None, "the L2 penalty (1)")
    _: KW_ONLY
    dim: setting.Derived[int] = setting.dim(None)
    activation: str = setting.choice("tanh", "the activation between layers", list(_ACTIVATIONS))
    zero_samples: setting.Derived[int] = setting.integer(
        None, "columns in which a batch samples the zeros (all up to 16,384 nodes, then 1,024)"
    )
    both_ways: bool = setting.switch(True, "include incoming arcs in a directed graph's rows")
    clip_outliers: bool = setting.switch(True, "bound outlying edge weights", flag=None)
    sparse: bool = setting.sparse()

    def build(self) -> None:
        graph = clip_outlier_weights(self.graph) if self.clip_outliers else self.graph
        if (weight_unit := choose_weight_scale(graph)) != 1:
            self.graph = graph = divide_weights(graph, weight_unit)
        matrix = graph
        if graph.directed and self.both_ways:
            # With outgoing arcs only, every sink would have the same empty row.
            matrix = as_graph(graph, directed=False)
        self._adjacency = None if matrix is self.graph else matrix
        widths = self.encoder_layer_list
        widths = [1000, self.dim or 128] if widths is None else widths
        if not widths or self.dim not in (None, widths[-1]):
            raise ValueError(f"encoder_layer_list must end in dim={self.dim}, got {widths}")
        nodes, device, activation = graph.num_nodes, graph.device, self.activation
        samples = nodes if nodes <= _MAX_EXACT_NODES else _DEFAULT_ZERO_SAMPLES
        self.resolve_settings(
            encoder_layer_list=widths,
            dim=widths[-1],
            zero_samples=min(nodes, self.zero_samples or samples),
        )
        self.weight_scale = scale = graph.rms_weight
        defaults = {"alpha": scale, "nu1": 1e-5 * scale**2, "nu2": scale**2}
        self.resolve_settings(
            **{key: value for key, value in defaults.items() if self.settings[key] is None}
        )

        self.sampler = RowBatchSampler(self.adjacency)
        require_table_memory(2, nodes, widths[0], device, "the first width in encoder_layer_list")
        self.input = Table(nodes, widths[0], device, self.sparse)
        self.input_bias = torch.nn.Parameter(torch.empty(widths[0], device=device))
        self.encoder, self.decoder = torch.nn.Sequential(), torch.nn.Sequential()
        for wide, narrow in pairwise(widths):
            self.encoder.extend(
                [_ACTIVATIONS[activation](), torch.nn.Linear(wide, narrow, device=device)]
            )
            self.decoder.insert(0, _ACTIVATIONS[activation]())
            self.decoder.insert(0, torch.nn.Linear(narrow, wide, device=device))
        self.output = Table(nodes, widths[0], device, self.sparse)
        self.output_bias = torch.nn.Parameter(torch.empty(nodes, device=device))

    @property
    def adjacency(self) -> Graph:
        """The graph whose matrix is W."""
        return self.graph if self._adjacency is None else self._adjacency

    def initialize(self) -> None:
        width = self.input.embedding_dim
        self.input.fill_uniform(1 / math.sqrt(width))
        self._initialize_small_components()
        self.output.fill_uniform(math.sqrt(1 / (width + self.graph.num_nodes)))
        self.input_bias.zero_()
        self.output_bias.zero_()
        for layer in [*self.encoder.modules(), *self.decoder.modules()]:
            if isinstance(layer, torch.nn.Linear):
                torch.nn.init.xavier_uniform_(layer.weight)
                if layer.bias is not None:
                    layer.bias.zero_()
            elif reset := getattr(layer, "reset_parameters", None):
                reset()

    def _initialize_small_components(self) -> None:
        """Gives the nodes of a small component one initial input row.

        The endpoints of an isolated edge have disjoint rows of W. From independent initial values,
        a narrow network does not bring them closer to each other than to other components.
        """
        roots = label_components(self.graph.offsets, self.graph.targets).long()
        sizes = torch.zeros_like(roots).index_add_(0, roots, torch.ones_like(roots))[roots]
        max_size = min(_MAX_SMALL_NODES, _MAX_SMALL_FRACTION * len(roots))
        rows = ((sizes > 1) & (sizes <= max_size)).nonzero()[:, 0]
        self.input.weight[rows] = self.input.weight[roots[rows]]

    def encode(self, rows: Any) -> Tensor:
        """Encode rows of edge weights, including those of nodes that are not in the graph.

        Args:
            rows: a dense or sparse matrix [count, num_nodes]; or, for each node, a list of its
                neighbors' names or a mapping from name to weight.

        Returns:
            [count, dim].

        Raises:
            ValueError: if a name is not a node of the graph.
        """
        is_batch = isinstance(rows, PaddedRows)
        if not is_batch:
            rows = PaddedRows.from_rows(as_rows(rows, self.names).to(self.device))
        elif self.input.sparse:
            rows = rows.trim()
        # Normalize the rows, so that hubs and leaves have inputs of the same scale.
        values = rows.values.double()
        squares = values.new_zeros(rows.row_count).index_add_(0, rows.row_indices, values.square())
        values = values / squares.sqrt_().clamp_(min=1e-300).index_select(0, rows.row_indices)
        table, columns = _select_rows(self.input, rows.columns, is_batch)
        unit_rows = PaddedRows(rows.offsets, columns, values.to(table.dtype), rows.row_indices)
        return self.encoder(padded_matmul(unit_rows, table) + self.input_bias)

    def decode(self, vectors: Tensor) -> Tensor:
        """Reconstruct rows of W: [count, dim] -> [count, num_nodes]."""
        hidden = self.decoder(vectors)
        return self._scale_output(wide_linear(hidden, self.output.weight, self.output_bias))

    def _scale_output(self, output: Tensor) -> Tensor:
        return output if self.weight_scale == 1 else self.weight_scale * output

    def embed(self, rows: Tensor | None) -> Tensor:
        graph = self.adjacency
        if rows is None:
            rows = torch.arange(graph.num_nodes, device=self.device)
        return self.encode(graph.select_rows(rows))

    def get_epoch_size(self) -> int:
        return self.graph.num_nodes

    def get_training_defaults(self, fused: bool) -> TrainingDefaults:
        steps_per_epoch = math.ceil(self.graph.num_nodes / 200)
        return TrainingDefaults(max(5, math.ceil(200 / steps_per_epoch)), 200, 1e-3)

    def prefers_sparse_gradients(self) -> bool:
        return self.zero_samples < self.graph.num_nodes

    def make_batch(self, span: Span, fused: bool = False) -> RowBatch:
        return self.assemble_batch(self.draw_samples(span))

    def draw_samples(self, span: Span) -> RowSamples:
        checks.require_memory(
            16 * len(span) * self.zero_samples, self.device, "a batch", "lower batch_size"
        )
        column_count = self.zero_samples if self.prefers_sparse_gradients() else None
        return self.sampler.draw_samples(self.adjacency, span, column_count)

    def assemble_batch(self, samples: RowSamples) -> RowBatch:
        return self.sampler.assemble_batch(self.adjacency, samples)

    def _get_batch_scale(self, batch: RowBatch) -> float:
        return self.graph.num_nodes / len(batch.padded_nodes)

    def second_order_loss(self, batch: RowBatch, vectors: Tensor) -> Tensor:
        """Return the weighted reconstruction error, estimated for the whole graph.

        Every column is first treated as a zero and the edges are then corrected, so B is not built.

        Args:
            vectors: the encodings of cat(batch.padded_nodes, batch.partners).
        """
        rows, vectors = batch.rows, vectors[: len(batch.padded_nodes)]
        if batch.columns is None:
            reconstruction = self.decode(vectors).to(self.output_bias.dtype)
            flat_indices = rows.columns.add(rows.row_indices, alpha=reconstruction.shape[1])
            edge_outputs = reconstruction.reshape(-1).index_select(0, flat_indices)
        else:
            rows = rows.trim() if self.output.sparse else rows
            hidden, column_count = self.decoder(vectors), len(batch.columns)
            columns = torch.cat([batch.columns, rows.columns])
            table, indices = _select_rows(self.output, columns, has_fixed_shape=True)
            bias = self.output_bias.index_select(0, columns)
            reconstruction = F.linear(
                hidden, table.index_select(0, indices[:column_count]), bias[:column_count]
            )
            reconstruction = self._scale_output(reconstruction.to(bias.dtype))
            edges = PaddedRows(rows.offsets, indices[column_count:], rows.values, rows.row_indices)
            edge_outputs = self._scale_output(
                compute_padded_dots(edges, hidden, table) + bias[column_count:]
            )
        zero_loss = (reconstruction.square().sum(1) * batch.node_weights).sum()
        zero_loss = zero_loss * (self.graph.num_nodes / reconstruction.shape[1])
        correction = (self.beta * (edge_outputs - rows.values)).square() - edge_outputs.square()
        weights = batch.node_weights.index_select(0, rows.row_indices) * (rows.values != 0)
        return self._get_batch_scale(batch) * (zero_loss + (weights * correction).sum())

    def first_order_loss(self, batch: RowBatch, vectors: Tensor) -> Tensor:
        """Return the Laplacian term, without `alpha`. `vectors` is as in `second_order_loss`."""
        vectors, count = vectors.to(self.output_bias.dtype), len(batch.padded_nodes)
        sizes = [len(batch.pair_weights) - len(batch.partners), len(batch.partners)]
        pairs, weights = batch.pairs.split(sizes, 1), batch.pair_weights.split(sizes)
        inner = _sum_pair_distances(vectors[:count], pairs[0], weights[0])
        return self._get_batch_scale(batch) * (
            inner + _sum_pair_distances(vectors, pairs[1], weights[1])
        )

    def penalty_loss(self, batch: RowBatch) -> Tensor:
        """Return the L1 and L2 penalty on the weight matrices, without the biases.

        If zeros are sampled, the two widest layers are estimated from the batch's own rows.
        """
        inner = [p for p in (*self.encoder.parameters(), *self.decoder.parameters()) if p.ndim > 1]
        if self.nu1 == self.nu2 == 0:
            return self.output_bias.new_zeros(())
        rows, scale = (
            (None, 1.0)
            if batch.columns is None
            else (batch.padded_nodes, self._get_batch_scale(batch))
        )
        wide = [table.get_rows(rows) for table in (self.input, self.output)]
        terms = [compute_elastic_net(weight, scale * self.nu1, scale * self.nu2) for weight in wide]
        return torch.stack(
            terms + [compute_elastic_net(w, self.nu1, self.nu2) for w in inner]
        ).sum()

    def loss_terms(self, batch: RowBatch) -> LossTerms:
        """Return the three terms of `loss` separately."""
        vectors = self.encode(batch.input_rows)
        return LossTerms(
            self.second_order_loss(batch, vectors),
            self.first_order_loss(batch, vectors),
            self.penalty_loss(batch),
        )

    def loss(self, batch: RowBatch) -> Tensor:
        """Return an unbiased estimate of the whole graph's loss, at any batch size."""
        terms = self.loss_terms(batch)
        return terms.second_order + self.alpha * terms.first_order + terms.penalty
