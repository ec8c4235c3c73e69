"""The samples of the tile kernels, and fused SGD on them; see csrc/core/objectives.h."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphemb.ops.extension import _C
from graphemb.ops.native import operators

TILE_ROWS: int = _C.TILE_ROWS
CUDA_TILE_ROWS: int = _C.CUDA_TILE_ROWS
MAX_HOT_ROWS: int = _C.MAX_HOT_ROWS
DECAYED_NEGATIVES: float = _C.DECAYED_NEGATIVES


class Step(NamedTuple):
    """The settings of one SGD kernel call.

    Attributes:
        workers: the number of threads or warps.
        first_rate, last_rate: the learning rate at the first task and after the last.
        weight_decay: applied in the update, but excluded from the measured loss.
    """

    workers: int
    first_rate: float
    last_rate: float
    weight_decay: float = 0.0


class Target(NamedTuple):
    """A table that SGD updates.

    Attributes:
        weight: float32 [rows, dim].
        max_rate: float32 [rows], the maximum learning rate of each row.
        hot_slots: int32 [rows]; a slot number from 1 for each row of which every CPU thread updates
            a private copy, and 0 for other rows. At default rates the copies are averaged.
    """

    weight: Tensor
    max_rate: Tensor | None = None
    hot_slots: Tensor | None = None


class Samples(NamedTuple):
    """A batch as the kernels read it. Its tensors of ids are int32.

    Attributes:
        objective: the suffix of the operators' names.
        arguments: the operator arguments that are specific to the objective.
        task_count: the number of units of work, each for one thread or warp.
        max_rows: upper bounds on the distinct rows read from the center and context tables.
        score_offset: added to every score.
    """

    objective: str
    arguments: tuple[Any, ...]
    task_count: int
    max_rows: tuple[int, int]
    score_offset: float = 0.0


def _to_int32_ids(tensor: Tensor) -> Tensor:
    return tensor.int().contiguous()


def make_negative_sampling_samples(
    walks: Tensor,
    negatives: Tensor,
    window: int,
    span: int,
    negative_ratio: float,
    side: int,
    score_offset: float = 0.0,
) -> Samples:
    """Make a batch for skip-gram with negative sampling (Mikolov et al. 2013).

    Args:
        walks: [walk_count, length], padded with -1.
        negatives: [walk_count, pools_per_walk, pool_size].
        span: the number of consecutive centers that share one pool of negatives.
        side: the window of the first walk, 1 forward or -1 backward; later walks alternate.
            With 0, every walk uses both sides.
    """
    arguments = _to_int32_ids(walks), _to_int32_ids(negatives), window, span, negative_ratio, side
    max_rows = walks.numel(), walks.numel() + negatives.numel()
    return Samples("negative_sampling", arguments, len(walks), max_rows, score_offset)


def make_hierarchical_softmax_samples(
    walks: Tensor, window_radii: Tensor, links: Tensor, depth: int
) -> Samples:
    """Make a batch for hierarchical softmax. The center table holds the tree's inner nodes.

    Args:
        walks: [walk_count, length], padded with -1.
        window_radii: like `walks`; each node's window radius minus 1, or negative to skip the node.
        links, depth: the Huffman tree from `build_huffman_tree`, and its depth.
    """
    token_count = walks.numel()
    full_levels = min(depth, token_count.bit_length())
    max_rows = 2**full_levels + (depth - full_levels) * token_count, token_count
    arguments = _to_int32_ids(walks), _to_int32_ids(window_radii), links
    return Samples("hierarchical_softmax", arguments, len(walks), max_rows)


def make_edge_samples(edges: Tensor, negatives: Tensor, negative_ratio: float) -> Samples:
    """Make a batch for LINE (Tang et al. 2015). Sources are centers, and targets are contexts.

    Args:
        edges: [2, edge_count].
        negatives: [ceil(edge_count / TILE_ROWS), pool_size].
    """
    edge_count = edges.shape[1]
    arguments = *_to_int32_ids(edges), _to_int32_ids(negatives), negative_ratio
    task_count = math.ceil(edge_count / _C.EDGES_PER_TASK)
    return Samples("edges", arguments, task_count, (edge_count, edge_count + negatives.numel()))


def run_sgd(step: Step, center: Target, context: Target, samples: Samples) -> Tensor:
    """Update both tables in place, and return [sum of the loss, number of measured pairs]."""
    losses = center.weight.new_zeros(math.ceil(samples.task_count / _C.LOSS_INTERVAL), 2)
    getattr(operators, f"train_{samples.objective}")(
        step.workers,
        center.weight.detach(),
        None if context.weight is center.weight else context.weight.detach(),
        center.max_rate,
        context.max_rate,
        center.hot_slots,
        context.hot_slots,
        step.first_rate,
        step.last_rate,
        step.weight_decay,
        samples.score_offset,
        losses,
        *samples.arguments,
    )
    torch.autograd.graph.increment_version([center.weight, context.weight])
    return losses.sum(0)
