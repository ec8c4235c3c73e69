"""The differentiable dense products against torch's."""

import pytest
import torch
import torch.nn.functional as F

from graphemb.linalg import dense


@pytest.mark.parametrize("left_requires_grad", [False, True])
@pytest.mark.parametrize(
    "multiply", [dense.differentiable_matmul, dense.differentiable_matmul_tall]
)
def test_product_and_gradients_match_torch(multiply, left_requires_grad, device):
    left = torch.randn(600, 9, device=device, requires_grad=left_requires_grad)
    right = torch.randn(9, 5, device=device, requires_grad=True)
    inputs = [left, right] if left_requires_grad else [right]
    actual, expected = (
        (product, *torch.autograd.grad(product.sin().sum(), inputs))
        for product in (multiply(left, right), left @ right)
    )
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


def test_wide_linear_and_gradients_match_torch(device):
    shapes = (70, 9), (300, 9), (300,)
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    actual, expected = (
        (output, *torch.autograd.grad(output.sin().sum(), inputs))
        for output in (dense.wide_linear(*inputs), F.linear(*inputs))
    )
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)
    assert actual[2].is_contiguous()
