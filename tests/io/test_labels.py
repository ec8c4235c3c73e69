import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import torch

from graphemb.data.names import Names
from graphemb.io import join_labels, normalize_labels


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({7: "oak", "b": {3, 1}, "c": [None, np.int32(2)]}, {"7": ["oak"], "b": [1, 3], "c": [2]}),
        (pd.Series([5, None], ["a", "b"], "Int64"), {"a": [5], "b": []}),
        (["oak", ("ivy", "elm"), float("nan")], [["oak"], ["ivy", "elm"], []]),
        (torch.tensor([4, 2]), [[4], [2]]),
        (pa.array([4, None]), [[4], []]),
        (sp.csr_array([[1, 0, 1], [0, 0, 0]]), [[0, 2], []]),
    ],
)
def test_normalize_labels_returns_lists(labels, expected):
    assert normalize_labels(labels) == expected


@pytest.mark.parametrize(
    ("labels", "error_type", "message"),
    [
        (3, TypeError, "y must be a mapping.*got int"),
        (pd.DataFrame({"label": [1]}), TypeError, "y cannot be a table"),
        (np.array([[0, 2]]), ValueError, "matrix of y must hold 0 and 1.*got 2"),
    ],
)
def test_invalid_labels_error_names_the_parameter(labels, error_type, message):
    with pytest.raises(error_type, match=message):
        normalize_labels(labels, "y")


def test_join_labels_returns_ascending_rows_and_strings():
    rows, labels = join_labels(Names.from_values("abc"), {"c": [2, 1], "b": None, "a": 0, "z": 5})
    assert (rows.tolist(), labels) == ([0, 2], [["0"], ["2", "1"]])
