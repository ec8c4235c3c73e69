"""The two skip-gram objectives, each as an autograd loss and as a call to its fused kernel.

A subsampled objective passes fewer samples of the same loss to its kernel, at higher variance.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.nn.skipgram.table import SkipGramTable
from graphemb.nn.skipgram.tiles import compute_mean_loss, sum_reference_loss
from graphemb.ops import device as devices
from graphemb.ops import training as kernels
from graphemb.ops.sampling import build_huffman_tree
from graphemb.ops.training import CUDA_TILE_ROWS, TILE_ROWS, Samples, Step
from graphemb.sampling.alias import AliasTable
from graphemb.train import Batch

# See `SkipGramTable.set_load`. At 1, short runs on a GPU lose up to 0.04 of F1.
_STALE_RATE_BUDGET = 16.0


@dataclass(frozen=True)
class NegativeSamplingBatch(Batch):
    """Walks with pools of negatives.

    Attributes:
        walks: [count, length], padded with -1 after a dead end.
        negatives: [count, groups, pool size]. A walk that needs more groups uses the next walk's.
        span: the number of consecutive centers that share a pool.
        side: 1 or -1 if the first walk uses only the following or the preceding context, and the
            others alternate; 0 for both sides.
    """

    walks: Tensor
    negatives: Tensor
    span: int
    side: int = 0


@dataclass(frozen=True)
class HierarchicalBatch(Batch):
    """Walks with sampled window sizes.

    Attributes:
        walks: [count, length], padded with -1 after a dead end.
        window_radii: [count, length], each center's window radius minus 1; -1 for a skipped center.
    """

    walks: Tensor
    window_radii: Tensor


class Objective:
    """The base class of the objectives.

    A subclass sets which table is a tile's left operand, and defines `make_samples` and
    `compute_reference_loss`.
    """

    EMBEDDING_IS_LEFT: bool

    def make_samples(self, batch: Any) -> Samples:
        raise NotImplementedError

    def compute_reference_loss(
        self, batch: Any, embedding: SkipGramTable, context: SkipGramTable, weight_decay: float
    ) -> Tensor:
        """`loss` in plain torch."""
        raise NotImplementedError

    def _order_tables(
        self, embedding: SkipGramTable, context: SkipGramTable
    ) -> tuple[SkipGramTable, SkipGramTable]:
        return (embedding, context) if self.EMBEDDING_IS_LEFT else (context, embedding)

    def loss(
        self, batch: Any, embedding: SkipGramTable, context: SkipGramTable, weight_decay: float
    ) -> Tensor:
        reference = partial(self.compute_reference_loss, batch, embedding, context, weight_decay)
        tables = self._order_tables(embedding, context)
        return compute_mean_loss(*tables, self.make_samples(batch), weight_decay, reference)

    def sgd_step(
        self, batch: Any, embedding: SkipGramTable, context: SkipGramTable, step: Step
    ) -> Tensor:
        left, right = (table.as_target(step) for table in self._order_tables(embedding, context))
        return kernels.run_sgd(step, left, right, self.make_samples(batch))


class NegativeSampling(Objective):
    """Negative sampling. See NegativeSamplingTile in csrc/core/objectives.h for the weights."""

    CONTEXTS_ARE_NODES = EMBEDDING_IS_LEFT = True
    # Each negative of a pool is weighted as several, so a smaller pool is faster and noisier.
    POOL_PER_NEGATIVE, SUBSAMPLED_POOL_PER_NEGATIVE = 3.6, 2.6
    # The centers that share a pool: a whole number of tiles.
    CPU_SPAN, CUDA_SPAN = 3 * TILE_ROWS, CUDA_TILE_ROWS

    def __init__(
        self,
        counts: Tensor,
        window: int,
        negative_ratio: int,
        is_subsampled: bool,
        is_shifted: bool,
    ) -> None:
        # Unshifted, the tables must learn this offset as a component that all rows share. Its
        # curvature is what makes stale updates diverge, so it needs a far lower cap on their rates.
        self.score_offset = -math.log(negative_ratio) if is_shifted else 0.0
        self.stale_rate_budget = _STALE_RATE_BUDGET if is_shifted else 1.0
        self.window, self.negative_ratio, self.is_subsampled = window, negative_ratio, is_subsampled
        self.learning_rate = 0.026 if is_subsampled else 0.04
        self.noise = AliasTable(counts**0.75)
        self.context_row_count, self.terms_per_pair = len(counts), 1 + negative_ratio

    def get_initial_bound(self, dim: int) -> float:
        return 0.5 / math.sqrt(dim)

    def compute_vectors(
        self, centers: SkipGramTable, contexts: SkipGramTable, rows: Tensor | None
    ) -> Tensor:
        return centers.get_rows(rows) + contexts.get_rows(rows)

    def get_extended_settings(self, old_indices: Tensor) -> dict[str, Tensor]:
        return {}

    def set_loads(self, counts: Tensor, centers: SkipGramTable, contexts: SkipGramTable) -> None:
        pairs = TILE_ROWS * (self.window + 1)
        frequencies, noise = F.normalize(counts, 1, 0), F.normalize(counts**0.75, 1, 0)
        centers.set_load(pairs * (1 + self.negative_ratio) * frequencies, self.stale_rate_budget)
        contexts.set_load(
            pairs * (frequencies + self.negative_ratio * noise), self.stale_rate_budget
        )

    def count_scores_per_token(self) -> int:
        side_count = 1 if self.is_subsampled else 2
        return side_count * self.window + TILE_ROWS + self._get_pool_size(self.is_subsampled)

    def _get_pool_size(self, is_subsampled: bool) -> int:
        size = self.SUBSAMPLED_POOL_PER_NEGATIVE if is_subsampled else self.POOL_PER_NEGATIVE
        return math.ceil(size * self.negative_ratio)

    def to(self, device: torch.device) -> NegativeSampling:
        self.noise = self.noise.to(device)
        return self

    def make_batch(
        self, walks: Tensor, seed: int, fused: bool, mean_walk_length: float | None = None
    ) -> NegativeSamplingBatch:
        is_subsampled = fused and self.is_subsampled
        span = self.CUDA_SPAN if devices.runs_cuda_kernels(walks.device) else self.CPU_SPAN
        groups = math.ceil(min(walks.shape[1], mean_walk_length or math.inf) / span)
        negatives = self.noise.sample(
            (len(walks), groups, self._get_pool_size(is_subsampled)), seed, torch.int32
        )
        side = seed % 2 * 2 - 1 if is_subsampled else 0
        return NegativeSamplingBatch(walks, negatives, span, side)

    def make_samples(self, batch: NegativeSamplingBatch) -> Samples:
        settings = self.window, batch.span, self.negative_ratio, batch.side, self.score_offset
        return kernels.make_negative_sampling_samples(batch.walks, batch.negatives, *settings)

    def compute_reference_loss(
        self,
        batch: NegativeSamplingBatch,
        centers: SkipGramTable,
        contexts: SkipGramTable,
        weight_decay: float,
    ) -> Tensor:
        (count, length), span = batch.walks.shape, batch.span
        groups, window_radius = math.ceil(length / span), min(self.window, length - 1)
        padded = F.pad(
            batch.walks, (window_radius, groups * span - length + window_radius), value=-1
        )
        left = padded[:, window_radius : window_radius + groups * span].reshape(count, groups, span)
        right = padded.unfold(1, span + 2 * window_radius, span)

        positions = torch.arange(span + 2 * window_radius, device=padded.device)
        offset = positions - positions[window_radius : window_radius + span, None]
        distance = offset.abs()
        pair_probabilities = (
            (self.window + 1 - distance).clamp(min=0) * (distance > 0) / self.window
        )
        if batch.side:
            sides = batch.side * (1 - 2 * (torch.arange(count, device=padded.device) % 2))
            pair_probabilities = pair_probabilities * (1 + sides.view(-1, 1, 1, 1) * offset.sign())
        pairs = pair_probabilities * (left >= 0).unsqueeze(-1) * (right >= 0).unsqueeze(-2)
        pool_size = batch.negatives.shape[-1]
        noise = pairs.sum(-1, keepdim=True) * (self.negative_ratio / pool_size)

        pools = batch.negatives.flatten(0, 1)
        first_pools = torch.arange(0, len(pools), len(pools) // count, device=pools.device)
        pool_indices = (first_pools[:, None] + torch.arange(groups, device=pools.device)) % len(
            pools
        )
        targets = torch.cat([right, pools[pool_indices]], -1)
        rows = centers.gather(left.clamp(min=0)), contexts.gather(targets.clamp(min=0))
        negative_weights = F.pad(noise.expand(-1, -1, -1, pool_size), (right.shape[-1], 0))
        settings = weight_decay, self.negative_ratio, self.score_offset
        total = sum_reference_loss(*rows, F.pad(pairs, (0, pool_size)), negative_weights, *settings)
        return total / pairs.sum().clamp(min=1)


class HierarchicalSoftmax(Objective):
    """Hierarchical softmax. `links` is the Huffman tree, encoded as in csrc/core/huffman.h."""

    CONTEXTS_ARE_NODES = EMBEDDING_IS_LEFT = False
    SUBSAMPLED_CENTER_FRACTION = 0.4

    def __init__(self, links: Tensor, counts: Tensor, window: int, is_subsampled: bool) -> None:
        self.links, self.window, self.leaf_count = links, window, len(counts)
        self.center_fraction = self.SUBSAMPLED_CENTER_FRACTION if is_subsampled else 1.0
        self.learning_rate = 0.042 if is_subsampled else 0.025
        self.radius_sampler = AliasTable(torch.ones(window)).to(links.device)
        skip_weight = window * (1 / self.center_fraction - 1)
        weights = F.pad(torch.ones(window), (1, 0), value=skip_weight)
        self.fused_radius_sampler = AliasTable(weights).to(links.device)
        self.depth, self.inner_frequencies = self._measure_tree(F.normalize(counts, 1, 0))
        self.context_row_count, self.terms_per_pair = max(1, self.inner_count), max(1, self.depth)

    def get_initial_bound(self, dim: int) -> float:
        return 1 / dim

    def compute_vectors(
        self, nodes: SkipGramTable, inner: SkipGramTable, rows: Tensor | None
    ) -> Tensor:
        return nodes.get_rows(rows).clone()

    @property
    def inner_count(self) -> int:
        return len(self.links) + 1 - self.leaf_count

    def _measure_tree(self, fractions: Tensor) -> tuple[int, Tensor]:
        """The longest path, and the sum of the leaves' `fractions` below each inner node.

        By pointer jumping: each round doubles the distance to a node's ancestor. The entry after
        the root's stands for all ancestors beyond the root.
        """
        root, parents = len(self.links), (self.links >> 1) + self.leaf_count
        if (parents <= torch.arange(root, device=parents.device)).any():
            raise ValueError("tree must list every node before its parent")
        ancestors = F.pad(parents, (0, 2), value=root + 1)
        depths = F.pad(torch.ones_like(parents), (0, 2))
        sums = F.pad(fractions, (0, root + 2 - self.leaf_count))
        while ancestors.min() <= root:
            sums, depths = sums.index_add(0, ancestors, sums), depths + depths[ancestors]
            ancestors = ancestors[ancestors]
        return int(depths.max()), sums[self.leaf_count : -1] if root else sums[:1] * 0

    def set_loads(self, counts: Tensor, nodes: SkipGramTable, inner: SkipGramTable) -> None:
        pairs = self.window + 1
        nodes.set_load(pairs * TILE_ROWS * F.normalize(counts, 1, 0), _STALE_RATE_BUDGET)
        inner.set_load(pairs * self.inner_frequencies, _STALE_RATE_BUDGET)

    def get_extended_settings(self, old_indices: Tensor) -> dict[str, Tensor]:
        """Return the tree whose leaf i is the old leaf old_indices[i], or is new (-1).

        Old inner nodes keep their indices, and the new leaves form a subtree beside the old root.
        """
        old, is_new = self.links.cpu(), old_indices < 0
        leaves, inner = old[old_indices.clamp(min=0)], old[self.leaf_count :]
        new_count = int(is_new.sum())
        if new_count == 0:
            return {"tree": torch.cat([leaves, inner])}
        to_root = torch.tensor([2 * (self.inner_count + new_count - 1)])
        subtree = torch.cat(
            [build_huffman_tree(torch.ones(new_count)) + 2 * self.inner_count, to_root + 1]
        )
        leaves[is_new] = subtree[:new_count]
        return {"tree": torch.cat([leaves, inner, to_root, subtree[new_count:]])}

    def count_scores_per_token(self) -> int:
        return math.ceil(self.center_fraction * (self.window + 1) * self.leaf_count.bit_length())

    def to(self, device: torch.device) -> HierarchicalSoftmax:
        self.links, self.radius_sampler = self.links.to(device), self.radius_sampler.to(device)
        self.fused_radius_sampler = self.fused_radius_sampler.to(device)
        return self

    def make_batch(
        self, walks: Tensor, seed: int, fused: bool, mean_walk_length: float | None = None
    ) -> HierarchicalBatch:
        sampler = self.fused_radius_sampler if fused else self.radius_sampler
        radii = sampler.sample(tuple(walks.shape), seed, torch.int32)
        return HierarchicalBatch(walks, radii.sub_(1) if fused else radii)

    def make_samples(self, batch: HierarchicalBatch) -> Samples:
        tree = self.links, self.depth
        return kernels.make_hierarchical_softmax_samples(batch.walks, batch.window_radii, *tree)

    def compute_reference_loss(
        self,
        batch: HierarchicalBatch,
        nodes: SkipGramTable,
        inner: SkipGramTable,
        weight_decay: float,
    ) -> Tensor:
        walks, root = batch.walks, len(self.links)
        window_radius = min(self.window, walks.shape[1] - 1)
        current_nodes, links = walks.long().masked_fill(walks < 0, root), []
        for _ in range(self.depth):
            link = self.links[current_nodes.clamp(max=root - 1)].masked_fill(
                current_nodes == root, -1
            )
            current_nodes = torch.where(link < 0, root, self.leaf_count + (link >> 1))
            links.append(link)
        path = torch.stack(links, -1) if links else torch.full_like(current_nodes, -1).unsqueeze(-1)

        padded = F.pad(walks, (window_radius, window_radius), value=-1)
        window = padded.unfold(1, 2 * window_radius + 1, 1)
        distance = torch.arange(-window_radius, window_radius + 1, device=walks.device).abs()
        pairs = (window >= 0) & (distance > 0) & (distance <= batch.window_radii.unsqueeze(-1) + 1)
        pairs = pairs & (walks >= 0).unsqueeze(-1)

        rows = inner.gather(path.clamp(min=0) >> 1), nodes.gather(window.clamp(min=0))
        terms = ((path >= 0).unsqueeze(-1) & pairs.unsqueeze(-2)).float()
        code_bits = terms * (path & 1).unsqueeze(-1)
        total = sum_reference_loss(*rows, code_bits, terms - code_bits, weight_decay)
        return total / pairs.sum().clamp(min=1)
