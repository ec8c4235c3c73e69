"""node2vec."""

from __future__ import annotations

import itertools
import math
from dataclasses import KW_ONLY
from typing import Any

import torch
from torch import Tensor

from graphemb import checks, seeds
from graphemb.linalg.rows import SparseRows
from graphemb.modules import setting
from graphemb.modules.registry import register
from graphemb.modules.table import Table, require_table_memory
from graphemb.modules.table_module import TableModule
from graphemb.nn.skipgram.objectives import HierarchicalSoftmax, NegativeSampling
from graphemb.nn.skipgram.smoothing import Smoother
from graphemb.nn.skipgram.table import SkipGramTable
from graphemb.nn.skipgram.tiles import MAX_WEIGHT_DECAY, compute_fused_batch_size, compute_lr_factor
from graphemb.ops.sampling import build_huffman_tree
from graphemb.ops.training import TILE_ROWS, Step
from graphemb.sampling.walk_corpus import as_walks, count_transitions, find_absent_nodes
from graphemb.sampling.walks import draw_walks
from graphemb.train import Batch, History, Span, TrainingDefaults
from graphemb.train.context import default_torch_state

_MIN_PILOT_TOKENS = 2**20
_TOKENS_PER_BLOCK = 2**21
_TOKENS_PER_NODE_BETWEEN_EXCHANGES = 32
_WARM_START_TOKEN_FACTOR = 1.8
_SHORT_WALK_LENGTH = 16
# Walks in a default batch for autograd. Fewer would leave a GPU waiting for Python.
_MAX_CPU_BATCH_SIZE, _MAX_CUDA_BATCH_SIZE = 128, 4096
_ALWAYS_SMOOTHED_DIM = 256


@register("node2vec")
class Node2vec(TableModule):
    """Skip-gram with negative sampling on second-order random walks.

    From Grover and Leskovec, "node2vec: Scalable Feature Learning for Networks", KDD 2016. With s
    the sigmoid, a pair (u, v) within `window` has the loss -log s(Y[u] . C[v] + b), and each of
    `negative_ratio` nodes k, sampled by frequency^0.75, adds -log s(-Y[u] . C[k] - b). The offset b
    is -log(negative_ratio) with `shift_scores`, and otherwise 0. The vectors are Y + C. `fit()`
    ends by smoothing both tables over the graph, unless `smoothing` is 0.

    Args:
        graph: a `Graph`, a path, or any other input of `as_graph`.

    Attributes:
        embedding: the table Y, [num_nodes, dim].
        context: the table C, [num_nodes, dim].

    >>> model = Node2vec(nx.karate_club_graph(), dim=16, p=0.5).fit(progress=False)
    >>> model().shape, model.vectors["0"].shape
    (torch.Size([34, 16]), (16,))
    """

    path_length: int = setting.integer(
        80, "nodes in a walk", 2, checks.MAX_WALK_LENGTH, flag="--walk-length"
    )
    num_paths: int = setting.integer(
        10, "walks from each node", maximum=2**30, flag="--number-walks"
    )
    dim: int = setting.dim()
    p: float = setting.positive(1.0, "the return parameter; higher makes a step back less likely")
    q: float = setting.positive(1.0, "the in-out parameter; higher keeps a walk more local")
    window: int = setting.integer(
        10, "context nodes on each side", maximum=checks.MAX_WALK_LENGTH, flag="--window-size"
    )
    _: KW_ONLY
    negative_ratio: int = setting.integer(5, "negatives for each positive", maximum=1000)
    weight_decay: float = setting.number(
        0.002, "the L2 penalty on the two vectors of each loss term", maximum=MAX_WEIGHT_DECAY
    )
    smoothing: setting.Derived[int] = setting.integer(
        None, "rounds of neighbor averaging after fit (3; 8 if walks end early)", 0, 100
    )
    shift_scores: setting.Derived[bool] = setting.switch(
        None,
        "subtract log(negative_ratio) from scores (unless smoothing and weight_decay are 0)",
        flag=None,
    )
    dw: bool = setting.switch(False, "use hierarchical softmax, as `DeepWalk` does", flag=None)
    sparse: bool = setting.sparse()
    walks: setting.Converted[Tensor | None] = setting.value(
        None, "train on these instead: [count, length] rows padded with -1, or lists of names"
    )
    tree: Tensor | None = setting.value(
        None, "for DeepWalk, a replacement for the Huffman tree; see docs/formats.md"
    )

    def build(self) -> None:
        graph, tree = self.graph, self.tree
        if self.dw and ((self.p, self.q, self.negative_ratio) != (1, 1, 5) or self.shift_scores):
            raise ValueError(
                "p, q, negative_ratio and shift_scores do not apply to DeepWalk (dw=True)"
            )
        if tree is not None and not self.dw:
            raise ValueError("tree applies only to DeepWalk (dw=True)")
        require_table_memory(2, graph.num_nodes, self.dim, graph.device)
        if self.walks is not None:
            if (self.path_length, self.num_paths, self.p, self.q) != (80, 10, 1, 1):
                raise ValueError(
                    "path_length, num_paths, p and q do not apply when walks are given"
                )
            self.resolve_settings(walks=as_walks(self.walks, graph))

        counts, self._mean_walk_length = self._run_pilot()
        # Short walks reach little more than a node's neighbors, and rarely visit most nodes.
        ends_early = self._mean_walk_length < min(_SHORT_WALK_LENGTH, self._get_walk_length() / 2)
        if self.smoothing is None:
            self.resolve_settings(smoothing=8 if ends_early else 3)
        if self.shift_scores is None:
            is_published_objective = self.smoothing == 0 and self.weight_decay == 0
            self.resolve_settings(shift_scores=not (self.dw or is_published_objective))
        # Smoothing removes the variance that subsampling adds.
        is_subsampled = self.smoothing > 0 and not ends_early
        self._lr_factor = 2 if ends_early else compute_lr_factor(self.negative_ratio)
        self.objective: NegativeSampling | HierarchicalSoftmax
        if self.dw:
            tree = (build_huffman_tree(counts) if tree is None else tree).to(graph.device)
            checks.validate_row_indices("tree", tree, 2 * (len(tree) + 1 - graph.num_nodes))
            self.resolve_settings(tree=tree)
            self.objective = HierarchicalSoftmax(tree, counts, self.window, is_subsampled)
        else:
            self.objective = NegativeSampling(
                counts, self.window, self.negative_ratio, is_subsampled, self.shift_scores
            )
        self.embedding = SkipGramTable(graph.num_nodes, self.dim, graph.device, self.sparse)
        self.context = SkipGramTable(
            self.objective.context_row_count, self.dim, graph.device, self.sparse
        )
        self.objective.set_loads(counts, self.embedding, self.context)

    def find_isolated_rows(self) -> Tensor | None:
        if self.walks is None:
            return super().find_isolated_rows()
        return find_absent_nodes(self.walks, self.graph.num_nodes)

    def _run_pilot(self) -> tuple[Tensor, float]:
        """Return the node frequencies and the mean length of nontrivial walks, from a sample."""
        node_count = self.graph.num_nodes
        step = math.ceil(max(_TOKENS_PER_BLOCK, node_count) / self._get_walk_length())
        if self.walks is None:
            rounds = min(
                self.num_paths, math.ceil(_MIN_PILOT_TOKENS / node_count / self.path_length)
            )
            blocks: Any = map(self._draw_walks, Span(0, rounds * node_count, 0).split(step))
        else:
            blocks = self.walks.split(step)
        counts, walk_count, nontrivial_count = (
            torch.zeros(node_count + 1, dtype=torch.int64, device=self.device),
            0,
            0,
        )
        for block in blocks:
            counts += torch.bincount(block.view(-1) + 1, minlength=node_count + 1)
            walk_count, nontrivial_count = (
                walk_count + (block[:, 0] >= 0).sum(),
                nontrivial_count + (block[:, 1:2] >= 0).sum(),
            )
        step_count = int(counts[1:].sum() - walk_count)
        mean_walk_length = (
            1 + step_count / int(nontrivial_count) if step_count else self._get_walk_length()
        )
        return counts[1:].clamp(min=1).double(), mean_walk_length

    def initialize(self) -> None:
        self.embedding.fill_uniform(self.objective.get_initial_bound(self.dim))
        self.context.weight.zero_()

    def embed(self, rows: Tensor | None) -> Tensor:
        return self.objective.compute_vectors(self.embedding, self.context, rows)

    def _get_walk_length(self) -> int:
        if self.walks is not None:
            return self.walks.shape[1]
        # Only the start of a walk from a new node is certain to train that node.
        return self.path_length if self._active_nodes is None else min(self.path_length, TILE_ROWS)

    def get_epoch_size(self) -> int:
        if self.walks is not None:
            return len(self.walks)
        if self._active_nodes is None:
            return self.num_paths * self._active_node_count
        tokens = _WARM_START_TOKEN_FACTOR * self.num_paths * self.path_length
        return math.ceil(tokens / self._get_walk_length()) * self._active_node_count

    def get_training_defaults(self, fused: bool) -> TrainingDefaults:
        # More epochs compensate for walks that end early.
        epochs = max(
            1, round(min(self._get_walk_length(), self.path_length) / self._mean_walk_length)
        )
        if not fused:
            # Adam needs some hundreds of steps however small the graph is.
            max_walks = _MAX_CUDA_BATCH_SIZE if self.device.type == "cuda" else _MAX_CPU_BATCH_SIZE
            return TrainingDefaults(
                epochs, max(1, min(max_walks, self.get_epoch_size() // 256)), 0.01
            )
        score_count = self._get_walk_length() * self.objective.count_scores_per_token()
        batch_size = compute_fused_batch_size(score_count, self.dim, self.device)
        # A new node's short walks give it fewer pairs.
        factor = self._lr_factor if self._active_nodes is None else max(self._lr_factor, 1.4)
        return TrainingDefaults(epochs, batch_size, factor * self.objective.learning_rate)

    def estimate_initial_loss(self) -> float:
        return self.objective.terms_per_pair * math.log(2)

    def get_exchange_interval(self) -> int:
        tokens = _TOKENS_PER_NODE_BETWEEN_EXCHANGES * self.graph.num_nodes
        return math.ceil(tokens / min(self._get_walk_length(), self._mean_walk_length))

    def _sample_walks(self, starts: Tensor, length: int, seed: int) -> Tensor:
        return draw_walks(self.graph, starts, length, self.p, self.q, seed)

    def _get_walk_adjacency(self) -> SparseRows:
        """Return the weighted arcs that the walks can follow."""
        if self.walks is None:
            return self.graph.adjacency
        return count_transitions(self.walks, self.graph.num_nodes)

    def _draw_walks(self, span: Span) -> Tensor:
        if self.walks is not None:
            return self.walks[span.sample_indices(len(self.walks), self.device)]
        starts, length = self._sample_active_nodes(span), self._get_walk_length()
        checks.require_memory(20 * len(span) * length, self.device, "a batch", "lower batch_size")
        return self._sample_walks(starts, length, span.derive_seed("walks"))

    def make_batch(self, span: Span, fused: bool = False) -> Batch:
        walks = self._draw_walks(span)
        return self.objective.make_batch(
            walks, span.derive_seed("noise"), fused, self._mean_walk_length
        )

    def loss(self, batch: Any) -> Tensor:
        """Return the mean loss of a pair.

        Args:
            batch: a batch from `loader()`, or walks in any form that the setting `walks` accepts.
        """
        if not isinstance(batch, Batch):
            walks = as_walks(batch, self.graph)
            if self.isolated_mask is not None:
                self._set_isolated_mask(
                    self.isolated_mask & find_absent_nodes(walks, len(self.isolated_mask))
                )
            batch = self.objective.make_batch(walks, seeds.resolve_seed(None), fused=False)
        return self.objective.loss(batch, self.embedding, self.context, self.weight_decay)

    def sgd_step(self, batch: Any, step: Step) -> Tensor:
        step = step._replace(weight_decay=self.weight_decay)
        return self.objective.sgd_step(batch, self.embedding, self.context, step)

    def begin_training(self) -> None:
        # The neighbor mean has too small a norm, and the wrong sign in heterophilous directions.
        if self._warm_start is not None and not self.has_overridden_loss:
            self._smooth_rows(self._warm_start.new_node_indices, self.smoothing)

    def finish_training(self, history: History) -> None:
        if not self.has_overridden_loss:
            self.smooth()
        super().finish_training(history)

    def smooth(self) -> None:
        """Smooth the tables over the graph in place; see docs/skip-gram.md.

        `fit()` ends with this step. Call it after a custom training loop.
        """
        # Frozen neighbors are already smoothed.
        is_frozen = self._warm_start is not None and self._warm_start.is_frozen
        self._smooth_rows(
            self._active_nodes, min(self.smoothing, 2) if is_frozen else self.smoothing
        )

    def _smooth_rows(self, rows: Tensor | None, rounds: int) -> None:
        # With more columns than nodes, the covariance cannot separate noise from signal.
        if not rounds or self.dim > max(_ALWAYS_SMOOTHED_DIM, self.graph.num_nodes):
            return
        update_mask = torch.full((self.graph.num_nodes,), rows is None, device=self.device)
        if rows is not None:
            update_mask[rows] = True
        if self.embedding.frozen is not None:
            update_mask &= ~self.embedding.frozen
        arcs = [self._get_walk_adjacency()]
        if self.graph.directed or self.walks is not None:
            arcs.append(arcs[0].transpose(self.graph.num_nodes))
        tables = [self.embedding]
        if self.objective.CONTEXTS_ARE_NODES:
            tables.append(self.context)
        with default_torch_state(self):
            smoother = Smoother(arcs)
            weights = [table.weight.detach() for table in tables if table.weight.requires_grad]
            if self._warm_start is not None:
                for _, weight in itertools.product(range(rounds), weights):
                    smoother.smooth(weight, update_mask)
                return
            for weight in weights:
                smoother.smooth_preserving_covariance(weight, rounds)
            if len(weights) == 2:
                smoother.balance(*weights)

    def _get_extended_settings(self, old_indices: Tensor) -> dict[str, Any]:
        if self.walks is not None:
            raise ValueError("a module that trains on given walks cannot be extended")
        return dict(self.settings) | self.objective.get_extended_settings(old_indices.cpu())

    def _inherit_table(self, table: Table, old: Table, old_indices: Tensor) -> Tensor:
        if table is self.embedding or self.objective.CONTEXTS_ARE_NODES:
            return super()._inherit_table(table, old, old_indices)
        table.weight[: len(old.weight)] = old.weight
        return torch.arange(len(table.weight), device=self.device) < len(old.weight)
