"""Exact and approximate top-k search against a full sort."""

import logging

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphemb.linalg.dense import compute_dot_products
from graphemb.ops.dense import compute_top_k_dots
from graphemb.ops.device import get_simd_paths
from graphemb.search import approximate, selection, topk


def make_excluded_pairs(mask):
    return lambda query_indices: tuple(mask[query_indices].nonzero().T)


def assert_matches_full_sort(actual, scores, k):
    expected, columns = (part[:, :k] for part in scores.sort(descending=True, stable=True))
    torch.testing.assert_close(actual.scores.double(), expected, atol=1e-4, rtol=1e-5)
    is_finite = expected.isfinite()
    torch.testing.assert_close(scores.gather(1, actual.columns)[is_finite], expected[is_finite])
    assert actual.columns[is_finite].equal(columns[is_finite])


@given(st.integers(1, 20), st.integers(1, 1500), st.integers(1, 12), st.sampled_from([0, 0.3, 1]))
def test_tiled_search_matches_full_sort(
    device, monkeypatch, query_count, candidate_count, k, excluded_fraction
):
    monkeypatch.setitem(selection.TILE_SHAPES, device.type, (7, 601))
    # Small integers, so that there are ties and no rounding.
    queries, candidates = (
        torch.randint(-9, 9, (n, 3)).float().to(device) for n in (query_count, candidate_count)
    )
    mask = (torch.rand(query_count, candidate_count) < excluded_fraction).to(device)
    candidate_mask = torch.rand(candidate_count) < 0.8
    candidate_mask[0], candidate_mask = True, candidate_mask.to(device)
    scores = (queries.double() @ candidates.double().T).masked_fill(mask, -torch.inf)
    assert_matches_full_sort(
        topk.search_top_k(queries, candidates, k, make_excluded_pairs(mask)), scores, k
    )
    actual = topk.search_among(
        topk.search_top_k, queries, candidates, candidate_mask, k, make_excluded_pairs(mask)
    )
    assert_matches_full_sort(
        actual, scores.masked_fill(~candidate_mask, -torch.inf), min(k, int(candidate_mask.sum()))
    )


@given(st.integers(1, 3000), st.integers(1, 40), st.integers(1, 200))
def test_both_selections_order_ties_by_column(device, candidate_count, k, value_count):
    scores = (
        torch.randint(-value_count, value_count, (5, candidate_count))
        * torch.randn(5, candidate_count).sign()
    )
    expected = scores.sort(descending=True, stable=True).indices[:, :k]
    for select in selection.select_top_k, selection._select_by_groups:
        assert select(scores.to(device), k).columns.cpu().equal(expected)


@pytest.mark.parametrize("path", get_simd_paths())
def test_search_kernel_orders_ties_by_candidate(monkeypatch, path):
    monkeypatch.setenv("GRAPHEMB_SIMD", path)
    queries, candidates = (torch.randint(-1, 2, (n, 3)).float() for n in (150, 2000))
    mask = torch.rand(150, 2000) < 0.1
    actual = selection.TopKResult(
        *compute_top_k_dots(queries, candidates, 7, mask.nonzero().unbind(1))
    )
    assert_matches_full_sort(
        actual, (queries @ candidates.T).double().masked_fill(mask, -torch.inf), 7
    )


def test_large_products_keep_single_precision_under_autocast(device):
    left, right = torch.randn(300, 64, device=device), torch.randn(400, 128, device=device)[:, ::2]
    with torch.autocast(device.type, torch.bfloat16):
        actual = compute_dot_products(left, right)
    torch.testing.assert_close(actual.double(), left.double() @ right.double().T, atol=1e-4, rtol=0)


@pytest.mark.parametrize("cluster_count", [60, 3000])
def test_approximate_search_reaches_target_recall_and_skips_excluded_pairs(
    device, monkeypatch, caplog, cluster_count
):
    pytest.importorskip("faiss")
    monkeypatch.setattr(approximate, "_MIN_VECTOR_COUNT", 0)
    monkeypatch.setattr(approximate, "_MAX_EXCLUDED", 100)
    points = torch.randn(cluster_count, 32).repeat(3000 // cluster_count, 1) + 0.3 * torch.randn(
        3000, 32
    )
    points = torch.nn.functional.pad(points, (0, 1), value=3.0).to(device)
    scores = points @ points.T
    mask = scores >= scores.topk(5).values[:, -1:]
    mask[0, :2995] = True
    with caplog.at_level(logging.INFO, "graphemb"):
        actual = approximate.search_approximate_top_k(points, points, 10, make_excluded_pairs(mask))
    assert ("recall" if cluster_count == 60 else "do not cluster") in caplog.text
    exact = scores.masked_fill_(mask, -torch.inf).topk(10).values
    is_finite = exact.isfinite()
    assert actual.scores.isfinite().equal(is_finite)
    true_scores = scores.gather(1, actual.columns)
    torch.testing.assert_close(actual.scores[is_finite], true_scores[is_finite], atol=1e-3, rtol=0)
    assert (true_scores >= exact[:, -1:]).float().mean() > 0.93


def test_queries_are_searched_in_multiple_batches(device, set_thread_count):
    set_thread_count(1)
    queries, candidates = torch.randn(1100, 6, device=device), torch.randn(800, 6, device=device)
    mask = torch.rand(1100, 800, device=device) < 0.2
    scores = (queries.double() @ candidates.double().T).masked_fill(mask, -torch.inf)
    assert_matches_full_sort(
        topk.search_top_k(queries, candidates, 3, make_excluded_pairs(mask)), scores, 3
    )
