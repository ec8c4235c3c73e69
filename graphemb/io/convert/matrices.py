"""Edges from adjacency matrices and from `edge_index` arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.arcs import EdgeList, merge_edges
from graphemb.data.names import Names
from graphemb.io.edges import EdgeArray, Edges, as_edge_array, as_tensor
from graphemb.io.spelling import format_option

# Normalized weights may differ by rounding between the two directions of an edge.
_SYMMETRY_TOLERANCE = 1e-6


def as_numpy(values: Any) -> np.ndarray:
    if not isinstance(values, Tensor):
        return np.array(values, np.float64)
    return values.detach().to("cpu", torch.float64).numpy()


def _convert_weights(weights: Any, device: torch.device) -> EdgeArray:
    """Moves `weights` to `device`. float32 tensors keep their dtype; others become float64."""
    if not isinstance(weights, Tensor):
        weights = torch.from_numpy(as_numpy(weights))
    dtype = torch.float32 if weights.dtype == torch.float32 else torch.float64
    return as_edge_array(weights.detach().to(device, dtype))


def convert_edge_index(
    edge_index: Any, weight: Any = None, num_nodes: int | None = None, types: Any = None
) -> Edges:
    """Validates and converts an `edge_index` [2, num_edges], with `weight` [num_edges]."""
    limit = checks.MAX_NODES
    if num_nodes is not None:
        limit = checks.validate_integer("num_nodes", num_nodes, 0, limit)
    array = edge_index if isinstance(edge_index, Tensor) else np.asarray(edge_index)
    if array.ndim != 2 or len(array) != 2:
        raise ValueError(
            f"edge_index must be [2, num_edges], not {list(array.shape)}; transpose it, or pass "
            "a table of edges as a list of tuples, or a matrix as scipy.sparse.csr_array(matrix)"
        )
    index = checks.validate_row_indices("edge_index", array, limit)
    weights = None if weight is None else _convert_weights(weight, index.device)
    if weights is not None and weights.shape != index.shape[1:]:
        raise ValueError(f"weight must be [{index.shape[1]}], not {list(weights.shape)}")
    index = as_edge_array(index)
    counts = [int(axis.max()) + 1 if len(axis) else 0 for axis in (index[0], index[1])]
    edges = Edges(index[0], index[1], num_nodes or max(counts), weights)
    rows, columns = counts if _is_bipartite(types) else [edges.num_nodes] * 2
    return _assign_names(edges, rows, columns, types)


def _is_bipartite(types: Any) -> bool:
    return bool(types) and types[0] != types[1]


def _assign_names(edges: Edges, rows: Any, columns: Any, types: Any, first_id: int = 0) -> Edges:
    """Names the nodes. `rows` and `columns` are names, or counts to number from `first_id`."""
    if not types and not first_id and isinstance(rows, int):
        return edges
    axes = (rows, columns) if _is_bipartite(types) else (rows,)
    count = sum(axis if isinstance(axis, int) else len(axis) for axis in axes)
    checks.require_memory(40 * count, torch.device("cpu"), "the nodes", "number them without gaps")
    names = [Names.from_range(axis, first_id) if isinstance(axis, int) else axis for axis in axes]
    edges.names = Names.from_types(dict(zip(types, names, strict=False))) if types else names[0]
    if _is_bipartite(types):
        edges.targets = as_edge_array(as_tensor(edges.targets).long() + len(names[0]))
        edges.num_nodes = count
    return edges


def has_asymmetric_edges(edges: Edges) -> bool:
    """Whether the adjacency matrix, with duplicates summed, differs from its transpose."""
    endpoints, node_count = (edges.sources, edges.targets), edges.num_nodes
    if isinstance(edges.sources, Tensor):
        edge_list = EdgeList(*endpoints, edges.weights)
        forward, backward = (
            merge_edges(direction, node_count, directed=True, dtype=torch.float64)
            for direction in (edge_list, edge_list.reverse_edges())
        )
        if not (
            forward.offsets.equal(backward.offsets) and forward.targets.equal(backward.targets)
        ):
            return True
        if forward.weights is None or backward.weights is None:
            return False
        return not forward.weights.allclose(backward.weights, _SYMMETRY_TOLERANCE, atol=0)
    if edges.weights is None and len(edges.sources) < 4096:  # avoids SciPy's fixed overhead
        keys = (
            np.sort(u.astype(np.int64) * node_count + v) for u, v in (endpoints, endpoints[::-1])
        )
        if np.array_equal(*keys):
            return False
    values = np.ones(len(edges.sources), bool) if edges.weights is None else as_numpy(edges.weights)
    return _is_asymmetric(sp.csr_array((values, endpoints), (node_count, node_count)))


def _is_asymmetric(matrix: sp.csr_array) -> bool:
    """Whether the canonical CSR `matrix` differs from its transpose."""
    transposed = matrix.T.tocsr()
    return not (
        np.array_equal(matrix.indptr, transposed.indptr)
        and np.array_equal(matrix.indices, transposed.indices)
        and np.allclose(matrix.data, transposed.data, rtol=_SYMMETRY_TOLERANCE, atol=0)
    )


def _validate_disjoint_axes(rows: Sequence[str], columns: Sequence[str]) -> None:
    """Rejects mostly overlapping names, so a totals row or a typo cannot create two types."""
    axes = [{name.casefold() for name in axis if not name.isdecimal()} for axis in (rows, columns)]
    if 2 * len(axes[0] & axes[1]) > min(map(len, axes)):
        unmatched_name = sorted(set(rows) ^ set(columns))[0]
        raise ValueError(
            "the rows and columns have nearly the same names, but only one side has "
            f"{unmatched_name!r}; correct that, or if they are two node types, name them with "
            f"{format_option('types')}"
        )


def convert_matrix(
    matrix: Any,
    types: Any = None,
    first_id: int = 0,
    rows: Names | None = None,
    columns: Names | None = None,
) -> Edges:
    """Converts an adjacency or biadjacency `matrix` to edges.

    Rows and columns are two node types, unless they have equal counts and the same names. Without
    names they are numbered from `first_id`. A matrix on a GPU is a tensor without names.
    """
    is_real = not matrix.is_complex() if isinstance(matrix, Tensor) else matrix.dtype.kind in "biuf"
    if matrix.ndim != 2 or not is_real:
        raise ValueError(
            f"an adjacency matrix is real and has two dimensions, not {matrix.dtype} "
            f"{list(matrix.shape)}"
        )
    row_count, column_count = map(int, matrix.shape)
    checks.require_memory(
        16 * (row_count + column_count), torch.device("cpu"), "the nodes", "number them densely"
    )
    is_square, order = row_count == column_count, None
    if is_square and rows is not None and columns is not None and not _is_bipartite(types):
        order = columns.find(rows)
        is_square = bool((order >= 0).all())
    if not is_square and types is None:
        _validate_disjoint_axes(rows or (), columns or ())
        types = ("row", "column")
    if not is_square and not _is_bipartite(types):
        raise ValueError(
            f"the {row_count} rows and {column_count} columns of this matrix are not the same "
            f"nodes; leave out {format_option('types')}, or give two"
        )
    if not _is_bipartite(types):
        rows = rows or columns
    if isinstance(matrix, Tensor):
        edges = list_entries(matrix)
        edges.directed = not _is_bipartite(types) and has_asymmetric_edges(edges)
    else:
        csr = sp.csr_array(matrix, dtype=np.float64, copy=True)
        if sp.issparse(matrix) and matrix.format == "bsr":  # zeros in BSR blocks are padding
            csr.eliminate_zeros()
        csr = csr[:, order] if is_square and order is not None else csr
        csr.sum_duplicates()
        edges = list_entries(csr.tocoo())
        edges.directed = not _is_bipartite(types) and _is_asymmetric(csr)
    return _assign_names(edges, rows or row_count, columns or column_count, types, first_id)


def list_entries(matrix: sp.coo_array | Tensor) -> Edges:
    """Returns the entries of a result of `as_matrix` as edges, unweighted if all are 1."""
    if isinstance(matrix, Tensor):
        entries = matrix.to_sparse_coo().coalesce()
        (rows, columns), values = entries.indices(), entries.values().double()
    else:
        rows, columns, values = matrix.row, matrix.col, matrix.data
    weights = None if (values == 1).all() else values
    return Edges(rows, columns, matrix.shape[0], weights, is_matrix=True)


def as_matrix(matrix: Any) -> sp.coo_array | Tensor:
    """Converts a torch or torch_sparse `matrix` to coalesced COO: a SciPy array on the CPU."""
    if not isinstance(matrix, Tensor):
        *index, values = matrix.coo()
        values = torch.ones_like(index[0]) if values is None else values
        shape = *matrix.sparse_sizes(), *values.shape[1:]
        matrix = torch.sparse_coo_tensor(
            torch.stack(index), values.double(), shape, device=values.device, check_invariants=False
        )
    coo = matrix.detach().to_sparse_coo().coalesce()
    if coo.ndim != 2 or coo.dense_dim():
        raise ValueError(
            "an adjacency matrix must have two sparse dimensions and scalar entries, "
            f"got shape {list(coo.shape)}"
        )
    indices, values = coo.indices(), coo.values()
    if matrix.layout in (torch.sparse_bsr, torch.sparse_bsc):  # zeros in blocks are padding
        indices, values = indices[:, values != 0], values[values != 0]
        coo = torch.sparse_coo_tensor(
            indices, values, coo.shape, device=coo.device, check_invariants=False, is_coalesced=True
        )
    if not coo.is_cpu:
        return coo
    return sp.coo_array((as_numpy(values), tuple(indices.numpy())), tuple(coo.shape))
