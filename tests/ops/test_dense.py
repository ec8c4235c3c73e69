import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from graphemb.linalg import blocks
from graphemb.ops.dense import compute_top_k_dots, matmul, multiply_dense
from graphemb.ops.device import get_simd_paths

sizes = st.integers(1, 20) | st.integers(1, 300)


@pytest.mark.parametrize("path", get_simd_paths())
@given(sizes, sizes, sizes, st.integers(1, 3), st.booleans(), st.booleans())
@example(600, 130, 1100, 2, False, True)
def test_each_part_is_the_product_over_its_depth_range(
    monkeypatch, path, row_count, depth, width, part_count, is_left_transposed, is_right_transposed
):
    monkeypatch.setenv("GRAPHEMB_SIMD", path)
    left = torch.randn(depth, row_count).T if is_left_transposed else torch.randn(row_count, depth)
    right = (
        torch.randn(width, depth).T if is_right_transposed else torch.randn(depth, width + 2)[:, 2:]
    )
    part_count = min(part_count, depth)
    actual = multiply_dense(left, right, torch.full((part_count, row_count, width), torch.nan))
    for part in range(part_count):
        depth_range = slice(depth * part // part_count, depth * (part + 1) // part_count)
        expected = left[:, depth_range].double() @ right[depth_range].double()
        torch.testing.assert_close(actual[part].double(), expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("path", get_simd_paths())
def test_results_do_not_depend_on_thread_count(set_thread_count, monkeypatch, path):
    monkeypatch.setenv("GRAPHEMB_SIMD", path)
    block, small, results = torch.randn(3000, 50), torch.randn(50, 37), []
    for count in (1, 3):
        set_thread_count(count)
        results.append((blocks.compute_gram(block, block), blocks.matmul_tall(block, small)))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    torch.testing.assert_close(results[0][0].float(), block.T @ block, rtol=1e-4, atol=1e-3)


def test_mismatched_shapes_raise():
    for right, out, message in [
        ((5, 2), (1, 3, 2), r"`right` must have shape \[4, 2\], got \[5, 2\]"),
        ((4, 2), (1, 3, 3), r"`right` must have shape \[4, 3\], got \[4, 2\]"),
        ((4, 2), (5, 3, 2), r"`out.shape\[0\]` must be in \[1, 4\], got 5"),
        ((4, 2), (3, 2), r"`out` must be 3-dimensional, got shape \[3, 2\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            multiply_dense(torch.ones(3, 4), torch.ones(right), torch.empty(out))


def test_matmul_supports_autograd(device):
    left, right = torch.randn(60, 9, device=device), torch.randn(9, 5, device=device)
    torch.testing.assert_close(matmul(left, right), left @ right)
    matmul(left, right.requires_grad_()).sum().backward()
    torch.testing.assert_close(right.grad, left.sum(0)[:, None].expand(9, 5))


@pytest.mark.parametrize("path", get_simd_paths())
@given(sizes, st.integers(1, 2000), sizes, st.integers(1, 12), st.sampled_from([0, 0.1, 0.999]))
def test_top_k_dots_match_full_product(
    monkeypatch, path, count, candidate_count, dim, k, excluded_fraction
):
    monkeypatch.setenv("GRAPHEMB_SIMD", path)
    # Small integers make the scores exact, and many of them equal.
    queries, candidates = (
        torch.randint(-9, 9, (rows, dim)).float() for rows in (count, candidate_count)
    )
    excluded_mask, k = (
        torch.rand(count, candidate_count) < excluded_fraction,
        min(k, candidate_count),
    )
    scores, columns = compute_top_k_dots(
        queries, candidates, k, excluded_mask.nonzero().flip(0).unbind(1)
    )
    all_scores = (queries @ candidates.T).masked_fill(excluded_mask, -torch.inf)
    assert scores.equal(all_scores.topk(k).values)
    is_finite = scores.isfinite()
    assert all_scores.gather(1, columns)[is_finite].equal(scores[is_finite])
    assert columns.where(is_finite, -1 - torch.arange(k)).sort().values.diff().all()
