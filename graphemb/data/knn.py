"""The k-nearest-neighbor graph of a set of points."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.arcs import Arcs, EdgeList, merge_edges
from graphemb.search.euclidean import find_nearest_neighbors


def build_knn_arcs(x: Any, k: int, *, directed: bool, cosine: bool) -> tuple[Arcs, Tensor]:
    """Returns the arcs of `Graph.from_points`, and `x` as float32."""
    points = x.detach() if isinstance(x, Tensor) else torch.from_numpy(np.array(x, np.float64))
    if points.ndim != 2 or points.shape[1] == 0:
        raise ValueError(f"x must be a matrix with one point a row, got {list(points.shape)}")
    if not (features := points.float()).isfinite().all():
        raise ValueError("x must be a finite matrix, within the range of float32")
    k = checks.validate_integer("k", k, 1, len(points) - 1)
    required_bytes = len(points) * (32 * points.shape[1] + 64 * k)
    checks.require_memory(required_bytes, points.device, "the neighbor search", f"lower k from {k}")
    sources = torch.arange(len(points), device=points.device).repeat_interleave(k)
    edges = EdgeList(sources, find_nearest_neighbors(points, k, cosine=cosine).flatten())
    return merge_edges(edges, len(points), directed=directed), features
