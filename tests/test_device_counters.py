"""The fake device counts the operations that synchronize on CUDA, and no others."""

import warnings
from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F

from tests.fake_cuda import fake_cuda_device

# Each takes a positive definite float matrix `x`, [3, 3], and the int64 vector `i` = [0, 2, 1].
SYNCHRONIZING = {
    "item": lambda x, i: x.sum().item(),
    "bool": lambda x, i: bool(x.any()),
    "tolist": lambda x, i: i.tolist(),
    "cpu": lambda x, i: x.cpu(),
    "equal": lambda x, i: x.equal(x.T),
    "nonzero": lambda x, i: i.nonzero(),
    "where": lambda x, i: torch.where(i > 0),
    "unique": lambda x, i: i.unique(),
    "unique_consecutive": lambda x, i: i.unique_consecutive(),
    "masked_select": lambda x, i: x.masked_select(x > 0),
    "boolean index": lambda x, i: x[i > 0],
    "boolean assignment": lambda x, i: x.__setitem__(i > 0, x[0].clone()),
    "scalar assignment by index": lambda x, i: x.__setitem__(i, 1.0),
    "scalar tensor index": lambda x, i: x[i[0]],
    "list index": lambda x, i: x[[0, 1]],
    "bincount": lambda x, i: i.bincount(minlength=3),
    "repeat_interleave": lambda x, i: i.repeat_interleave(i),
    "to_sparse": lambda x, i: x.to_sparse_coo(),
    "coalesce": lambda x, i: torch.sparse_coo_tensor(
        i[None], x[0], (3,), check_invariants=False
    ).coalesce(),
    "cholesky": lambda x, i: torch.linalg.cholesky(x),
    "eigh": lambda x, i: torch.linalg.eigh(x),
    "svd": lambda x, i: torch.linalg.svd(x),
    "tensor": lambda x, i: torch.tensor([1.0], device=x.device),
    "new_tensor": lambda x, i: x.new_tensor([1.0]) + x,
    "pageable copy": lambda x, i: torch.ones(3).to(x.device),
    "copy_": lambda x, i: x.copy_(torch.ones(3)),
    "stream": lambda x, i: torch.cuda.current_stream().synchronize(),
}
ASYNCHRONOUS = {
    "arithmetic": lambda x, i: (x @ x * 2).sum() + torch.tensor(1.0),
    "sort": lambda x, i: torch.searchsorted(i.sort().values, i),
    "integer index": lambda x, i: x[i],
    "scalar assignment by mask": lambda x, i: x.__setitem__(x > 0, 0.0),
    "scalar assignment by slice": lambda x, i: x.__setitem__(slice(1, 3), 0.0),
    "repeat_interleave": lambda x, i: i.repeat_interleave(i, output_size=3).repeat_interleave(2),
    "cholesky_ex": lambda x, i: torch.linalg.cholesky_ex(x),
    "one_hot": lambda x, i: F.one_hot(i, 3),
    "factories": lambda x, i: torch.zeros_like(torch.ones(3), device=x.device) + x.new_ones(3),
    "pinned copy": lambda x, i: torch.ones(3).pin_memory().to(x.device, non_blocking=True),
}
CASES = [
    pytest.param(operation, table is SYNCHRONIZING, id=f"{prefix} {name}")
    for prefix, table in (("sync", SYNCHRONIZING), ("async", ASYNCHRONOUS))
    for name, operation in table.items()
]


def create_inputs():
    return torch.eye(3, device="cuda"), torch.tensor([0, 2, 1], device="cuda")


@contextmanager
def record_sync_warnings():
    with warnings.catch_warnings(record=True) as recorded_warnings:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield recorded_warnings
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(("operation", "synchronizes"), CASES)
def test_wait_count_matches_cuda_semantics(operation, synchronizes, mode):
    with fake_cuda_device() as counters, mode():
        inputs = create_inputs()
        counters.reset()
        operation(*inputs)
    assert counters.wait_count == int(synchronizes), counters.waits


@pytest.mark.parametrize(("operation", "synchronizes"), CASES)
def test_cases_agree_with_cuda_sync_debug_mode(operation, synchronizes, device):
    if device.type != "cuda":
        pytest.skip("needs a real GPU")
    inputs = create_inputs()
    with record_sync_warnings() as recorded_warnings:
        operation(*inputs)
    messages = [str(warning.message) for warning in recorded_warnings]
    assert any("called a synchronizing" in message for message in messages) == synchronizes


def test_transferred_bytes_are_counted():
    with fake_cuda_device() as counters:
        values = torch.ones(100).cuda().cuda()
        assert (counters.bytes_to_device, counters.bytes_to_host) == (400, 0)
        values[:10].cpu().cpu().tolist()
        values[:5].double().tolist()
        values.sum().item()
        torch.empty(100).copy_(values)
        assert (counters.bytes_to_device, counters.bytes_to_host) == (400, 40 + 40 + 4 + 400)
