"""The sparse product and sparse rows against dense matrices."""

import pytest
import torch

from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows


def make_sparse_matrix(row_count, column_count, device):
    matrix = torch.randn(row_count, column_count) * (torch.rand(row_count, column_count) < 0.2)
    matrix[[0, 7, -1]] = 0
    return matrix.to(device)


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float64, 1e-12), (torch.float32, 1e-5), (torch.float16, 0.02), (torch.bfloat16, 0.1)],
)
def test_product_adds_terms_in_place(dtype, tolerance, device):
    matrix = make_sparse_matrix(30, 20, device)
    dense, other, out = (torch.randn(row_count, 5).to(device, dtype) for row_count in (20, 30, 30))
    expected = 2 * matrix.double() @ dense.double() + 0.5 * other.double() - out.double()
    terms = (0.5, other), (-1.0, out)
    assert (
        multiply_sparse(SparseRows.from_matrix(matrix), dense, alpha=2, plus=terms, out=out) is out
    )
    torch.testing.assert_close(out.double(), expected, atol=tolerance, rtol=0)


def test_rows_are_scaled_and_summed(device):
    matrix = make_sparse_matrix(30, 20, device)
    rows = SparseRows.from_matrix(matrix)
    left = torch.rand(30).to(device)
    right = torch.rand(20).to(device)
    torch.testing.assert_close(
        rows.scale_axes(left, right).to_dense(20), left[:, None] * matrix * right
    )
    torch.testing.assert_close(rows.compute_row_sums(), matrix.double().sum(1))
    assert not SparseRows.from_matrix(0 * matrix).compute_row_sums().any()
