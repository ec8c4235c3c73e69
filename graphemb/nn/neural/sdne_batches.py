"""SDNE's batches: adjacency rows and node pairs, with shapes that depend only on the batch size."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.data.graph import Graph
from graphemb.linalg.padded import PaddedRows, gather_rows, sample_within_capacity
from graphemb.modules.row_batches import RowSampler, get_degrees
from graphemb.ops.sampling import draw_neighbors
from graphemb.train import Batch, Span

_MIN_HUB_DEGREE = 64
_PARTNER_CAPACITY_FACTOR = 1.5


@dataclass(frozen=True)
class RowSamples(Batch):
    """The random draws that determine a `RowBatch`.

    Attributes:
        nodes: int32, [count].
        neighbors: int32, one for each node, -1 for a sink; empty if the batch is the whole graph.
        uniforms: float32 in [0, 1]; two for the capacities, then one for each neighbor.
        columns: as in `RowBatch`.
        padded_size: as in `Span`.
    """

    nodes: Tensor
    neighbors: Tensor
    uniforms: Tensor
    columns: Tensor | None
    padded_size: int


@dataclass(frozen=True)
class RowBatch(Batch):
    """Rows to reconstruct, and pairs of nodes that estimate the sum over their edges.

    Attributes:
        padded_nodes: the rows to reconstruct. An epoch's last batch repeats some as padding.
        node_count: 0-dimensional; how many of them are not padding.
        partners: a neighbor of each node, for the edges that leave the batch.
        pairs: [2, capacity] indices into cat(padded_nodes, partners). Those within the batch come
            first, then one for each partner.
        pair_weights: the weight of W that each pair represents; 0 for padding.
        columns: where the zeros of the rows are sampled, or None for all columns.
        node_weights: 1 for each node, unless there is padding or the rows exceed the capacity.
        rows: the rows of W for `padded_nodes`; empty where the weight is 0.
        input_rows: the same for cat(padded_nodes, partners).
    """

    padded_nodes: Tensor
    node_count: Tensor
    partners: Tensor
    pairs: Tensor
    pair_weights: Tensor
    columns: Tensor | None
    node_weights: Tensor
    rows: PaddedRows
    input_rows: PaddedRows

    @property
    def nodes(self) -> Tensor:
        """`padded_nodes` without the padding. Reading it synchronizes with a GPU."""
        return self.padded_nodes[: int(self.node_count)]


class RowBatchSampler(RowSampler):
    """Samples a `RowBatch` in two stages, of which only the first depends on a seed."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        # A partner of higher degree is kept with probability hub_degree / degree.
        self.hub_degree = max(_MIN_HUB_DEGREE, 2 * self.mean_degree)

    def draw_samples(self, graph: Graph, span: Span, column_count: int | None) -> RowSamples:
        node_count, device = graph.num_nodes, graph.device
        nodes = span.sample_indices(node_count, device)
        if len(span) == node_count and span.begin % node_count == 0:
            neighbors = nodes[:0]
        else:
            neighbors = draw_neighbors(
                graph.get_sampling_tables(), nodes, span.derive_seed("partners")
            )
        columns = None
        if column_count is not None:
            columns = Span(0, column_count, span.derive_seed("zeros")).sample_indices(
                node_count, device
            )
        uniforms = span.sample_uniform(2 + len(neighbors), "keep", device)
        return RowSamples(nodes, neighbors, uniforms, columns, span.padded_size)

    def _get_partner_capacity(self, row_count: int) -> int:
        return self._get_capacity(row_count, _PARTNER_CAPACITY_FACTOR * row_count * self.hub_degree)

    def assemble_batch(self, graph: Graph, samples: RowSamples) -> RowBatch:
        """Edges within the batch count exactly. A node's partner represents its other edges."""
        nodes, order = samples.nodes.long().sort(stable=True)
        count, capacity = len(nodes), self.get_row_capacity(len(nodes))
        rows, weights = self.gather_weighted_rows(graph, nodes, samples.uniforms[0])
        input_rows, is_kept = rows, weights > 0

        indices, is_inside = _find_nodes(nodes, is_kept, rows.columns)
        padding = 0, capacity - len(indices)
        pairs = F.pad(torch.stack([rows.row_indices, indices]), padding)
        pair_weights = F.pad(rows.values * is_inside * weights[rows.row_indices], padding)
        partners, input_capacity = nodes[:0], capacity
        if len(samples.neighbors):
            neighbors = samples.neighbors[order].long()
            partners = neighbors.clamp(min=0)
            is_outside = is_kept & (neighbors >= 0) & ~_find_nodes(nodes, is_kept, partners)[1]
            partner_lengths = get_degrees(graph, partners)
            partner_weights, partner_capacity = self._sample_partners(
                partner_lengths, is_outside, samples.uniforms
            )
            input_capacity += partner_capacity
            degrees = rows.offsets.diff()
            lengths = torch.cat([degrees, partner_lengths * (partner_weights > 0)])
            input_nodes = torch.cat([nodes, partners])
            input_rows = gather_rows(graph.adjacency, input_nodes, lengths, input_capacity)
            strengths = graph.strengths[nodes].float() if graph.weighted else degrees
            outer_pairs = torch.arange(2 * count, device=nodes.device).view(2, count)
            pairs = torch.cat([pairs, outer_pairs], 1)
            pair_weights = torch.cat([pair_weights, strengths * weights * partner_weights])
        batch = RowBatch(
            nodes,
            nodes.new_full((), count),
            partners,
            pairs,
            pair_weights,
            samples.columns,
            weights,
            rows.resize(capacity),
            input_rows.resize(input_capacity),
        )
        return self._pad_batch(batch, samples) if samples.padded_size > count else batch

    def _pad_batch(self, batch: RowBatch, samples: RowSamples) -> RowBatch:
        """The same estimates, in the shapes of a batch of `samples.padded_size` nodes."""
        count, size = len(samples.nodes), samples.padded_size
        extra, capacity = size - count, self.get_row_capacity(size)
        indices = torch.arange(2 * size, device=samples.nodes.device)
        # In the order of drawing, so that each is a uniform sample, as the penalty requires.
        repeated_nodes = samples.nodes[indices[:extra] % count]
        inner_padding = 0, capacity - len(batch.rows.columns)
        inner_weights, outer_weights = batch.pair_weights[:-count], batch.pair_weights[-count:]
        pair_weights = F.pad(inner_weights, inner_padding), F.pad(outer_weights, (0, extra))
        input_rows = batch.input_rows.insert_empty_rows(2 * count, extra)
        input_rows = input_rows.insert_empty_rows(count, extra)
        return RowBatch(
            torch.cat([batch.padded_nodes, repeated_nodes]),
            batch.node_count,
            F.pad(batch.partners, (0, extra)),
            torch.cat([F.pad(batch.pairs[:, :-count], inner_padding), indices.view(2, size)], 1),
            torch.cat(pair_weights) * (size / count),
            batch.columns,
            F.pad(batch.node_weights, (0, extra)) * (size / count),
            batch.rows.insert_empty_rows(count, extra).resize(capacity),
            input_rows.resize(capacity + self._get_partner_capacity(size)),
        )

    def _sample_partners(
        self, degrees: Tensor, is_eligible: Tensor, uniforms: Tensor
    ) -> tuple[Tensor, int]:
        """Weights of expectation 1 where `is_eligible`, and a capacity for the nonzero ones."""
        inverse_probabilities = (degrees.float() / self.hub_degree).clamp_(min=1)
        is_kept = is_eligible & (uniforms[2:] * inverse_probabilities <= 1)
        capacity = self._get_partner_capacity(len(degrees))
        weights = sample_within_capacity(degrees * is_kept, capacity, self.max_degree, uniforms[1])
        return weights * is_kept * inverse_probabilities, capacity


def _find_nodes(nodes: Tensor, is_kept: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """The index of each query in the sorted `nodes`, and whether it is a kept one of them."""
    indices = torch.searchsorted(nodes[:-1], queries)
    return indices, torch.where(is_kept, nodes, -1).index_select(0, indices) == queries
