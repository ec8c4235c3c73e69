"""The randomized SVD (Halko, Martinsson and Tropp 2011)."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from graphemb import checks
from graphemb.linalg import blocks
from graphemb.linalg.precision import full_precision
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows

_MIN_OVERSAMPLING = 10


class Operator(NamedTuple):
    """A linear operator on float32 blocks: `forward` applies it, and `backward` its transpose."""

    shape: tuple[int, int]
    device: torch.device
    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor], Tensor]

    @classmethod
    def from_sparse_rows(
        cls, rows: SparseRows, column_count: int, transposed: SparseRows | None = None
    ) -> Self:
        """Wrap `rows`. Passing `transposed` (`rows` itself if symmetric) saves computing it."""
        transposed = rows.transpose(column_count) if transposed is None else transposed
        products = (partial(multiply_sparse, side.compact()) for side in (rows, transposed))
        return cls((rows.row_count, column_count), rows.offsets.device, *products)

    @classmethod
    def from_matrix(cls, matrix: Tensor) -> Self:
        """Wrap a dense or sparse torch `matrix`."""
        row_count, column_count = matrix.shape
        if matrix.layout != torch.strided:
            return cls.from_sparse_rows(SparseRows.from_matrix(matrix), column_count)
        matrix = matrix.detach().float()
        return cls(
            (row_count, column_count),
            matrix.device,
            partial(blocks.matmul_tall, matrix),
            lambda block: blocks.compute_gram(matrix, block).to(block),
        )


class SVDFactors(NamedTuple):
    """The SVD `left` [m, rank] @ diag(`singular`) @ `right` [n, rank].T, in descending order."""

    left: Tensor
    singular: Tensor
    right: Tensor

    def compute_left_vectors(self) -> Tensor:
        """Compute U S^1/2, [m, rank]. Overwrites `left`."""
        return self.left.mul_(self.singular.sqrt())


@full_precision()
def compute_truncated_svd(
    matrix: Operator,
    rank: int,
    *,
    rounds: int = 4,
    generator: torch.Generator | None = None,
    report: Callable[[float], object] = lambda fraction: None,
) -> SVDFactors:
    """Compute the largest singular triplets by randomized SVD, in `2 * rounds + 2` products.

    Args:
        matrix: the [m, n] operator.
        rank: the number of triplets. Those beyond the rank of `matrix`, or with a singular value
            under 1/2000 of the largest, are zero.
        rounds: the number of power iterations.
        generator: a CPU generator for the initial block.
        report: called with the completed fraction after each iteration.

    Raises:
        MemoryError: if the blocks do not fit on the device.

    >>> matrix = Operator.from_matrix(torch.tensor([[3.0, 0.0], [0.0, 4.0]]))
    >>> factors = compute_truncated_svd(matrix, 3)
    >>> factors.singular.round(decimals=4).tolist()
    [4.0, 3.0, 0.0]
    """
    width = min(16 * math.ceil((rank + _MIN_OVERSAMPLING) / 16), *matrix.shape)
    required_bytes = 8 * max(width, rank) * sum(matrix.shape) + 64 * width**2
    checks.require_memory(required_bytes, matrix.device, "the SVD", "lower dim")
    block = matrix.forward(
        blocks.sample_uniform_block(matrix.shape[1], width, matrix.device, generator)
    )
    for iteration in range(1, rounds + 1):
        whitening, error = blocks.compute_whitening(block)
        block = blocks.matmul_tall(block, whitening)
        block = matrix.backward(block)
        # Only a steep spectrum loses its small singular vectors without this orthonormalization.
        if error > 1e-3:
            block = blocks.orthonormalize(block, 0.1)
        block = matrix.forward(block)
        report(iteration / rounds)
    block = blocks.orthonormalize(block, 1e-4)
    image = matrix.backward(block)
    singular, axes = blocks.compute_principal_axes(blocks.compute_gram(image, image), rank)
    block = blocks.matmul_tall(block, axes)
    return SVDFactors(
        block,
        singular.to(block),
        blocks.matmul_tall(image, axes * blocks.compute_powers(singular, -1)),
    )
