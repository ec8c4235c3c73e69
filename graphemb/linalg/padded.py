"""Sparse rows in arrays of a fixed capacity, for `torch.compile` and CUDA graphs.

No shape here depends on a tensor's values, so nothing synchronizes with a GPU. The products are
operators: the compiler does not trace into them, and on the CPU they skip the padding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.linalg.product import compute_sampled_dots, multiply_sparse
from graphemb.linalg.rows import SparseRows
from graphemb.ops.dense import matmul

_MAX_GATHERED_VALUES = 2**25


class PaddedRows(NamedTuple):
    """CSR rows followed by padding: entries from `offsets[-1]` on have valid indices and value 0.

    `row_indices` is the row of each entry. All indices are int64.
    """

    offsets: Tensor
    columns: Tensor
    values: Tensor
    row_indices: Tensor

    @classmethod
    def from_rows(cls, rows: SparseRows) -> Self:
        """Convert `rows`, without padding."""
        return cls(rows.offsets, rows.columns.long(), rows.values, rows.compute_row_indices())

    @property
    def row_count(self) -> int:
        return len(self.offsets) - 1

    def resize(self, capacity: int) -> Self:
        """Appends or removes padding; `capacity` must be at least `offsets[-1]`."""
        padding_size = capacity - len(self.columns)
        arrays = (
            F.pad(array, (0, padding_size)) if padding_size > 0 else array[:capacity]
            for array in self[1:]
        )
        return type(self)(self.offsets, *arrays)

    def insert_empty_rows(self, index: int, count: int) -> Self:
        """Inserts `count` rows before row `index`, which may be `row_count`."""
        parts = self.offsets[:index], self.offsets[index].expand(count), self.offsets[index:]
        row_indices = self.row_indices + count * (self.row_indices >= index)
        return type(self)(torch.cat(parts), self.columns, self.values, row_indices)

    def trim(self) -> Self:
        """Removes the padding on the CPU, where reading `offsets[-1]` costs no synchronization."""
        return self.resize(int(self.offsets[-1])) if self.offsets.is_cpu else self

    def to(self, device: str | torch.device) -> Self:
        return type(self)(*(array.to(device) for array in self))


def gather_rows(matrix: SparseRows, rows: Tensor, lengths: Tensor, capacity: int) -> PaddedRows:
    """The first `lengths[i]` entries of row `rows[i]`; `lengths.sum()` must not exceed `capacity`.

    On the CPU the result is trimmed. Elsewhere the padding repeats the indices of the entries in
    turn, so that a scatter touches no further row and does not contend for a single one.
    """
    offsets = F.pad(lengths.cumsum(0), (1, 0))
    entry_count = offsets[-1]
    positions = torch.arange(int(entry_count) if rows.is_cpu else capacity, device=rows.device)
    if rows.is_cpu:
        sources, row_indices = positions, torch.repeat_interleave(lengths)
    else:
        sources = positions % entry_count.clamp(min=1)
        row_indices = torch.searchsorted(offsets[1:-1], sources, right=True)
    entries = sources + (matrix.offsets[rows] - offsets[:-1]).index_select(0, row_indices)
    entries.clamp_(max=len(matrix.columns) - 1)
    values = matrix.values[entries] * (positions < entry_count)
    return PaddedRows(offsets, matrix.columns[entries].long(), values, row_indices)


def sample_within_capacity(
    lengths: Tensor, capacity: int, max_length: int, uniform: Tensor
) -> Tensor:
    """float32 weights of expectation 1, such that the rows with nonzero weight fit in `capacity`.

    All weights are 1 if all rows fit. Otherwise the rows are split into consecutive groups that
    fit, `uniform` (a scalar in [0, 1]) selects one, and its weight is the number of groups.
    """
    if len(lengths) * max_length <= capacity:
        return torch.ones_like(lengths, dtype=torch.float32)
    end_offsets = lengths.cumsum(0)
    groups = (end_offsets - lengths) // (capacity - max_length + 1) * (end_offsets[-1] > capacity)
    group_count = groups[-1] + 1
    selected = (uniform * group_count).long().minimum(groups[-1])
    return ((groups == selected) * group_count).float()


def _transpose(rows: PaddedRows, column_count: int) -> SparseRows:
    """Transpose `rows`; the padding sorts last, beyond the final offset."""
    device = rows.offsets.device
    is_padding = torch.arange(len(rows.columns), device=device) >= rows.offsets[-1]
    keys, order = rows.columns.int().masked_fill(is_padding, column_count).sort(stable=True)
    boundaries = torch.arange(column_count + 1, dtype=torch.int32, device=device)
    offsets = torch.searchsorted(keys, boundaries)
    return SparseRows(offsets, rows.row_indices[order], rows.values[order])


def _multiply(rows: PaddedRows, dense: Tensor, column_count: int, transposed: bool) -> Tensor:
    rows = rows.trim()
    sparse_rows = SparseRows(*rows[:3])
    if sparse_rows.is_dense(column_count):
        indices = rows.columns.add(rows.row_indices, alpha=column_count)
        matrix = dense.new_zeros(rows.row_count, column_count)
        matrix.view(-1).index_add_(0, indices, rows.values.to(dense.dtype))
        return matmul(matrix.T if transposed else matrix, dense)
    if dense.is_cpu or dense.dtype in (torch.float32, torch.bfloat16):
        return multiply_sparse(_transpose(rows, column_count) if transposed else sparse_rows, dense)
    # For other dtypes `multiply_sparse` calls cuSPARSE, which does not accept padding.
    sources, targets = (rows.row_indices, rows.columns)[:: 1 if transposed else -1]
    terms = dense.index_select(0, sources).mul_(rows.values[:, None])
    result = dense.new_zeros(column_count if transposed else rows.row_count, dense.shape[1])
    return result.index_add_(0, targets, terms)


def _allocate_product(
    rows: PaddedRows, dense: Tensor, column_count: int, transposed: bool
) -> Tensor:
    return dense.new_empty(column_count if transposed else rows.row_count, dense.shape[1])


def _compute_dots(rows: PaddedRows, left: Tensor, right: Tensor) -> Tensor:
    if left.is_cpu:
        dots = compute_sampled_dots(SparseRows(*rows.trim()[:3]), left.detach(), right.detach())
        return F.pad(dots, (0, len(rows.columns) - len(dots)))
    chunk_size = max(1, _MAX_GATHERED_VALUES // left.shape[1])
    chunks = zip(rows.row_indices.split(chunk_size), rows.columns.split(chunk_size), strict=True)
    return torch.cat(
        [left.index_select(0, i).mul_(right.index_select(0, j)).sum(1) for i, j in chunks]
    )


def _allocate_dots(rows: PaddedRows, left: Tensor, right: Tensor) -> Tensor:
    return left.new_empty(rows.columns.shape)


_library = torch.library.Library("graphemb", "FRAGMENT")


def _define_operator(
    name: str, arguments: str, kernel: Callable[..., Tensor], fake: Callable[..., Tensor]
) -> Any:
    """`torch.library.custom_op` would import the compiler on first use, which takes seconds."""
    _library.define(f"{name}(Tensor[] rows, {arguments}) -> Tensor")
    _library.impl(
        name, lambda rows, *args: kernel(PaddedRows(*rows), *args), "CompositeExplicitAutograd"
    )
    torch.library.register_fake(
        f"graphemb::{name}", lambda rows, *args: fake(PaddedRows(*rows), *args), lib=_library
    )
    return getattr(torch.ops.graphemb, name)


_product_operator = _define_operator(
    "padded_product",
    "Tensor dense, SymInt column_count, bool transposed",
    _multiply,
    _allocate_product,
)
_dots_operator = _define_operator(
    "padded_dots", "Tensor left, Tensor right", _compute_dots, _allocate_dots
)


class _PaddedMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, *rows: Tensor) -> Tensor:
        ctx.save_for_backward(*rows)
        ctx.column_count = len(dense)
        return _product_operator(list(rows), dense, len(dense), False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        result = _product_operator(list(ctx.saved_tensors), gradient, ctx.column_count, True)
        return result, None, None, None, None


class _PaddedDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, *rows: Tensor) -> Tensor:
        ctx.save_for_backward(left, right, *rows)
        return _dots_operator(list(rows), left, right)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        left, right, offsets, columns, _, row_indices = ctx.saved_tensors
        rows = [offsets, columns, gradient, row_indices]
        left_gradient = _product_operator(rows, right, len(right), False)
        return (
            left_gradient,
            _product_operator(rows, left, len(right), True),
            None,
            None,
            None,
            None,
        )


def padded_matmul(rows: PaddedRows, dense: Tensor) -> Tensor:
    """Compute `rows` [r, n] @ `dense` [n, dim], with a gradient for `dense`."""
    return _PaddedMatmul.apply(dense, *rows)


def compute_padded_dots(rows: PaddedRows, left: Tensor, right: Tensor) -> Tensor:
    """Compute left[i] . right[j] for each entry (i, j), in at least float32; 0 for a value of 0."""
    dtype = torch.promote_types(right.dtype, torch.float32)
    return _PaddedDots.apply(left.to(dtype), right.to(dtype), *rows) * (rows.values != 0)
