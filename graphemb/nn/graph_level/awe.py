"""Learned anonymous-walk embeddings."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.data.collection import GraphCollection
from graphemb.data.embedding import Embedding
from graphemb.io import as_graphs
from graphemb.modules import setting
from graphemb.modules.registry import register
from graphemb.modules.table import Table, require_table_memory
from graphemb.modules.trainable import TrainableModule
from graphemb.nn.graph_level.base import GraphLevelModule
from graphemb.nn.graph_level.labeled_walks import LabeledWalkSampler, select_start_nodes
from graphemb.ops.sampling import draw_anonymous_ranks
from graphemb.sampling import AliasTable, anonymous
from graphemb.storage import archive
from graphemb.train import Batch, Span, TrainingDefaults

_VOCABULARY_SAMPLE_WALKS = 2**20
_MAX_VOCABULARY_SIZE = 2**15
_MAX_FULL_SOFTMAX_SIZE = 512
_DEFAULT_CANDIDATES = 128
_TARGETS_PER_SEQUENCE = 16


@dataclass(frozen=True)
class PatternBatch(Batch):
    """A batch of anonymous walk sequences, each from one start node.

    Attributes:
        graph_ids: [batch_size], the graph of each sequence.
        tokens: [batch_size, sequence_length], the vocabulary index of each walk.
        candidates: the vocabulary indices of the sampled softmax, or None for a full softmax.
    """

    graph_ids: Tensor
    tokens: Tensor
    candidates: Tensor | None


@register("awe", of_nodes=False)
class AWE(GraphLevelModule, TrainableModule):
    """Anonymous walk embeddings: graph vectors that predict walks (Ivanov and Burnaev 2018).

    In a sequence of walks from one node, each walk's pattern is predicted from the preceding
    `window` patterns by

        softmax(b + U concat(mean of their pattern vectors, graph vector))

    With `use_labels`, a pattern includes the labels of its nodes. An empty graph has no walks, and
    gets a zero vector.

    Args:
        graphs: a `GraphCollection`, or any input of `as_graphs`.

    Attributes:
        graph_vectors: the table [len(graphs), dim] of results.
        pattern_vectors: [len(vocabulary) + 1, dim]. The last row is for out-of-vocabulary patterns.
        predictor: the linear layer with U and b.

    Raises:
        ValueError: if all graphs are empty.

    >>> model = AWE([nx.path_graph(5), nx.complete_graph(5)], dim=8, length=4).fit(progress=False)
    >>> model().shape, model.infer([nx.cycle_graph(5)], progress=False).matrix.shape
    (torch.Size([2, 8]), (1, 8))
    """

    dim: int = setting.dim()
    length: int = setting.integer(7, "nodes in an anonymous walk", 2, anonymous.MAX_PATTERN_LENGTH)
    window: int = setting.integer(
        4, "the number of context walks", maximum=1000, flag="--window-size"
    )
    _: KW_ONLY
    num_candidates: int | None = setting.integer(
        None,
        "the size of a sampled softmax (full up to 512 patterns, then 128)",
        maximum=_MAX_VOCABULARY_SIZE,
    )
    sparse: bool = setting.sparse()
    use_labels: bool = setting.switch(
        False, "include node labels, or else degrees, in walk patterns"
    )
    vocabulary: setting.Derived[Tensor] = setting.value(
        None, "[patterns, 2], ascending pattern ranks and their counts (from sampled walks)"
    )

    ranks: Tensor = setting.attribute()
    log_frequencies: Tensor = setting.attribute()
    completion_table: Tensor = setting.attribute()
    nonempty_graph_ids: Tensor = setting.attribute()

    def build(self) -> None:
        graphs, length = self.graphs, self.length
        self.labeled_sampler = LabeledWalkSampler(graphs, length) if self.use_labels else None
        if self.vocabulary is None:
            self.resolve_settings(
                vocabulary=_build_vocabulary(graphs, length, self.labeled_sampler)
            )
        vocabulary = self.vocabulary.cpu()
        vocabulary_size, device = len(vocabulary) + 1, graphs.device
        if self.num_candidates is None and vocabulary_size > _MAX_FULL_SOFTMAX_SIZE:
            self.resolve_settings(num_candidates=_DEFAULT_CANDIDATES)

        frequencies = F.normalize(F.pad(vocabulary[:, 1].double(), (0, 1), value=1), 1, 0)
        self.noise = AliasTable(frequencies).to(device)
        buffers = {
            "ranks": vocabulary[:, 0].contiguous(),
            "log_frequencies": frequencies.log().float(),
            "completion_table": anonymous.build_completion_table(length, device),
            "nonempty_graph_ids": graphs.sizes.nonzero()[:, 0],
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer.to(device), persistent=False)
        require_table_memory(1, len(graphs) + 3 * vocabulary_size, self.dim, device)
        self.graph_vectors = Table(len(graphs), self.dim, device, self.sparse)
        self.pattern_vectors = torch.nn.Parameter(
            torch.empty(vocabulary_size, self.dim, device=device)
        )
        self.predictor = torch.nn.Linear(2 * self.dim, vocabulary_size, device=device)

    def get_identity(self) -> dict[str, Any]:
        """Return the checkpoint identity, excluding the labels and attributes that walks ignore."""
        ignored: dict[str, Any] = {"edge_labels": False, "node_attributes": False}
        relevant = as_graphs(self.graphs, node_labels=None if self.use_labels else False, **ignored)
        tensors = {
            key: tensor for key, tensor in relevant.to_tensors().items() if key != "attribute_keys"
        }
        return super().get_identity() | {"graph": archive.compute_digest(tensors)}

    def initialize(self) -> None:
        # Zero initialization makes a graph's vector depend only on its walks.
        self.graph_vectors.weight.zero_()
        self.pattern_vectors.normal_(std=1 / math.sqrt(self.dim))
        self.predictor.reset_parameters()
        self.predictor.bias.copy_(self.log_frequencies)

    def embed(self, rows: Tensor | None) -> Tensor:
        return self.graph_vectors.get_rows(rows).clone()

    def get_epoch_size(self) -> int:
        return 16 * len(self.nonempty_graph_ids)

    def get_training_defaults(self, fused: bool) -> TrainingDefaults:
        return TrainingDefaults(20, min(256, 8 * len(self.nonempty_graph_ids)), 0.003)

    def make_batch(self, span: Span, fused: bool = False) -> PatternBatch:
        graph_ids = self.nonempty_graph_ids[
            span.sample_indices(len(self.nonempty_graph_ids), self.device)
        ]
        starts = select_start_nodes(
            self.graphs, graph_ids, span.sample_uniform(len(span), "starts", self.device)
        )
        sequence_length, seed = self.window + _TARGETS_PER_SEQUENCE, span.derive_seed("walks")
        if self.labeled_sampler:
            ranks = self.labeled_sampler.sample_columns(
                starts.repeat_interleave(sequence_length), seed
            ).view(-1, sequence_length)
        else:
            tables, ones = self.graphs.union.get_sampling_tables(), torch.ones_like(starts)
            ranks = draw_anonymous_ranks(
                tables, starts, ones, sequence_length, self.completion_table, seed
            )
        indices = torch.searchsorted(self.ranks, ranks).clamp_(max=len(self.ranks) - 1)
        tokens = torch.where(self.ranks[indices] == ranks, indices, len(self.ranks))
        candidate_count = self.num_candidates
        candidates = (
            None
            if candidate_count is None
            else self.noise.sample(candidate_count, span.derive_seed("candidates"))
        )
        return PatternBatch(graph_ids, tokens, candidates)

    def loss(self, batch: PatternBatch) -> Tensor:
        """Return the mean negative log-likelihood of the target patterns."""
        targets = batch.tokens[:, self.window :]
        context_tokens = batch.tokens[:, :-1].unfold(1, self.window, 1).flatten(0, 1)
        context = F.embedding_bag(context_tokens, self.pattern_vectors).view(*targets.shape, -1)
        graph_vectors = self.graph_vectors(batch.graph_ids)
        weight, bias = self.predictor.weight, self.predictor.bias
        if batch.candidates is None:
            logits = self._compute_logits(context, graph_vectors, weight, bias)
            return F.cross_entropy(logits.flatten(0, 1), targets.flatten())
        # Sampled softmax correction: subtract the log of each candidate's expected count.
        log_expected_counts = self.log_frequencies[batch.candidates] + math.log(
            len(batch.candidates)
        )
        candidate_logits = self._compute_logits(
            context,
            graph_vectors,
            weight[batch.candidates],
            bias[batch.candidates] - log_expected_counts,
        )
        candidate_logits = candidate_logits.masked_fill(
            targets.unsqueeze(-1) == batch.candidates, -torch.inf
        )
        inputs = torch.cat([context, graph_vectors.unsqueeze(1).expand_as(context)], -1)
        target_logits = (F.embedding(targets, weight) * inputs).sum(-1) + bias[targets]
        return (
            -torch.cat([target_logits.unsqueeze(-1), candidate_logits], -1)
            .log_softmax(-1)[..., 0]
            .mean()
        )

    def _compute_logits(
        self, context: Tensor, graph_vectors: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        """Apply the predictor, computing the graph's term once per sequence."""
        context_weight, graph_weight = weight.chunk(2, 1)
        return F.linear(context, context_weight) + F.linear(
            graph_vectors, graph_weight, bias
        ).unsqueeze(1)

    def infer(self, graphs: Any, **trainer_options: Any) -> Embedding:
        """Embed new graphs in the same space, by training their vectors with all else frozen.

        Args:
            graphs: any input of `as_graphs`.
            **trainer_options: passed to `fit`.

        Returns:
            An `Embedding` [len(graphs), dim].

        Raises:
            RuntimeError: if the model is not trained.
        """
        graphs = self.prepare_inference_graphs(graphs, ("node_labels",) if self.use_labels else ())
        if graphs.union.num_nodes == 0:
            return Embedding(graphs.names, torch.zeros(len(graphs), self.dim, device=self.device))
        model = type(self)(graphs, **self.settings)
        state = dict(self.named_parameters())
        model.load_state_dict(state | {"graph_vectors.weight": model.graph_vectors.weight})
        model.requires_grad_(False).graph_vectors.requires_grad_(True)
        return model.fit(**({"device": self.device} | trainer_options)).vectors


def _build_vocabulary(
    graphs: GraphCollection, length: int, labeled_sampler: LabeledWalkSampler | None
) -> Tensor:
    """Return [patterns, 2]: the ranks and counts of the most frequent sampled patterns."""
    if graphs.union.num_nodes == 0:
        raise ValueError("all graphs are empty, so there are no walks to learn from")
    walks_per_graph = min(2**14, max(16, _VOCABULARY_SAMPLE_WALKS // len(graphs)))
    count_patterns = (
        labeled_sampler.count_patterns
        if labeled_sampler
        else partial(anonymous.count_patterns, graphs, length)
    )
    _, sampled_ranks, sampled_counts = map(
        torch.cat, zip(*count_patterns(walks_per_graph, 0), strict=True)
    )
    ranks, inverse_indices = sampled_ranks.unique(return_inverse=True)
    counts = torch.zeros_like(ranks).index_add_(0, inverse_indices, sampled_counts)
    most_frequent = (
        counts.argsort(descending=True, stable=True)[:_MAX_VOCABULARY_SIZE].sort().values
    )
    return torch.stack([ranks, counts], 1)[most_frequent].cpu()
