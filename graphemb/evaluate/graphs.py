"""Graph classification with a kernel SVM."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from graphemb import checks, seeds
from graphemb.data.collection import GraphCollection
from graphemb.evaluate.result import Result
from graphemb.io import as_embedding, as_graphs, is_collection, join_labels

_C_VALUES = (0.1, 1.0, 10.0, 100.0)
_RBF_BANDWIDTHS = (0.1, 1.0, 10.0)
_INNER_FOLD_COUNT = 3
# Kernel matrices are quadratic in the number of graphs, and "rbf" stores up to six.
_MAX_GRAPHS = {"rbf": 4000, "cosine": 12_000}


def _compute_sparse_gram(matrix: Tensor) -> Tensor:
    """Return `matrix @ matrix.T` in float64, with a dense product for the frequent columns."""
    rows, columns = (matrix := matrix.coalesce()).indices().cpu()
    _, inverse_indices, column_counts = columns.unique(return_inverse=True, return_counts=True)
    entries = matrix.values().double().cpu().numpy(), (rows.numpy(), inverse_indices.numpy())
    compact_matrix = sp.csc_array(entries, shape=(len(matrix), len(column_counts)))
    is_dense_column = (column_counts * 16 > len(matrix)).numpy()
    dense_part, sparse_part = (
        compact_matrix[:, is_dense_column].toarray(),
        compact_matrix[:, ~is_dense_column],
    )
    return torch.from_numpy(dense_part @ dense_part.T + (sparse_part @ sparse_part.T).toarray())


def _compute_row_sums(matrix: Tensor) -> Tensor:
    values = matrix.values()
    return values.new_zeros(len(matrix)).index_add_(0, matrix.indices()[0], values)[:, None]


def _compute_cosine_kernels(x: Tensor) -> Iterator[np.ndarray]:
    gram = _compute_sparse_gram(x) if x.is_sparse else (x @ x.T).double()
    norms = gram.diagonal().sqrt().clamp_min(1e-150)
    yield gram.div_(norms).div_(norms[:, None]).cpu().numpy()


def _compute_squared_distances(x: Tensor) -> Tensor:
    if x.is_sparse:
        gram = _compute_sparse_gram(x)
        return (gram.diagonal() + gram.diagonal()[:, None] - 2 * gram).relu_()
    centered = (x - x.mean(0)).double()
    return torch.cdist(centered, centered).square()


def _compute_rbf_kernels(x: Tensor) -> Iterator[np.ndarray]:
    """Yield RBF kernels on `x` and, if it is nonnegative, on its square root (Hellinger).

    Bandwidths are multiples of the mean squared distance, which does not depend on the labels.
    """
    x = x.coalesce() if x.is_sparse else x
    for points in [x, x.sqrt()] if ((x.values() if x.is_sparse else x) >= 0).all() else [x]:
        distances = _compute_squared_distances(points)
        distances /= distances.mean().clamp_min(1e-300)
        yield from (
            torch.exp(-distances / bandwidth).cpu().numpy() for bandwidth in _RBF_BANDWIDTHS
        )


def graph_classification(
    vectors: Any, labels: Any, folds: int = 10, seed: int | None = 0, *, kernel: str = "rbf"
) -> Result:
    """Score graph vectors by an SVM's accuracy under nested, stratified cross-validation.

    The kernel and C are selected on inner folds of each training split, never on the test split.
    At most 4,000 graphs are sampled for "rbf", and 12,000 for "cosine".

    Args:
        vectors: an `Embedding`, a trained module, or a dense or sparse matrix [num_graphs, dim].
        labels: a `GraphCollection` or its path, a label file, a sequence in row order, or a
            mapping from name to label.
        folds: the number of outer folds.
        seed: for the sample and the folds.
        kernel: "rbf", or "cosine", with which graph kernels are usually scored.

    Returns:
        `accuracy`, the mean over `folds`, and `accuracy_std`.

    Raises:
        ValueError: if a graph has several labels, or fewer than two classes have four graphs.

    >>> graph_classification(torch.eye(2).repeat(10, 1), [0, 1] * 10).accuracy
    1.0
    """
    from sklearn.model_selection import StratifiedKFold
    from sklearn.svm import SVC

    if kernel not in _MAX_GRAPHS:
        raise ValueError(f"kernel must be 'rbf' or 'cosine', got {kernel!r}")
    names = None
    if isinstance(labels, str | os.PathLike) and is_collection(labels):
        labels = as_graphs(labels)
    if isinstance(labels, GraphCollection):
        if labels.labels is None:
            raise ValueError("labels is a GraphCollection with no labels")
        names, labels = labels.names, dict(zip(labels.names, labels.labels, strict=True))
    sparse = vectors.coalesce() if isinstance(vectors, Tensor) and vectors.is_sparse else None
    # `as_embedding` needs a dense matrix, so it validates and names the row sums of a sparse one.
    embedding = as_embedding(vectors if sparse is None else _compute_row_sums(sparse), names)
    rows, label_lists = join_labels(embedding.names, labels)
    if (max_label_count := max(map(len, label_lists), default=0)) > 1:
        raise ValueError(f"each graph must have one label, got one with {max_label_count}")
    seed = seeds.resolve_seed(seed) % 2**32
    sample_indices = np.sort(
        np.random.default_rng(seed).permutation(len(rows))[: _MAX_GRAPHS[kernel]]
    )
    _, y, class_sizes = np.unique(
        [label_lists[index][0] for index in sample_indices], return_inverse=True, return_counts=True
    )
    if len(class_sizes) < 2 or np.sort(class_sizes)[-2] < 4:
        raise ValueError(
            "classification needs two classes with at least four graphs each; the largest classes "
            f"in labels have {np.sort(class_sizes)[::-1][:2].tolist()}"
        )
    folds = min(checks.validate_integer("folds", folds, 2), int(class_sizes.max()))
    points = embedding.tensor if sparse is None else sparse
    points = points.index_select(0, torch.as_tensor(rows[sample_indices], device=points.device))
    kernels = list((_compute_rbf_kernels if kernel == "rbf" else _compute_cosine_kernels)(points))

    def compute_accuracy(setting: tuple[int, float], train: np.ndarray, test: np.ndarray) -> float:
        gram = kernels[setting[0]]
        svm = SVC(C=setting[1], kernel="precomputed").fit(gram[np.ix_(train, train)], y[train])
        return float((svm.predict(gram[np.ix_(test, train)]) == y[test]).mean())

    def score_outer_fold(split: tuple[np.ndarray, np.ndarray]) -> float:
        train, test = split
        inner_fold_count = min(_INNER_FOLD_COUNT, int(np.bincount(y[train]).max()))
        inner_splits = list(
            StratifiedKFold(inner_fold_count, shuffle=True, random_state=seed).split(
                train, y[train]
            )
        )
        settings = [(index, c_value) for c_value in _C_VALUES for index in range(len(kernels))]
        best_setting = max(
            settings,
            key=lambda setting: sum(
                compute_accuracy(setting, train[fit], train[validation])
                for fit, validation in inner_splits
            ),
        )
        return compute_accuracy(best_setting, train, test)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        outer_splits = StratifiedKFold(folds, shuffle=True, random_state=seed).split(y, y)
        accuracies = list(pool.map(score_outer_fold, outer_splits))
    kernel_name, tuned_parameters = (
        ("RBF", "the kernel and C") if kernel == "rbf" else ("cosine", "C")
    )
    return Result(
        protocol=f"{kernel_name} SVM on {len(y)} of {len(rows)} labeled graphs, stratified "
        f"{folds}-fold, with {tuned_parameters} chosen on inner folds",
        accuracy=float(np.mean(accuracies)),
        accuracy_std=float(np.std(accuracies)),
    )
