"""Asymmetric vectors: a source embedding followed by a target embedding.

`Embedding.halves` records this layout. In link vectors the source embedding ends in a sentinel
constant, which multiplies the target's bias. The sentinel identifies the layout where no metadata
does: in a plain matrix, and in the files of release 0.3.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Exact in every float type and in six decimals.
ASYMMETRY_SENTINEL = 47 / 64


def validate_halves(halves: Any, dim: int) -> bool | None:
    if halves not in (None, False, True):
        raise ValueError(f"halves must be True, False or None, not {halves!r}")
    if halves and dim < 2:
        raise ValueError(f"halves=True needs vectors with dim of at least 2, not {dim}")
    return None if halves is None else bool(halves)


def pack_asymmetric_vectors(sources: Tensor, targets: Tensor, bias: Tensor, dim: int) -> Tensor:
    """Returns rows that score (i, j) as sources[i] . targets[j] + bias[j]. Pads an odd `dim`."""
    columns = [
        sources,
        torch.full_like(bias, ASYMMETRY_SENTINEL)[:, None],
        targets,
        bias[:, None] / ASYMMETRY_SENTINEL,
    ]
    return F.pad(torch.cat(columns, 1), (0, dim % 2))


def has_asymmetry_sentinel(matrix: Tensor) -> bool:
    """Whether every nonzero row of `matrix` has the sentinel in its last source column."""
    if matrix.shape[1] < 4:
        return False
    sentinel_column = matrix[:, matrix.shape[1] // 2 - 1]
    return (
        bool((sentinel_column == ASYMMETRY_SENTINEL).any())
        and not matrix[sentinel_column != ASYMMETRY_SENTINEL].any()
    )


def split_asymmetric_vectors(matrix: Tensor) -> tuple[Tensor, Tensor]:
    half = matrix.shape[1] // 2
    return matrix[:, :half], matrix[:, half : 2 * half]


def get_source_and_target_embeddings(
    matrix: Tensor, halves: bool | None = None
) -> tuple[Tensor, Tensor]:
    """Returns the two factors of an arc's score. If `halves` is None, checks the sentinel."""
    is_asymmetric = has_asymmetry_sentinel(matrix) if halves is None else halves
    return split_asymmetric_vectors(matrix) if is_asymmetric else (matrix, matrix)
