import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from graphemb.ops.components import label_components

pytestmark = pytest.mark.kernels


def assert_matches_scipy(sources, targets, node_count, device):
    matrix = sp.csr_array((np.ones(len(sources)), (sources, targets)), (node_count,) * 2)
    components = connected_components(matrix, connection="weak")[1]
    expected = np.unique(components, return_index=True)[1][components]
    arrays = torch.tensor(matrix.indptr).long(), torch.tensor(matrix.indices)
    assert label_components(*(array.to(device) for array in arrays)).tolist() == expected.tolist()


@given(node_count=st.integers(1, 200), arc_count=st.integers(0, 300), seed=st.integers(0, 99))
@pytest.mark.sanitized
def test_labels_match_scipy(device, node_count, arc_count, seed):
    endpoints = np.random.default_rng(seed).integers(node_count, size=(2, arc_count))
    assert_matches_scipy(*endpoints, node_count, device)


def test_shuffled_paths_and_a_hub_with_concurrent_unions(device):
    order = np.random.default_rng(0).permutation(60_000)
    is_kept = np.arange(49_999) % 7_000 != 0
    sources = np.concatenate([order[:49_999][is_kept], np.full(5_000, order[50_000])])
    targets = np.concatenate([order[1:50_000][is_kept], order[55_000:]])
    assert_matches_scipy(sources, targets, len(order), device)
