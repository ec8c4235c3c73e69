"""The kernels of the exact search on a GPU; see csrc/cuda/search_jobs.h."""

import math
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.ops import device as devices
from graphemb.ops.extension import _C
from graphemb.ops.native import operators

GROUP_SIZE: int = _C.GROUP_SIZE


def can_search_groups(candidates: Tensor) -> bool:
    """Return whether the kernels support the device, dtype and width of `candidates`."""
    return (
        devices.has_tensor_cores(candidates.device)
        and candidates.dtype == torch.float32
        and 0 < candidates.shape[1] <= _C.MAX_SEARCH_DIM
    )


class RoundedRows(NamedTuple):
    """Rows that were divided by `divisors` to a norm of at most 1, and rounded to float16.

    Attributes:
        values: [count, width], padded with zeros to a width that the kernel takes.
        divisors, errors: [count]. An error is the norm of a row's rounding error.
    """

    values: Tensor
    divisors: Tensor
    errors: Tensor

    @classmethod
    def from_matrix(cls, matrix: Tensor, *, jointly: bool) -> Self:
        """Scale and round the rows of `matrix`. With `jointly`, all rows share one divisor."""
        norms = torch.linalg.vector_norm(matrix, dim=1)
        divisors = torch.where(norms > 0, norms, torch.finfo(torch.float32).tiny)
        divisors = divisors.amax().expand_as(norms) if jointly else divisors
        scaled = matrix / divisors[:, None]
        values = scaled.half()
        errors = torch.linalg.vector_norm(scaled.sub_(values), dim=1)
        dim = matrix.shape[1]
        width = max(_C.MIN_SEARCH_DIM, 1 << (dim - 1).bit_length())
        return cls(F.pad(values, (0, width - dim)).contiguous(), divisors, errors)


def compute_group_maxima(queries: Tensor, candidates: Tensor) -> Tensor:
    """Return float32 [queries, groups]: each query's largest dot product in each group.

    `queries` and `candidates` are the `values` of two `RoundedRows`.
    """
    shape = len(queries), math.ceil(len(candidates) / GROUP_SIZE)
    maxima = queries.new_empty(shape, dtype=torch.float32)
    operators.compute_group_maxima(queries.view(torch.int16), candidates.view(torch.int16), maxima)
    return maxima


def compute_group_scores(
    queries: Tensor, candidates: Tensor, pairs: tuple[Tensor, Tensor], excluded_keys: Tensor
) -> Tensor:
    """Return float32 [pairs, GROUP_SIZE], with -inf for candidates that are excluded or absent.

    Args:
        pairs: the query and the group of each, as int64 vectors. A group may be -1.
        excluded_keys: ascending, query * len(candidates) + candidate.
    """
    scores = queries.new_empty(len(pairs[0]), GROUP_SIZE)
    # Sorted by group, repeated reads of a group's candidates hit the cache.
    groups, order = pairs[1].sort()
    arguments = queries, candidates, pairs[0][order], groups, excluded_keys
    operators.compute_group_scores(*(tensor.contiguous() for tensor in arguments), scores)
    return torch.empty_like(scores).index_copy_(0, order, scores)
