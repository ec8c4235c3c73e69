"""MATLAB, NumPy and Matrix Market files of adjacency matrices, features and labels."""

import io
from codecs import BOM_UTF8
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from graphemb.io.convert.matrices import convert_matrix
from graphemb.io.edges import Edges
from graphemb.io.schema.columns import ColumnChoice
from graphemb.storage.sources import MAX_MATRIX_EXPANSION_RATIO, open_zip


def load_matlab(file: IO[bytes]) -> dict[str, Any]:
    from scipy.io import loadmat

    try:
        variables = loadmat(file, spmatrix=False)
    except Exception as error:  # SciPy raises many exception types for a damaged file
        raise ValueError(f"it is not a MATLAB file of version 7.2 or less: {error}") from None
    return {name: value for name, value in variables.items() if not name.startswith("__")}


def load_matrix_market(file: IO[bytes]) -> Any:
    from scipy.io import mmread

    content = file.read()
    if b"\0" in content:  # SciPy's parser would crash the process
        raise ValueError("it holds NUL bytes")
    return mmread(io.BytesIO(content.removeprefix(BOM_UTF8).lstrip() + b"\n"), spmatrix=False)


def load_npz(file: IO[bytes]) -> Any:
    open_zip(file, "it", MAX_MATRIX_EXPANSION_RATIO)
    file.seek(0)
    return np.load(file)


def get_npz_matrix(arrays: Any, name: str) -> Any:
    """Returns the matrix `name` of a benchmark .npz file, stored as CSR arrays or dense."""
    for prefix in (f"{name}_", f"{name}_matrix."):
        if f"{prefix}indptr" in arrays:
            parts = tuple(arrays[prefix + part] for part in ("data", "indices", "indptr"))
            matrix = sp.csr_array(parts, tuple(arrays[f"{prefix}shape"]))
            matrix.check_format()
            return matrix
    return arrays.get(f"{name}_matrix")


def load_npz_matrix(file: IO[bytes], name: str) -> tuple[Any, Any]:
    """Returns (the matrix `name`, a SciPy sparse matrix or the only array; all arrays)."""
    arrays = load_npz(file)
    if (matrix := get_npz_matrix(arrays, name)) is not None:
        return matrix, arrays
    if "format" not in arrays and len(arrays) == 1:
        return next(iter(arrays.values())), arrays
    file.seek(0)
    matrix = sp.load_npz(file)
    if matrix.format in ("csr", "csc", "bsr"):
        matrix.check_format()
    return matrix, arrays


def read_npz(file: IO[bytes], choice: ColumnChoice) -> Edges:
    matrix, arrays = load_npz_matrix(file, "adj")
    edges = convert_matrix(matrix, choice.types)
    edges.features = get_npz_matrix(arrays, "attr")
    return edges


def read_matrix_market(file: IO[bytes], choice: ColumnChoice) -> Edges:
    return convert_matrix(load_matrix_market(file), choice.types, first_id=1)


def read_matlab(file: IO[bytes], choice: ColumnChoice) -> Edges:
    variables = load_matlab(file)
    matrix_names = [name for name, value in variables.items() if min(value.shape) > 1]
    square_names = [name for name in matrix_names if len(set(variables[name].shape)) == 1]
    for candidates in ({"network"} & set(variables), square_names, matrix_names):
        if len(candidates) == 1:
            return convert_matrix(variables[next(iter(candidates))], choice.types)
    raise ValueError(f"call the adjacency matrix `network`; the variables are {list(variables)}")
