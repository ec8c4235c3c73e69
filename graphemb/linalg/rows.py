"""A CSR matrix as three dense tensors, which work on every device and as module buffers."""

from typing import NamedTuple, Self

import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb import checks


def expand_ranges(begins: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenate the ranges [begins[i], ends[i]); also return their offsets, [ranges + 1]."""
    sizes = ends - begins
    offsets = F.pad(sizes.cumsum(0), (1, 0))
    shifts = (begins - offsets[:-1]).repeat_interleave(sizes)
    return torch.arange(len(shifts), device=begins.device) + shifts, offsets


class SparseRows(NamedTuple):
    """A CSR matrix. The entries of row i are at [offsets[i], offsets[i + 1]).

    Attributes:
        offsets: int64 [rows + 1].
        columns: int64 or int32 [entries].
        values: [entries].
    """

    offsets: Tensor
    columns: Tensor
    values: Tensor

    @property
    def row_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def is_uniform(self) -> bool:
        """Whether `values` is an expanded scalar, as for an unweighted graph."""
        return len(self.values) > 0 and self.values.stride(0) == 0

    def compute_row_indices(self) -> Tensor:
        """Compute the row of each entry, int64 [entries]."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.columns))

    @classmethod
    def from_matrix(cls, matrix: Tensor) -> Self:
        """Convert a torch matrix of any layout."""
        entries = matrix.detach().to_sparse_coo().coalesce()
        rows, columns = entries.indices()
        offsets = F.pad(torch.bincount(rows, minlength=len(matrix)).cumsum(0), (1, 0))
        return cls(offsets, columns.int(), entries.values())

    def compact(self) -> Self:
        """Convert to int32 columns and float32 values, which the product kernel reads directly."""
        return type(self)(self.offsets, self.columns.int(), self.values.float().contiguous())

    def double(self) -> Self:
        return self._replace(values=self.values.double().contiguous())

    def repeat_for_entries(self, row_values: Tensor) -> Tensor:
        """Expand `row_values` [rows] to [entries]."""
        return row_values.repeat_interleave(self.offsets.diff(), output_size=len(self.columns))

    def scale_axes(self, left: Tensor | None, right: Tensor | None = None) -> Self:
        """Compute diag(`left`) @ self @ diag(`right`); None stands for the identity."""
        values = self.values
        if left is not None:
            values = self.repeat_for_entries(left.to(values.dtype)).mul_(values)
        if right is not None:
            values = right.to(values.dtype).index_select(0, self.columns).mul_(values)
        return self._replace(values=values)

    def compute_row_sums(self) -> Tensor:
        """Sum each row, float64 [rows]."""
        if self.is_uniform or not len(self.values):
            return self.offsets.diff().double() * self.values[:1].sum()
        return torch.segment_reduce(self.double().values, "sum", offsets=self.offsets, unsafe=True)

    def is_dense(self, column_count: int) -> bool:
        """Return whether a dense product is faster than a sparse one."""
        return 5 * len(self.columns) > self.row_count * column_count

    def to_dense(self, column_count: int) -> Tensor:
        flat_matrix = self.values.new_zeros(self.row_count * column_count)
        return flat_matrix.index_add_(
            0, self._compute_flat_indices(column_count), self.values
        ).view(-1, column_count)

    def to_scipy(self, column_count: int) -> sp.csr_array:
        offsets, columns, values = (tensor.cpu().numpy() for tensor in self)
        return sp.csr_array((values, columns, offsets), (self.row_count, column_count))

    def gather_entries(self, matrix: Tensor) -> Tensor:
        """Gather the values of the dense `matrix` at this matrix's entries, [entries]."""
        return matrix.reshape(-1).index_select(0, self._compute_flat_indices(matrix.shape[1]))

    def _compute_flat_indices(self, column_count: int) -> Tensor:
        return self.columns.add(self.compute_row_indices(), alpha=column_count)

    def transpose(self, column_count: int) -> Self:
        columns, order = self.columns.int().sort(stable=True)
        offsets = torch.searchsorted(
            columns, torch.arange(column_count + 1, dtype=torch.int32, device=columns.device)
        )
        return type(self)(offsets, self.compute_row_indices()[order], self.values[order])

    def to(self, device: str | torch.device) -> Self:
        return type(self)(*(tensor.to(device) for tensor in self))


def densify_used_columns(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Convert a sparse COO `matrix` to dense without its empty columns; also return the others."""
    matrix = matrix.coalesce()
    columns, inverse_indices = matrix.indices()[1].unique(return_inverse=True)
    required_bytes = 4 * len(matrix) * len(columns)
    checks.require_memory(
        required_bytes, matrix.device, "the patterns that occur", "lower the length"
    )
    dense = matrix.values().new_zeros(len(matrix), len(columns))
    return dense.index_put_((matrix.indices()[0], inverse_indices), matrix.values()), columns
