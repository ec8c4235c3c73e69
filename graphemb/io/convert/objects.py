"""Dispatches on the type of another library's graph object, without importing that library."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch
from torch import Tensor

from graphemb.data.graph import Graph
from graphemb.data.names import Names
from graphemb.io.convert import pyg
from graphemb.io.convert.matrices import as_matrix, convert_edge_index, convert_matrix
from graphemb.io.convert.networkx import convert_networkx
from graphemb.io.convert.tables import convert_pairs, convert_table
from graphemb.io.edges import Edges, as_edge_array, validate_weights
from graphemb.io.schema.columns import ColumnChoice
from graphemb.io.schema.heuristics import MANY_ROWS
from graphemb.io.schema.keywords import two_kinds
from graphemb.io.spelling import format_option
from graphemb.linalg.rows import SparseRows

_DEFAULT_CHOICE = ColumnChoice()


def is_instance(obj: Any, module: str, name: str) -> bool:
    """Whether `obj` is an instance of `module.name`, without importing `module`.

    While another thread imports `module`, it is in `sys.modules` but may lack `name`. No instance
    can have come from its public API yet, so the result is False.
    """
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def _convert_frame(frame: Any, choice: ColumnChoice) -> Edges:
    if isinstance(frame, pa.Table):
        return convert_table(frame.column_names, frame.columns, choice)
    is_numbered = list(frame.columns) == list(range(frame.shape[1]))
    is_square = len(frame) == frame.shape[1] and set(frame.index) == set(frame.columns)
    axes = frame.index.name, frame.columns.name
    is_pivoted = all(isinstance(axis_name, str) for axis_name in axes)
    if not choice.given and (is_pivoted or (is_square and (not is_numbered or len(frame) > 3))):
        rows, columns = Names.from_values(frame.index), Names.from_values(frame.columns)
        types, inferred_types = choice.types, two_kinds(*axes) if is_pivoted else None
        matrix = frame.to_numpy(float, na_value=np.nan)
        if is_pivoted and (is_missing := np.isnan(matrix)).any():  # then 0 is an explicit entry
            matrix = sp.coo_array((matrix[~is_missing], np.nonzero(~is_missing)), matrix.shape)
        return convert_matrix(matrix, inferred_types if types is None else types, 0, rows, columns)
    return convert_table(frame.columns, [values for _, values in frame.items()], choice)


def _is_matrix(array: Any, choice: ColumnChoice) -> bool:
    """Whether the dense `array` is an adjacency matrix rather than an `edge_index` or table."""
    if array.ndim != 2 or choice.weight is not None:
        return False
    row_count, column_count = array.shape
    if "bool" in str(array.dtype) or (row_count == column_count and "float" in str(array.dtype)):
        return True
    if min(row_count, column_count) <= (2 if row_count == column_count or choice.types else 3):
        return False
    if min(row_count, column_count) <= 4 and max(row_count, column_count) >= MANY_ROWS:
        endpoints = array[:, :2] if row_count > column_count else array[:2]
        endpoints = (
            endpoints.detach().double()
            if isinstance(endpoints, Tensor)
            else np.array(endpoints, np.float64)
        )
        return bool(endpoints.max() < 10 or (endpoints % 1).any())  # otherwise a table of edges
    return True


def _convert_sequence(obj: Any, choice: ColumnChoice, num_nodes: int | None) -> Edges:
    if isinstance(obj, np.ndarray) and obj.dtype.kind in "OU" and obj.shape[1:] in ((2,), (3,)):
        return convert_pairs(obj.tolist(), choice)
    if isinstance(obj, np.ndarray | Tensor):
        if _is_matrix(obj, choice):
            return convert_matrix(as_matrix(obj) if isinstance(obj, Tensor) else obj, choice.types)
    elif not (obj := list(obj)):
        obj = np.empty((2, 0), np.int64)
    elif isinstance(obj[0], Tensor):
        obj = torch.stack(obj)
    elif all(isinstance(edge, list | tuple) for edge in obj):
        # Two long tuples, as from zip(*edges), are an edge_index.
        are_tuples = all(isinstance(edge, tuple) for edge in obj) and len(obj[0]) in (2, 3)
        if are_tuples or any(isinstance(endpoint, str) for endpoint in obj[0]):
            if num_nodes is None or choice.types:
                return convert_pairs(obj, choice)
            sources, targets, *weights = zip(*obj, strict=True)
            return convert_edge_index(
                [sources, targets], next(iter(weights), choice.weight), num_nodes
            )
    return convert_edge_index(obj, choice.weight, num_nodes, choice.types)


def _apply_types(edges: Edges, types: Any) -> Edges:
    """Applies `types` to nodes with fixed rows: it can only name one type, or remove types."""
    names = Names.from_range(edges.num_nodes) if edges.names is None and types else edges.names
    if isinstance(names, Names) and types is False and names.types:
        edges.names = Names(names.array)
    elif isinstance(names, Names) and types and not set(types) <= set(names.types):
        if names.types or types[0] != types[1]:
            raise ValueError(
                f"{format_option('types', types)} does not apply: the node types of this object "
                "are fixed"
            )
        edges.names = Names.from_types({types[0]: names})
    return edges


def convert_to_edges(
    obj: Any, choice: ColumnChoice = _DEFAULT_CHOICE, num_nodes: int | None = None
) -> Edges:
    """Converts any in-memory object that `as_graph` takes to `Edges`."""
    if isinstance(obj, pa.Table) or is_instance(obj, "pandas", "DataFrame"):
        return _convert_frame(obj, choice)
    if choice.source is not None or choice.target is not None:
        raise ValueError(
            f"source and target apply only to a data frame, got a {type(obj).__name__}"
        )
    if is_instance(obj, "networkx", "Graph"):
        return convert_networkx(obj, choice.weight, choice.types)
    if is_instance(obj, "torch_geometric.data", "Data"):
        return _apply_types(pyg.convert_data(obj, choice.weight), choice.types)
    if is_instance(obj, "torch_geometric.data", "HeteroData"):
        return _apply_types(pyg.convert_hetero_data(obj, choice.weight), choice.types)
    is_sparse_tensor = is_instance(obj, "torch_sparse", "SparseTensor") or (
        isinstance(obj, Tensor) and obj.layout != torch.strided
    )
    if not (is_sparse_tensor or sp.issparse(obj) or isinstance(obj, Graph)):
        is_edge_view = is_instance(obj, "networkx.classes.reportviews", "OutEdgeView")
        is_text = isinstance(obj, str | bytes | os.PathLike)
        if is_edge_view or (
            isinstance(obj, Iterable) and not (is_text or isinstance(obj, Mapping))
        ):
            return _convert_sequence(obj() if is_edge_view else obj, choice, num_nodes)
        raise TypeError(f"cannot make a graph from a {type(obj).__name__}")
    if choice.weight is not None:
        raise ValueError(f"weight does not apply to a {type(obj).__name__}")
    if isinstance(obj, Graph):
        return _apply_types(_list_arcs(obj), choice.types)
    return convert_matrix(as_matrix(obj) if is_sparse_tensor else obj, choice.types)


def _list_arcs(graph: Graph) -> Edges:
    return Edges(
        as_edge_array(graph.compute_sources()),
        as_edge_array(graph.targets),
        graph.num_nodes,
        None if graph.weights is None else as_edge_array(graph.weights),
        graph.directed,
        graph.names,
        graph.features,
        is_matrix=True,
        excluded_pairs=graph.excluded_pairs,
    )


def as_rows(rows: Any, names: Names) -> SparseRows:
    """Converts a matrix, or each row's neighbors by name, to sparse rows over `names`."""
    if isinstance(rows, SparseRows):
        return rows
    if isinstance(rows, Mapping) or (isinstance(rows, list) and rows and isinstance(rows[0], str)):
        rows = [rows]
    if isinstance(rows, list | tuple):
        neighbor_weights = [
            row if isinstance(row, Mapping) else dict.fromkeys(row, 1.0) for row in rows
        ]
        columns = [names.index(name) for row in neighbor_weights for name in row]
        values = [weight for row in neighbor_weights for weight in row.values()]
        bounds = np.cumsum([0, *map(len, neighbor_weights)])
        rows = sp.csr_array((values, columns, bounds), (len(neighbor_weights), len(names)), float)
    elif isinstance(rows, Tensor):
        rows = as_matrix(torch.atleast_2d(rows.detach().cpu()))
    matrix = sp.csr_array(
        rows if sp.issparse(rows) else np.atleast_2d(rows), dtype=float, copy=True
    )
    if matrix.shape[1:] != (len(names),):
        raise ValueError(f"rows must be [count, {len(names)}], not {list(matrix.shape)}")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    validate_weights(matrix.data, lambda _: "rows")
    offsets, entries = (
        torch.tensor(array, dtype=torch.int64) for array in (matrix.indptr, matrix.indices)
    )
    return SparseRows(offsets, entries, torch.tensor(matrix.data, dtype=torch.float32))
