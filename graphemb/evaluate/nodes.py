"""Node classification with one-vs-rest logistic regression."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphemb import checks, seeds
from graphemb.data.embedding import Embedding
from graphemb.data.names import Names
from graphemb.evaluate.logistic import fit_predict, standardize
from graphemb.evaluate.result import Result
from graphemb.io import as_embedding, join_labels, select_vectors


def compute_f1_scores(predicted: Tensor, true_labels: Tensor) -> tuple[float, float]:
    """Return the Micro- and Macro-F1 of bool [num_nodes, label_count] predictions.

    A label with no true positive counts as 0 in the macro average, as in the papers' scripts.
    """
    numerators = 2.0 * (predicted & true_labels).sum(0).double()
    denominators = predicted.sum(0) + true_labels.sum(0)
    micro_f1 = numerators.sum() / denominators.sum()
    macro_f1 = (numerators / denominators.clamp(min=1)).mean()
    return float(micro_f1), float(macro_f1)


def select_top_labels(scores: Tensor, counts: Tensor) -> Tensor:
    """Return the mask, [num_nodes, label_count], of each node's `counts` highest scores."""
    order = scores.argsort(dim=1, descending=True, stable=True)
    is_top = torch.arange(scores.shape[1], device=scores.device) < counts[:, None]
    return torch.zeros_like(is_top).scatter_(1, order, is_top)


class NodeClassificationTask:
    """Labels that are matched to `names` and validated before any training starts.

    Attributes:
        rows: int64 [labeled_count], the indices of the labeled nodes in `names`.
        label_matrix: bool [labeled_count, label_count], their labels.
    """

    def __init__(
        self,
        names: Names,
        labels: Any,
        clf_ratio: float = 0.5,
        splits: int = 5,
        thresholded: bool = False,
    ) -> None:
        self.clf_ratio = checks.validate_fraction("clf_ratio", clf_ratio)
        self.splits, self.thresholded = checks.validate_integer("splits", splits), thresholded
        self.rows, label_lists = join_labels(names, labels)
        self.names, self.label_lists = names, label_lists
        classes = sorted({label for row in label_lists for label in row})
        columns = {label: index for index, label in enumerate(classes)}
        self.train_count = round(clf_ratio * len(label_lists))
        if len(columns) < 2 or not 0 < self.train_count < len(label_lists):
            raise ValueError(
                f"cannot classify {len(label_lists)} labeled nodes with {len(columns)} distinct "
                f"labels at clf_ratio={clf_ratio}"
            )
        byte_count = 32 * len(label_lists) * len(columns)
        checks.require_memory(byte_count, torch.device("cpu"), "the classifier", "use fewer labels")
        row_indices = torch.repeat_interleave(torch.tensor([len(row) for row in label_lists]))
        self.label_matrix = torch.zeros(len(label_lists), len(columns), dtype=torch.bool)
        self.label_matrix[row_indices, [columns[label] for row in label_lists for label in row]] = (
            True
        )

    def sample_training_labels(self, seed: int | None = 0) -> dict[str, list[str]]:
        """Sample `clf_ratio` of the labeled nodes, and return their labels by node name."""
        order = np.random.default_rng(seeds.resolve_seed(seed)).permutation(len(self.rows))
        return {self.names[self.rows[i]]: self.label_lists[i] for i in order[: self.train_count]}

    def _find_training_rows(self, embedding: Embedding) -> np.ndarray:
        """Return the mask of the labeled nodes whose labels were used to fit `embedding`."""
        if not embedding.is_supervised:
            return np.zeros(len(self.rows), bool)
        if embedding.training_names is None:
            raise ValueError(
                "the vectors were trained on node labels, and their file does not record which; "
                "score the model instead (--save-model, then --embedding NAME.model), or "
                "Embedding(vectors.names, vectors.matrix) if none of these labels was used"
            )
        is_training_row = embedding.training_names.find(self.names.take(self.rows)) >= 0
        if is_training_row.all():
            raise ValueError(
                f"the vectors were trained on the labels of all {len(self.rows)} labeled nodes, "
                "so none is left to test on; train the model on a subset of the labels"
            )
        return is_training_row

    def score(self, vectors: Any, seed: int | None = 0) -> Result:
        """Score a module, an `Embedding`, or a matrix with a row for each of `names`.

        Nodes whose labels trained the vectors fill the training split first, and are never tested.
        """
        embedding = as_embedding(vectors, self.names)
        is_training_row = self._find_training_rows(embedding)
        is_aligned = embedding.names is self.names
        matrix = embedding.tensor if is_aligned else select_vectors(embedding, self.names)
        features = standardize(matrix[torch.from_numpy(self.rows)])
        true_labels = self.label_matrix.to(features.device)
        rng, scores = np.random.default_rng(seeds.resolve_seed(seed)), []
        for _ in range(self.splits):
            order = rng.permutation(len(features))
            indices = torch.from_numpy(order[np.argsort(~is_training_row[order], kind="stable")])
            train = indices[: self.train_count]
            test = indices[max(self.train_count, is_training_row.sum()) :]
            logits = fit_predict(features[train], true_labels[train], features[test])
            if self.thresholded:
                counts = (logits > 0).sum(1).clamp(min=1)
            else:
                counts = true_labels[test].sum(1)
            scores.append(compute_f1_scores(select_top_labels(logits, counts), true_labels[test]))
        means, deviations = np.mean(scores, 0).tolist(), np.std(scores, 0).tolist()
        rule = "thresholded at 1/2" if self.thresholded else "top k with the true count k"
        protocol = (
            f"one-against-rest logistic regression, {rule}, trained on "
            f"{self.clf_ratio:.0%} of {len(features)} labeled nodes, mean of {self.splits} splits"
        )
        if is_training_row.any():
            protocol += f", tested on {len(test)} nodes whose labels the vectors did not use"
        return Result(
            protocol=protocol,
            micro_f1=means[0],
            macro_f1=means[1],
            micro_f1_std=deviations[0],
            macro_f1_std=deviations[1],
        )


def node_classification(
    vectors: Any,
    labels: Any,
    clf_ratio: float = 0.5,
    splits: int = 5,
    seed: int | None = 0,
    *,
    thresholded: bool = False,
) -> Result:
    """Score node vectors by one-vs-rest logistic regression on random splits.

    As in Perozzi, Al-Rfou and Skiena, "DeepWalk" (2014), a test node is assigned its k
    highest-scoring labels, where k is its true label count. Vectors that were trained on labels,
    such as a GCN's, are tested only on nodes whose labels they did not use.

    Args:
        vectors: an `Embedding`, a trained module, or a matrix [num_nodes, dim].
        labels: a path, a mapping from name to one label or several, or a sequence in row order.
        clf_ratio: the fraction of the labeled nodes to train on.
        splits: the number of random splits.
        seed: for the splits.
        thresholded: assign the labels with a probability above 1/2 instead, and at least one.

    Returns:
        `micro_f1` and `macro_f1`, the means over `splits`, each with its `_std`.

    Raises:
        ValueError: if there are fewer than two distinct labels, or no node is left to test on.

    >>> vectors = torch.eye(2).repeat(10, 1)
    >>> node_classification(vectors, ["even", "odd"] * 10).micro_f1
    1.0
    """
    embedding = as_embedding(vectors)
    task = NodeClassificationTask(embedding.names, labels, clf_ratio, splits, thresholded)
    return task.score(embedding, seed)
