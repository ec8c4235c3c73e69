"""The tile loss and the batch size, shared by the methods with a fused kernel."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.nn.skipgram.table import GatheredRows, SkipGramTable
from graphemb.ops import device as devices
from graphemb.ops.tile_loss import compute_tile_loss
from graphemb.ops.training import DECAYED_NEGATIVES, Samples

# Above this weight decay, the optimal vectors are close to zero.
MAX_WEIGHT_DECAY = 0.1


def compute_mean_loss(
    left: SkipGramTable,
    right: SkipGramTable,
    samples: Samples,
    weight_decay: float,
    compute_reference_loss: Callable[[], Tensor],
) -> Tensor:
    """Return the mean loss of a pair from the native operator, or else from the reference."""
    tables = [left] if left is right else [left, right]
    operands = [operand for table in tables if (operand := table.as_operand()) is not None]
    if len(operands) < len(tables):
        return compute_reference_loss()
    return compute_tile_loss(operands, samples, weight_decay, compute_reference_loss)


def sum_reference_loss(
    left: GatheredRows,
    right: GatheredRows,
    positive: Tensor,
    negative: Tensor,
    weight_decay: float,
    negative_ratio: float = DECAYED_NEGATIVES,
    score_offset: float = 0.0,
) -> Tensor:
    """Return the summed loss of tiles in plain torch, as in csrc/core/tile.h.

    Args:
        left, right: the rows of each tile, [..., l] and [..., r].
        positive, negative: [..., l, r], each score's weight as a positive and as a negative pair.
        negative_ratio: the factor in `negative`, which the weight decay term divides out.
    """
    # In this order the larger gradient, that of the right rows, needs no transposing.
    scores = (right.vectors @ left.vectors.mT).mT
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32)) + score_offset
    logistic_loss = ((positive + negative) * F.softplus(scores) - positive * scores).sum()
    terms = positive.add(negative, alpha=DECAYED_NEGATIVES / negative_ratio)
    weighted_norms = (terms.sum(-1) * left.squared_norms).sum() + (
        terms.sum(-2) * right.squared_norms
    ).sum()
    return logistic_loss + weight_decay / 2 * weighted_norms


def compute_lr_factor(negative_ratio: int) -> float:
    """Return a learning-rate multiplier that offsets the lower curvature of few negatives."""
    return min(2.0, max(1.0, math.sqrt(DECAYED_NEGATIVES / negative_ratio)))


def compute_fused_batch_size(scores_per_item: int, dim: int, device: torch.device) -> int:
    """Return the items per kernel call that hide its overhead and keep Ctrl-C responsive."""
    multiply_count = 2**35 if devices.runs_cuda_kernels(device) else 2**30
    return max(1, multiply_count // (scores_per_item * max(dim, 64)))
