"""The search on tensor cores, against all scores in float64."""

from unittest import mock

import pytest
import torch

from graphemb.ops import search
from graphemb.search import topk

pytestmark = [pytest.mark.kernels, pytest.mark.parametrize("device", ["cuda"], indirect=True)]


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("query_count", "candidate_count", "dim"),
    [(1, 1, 3), (520, 300, 64), (70, 323, 100), (17, 257, 129), (130, 70, 512), (3, 16_450, 8)],
)
def test_group_maxima_match_float64(query_count, candidate_count, dim, device):
    queries, candidates = (
        search.RoundedRows.from_matrix(torch.randn(count, dim, device=device), jointly=False).values
        for count in (query_count, candidate_count)
    )
    scores = queries.double() @ candidates.double().T
    expected = torch.stack([group.amax(1) for group in scores.split(search.GROUP_SIZE, 1)], 1)
    maxima = search.compute_group_maxima(queries, candidates)
    torch.testing.assert_close(maxima.double(), expected, rtol=0, atol=(dim + 4) * 2**-22)


def search_and_count_fallbacks(queries, candidates, k, is_excluded):
    """Checks the scores, and returns the columns and how many queries took the float32 search."""
    with mock.patch.object(topk, "_search_in_float32", wraps=topk._search_in_float32) as fallback:
        best = topk.search_top_k(
            queries, candidates, k, lambda rows: is_excluded[rows].nonzero().unbind(1)
        )
    scores = (queries.double() @ candidates.double().T).masked_fill_(is_excluded, -torch.inf)
    expected = scores.topk(k).values
    tolerance = 5e-7 * (queries.norm(dim=1, keepdim=True) * candidates.norm(dim=1).max()).double()
    for actual in (best.scores.double(), scores.gather(1, best.columns)):
        assert ((actual - expected).abs() <= tolerance).all()
    assert (best.columns.sort().values.diff() > 0).all()
    return best.columns, len(fallback.call_args.args[0])


@pytest.mark.sanitized
def test_best_candidates_are_excluded_with_varying_query_norms(device):
    queries = torch.randn(64, 20, device=device) * torch.logspace(-9, 9, 64, device=device)[:, None]
    candidates = 1e4 * torch.randn(2001, 20, device=device)
    scores = queries @ candidates.T
    is_excluded = scores >= scores.topk(6).values[:, -1:]
    is_excluded[::2], is_excluded[5, :640:50], is_excluded[:, -1] = False, True, True
    assert search_and_count_fallbacks(queries, candidates, 3, is_excluded)[1] == 0


@pytest.mark.parametrize(("cluster_size", "fallback_count"), [(8, 0), (1000, 64)])
def test_scores_closer_than_float16_resolution(cluster_size, fallback_count, device):
    center, candidates = torch.randn(16, device=device), 0.1 * torch.randn(2048, 16, device=device)
    members = torch.randperm(2048, device=device)[:cluster_size]
    candidates[members] = center + 1e-4 * torch.randn(cluster_size, 16, device=device)
    queries = center + 0.3 * torch.randn(64, 16, device=device)
    is_excluded = torch.zeros(64, 2048, dtype=torch.bool, device=device)
    assert search_and_count_fallbacks(queries, candidates, 2, is_excluded)[1] == fallback_count


def test_ties_are_in_row_order(device):
    queries, candidates = (torch.randint(-9, 9, (n, 6), device=device).float() for n in (64, 2048))
    queries[0] = 0
    is_excluded = torch.zeros(64, 2048, dtype=torch.bool, device=device)
    expected = (queries @ candidates.T).sort(descending=True, stable=True).indices[:, :4]
    assert torch.equal(search_and_count_fallbacks(queries, candidates, 4, is_excluded)[0], expected)
