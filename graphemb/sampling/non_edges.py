"""Uniform sampling of non-adjacent node pairs, without rejection."""

import numpy as np

from graphemb.data.names import Names


def encode_pairs(sources: np.ndarray, targets: np.ndarray, node_count: int) -> np.ndarray:
    """Return an int64 key for each unordered pair of node indices."""
    return np.minimum(sources, targets).astype(np.int64) * node_count + np.maximum(sources, targets)


def _sample_unused_indices(
    used_indices: np.ndarray, index_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample up to `len(used_indices)` distinct unused indices below `index_count`."""
    unused_count = index_count - len(used_indices)
    ranks = rng.choice(unused_count, min(len(used_indices), unused_count), replace=False)
    return ranks + np.searchsorted(
        np.sort(used_indices) - np.arange(len(used_indices)), ranks, side="right"
    )


def _sample_upper_triangle(
    sources: np.ndarray, targets: np.ndarray, node_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample pairs above the diagonal, other than (`sources`, `targets`)."""
    row_starts = np.concatenate([[0], np.cumsum(np.arange(node_count - 1, 0, -1))])
    flat_indices = _sample_unused_indices(
        row_starts[sources] + targets - sources - 1, row_starts[-1], rng
    )
    rows = np.searchsorted(row_starts, flat_indices, side="right") - 1
    return rows, flat_indices - row_starts[rows] + rows + 1


def sample_non_edges(edge_keys: np.ndarray, names: Names, rng: np.random.Generator) -> np.ndarray:
    """Return the keys of up to `len(edge_keys)` distinct non-edges.

    Each pair of node types gets as many non-edges as it has edges. Otherwise a classifier could
    separate edges from non-edges by the node types alone.
    """
    node_count = len(names)
    if names.type_ids is None or len(edge_keys) == 0:
        sources, targets = np.divmod(edge_keys, node_count)
        return encode_pairs(*_sample_upper_triangle(sources, targets, node_count, rng), node_count)
    type_ids, endpoints = names.type_ids.numpy(), np.stack(np.divmod(edge_keys, node_count))
    endpoints = np.where(
        type_ids[endpoints[0]] <= type_ids[endpoints[1]], endpoints, endpoints[::-1]
    )
    relations = encode_pairs(type_ids[endpoints[0]], type_ids[endpoints[1]], len(names.types))
    non_edge_keys = []
    for relation in np.unique(relations):
        source_type, target_type = divmod(relation, len(names.types))
        rows, columns = (
            np.flatnonzero(type_ids == source_type),
            np.flatnonzero(type_ids == target_type),
        )
        sources = np.searchsorted(rows, endpoints[0, relations == relation])
        targets = np.searchsorted(columns, endpoints[1, relations == relation])
        if source_type == target_type:
            sources, targets = _sample_upper_triangle(sources, targets, len(rows), rng)
        else:
            flat_indices = _sample_unused_indices(
                sources * len(columns) + targets, len(rows) * len(columns), rng
            )
            sources, targets = np.divmod(flat_indices, len(columns))
        non_edge_keys.append(encode_pairs(rows[sources], columns[targets], node_count))
    return rng.permutation(np.concatenate(non_edge_keys))
