"""Communication between ranks during training. The host synchronizes once for each table."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from graphemb.ops.memory import empty
from graphemb.train.distributed import all_reduce_sum, get_rank_and_world_size

_VALUES_PER_MESSAGE = 2**23


class TableExchange:
    """Merges the ranks' updates since the last exchange, sending only the rows that changed.

    A row's deltas d_r are summed, and the sum S is scaled by min(1, sum |d_r|^2 / |S|^2). So
    uncorrelated deltas, and those of a single rank, are added, and parallel deltas are averaged.
    """

    def __init__(self, tables: Sequence[Tensor]) -> None:
        self.tables = [table.detach() for table in tables]
        self.snapshots = [empty(table.shape, table.dtype, table.device) for table in self.tables]
        self.sent_row_count = 0
        self.update_snapshots()

    def update_snapshots(self) -> None:
        """Record the current tables as the state that all ranks share."""
        for table, snapshot in zip(self.tables, self.snapshots, strict=True):
            snapshot.copy_(table)

    def __call__(self) -> None:
        for table, snapshot in zip(self.tables, self.snapshots, strict=True):
            try:
                self._merge(table.sub_(snapshot), snapshot)
            finally:
                table.copy_(snapshot)

    def _merge(self, delta: Tensor, snapshot: Tensor) -> None:
        squared_norms = all_reduce_sum(_compute_squared_norms(delta))
        rows = squared_norms.nonzero()[:, 0]
        # Gathering nearly all rows would cost more than sending the few zeros with them.
        if len(rows) >= 0.8 * len(delta):
            self.sent_row_count += len(delta)
            snapshot.add_(_merge_deltas(delta, squared_norms))
        elif len(rows):
            self.sent_row_count += len(rows)
            for block in rows.split(max(1, _VALUES_PER_MESSAGE // delta.shape[1])):
                snapshot.index_add_(0, block, _merge_deltas(delta[block], squared_norms[block]))


def _compute_squared_norms(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=1).square()


def _merge_deltas(delta: Tensor, squared_norms: Tensor) -> Tensor:
    total = all_reduce_sum(delta)
    return total.mul_(
        (squared_norms / _compute_squared_norms(total).clamp_min(1e-30)).clamp_(max=1)[:, None]
    )


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """Average the gradients over all ranks. Of a sparse gradient, only used rows are sent."""
    parameters, world_size = (
        [p for p in parameters if p.requires_grad],
        get_rank_and_world_size()[1],
    )
    # A parameter may have no gradient on some ranks, so first agree on each layout.
    layout_flags = [
        [p.grad is not None and p.grad.is_sparse == s for s in (False, True)] for p in parameters
    ]
    counts = all_reduce_sum(
        torch.tensor(layout_flags, dtype=torch.int32, device=parameters[0].device)
    ).tolist()
    for parameter, (dense, sparse) in zip(parameters, counts, strict=True):
        if dense:
            local_gradient = (
                torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            )
            parameter.grad = all_reduce_sum(local_gradient.to_dense().contiguous()).div_(world_size)
        elif sparse:
            parameter.grad = _average_sparse_gradient(parameter, world_size)


def _average_sparse_gradient(parameter: Tensor, world_size: int) -> Tensor:
    rows, values = parameter.new_empty(0, dtype=torch.int64), parameter.detach()[:0]
    if parameter.grad is not None:
        local_gradient = parameter.grad.coalesce()
        rows, values = local_gradient.indices()[0], local_gradient.values()
    is_used = parameter.new_zeros(len(parameter), dtype=torch.int32).index_fill_(0, rows, 1)
    union = all_reduce_sum(is_used).nonzero()[:, 0]
    block = values.new_zeros(len(union), *values.shape[1:])
    all_reduce_sum(block.index_copy_(0, torch.searchsorted(union, rows), values)).div_(world_size)
    return torch.sparse_coo_tensor(
        union[None], block, parameter.shape, check_invariants=False, is_coalesced=True
    )
