"""The randomized SVD against LAPACK's."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphemb.linalg.precision import full_precision
from graphemb.linalg.svd import Operator, compute_truncated_svd


def make_matrix_with_spectrum(row_count, column_count, singular_values):
    left, right = (
        torch.linalg.qr(torch.randn(size, len(singular_values))).Q
        for size in (row_count, column_count)
    )
    return left * singular_values @ right.T


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("decay", [0.9, 0.5])
def test_largest_singular_triplets_match_spectrum(decay, sparse, device):
    spectrum = 7 * decay ** torch.arange(90.0)
    matrix = make_matrix_with_spectrum(600, 90, spectrum).to(device)
    left, singular_values, right = compute_truncated_svd(
        Operator.from_matrix(matrix.to_sparse() if sparse else matrix), 9
    )
    torch.testing.assert_close(singular_values.cpu(), spectrum[:9], rtol=2e-3, atol=0)
    torch.testing.assert_close(matrix @ right, left * singular_values, atol=2e-3, rtol=0)
    torch.testing.assert_close((left.T @ left).cpu(), torch.eye(9), atol=1e-3, rtol=0)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 6), st.integers(0, 50))
def test_low_rank_matrix_is_reconstructed_and_extra_triplets_are_zero(
    row_count, column_count, rank, extra
):
    torch.manual_seed(row_count)
    rank = min(rank, row_count, column_count)
    matrix = make_matrix_with_spectrum(row_count, column_count, 1 + torch.rand(rank))
    left, singular_values, right = compute_truncated_svd(
        Operator.from_matrix(matrix), rank + 1 + extra
    )
    torch.testing.assert_close(left * singular_values @ right.T, matrix, atol=1e-3, rtol=0)
    assert not (singular_values[rank:].any() or left[:, rank:].any() or right[:, rank:].any())


def test_result_is_independent_of_thread_count(set_thread_count):
    matrix, results = Operator.from_matrix(torch.randn(9001, 150)), []
    for thread_count in (1, 2, 5):
        set_thread_count(thread_count)
        results.append(
            compute_truncated_svd(matrix, 50, generator=torch.Generator().manual_seed(0)).left
        )
    assert all(torch.equal(result, results[0]) for result in results)


@pytest.fixture
def get_precision_flags():
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    yield lambda: [backend.fp32_precision for backend in backends]
    torch.set_float32_matmul_precision("highest")
    for backend in backends:
        backend.fp32_precision = "none"


@pytest.mark.parametrize(
    "reduce_precision",
    [
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends.mkldnn.matmul, "fp32_precision", "bf16"),
    ],
)
def test_lowered_precision_is_ignored_and_restored(reduce_precision, get_precision_flags, device):
    matrix = Operator.from_matrix(torch.randn(700, 200).to(device))

    def compute_left_factor():
        return compute_truncated_svd(matrix, 40, generator=torch.Generator().manual_seed(0)).left

    expected = compute_left_factor()
    reduce_precision()
    reduced_flags = get_precision_flags()
    with torch.autocast(device.type):
        assert torch.equal(compute_left_factor(), expected)
    with pytest.raises(KeyError), full_precision():
        assert (
            set(get_precision_flags()) <= {"none", "ieee"}
            and not torch.backends.cuda.matmul.allow_tf32
        )
        raise KeyError
    assert get_precision_flags() == reduced_flags
