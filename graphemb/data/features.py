"""Feature matrices: dense tensors, or coalesced sparse COO tensors that are never densified."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from graphemb import checks


def _build_coo_tensor(indices: Tensor, values: Tensor, shape: Any) -> Tensor:
    return torch.sparse_coo_tensor(
        indices, values, tuple(shape), device=values.device, check_invariants=True
    ).coalesce()


def as_features(matrix: Any, device: str | torch.device = "cpu") -> Tensor:
    """Converts `matrix` to float32 on `device`. Sparse SciPy or torch input stays sparse."""
    if sp.issparse(matrix):
        coo = sp.coo_array(matrix)
        indices = torch.from_numpy(np.stack(coo.coords).astype(np.int64))
        matrix = _build_coo_tensor(
            indices, torch.from_numpy(coo.data.astype(np.float32)), coo.shape
        )
    elif isinstance(matrix, np.ndarray):  # torch rejects read-only and negative-stride arrays
        matrix = np.require(matrix, requirements=["C", "W"])
    features = torch.as_tensor(matrix).detach()
    if features.layout != torch.strided:
        features = features.to_sparse_coo().coalesce()
    features = features.to(device, torch.float32)
    if features.ndim != 2 or not _get_values(features).isfinite().all():
        raise ValueError(
            "features must be a finite matrix, with a row for each node, "
            f"got shape {list(features.shape)}"
        )
    return features


def _get_values(features: Tensor) -> Tensor:
    return features.values() if features.is_sparse else features


def to_scipy(features: Tensor) -> sp.csr_array:
    entries = features.cpu().to_sparse_coo().coalesce()
    return sp.csr_array(
        (entries.values().numpy(), tuple(entries.indices().numpy())), tuple(features.shape)
    )


def scatter_rows(features: Tensor, rows: np.ndarray | Tensor, row_count: int) -> Tensor:
    """Returns a matrix of `row_count` rows with features[i] at row rows[i], unless that is -1.

    The other rows are zero. The result is on the device of `features`.
    """
    target_rows = torch.as_tensor(rows, device=features.device).long()
    shape = row_count, features.shape[1]
    if features.is_sparse:
        row_indices, columns = features.indices()
        mask = target_rows[row_indices] >= 0
        indices = torch.stack([target_rows[row_indices], columns])
        return _build_coo_tensor(indices[:, mask], features.values()[mask], shape)
    checks.require_memory(
        4 * row_count * shape[1], features.device, "the features", "give them as sparse"
    )
    matrix = features.new_zeros(shape)
    matrix[target_rows[target_rows >= 0]] = features[target_rows >= 0]
    return matrix


def build_block_diagonal(blocks: Sequence[Tensor]) -> Tensor:
    """Returns the sparse block-diagonal matrix of dense or sparse `blocks` on one device."""
    indices, values, shape = [], [], (0, 0)
    for block in blocks:
        entries = block.to_sparse_coo().coalesce()
        rows, columns = entries.indices()
        indices.append(torch.stack([rows + shape[0], columns + shape[1]]))
        values.append(entries.values())
        shape = shape[0] + block.shape[0], shape[1] + block.shape[1]
    return _build_coo_tensor(torch.cat(indices, 1), torch.cat(values), shape)


def to_tensors(features: Tensor | None) -> dict[str, Tensor]:
    if features is None or not features.is_sparse:
        return {} if features is None else {"features": features}
    return {
        "features.indices": features.indices(),
        "features.values": features.values(),
        "features.shape": torch.tensor(features.shape),
    }


def from_tensors(tensors: Mapping[str, Tensor]) -> Tensor | None:
    if "features.shape" not in tensors:
        return tensors.get("features")
    shape = tensors["features.shape"].tolist()
    return _build_coo_tensor(tensors["features.indices"], tensors["features.values"], shape)
