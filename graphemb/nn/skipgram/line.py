"""LINE: Large-scale Information Network Embedding."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb import checks
from graphemb.data.graph import Graph
from graphemb.io import as_graph
from graphemb.modules import setting
from graphemb.modules.matrices import clip_outlier_weights
from graphemb.modules.registry import register
from graphemb.modules.table import require_table_memory
from graphemb.modules.table_module import TableModule
from graphemb.modules.warm_start import WarmStart
from graphemb.nn.skipgram.table import SkipGramTable
from graphemb.nn.skipgram.tiles import (
    MAX_WEIGHT_DECAY,
    compute_fused_batch_size,
    compute_lr_factor,
    compute_mean_loss,
    sum_reference_loss,
)
from graphemb.ops.training import TILE_ROWS, Step, make_edge_samples, run_sgd
from graphemb.sampling.alias import AliasTable
from graphemb.sampling.edges import EdgeSampler
from graphemb.train import Batch, Span, TrainingDefaults

_SAMPLES_PER_NODE_BETWEEN_EXCHANGES = 128


@dataclass(frozen=True)
class EdgeBatch(Batch):
    """Sampled edges.

    Attributes:
        edges: [2, count].
        negatives: [ceil(count / 6), pool size]; six edges share each pool.
    """

    edges: Tensor
    negatives: Tensor


def _add_reverse_arcs_from_sinks(graph: Graph) -> Graph | None:
    """Only a source's vector is trained, so sinks need outgoing arcs. None if there is no sink."""
    if not graph.directed:
        return None
    is_into_sink = (graph.degrees == 0)[graph.targets]
    if not is_into_sink.any():
        return None
    arcs, weights = graph.to_edge_index(), graph.weights
    arcs = torch.cat([arcs, arcs[:, is_into_sink].flip(0)], 1)
    weights = None if weights is None else torch.cat([weights, weights[is_into_sink]])
    return as_graph(arcs, weights, graph.num_nodes, directed=True)


@register("line")
class LINE(TableModule):
    """First- and second-order proximity, trained on sampled edges.

    From Tang et al., "LINE: Large-scale Information Network Embedding", WWW 2015. With s the
    sigmoid, an edge (i, j), sampled by weight, has the loss -log s(Y[i] . T[j]), and each of
    `negative_ratio` nodes k, sampled by degree^0.75, adds -log s(-Y[i] . T[k]). T is Y in the first
    order, and the table `context` in the second. Order 3 concatenates the first order's Y and the
    second's Y + context, each of half the dimension and L2-normalized.

    Args:
        graph: a `Graph`, a path, or any other input of `as_graph`.

    >>> LINE(nx.karate_club_graph(), dim=16).fit(progress=False)().shape
    torch.Size([34, 16])
    """

    dim: int = setting.dim()
    order: int = setting.integer(3, "the order of proximity: 1, 2, or 3 for both", maximum=3)
    negative_ratio: int = setting.integer(5, "negatives for each positive", maximum=1000)
    _: KW_ONLY
    num_samples: int | None = setting.integer(None, "edges in an epoch (by the graph's size)")
    weight_decay: setting.Derived[float] = setting.number(
        None,
        "the L2 penalty, as for node2vec (0.02, less at a high mean degree)",
        maximum=MAX_WEIGHT_DECAY,
    )
    sparse: bool = setting.sparse()

    def build(self) -> None:
        graph = self.graph
        checks.validate_integer("dim", self.dim, 2 if self.order == 3 else 1)
        if self.weight_decay is None:
            # Decay removes the weakest directions, and the noise in those scales as 1 /
            # sqrt(degree).
            self.resolve_settings(
                weight_decay=0.08 / math.sqrt(max(16, graph.num_arcs / graph.num_nodes))
            )
        require_table_memory(2, graph.num_nodes, self.dim, graph.device)

        first_dim = {1: self.dim, 2: 0, 3: self.dim // 2}[self.order]
        self.first, self.second, self.context = (
            SkipGramTable(graph.num_nodes, width, graph.device, self.sparse) if width else None
            for width in (first_dim, self.dim - first_dim, self.dim - first_dim)
        )
        # The kernel works in blocks of four rows, so filling the last block is free.
        self._pool_size = self.negative_ratio + -(self.negative_ratio + TILE_ROWS) % 4
        clipped = clip_outlier_weights(graph)
        self._adjusted_graph = _add_reverse_arcs_from_sinks(clipped) or (
            None if clipped is graph else clipped
        )
        graph = self._sampled_graph
        self._build_edge_sampler()
        # A context is a target, so in a directed graph the noise follows the in-degree.
        degrees = graph.strengths
        if graph.directed:
            degrees = torch.bincount(graph.targets, graph.arc_weights.double(), graph.num_nodes)
        self._noise_sampler = AliasTable(degrees**0.75)
        noise = self.negative_ratio * F.normalize(degrees**0.75, 1, 0, 1e-300)
        source_load = (1 + self.negative_ratio) * F.normalize(graph.strengths, 1, 0, 1e-300)
        target_load = F.normalize(degrees, 1, 0, 1e-300) + noise
        loads = source_load + target_load, source_load, target_load
        for table, load in zip((self.first, self.second, self.context), loads, strict=True):
            if table is not None:
                table.set_load(TILE_ROWS * load)

    @property
    def _sampled_graph(self) -> Graph:
        """The graph whose arcs are sampled."""
        return self._adjusted_graph or self.graph

    def _set_warm_start(self, warm_start: WarmStart | None) -> None:
        super()._set_warm_start(warm_start)
        self._build_edge_sampler()

    def _build_edge_sampler(self) -> None:
        weights, active_nodes = self._sampled_graph.strengths, self._active_nodes
        if active_nodes is not None and weights[active_nodes].any():
            weights = torch.zeros_like(weights).index_copy_(
                0, active_nodes.long(), weights[active_nodes]
            )
        self._edge_sampler = EdgeSampler(weights)

    def _get_table_pairs(self) -> list[tuple[SkipGramTable, SkipGramTable]]:
        pairs = (self.first, self.first), (self.second, self.context)
        return [(left, right) for left, right in pairs if left is not None and right is not None]

    def initialize(self) -> None:
        for nodes, targets in self._get_table_pairs():
            targets.weight.zero_()
            nodes.fill_uniform(1 / nodes.embedding_dim)

    def embed(self, rows: Tensor | None) -> Tensor:
        if self.first is None or self.second is None or self.context is None:
            return self._get_table_pairs()[0][0].get_rows(rows).clone()
        parts = self.first.get_rows(rows), self.second.get_rows(rows) + self.context.get_rows(rows)
        return torch.cat([F.normalize(part, dim=-1) for part in parts], -1)

    def get_epoch_size(self) -> int:
        nodes, arcs = self.graph.num_nodes, self.graph.num_arcs
        # 5,000 samples per node on small graphs, falling toward 1,000 on large ones.
        samples = self.num_samples or 1000 * nodes + 4000 * min(nodes, 2**14) + 10 * arcs
        return math.ceil(samples * self._active_node_count / nodes)

    def get_training_defaults(self, fused: bool) -> TrainingDefaults:
        if not fused:
            return TrainingDefaults(
                1, max(TILE_ROWS, min(2**16, self.get_epoch_size() // 512)), 0.01
            )
        batch_size = compute_fused_batch_size(TILE_ROWS + self._pool_size, self.dim, self.device)
        return TrainingDefaults(1, batch_size, 0.025 * compute_lr_factor(self.negative_ratio))

    def estimate_initial_loss(self) -> float:
        return len(self._get_table_pairs()) * (1 + self.negative_ratio) * math.log(2)

    def get_exchange_interval(self) -> int:
        return _SAMPLES_PER_NODE_BETWEEN_EXCHANGES * self.graph.num_nodes

    def make_batch(self, span: Span, fused: bool = False) -> EdgeBatch:
        checks.require_memory(32 * len(span), self.device, "a batch", "lower batch_size")
        shape = math.ceil(len(span) / TILE_ROWS), self._pool_size
        negatives = self._noise_sampler.sample(shape, span.derive_seed("noise"), torch.int32)
        return EdgeBatch(
            self._edge_sampler.sample(self._sampled_graph, len(span), span.derive_seed("edges")),
            negatives,
        )

    def loss(self, batch: EdgeBatch) -> Tensor:
        """Return the mean loss of an edge, summed over the orders."""
        samples = make_edge_samples(batch.edges, batch.negatives, self.negative_ratio)
        first, *others = (
            compute_mean_loss(
                *tables,
                samples,
                self.weight_decay,
                partial(self._compute_reference_loss, batch, *tables),
            )
            for tables in self._get_table_pairs()
        )
        return sum(others, first)

    def _compute_reference_loss(
        self, batch: EdgeBatch, nodes: SkipGramTable, contexts: SkipGramTable
    ) -> Tensor:
        """The mean loss of one order, in plain torch."""
        (group_count, pool_size), count = batch.negatives.shape, batch.edges.shape[1]
        sources, targets = F.pad(batch.edges, (0, group_count * TILE_ROWS - count)).view(
            2, group_count, -1
        )
        right = torch.cat([targets, batch.negatives], 1)
        is_edge = (
            torch.arange(sources.numel(), device=sources.device).view(group_count, -1, 1) < count
        )
        positive = is_edge * torch.eye(TILE_ROWS, TILE_ROWS + pool_size, device=sources.device)
        negative = F.pad(
            is_edge.expand(-1, -1, pool_size) * (self.negative_ratio / pool_size), (TILE_ROWS, 0)
        )
        rows = nodes.gather(sources), contexts.gather(right)
        settings = self.weight_decay, self.negative_ratio
        return sum_reference_loss(*rows, positive, negative, *settings) / count

    def sgd_step(self, batch: EdgeBatch, step: Step) -> Tensor:
        samples = make_edge_samples(batch.edges, batch.negatives, self.negative_ratio)
        step = step._replace(weight_decay=self.weight_decay)
        loss_stats = torch.stack(
            [
                run_sgd(step, nodes.as_target(step), contexts.as_target(step), samples)
                for nodes, contexts in self._get_table_pairs()
            ]
        )
        return torch.stack([loss_stats[:, 0].sum(), loss_stats[0, 1]])
