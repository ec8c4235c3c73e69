"""Embedding lookup tables."""

from __future__ import annotations

import torch
from torch import Tensor

from graphemb import checks, seeds
from graphemb.ops.memory import empty
from graphemb.ops.sampling import fill_uniform


def require_table_memory(
    count: int, rows: int, dim: int, device: torch.device, option: str = "dim"
) -> None:
    """Raise `MemoryError`, naming `option`, if `count` float32 [rows, dim] tables do not fit."""
    purpose = f"{count} x {rows:,} x {dim} parameters"
    checks.require_memory(4 * count * rows * dim, device, purpose, f"lower {option}")


class Table(torch.nn.Embedding):
    """An `nn.Embedding` allocated in huge pages, whose rows can be frozen."""

    frozen: Tensor | None

    def __init__(self, rows: int, dim: int, device: torch.device, sparse: bool = False) -> None:
        super().__init__(
            rows, dim, sparse=sparse, _weight=empty((rows, dim), torch.float32, device)
        )
        self.register_buffer("frozen", None, persistent=False)

    def fill_uniform(self, bound: float) -> None:
        """Fill the table uniformly from [-bound, bound], identically on every device."""
        weight = self.weight.detach()
        values = weight.float()
        fill_uniform(values, bound, seeds.resolve_seed(None))
        weight.copy_(values)

    def forward(self, input: Tensor) -> Tensor:
        return self._detach_frozen(super().forward(input), input)

    def gather_unique(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return (vectors, indices) with vectors[indices] == self(rows), copying no row twice."""
        if not self.sparse:
            return self.get_all_rows(), rows
        unique_rows, inverse_indices = rows.unique(return_inverse=True)
        return self(unique_rows), inverse_indices

    def get_all_rows(self) -> Tensor:
        return self._detach_frozen(self.weight, slice(None))

    def get_rows(self, rows: Tensor | None) -> Tensor:
        """Look up `rows`; all rows for None."""
        return self.get_all_rows() if rows is None else self(rows)

    def _detach_frozen(self, vectors: Tensor, rows: Tensor | slice) -> Tensor:
        """Return `vectors` without a gradient for the frozen ones among `rows`."""
        if self.frozen is None:
            return vectors
        return torch.where(self.frozen[rows].unsqueeze(-1), vectors.detach(), vectors)

    def freeze_rows(self, frozen: Tensor | None) -> None:
        """Exclude the rows of the mask `frozen` from training; None unfreezes all."""
        self.frozen = frozen
