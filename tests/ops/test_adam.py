"""`LazyAdam`'s native update against Adam's formulas in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphemb.train import LazyAdam


def make_gradient(shape, entry_count, generator):
    indices = torch.randint(shape[0], (1, entry_count), generator=generator)
    values = torch.randn(entry_count, *shape[1:], generator=generator)
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=True)


@pytest.mark.kernels
@given(
    shape=st.sampled_from([(9,), (1, 3), (30, 17), (20, 128), (7, 2, 131)]),
    entry_count=st.integers(0, 40),
    betas=st.sampled_from([(0.9, 0.999), (0.0, 0.5)]),
    is_coalesced=st.booleans(),
)
@pytest.mark.sanitized
def test_sparse_update_matches_adam_formulas(
    kernel_device, shape, entry_count, betas, is_coalesced
):
    generator = torch.Generator().manual_seed(entry_count)
    expected = torch.randn(shape, generator=generator).double()
    parameter = torch.nn.Parameter(expected.float().to(kernel_device))
    optimizer = LazyAdam([parameter], lr=0.1, betas=betas)
    mean, mean_square = torch.zeros(2, *shape, dtype=torch.float64)
    for step in (1, 2, 3):
        gradient = make_gradient(shape, entry_count, generator)
        parameter.grad = (gradient.coalesce() if is_coalesced else gradient).to(kernel_device)
        optimizer.step()
        rows, dense = gradient._indices()[0].unique(), gradient.double().to_dense()
        mean[rows] = (betas[0] * mean + (1 - betas[0]) * dense)[rows]
        mean_square[rows] = (betas[1] * mean_square + (1 - betas[1]) * dense**2)[rows]
        deviation = (mean_square / (1 - betas[1] ** step)).sqrt() + 1e-8
        expected[rows] -= 0.1 * (mean / (1 - betas[0] ** step) / deviation)[rows]
        torch.testing.assert_close(parameter.grad.to_dense().cpu(), dense.float())
    torch.testing.assert_close(parameter.detach().cpu(), expected.float(), rtol=1e-4, atol=1e-5)


def test_captured_step_reads_the_rate_and_step_count_at_each_replay(device):
    if device.type != "cuda":
        pytest.skip("only CUDA captures graphs")
    parameters = [torch.nn.Parameter(torch.zeros(8, 5, device=device)) for _ in range(2)]
    rate = torch.tensor(0.1, device=device)
    captured, eager = LazyAdam(parameters[:1], lr=rate), LazyAdam(parameters[1:], lr=0.1)
    for parameter, optimizer in zip(parameters, (captured, eager), strict=True):
        parameter.grad = make_gradient((8, 5), 12, torch.Generator().manual_seed(0)).to(device)
        optimizer.step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured.step()
    for lr in (0.5, 0.02):
        rate.fill_(lr)
        eager.param_groups[0]["lr"] = lr
        graph.replay()
        eager.step()
    torch.testing.assert_close(*parameters)
