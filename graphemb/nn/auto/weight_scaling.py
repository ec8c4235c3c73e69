"""Selection of an exponent for the edge weights, by validation on held-out edges.

Weights range from fully informative to pure noise, and counts benefit from a square root. The
exponent whose spectral embedding best predicts the held-out edges is selected.
"""

import math

import torch
from torch import Tensor

from graphemb.linalg import blocks
from graphemb.linalg.adjacency import compute_normalized_adjacency
from graphemb.linalg.product import multiply_sparse
from graphemb.linalg.rows import SparseRows
from graphemb.linalg.subspace import compute_largest_eigenpairs
from graphemb.sampling.edge_splits import sample_test_mask

_DEFAULT_EXPONENT = 0.5
_OTHER_EXPONENTS = 0.125, 1.25
_FOLD_COUNT = 8
_EIGENVECTOR_COUNT = 15
_REGULARIZATION = 0.2
# Another exponent must exceed the default's z-score by both the relative and the absolute margin.
_MIN_RELATIVE_GAIN, _MIN_Z_SCORE = 0.1, 3.0


def compute_scaled_adjacency(rows: SparseRows, exponent: float) -> SparseRows:
    """Return (weights / max weight) ** exponent, with the self-loops set to zero."""
    nodes = torch.arange(rows.row_count, dtype=rows.columns.dtype, device=rows.columns.device)
    off_diagonal_mask = rows.columns != rows.repeat_for_entries(nodes)
    if rows.is_uniform or not len(rows.values):
        return rows._replace(values=off_diagonal_mask.float())
    log_weights = rows.values.log()
    return rows._replace(
        values=log_weights.sub_(log_weights.max()).mul_(exponent).exp_().mul_(off_diagonal_mask)
    )


def _compute_holdout_z_score(
    matrix: SparseRows, test_mask: Tensor, generator: torch.Generator
) -> float:
    """Return the z-score of the held-out edges' endpoint similarity, against random pairs."""
    train_matrix, test_matrix = (
        matrix._replace(values=matrix.values * mask) for mask in (~test_mask, test_mask)
    )
    view = blocks.normalize_rows(
        compute_largest_eigenpairs(train_matrix, _EIGENVECTOR_COUNT, 3, 7, generator=generator)[1]
    )
    view -= blocks.compute_column_means(view, test_matrix.compute_row_sums())
    edge_covariance = blocks.compute_gram(view, multiply_sparse(test_matrix, view))
    gram = blocks.compute_gram(view, view)
    with blocks.limit_to_one_thread():
        norm_product = float(test_matrix.values.double().norm() * gram.norm())
    standard_deviation = math.sqrt(2) * norm_product / len(view)
    return float(edge_covariance.trace()) / max(standard_deviation, 1e-30)


def select_weight_exponent(rows: SparseRows, generator: torch.Generator) -> float:
    """Return the best exponent for the symmetric `rows`, or 1 if none is significant."""
    if not len(rows.values) or rows.values.min() == rows.values.max():
        return 1.0
    test_mask = sample_test_mask(rows, _FOLD_COUNT, generator)
    scores = {
        exponent: _compute_holdout_z_score(
            compute_normalized_adjacency(compute_scaled_adjacency(rows, exponent), _REGULARIZATION),
            test_mask,
            generator,
        )
        for exponent in (_DEFAULT_EXPONENT, *_OTHER_EXPONENTS)
    }
    if max(scores.values()) < _MIN_Z_SCORE:
        return 1.0
    scores[_DEFAULT_EXPONENT] += max(_MIN_RELATIVE_GAIN * scores[_DEFAULT_EXPONENT], _MIN_Z_SCORE)
    return max(scores, key=scores.__getitem__)
