import pytest
import torch

from graphemb.ops.product import multiply

pytestmark = pytest.mark.kernels


def make_matrix_with_hubs(device):
    """Empty rows, and rows that span no, one and several of the CUDA kernel's segments."""
    degrees = torch.tensor([0, 256, 3, 0, 900, 1, 300, 40, 7, 0])
    offsets = torch.nn.functional.pad(degrees.cumsum(0), (1, 0))
    columns, values = torch.randint(50, (int(offsets[-1]),)), torch.randn(int(offsets[-1]))
    rows = torch.repeat_interleave(degrees)
    return offsets.to(device), columns.int().to(device), values.to(device), rows.to(device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [1, 2, 3, 5, 8, 12, 17, 128, 138, 144, 411])
@pytest.mark.sanitized
def test_product_matches_formula(width, dtype, kernel_device):
    offsets, columns, values, rows = make_matrix_with_hubs(kernel_device)
    dense, first, second = (torch.randn(n, width).to(kernel_device, dtype) for n in (50, 10, 10))
    scale = torch.rand(10).to(kernel_device)

    def assert_matches_formula(result, weights, factor, addend):
        terms = weights.double()[:, None] * dense.double()[columns]
        product = torch.zeros_like(first).double().index_add_(0, rows, terms)
        rtol = 1e-5 if dtype == torch.float32 else 2**-8
        torch.testing.assert_close(result.double(), factor * product + addend, rtol=rtol, atol=5e-4)

    assert_matches_formula(multiply(offsets, columns, None, dense), torch.ones_like(values), 1, 0)
    result = multiply(offsets, columns, values, dense, alpha=3, plus=[(2, first)])
    assert_matches_formula(result, values, 3, 2 * first.double())
    addend, plus = 0.5 * first.double() - second.double(), [(0.5, first), (-1, second)]
    multiply(offsets, columns, values, dense, scale=scale, alpha=-2, plus=plus, out=second)
    assert_matches_formula(second, values, -2 * scale.double()[:, None], addend)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_result_is_identical_with_misaligned_blocks_and_trailing_entries(dtype, kernel_device):
    offsets, columns, values, _ = make_matrix_with_hubs(kernel_device)
    dense = torch.randn(50, 48).to(kernel_device, dtype)
    expected = multiply(offsets, columns, values, dense)
    padded = offsets, columns.repeat(2), values.repeat(2)
    for shift in (1, 2, 4):
        shifted = dense.new_empty(shift + dense.numel())[shift:].view_as(dense).copy_(dense)
        assert multiply(*padded, shifted).equal(expected)


def test_result_does_not_depend_on_thread_count(set_thread_count):
    offsets = torch.arange(0, 200_001, 10)
    columns, dense = torch.randint(9000, (200_000,)).int(), torch.randn(9000, 40)
    results = []
    for thread_count in (1, 3):
        set_thread_count(thread_count)
        results.append(multiply(offsets, columns, None, dense))
    assert torch.equal(*results)
    torch.testing.assert_close(results[0], dense[columns].view(-1, 10, 40).sum(1))


@pytest.mark.sanitized
def test_out_of_range_columns_are_clamped(kernel_device):
    offsets = torch.tensor([0, 2], device=kernel_device)
    columns = torch.tensor([-5, 2**31 - 1], dtype=torch.int32, device=kernel_device)
    dense = torch.ones(3, 20, device=kernel_device)
    assert multiply(offsets, columns, None, dense).eq(2).all()


def test_out_must_not_alias_dense():
    dense = torch.ones(1, 4)
    with pytest.raises(ValueError, match="overwrite"):
        multiply(torch.tensor([0, 1]), torch.zeros(1).int(), None, dense, out=dense)
