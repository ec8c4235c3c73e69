"""Laplacian matrices as linear operators on blocks of vectors, for the eigensolver."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from graphemb.linalg import blocks
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows
from graphemb.linalg.subspace import apply_recurrence


def _subtract_from_identity(rows: SparseRows) -> sp.csr_array:
    return sp.csr_array(sp.eye_array(rows.row_count) - rows.to_scipy(rows.row_count))


class Laplacian(ABC):
    """A positive semidefinite matrix whose null vectors are known and have disjoint supports.

    Args:
        rows: the float64 [size, size] matrix that the subclass defines its operator from.
        null_vectors: float64 [nullity, size], with one unit null vector per row.
    """

    # Below this, eigenvalues are too close for a polynomial filter to separate them quickly.
    SHIFT_INVERT_THRESHOLD: float

    def __init__(self, rows: SparseRows, null_vectors: SparseRows) -> None:
        """Prepare float32 products; `set_dtype` switches to float64."""
        self.size = rows.row_count
        self.device = rows.offsets.device
        self.nullity = null_vectors.row_count
        self.is_dense = rows.is_dense(self.size)
        self._float64_rows = rows
        self._null_basis = null_vectors
        self._null_basis_transposed = null_vectors.transpose(self.size)
        self.set_dtype(torch.float32)

    def set_dtype(self, dtype: torch.dtype) -> None:
        """Prepare products with blocks of `dtype`, which is float32 or float64."""
        self._rows = self._float64_rows.compact() if dtype == torch.float32 else self._float64_rows

    @abstractmethod
    def multiply_negated(self, block: Tensor) -> Tensor:
        """Compute -M @ `block`, [size, width], for this matrix M."""

    @abstractmethod
    def apply_filter_step(
        self, ritz_values: Tensor, block: Tensor, alpha: float, beta: float, previous: Tensor | None
    ) -> Tensor:
        """Apply one `subspace.Recurrence` step to `block`, whose `ritz_values` are [width]."""

    @abstractmethod
    def get_spectral_bound(self, max_ritz_value: float) -> float:
        """Return an upper bound on the spectrum of the operator in `apply_filter_step`."""

    @abstractmethod
    def _build_dense(self) -> Tensor: ...

    @abstractmethod
    def _build_sparse(self) -> sp.csr_array | None:
        """Build the explicit matrix; None if it would have too many entries."""

    def deflate(self, block: Tensor, locked: Tensor) -> Tensor:
        """Project the null space and the `locked` eigenvectors out of `block`, in place."""
        if self.nullity == 1:
            # As a sparse row, this would run on one thread and accumulate rounding error.
            null_vectors = self._null_basis_transposed.to_dense(1).to(block.dtype)
            block.addmm_(null_vectors, blocks.compute_gram(null_vectors, block).to(block), alpha=-1)
        elif self.nullity:
            coefficients = multiply_sparse(self._null_basis, block)
            multiply_sparse(
                self._null_basis_transposed, coefficients, alpha=-1, plus=[(1, block)], out=block
            )
        if locked.numel():
            block -= blocks.matmul_tall(locked, blocks.compute_gram(locked, block))
        return block

    def to_dense_deflated(self) -> Tensor:
        """Build the dense matrix, with the null space shifted above all other eigenvalues."""
        null_vectors, matrix = self._null_basis.to_dense(self.size), self._build_dense()
        return matrix.addmm_(
            null_vectors.T, null_vectors, alpha=float(matrix.abs().sum(1).max()) + 1
        )

    def factorize_shifted(self, shift: float) -> Callable[[Tensor], Tensor] | None:
        """Return a solver for M + `shift` I, or None if its LU factors might not be sparse."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee
        from scipy.sparse.linalg import splu

        if (matrix := self._build_sparse()) is None:
            return None
        shifted = sp.csr_array(matrix + shift * sp.eye_array(self.size))
        order = reverse_cuthill_mckee(shifted, symmetric_mode=True)
        banded = sp.csr_array(shifted[order][:, order])
        bandwidths = np.arange(self.size) - np.minimum.reduceat(banded.indices, banded.indptr[:-1])
        cycle_count = len(self._float64_rows.columns) // 2 - self.size + self.nullity
        if np.square(bandwidths.astype(float)).sum() > 2e11 and cycle_count > 5000:
            return None
        factors = splu(shifted.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        return lambda block: torch.from_numpy(factors.solve(block.cpu().numpy())).to(block)


def compute_null_vectors(components: Tensor, masses: Tensor) -> SparseRows:
    """Compute each component's unit vector along sqrt(`masses`), as the rows of a matrix.

    Args:
        components: int64 [nodes]; -1 for a node that is in no component.
        masses: float64 [nodes].
    """
    member_mask = components >= 0
    offsets = torch.nn.functional.pad(member_mask.cumsum(0), (1, 0))
    by_node = SparseRows(offsets, components[member_mask], masses[member_mask])
    null_vectors = by_node.transpose(int(components.max()) + 1)
    return null_vectors._replace(
        values=null_vectors.scale_axes(1 / null_vectors.compute_row_sums()).values.sqrt()
    )


class NormalizedLaplacian(Laplacian):
    """I - N, built from N = D^-1/2 W D^-1/2."""

    SHIFT_INVERT_THRESHOLD = 2e-3

    def multiply_negated(self, block: Tensor) -> Tensor:
        return apply_recurrence(self._rows, block, 1, -1, None)

    def apply_filter_step(
        self, ritz_values: Tensor, block: Tensor, alpha: float, beta: float, previous: Tensor | None
    ) -> Tensor:
        return apply_recurrence(self._rows, block, -alpha, alpha + beta, previous)

    def get_spectral_bound(self, max_ritz_value: float) -> float:
        return 2.0

    def _build_dense(self) -> Tensor:
        matrix = -self._float64_rows.to_dense(self.size)
        matrix.diagonal().add_(1)
        return matrix

    def _build_sparse(self) -> sp.csr_array:
        return _subtract_from_identity(self._float64_rows)


class SquaredLaplacian(Laplacian):
    """M = (I - P)' (I - P), built from a transition matrix P.

    A hub widens the spectrum by its degree, which slows a filter's convergence. For a column with
    Ritz value t the filter runs on t + (M - t) / K, whose eigenvector for t is M's. The diagonal
    K is large at the hubs, and by Gershgorin's theorem bounds the spectrum of M / K by 4.
    """

    SHIFT_INVERT_THRESHOLD = 1e-2

    def set_dtype(self, dtype: torch.dtype) -> None:
        super().set_dtype(dtype)
        transposed = self._float64_rows.transpose(self.size)
        self._transposed_rows = transposed.compact() if dtype == torch.float32 else transposed
        self._damping = (2 / (1 + transposed.compute_row_sums())).clamp(max=1).to(dtype)[:, None]

    def multiply_negated(self, block: Tensor) -> Tensor:
        image = apply_recurrence(self._rows, block, -1, 1, None)
        return apply_recurrence(self._transposed_rows, image, 1, -1, None)

    def apply_filter_step(
        self, ritz_values: Tensor, block: Tensor, alpha: float, beta: float, previous: Tensor | None
    ) -> Tensor:
        result = self.multiply_negated(block).addcmul_(block, ritz_values)
        result.mul_(-alpha * self._damping)
        result.addcmul_(block, alpha * ritz_values + beta)
        return result if previous is None else torch.sub(result, previous, out=previous)

    def get_spectral_bound(self, max_ritz_value: float) -> float:
        return 4 + max_ritz_value

    def _build_dense(self) -> Tensor:
        factor = self._float64_rows.to_dense(self.size)
        factor.diagonal().sub_(1)
        return factor.T @ factor

    def _build_sparse(self) -> sp.csr_array | None:
        if self._float64_rows.offsets.diff().double().square().sum() > 1e6 + 50 * self.size:
            return None
        factor = _subtract_from_identity(self._float64_rows)
        return sp.csr_array(factor.T @ factor)
