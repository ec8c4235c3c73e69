import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.svm import SVC

from graphemb.evaluate import graph_classification


def make_count_features():
    classes = np.arange(90) % 2
    rates = torch.tensor(np.where(np.arange(300) < 10, 1.0 + classes[:, None], 0.02))
    return torch.poisson(rates).float(), classes


def test_cosine_kernel_matches_nested_linear_svm_on_normalized_rows(device):
    x, classes = make_count_features()
    inner, outer = (StratifiedKFold(k, shuffle=True, random_state=0) for k in (3, 5))
    search = GridSearchCV(SVC(kernel="linear"), {"C": [0.1, 1, 10, 100]}, cv=inner)
    expected = cross_val_score(search, torch.nn.functional.normalize(x), classes, cv=outer).mean()
    result = graph_classification(x.to(device), classes, folds=5, kernel="cosine")
    assert result.accuracy == pytest.approx(expected) and "cosine" in result.protocol
    with pytest.raises(ValueError, match="'rbf' or 'cosine'"):
        graph_classification(x, classes, kernel="linear")


@pytest.mark.parametrize("kernel", ["rbf", "cosine"])
def test_sparse_and_dense_matrices_score_equally(kernel, device):
    x, classes = make_count_features()
    labels, x = [None, *classes[1:]], x.to(device)
    sparse, dense = (
        graph_classification(matrix, labels, 3, kernel=kernel) for matrix in (x.to_sparse(), x)
    )
    assert sparse == dense
