"""Scale-invariant principal component analysis (PCA) of node features."""

import torch
from torch import Tensor

from graphemb.linalg import blocks
from graphemb.linalg.outliers import bound_feature_outliers
from graphemb.linalg.rows import SparseRows
from graphemb.linalg.svd import Operator, compute_truncated_svd

_CHUNK_ENTRIES = 2**22


def _build_sparse_operator(features: Tensor) -> tuple[Operator, Tensor]:
    """Return the non-empty columns and their sums [3, columns] of x != 0, x and x^2."""
    rows = SparseRows.from_matrix(bound_feature_outliers(features))
    used_columns, columns = rows.columns.unique(return_inverse=True)
    rows = rows._replace(columns=columns.int())
    transposed = rows.transpose(len(used_columns))
    values = transposed.values.double()
    terms = (values != 0).double(), values, values.square()
    moments = torch.stack([transposed._replace(values=term).compute_row_sums() for term in terms])
    return Operator.from_sparse_rows(rows, len(used_columns), transposed), moments


def _build_dense_operator(features: Tensor) -> tuple[Operator, Tensor]:
    """The dense counterpart of `_build_sparse_operator`."""
    is_used = features.any(0)
    features = bound_feature_outliers(features if is_used.all() else features[:, is_used])
    moments = features.new_zeros((3, features.shape[1]), dtype=torch.float64)
    with blocks.limit_to_one_thread(features):
        for chunk in features.split(max(1, _CHUNK_ENTRIES // features.shape[1])):
            chunk = chunk.double()
            moments += torch.stack([(chunk != 0).sum(0), chunk.sum(0), chunk.square().sum(0)])
    return Operator.from_matrix(features), moments


def compute_feature_components(features: Tensor, dim: int, generator: torch.Generator) -> Tensor:
    """Return the principal components [num_nodes, <= dim] of `features`, with row norms below 1.

    `features` must have a nonzero entry. Sparse input is not densified, and empty columns are
    skipped.
    """
    matrix, moments = (_build_sparse_operator if features.is_sparse else _build_dense_operator)(
        features
    )
    densities, means, squares = moments / len(features)
    variances = squares - means.square()
    variances *= variances > 1e-12 * squares
    # Standardize dense columns, and weight sparse ones by their inverse document frequency.
    densities = densities.clamp(1 / len(features), 0.5)
    scale = (
        -densities.log()
        * (densities * (1 - densities)).sqrt()
        * blocks.compute_powers(variances, -0.5)
    )
    scale, means = scale.float()[:, None], means.float()[:, None]
    ones = means.new_ones(len(features), 1)

    def multiply(block: Tensor) -> Tensor:
        block = scale * block
        return matrix.forward(block).sub_(blocks.compute_gram(means, block).to(block))

    def multiply_transposed(block: Tensor) -> Tensor:
        column_sums = blocks.compute_gram(ones, block).to(block)
        return (matrix.backward(block) - means * column_sums).mul_(scale)

    centered = matrix._replace(forward=multiply, backward=multiply_transposed)
    left, singular_values, _ = compute_truncated_svd(
        centered, min(dim, *matrix.shape), rounds=2, generator=generator
    )
    left *= singular_values / singular_values[0].clamp(min=1e-30)
    # Compress the row norms monotonically. L2 normalization would reduce a single feature to its
    # sign.
    squares = torch.linalg.vector_norm(left, dim=1, keepdim=True).square_()
    mean_square = blocks.compute_column_means(squares, ones[:, 0])
    return left.mul_(blocks.compute_powers(squares + mean_square, -0.5))


def find_rows_with_features(features: Tensor) -> Tensor:
    """Return a bool mask [num_nodes] of the rows of `features` that have a nonzero entry."""
    if not features.is_sparse:
        return features.any(1)
    row_indices = features.indices()[0, features.values() != 0]
    return torch.bincount(row_indices, minlength=len(features)) > 0
