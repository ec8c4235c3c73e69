"""Bases for the Nystrom approximation, from the kernel matrix of the landmarks."""

import torch
from torch import Tensor

from graphemb.linalg.blocks import compute_descending_eigh

# Added to the kernel matrix's diagonal, since duplicate graphs make it singular.
RIDGE = 1e-3


def compute_cholesky_basis(kernel: Tensor) -> tuple[Tensor, Tensor]:
    """Return (B, kernel @ B) for the triangular B with B' (kernel + RIDGE I) B = I.

    Overwrites `kernel`.
    """
    kernel.diagonal().add_(RIDGE)
    factor = torch.linalg.cholesky(kernel.T, upper=True).T  # row-major
    inverse = kernel.zero_().fill_diagonal_(1)
    # A blocked triangular solve skips the zeros, which saves two thirds of the work.
    for start in range(0, len(factor), 512):
        trailing_factor, block = factor[start:, start:], inverse[start : start + 512, start:]
        block.copy_(torch.linalg.solve_triangular(trailing_factor.T, block, upper=True, left=False))
    return inverse, factor.sub_(inverse, alpha=RIDGE)


def compute_eigen_basis(kernel: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Return (B, kernel @ B) for B = U S^-1/2 from the `dim` largest eigenpairs of `kernel`."""
    block = kernel[:, : dim + 32]  # a random initial block, since the landmarks are shuffled
    for _ in range(3):
        subspace = torch.linalg.qr(block).Q
        block = kernel @ subspace
    eigenvalues, axes = compute_descending_eigh(subspace.double().T @ block.double())
    axes = (axes[:, :dim] * (eigenvalues[:dim].relu() + RIDGE).rsqrt()).float()
    return subspace @ axes, block @ axes
