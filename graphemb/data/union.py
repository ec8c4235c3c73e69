"""Maps the arcs and features of several graphs to the rows of their union."""

from collections.abc import Sequence

import torch
from torch import Tensor

from graphemb.data.arcs import Arcs, EdgeList, merge_edges
from graphemb.data.features import scatter_rows
from graphemb.data.names import Names


def map_arcs(parts: Sequence[Arcs], row_maps: Sequence[Tensor]) -> EdgeList:
    """Concatenates `parts`, mapping node v of part i to row_maps[i][v]."""
    pairs = list(zip(parts, row_maps, strict=True))
    sources = torch.cat([rows.index_select(0, part.compute_sources()) for part, rows in pairs])
    targets = torch.cat([rows.index_select(0, part.targets) for part, rows in pairs])
    if all(part.weights is None for part in parts):
        return EdgeList(sources, targets)
    weights = [
        torch.ones_like(part.targets, dtype=torch.float32) if part.weights is None else part.weights
        for part in parts
    ]
    return EdgeList(sources, targets, torch.cat(weights))


def sum_arcs(parts: Sequence[Arcs], row_maps: Sequence[Tensor], node_count: int) -> Arcs:
    """Merges `parts`, summing the weights of shared arcs."""
    return merge_edges(map_arcs(parts, row_maps), node_count, directed=True)


def overlay_arcs(parts: Sequence[Arcs], row_maps: Sequence[Tensor], node_count: int) -> Arcs:
    """Merges `parts`, keeping the last weight of each shared arc."""
    identity = torch.arange(node_count, dtype=torch.int32, device=row_maps[0].device)
    result = sum_arcs(parts[-1:], row_maps[-1:], node_count)
    for part, rows in zip(parts[-2::-1], row_maps[-2::-1], strict=True):
        edges = map_arcs([result, part], [identity, rows])
        is_kept = torch.ones_like(edges.sources, dtype=torch.bool)
        added = slice(len(result.targets), None)
        is_kept[added] = ~result.contains_pairs(edges.sources[added], edges.targets[added])
        result = merge_edges(edges._replace(mask=is_kept), node_count, directed=True)
    return result


def overlay_features(
    matrices: Sequence[Tensor | None], rows: Sequence[Tensor], node_count: int
) -> Tensor | None:
    """Merges feature `matrices`, keeping each node's last nonzero row."""
    pairs = [(x, row_map) for x, row_map in zip(matrices, rows, strict=True) if x is not None]
    if len(widths := {x.shape[1] for x, _ in pairs}) > 1:
        raise ValueError(f"the graphs' features differ in width: {sorted(widths)}")
    is_sparse = any(x.is_sparse for x, _ in pairs)
    total, is_assigned = None, rows[0].new_zeros(node_count, dtype=torch.bool)
    for features, row_map in reversed(pairs):
        is_new = (features.abs().sum(1).to_dense() > 0) & ~is_assigned[row_map]
        is_assigned[row_map] |= is_new
        features = features.to_sparse_coo() if is_sparse else features
        part = scatter_rows(features, row_map.where(is_new, -1), node_count)
        total = part if total is None else total + part
    return total


def compute_row_map(names: Names, subset: Names, device: torch.device) -> Tensor:
    """Returns the int32 row index in `names` of each name in `subset`."""
    if names.has_numbered_prefix(subset):
        return torch.arange(len(subset), dtype=torch.int32, device=device)
    return torch.from_numpy(names.find(subset)).to(device, torch.int32)
