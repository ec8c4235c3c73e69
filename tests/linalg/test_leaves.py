"""Leaf elimination against the projection that defines it."""

import networkx as nx
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphemb.linalg.leaves import eliminate_leaves
from graphemb.linalg.rows import SparseRows


@given(st.integers(3, 20), st.integers(0, 100))
def test_eigenpair_at_the_estimate_is_preserved(device, node_count, seed):
    generator = torch.Generator().manual_seed(seed)
    tree = torch.tensor(nx.to_numpy_array(nx.random_labeled_tree(node_count, seed=seed))).float()
    matrix = (tree * (0.5 + torch.rand(tree.shape, generator=generator))).triu()
    matrix = matrix + matrix.T
    largest = float(torch.linalg.eigvalsh(matrix)[-1])
    reduced, row_indices = eliminate_leaves(SparseRows.from_matrix(matrix.to(device)), largest)

    is_leaf = tree.sum(1) == 1
    basis = (torch.eye(node_count) + is_leaf[:, None] * matrix / largest)[:, ~is_leaf]
    basis /= basis.norm(dim=0)
    actual = reduced.to_dense(reduced.row_count).cpu()
    torch.testing.assert_close(actual, basis.T @ matrix @ basis)
    assert row_indices.tolist() == basis.argmax(1).tolist()
    assert abs(torch.linalg.eigvalsh(actual)[-1] - largest) < 1e-4
