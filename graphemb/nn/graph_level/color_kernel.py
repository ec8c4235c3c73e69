"""The histogram intersection kernel on Weisfeiler-Lehman colors."""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.linalg.rows import expand_ranges
from graphemb.nn.graph_level.colors import (
    COLOR_BITS,
    count_unique,
    truncate_hashes,
)

# A truncated color and a graph index are packed into one int64, so one sort counts the pairs.
_GRAPH_ID_BITS = 63 - COLOR_BITS
# A feature present in more than 1 / this of the landmarks is cheaper in a dense product.
_DENSE_FEATURE_RATIO = 32


class ColorCounts(NamedTuple):
    """Color histograms in coordinate format.

    Graph `graph_ids[i]` has `counts[i]` nodes of color `colors[color_indices[i]]`. `colors` is
    sorted.
    """

    colors: Tensor
    color_indices: Tensor
    graph_ids: Tensor
    counts: Tensor

    @classmethod
    def from_colors(cls, colors: Tensor, membership: Tensor) -> Self:
        keys, counts = count_unique(
            (truncate_hashes(colors) << _GRAPH_ID_BITS).bitwise_or_(membership)
        )
        colors, color_indices = (keys >> _GRAPH_ID_BITS).unique_consecutive(return_inverse=True)
        return cls(colors, color_indices, keys & (2**_GRAPH_ID_BITS - 1), counts)


class HistogramIntersectionKernel:
    """The Weisfeiler-Lehman optimal assignment kernel (Kriege et al. 2016), against landmarks.

        k(G, H) = sum over colors of min(count in G, count in H)

    This is a dot product of unary encodings, with the binary feature "at least k nodes of this
    color" for every k. Frequent features use a dense product, and the others an inverted index.
    """

    def __init__(self, landmarks: ColorCounts, landmark_count: int) -> None:
        self.landmark_count = landmark_count
        # Append a sentinel that represents every color absent from the landmarks.
        self.colors = F.pad(landmarks.colors, (0, 1), value=2**COLOR_BITS)
        self.max_counts = torch.zeros_like(self.colors)
        self.max_counts.scatter_reduce_(0, landmarks.color_indices, landmarks.counts, "amax")
        self.feature_starts = self.max_counts.cumsum(0) - self.max_counts
        self.document_frequencies = torch.bincount(
            landmarks.color_indices, minlength=len(self.colors)
        )
        graph_ids, features = self._encode_features(landmarks)
        frequencies = torch.bincount(features)
        is_dense = frequencies * _DENSE_FEATURE_RATIO > landmark_count
        self.dense_columns = torch.where(is_dense, is_dense.cumsum(0) - 1, -1)
        self.dense_feature_count = int(is_dense.sum())
        self.dense_features, graph_ids, features = self._split_features(
            graph_ids, features, landmark_count
        )
        self.posting_lists = graph_ids[features.argsort()]
        self.posting_offsets = F.pad((frequencies * ~is_dense).cumsum(0), (1, 0))

    def _find_color_indices(self, color_counts: ColorCounts) -> Tensor:
        """Return each entry's index in `self.colors`, or the sentinel's index."""
        color_indices = torch.searchsorted(self.colors, color_counts.colors)
        landmark_indices = torch.where(
            self.colors[color_indices] == color_counts.colors, color_indices, len(self.colors) - 1
        )
        return landmark_indices[color_counts.color_indices]

    def _encode_features(self, color_counts: ColorCounts) -> tuple[Tensor, Tensor]:
        """Return the (graph, feature) pairs of the unary encoding, for the landmarks' features."""
        color_indices = self._find_color_indices(color_counts)
        feature_starts, counts = (
            self.feature_starts[color_indices],
            torch.minimum(color_counts.counts, self.max_counts[color_indices]),
        )
        return color_counts.graph_ids.repeat_interleave(counts), expand_ranges(
            feature_starts, feature_starts + counts
        )[0]

    def _split_features(
        self, graph_ids: Tensor, features: Tensor, graph_count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the frequent features as a dense matrix, and the pairs of the other features."""
        dense_columns = self.dense_columns[features]
        matrix = torch.zeros(
            graph_count, self.dense_feature_count + 1, dtype=torch.float32, device=graph_ids.device
        )
        matrix.view(-1).index_fill_(
            0, graph_ids * (self.dense_feature_count + 1) + dense_columns + 1, 1
        )
        sparse_indices = (dense_columns < 0).nonzero()[:, 0]
        return matrix[:, 1:], graph_ids[sparse_indices], features[sparse_indices]

    def __call__(self, color_counts: ColorCounts, graph_count: int) -> Tensor:
        """Return the kernel matrix [graph_count, landmark_count]."""
        dense_features, graph_ids, features = self._split_features(
            *self._encode_features(color_counts), graph_count
        )
        intersections = dense_features @ self.dense_features.T
        chunk_size = 2**13 if graph_ids.is_cpu else 2**19
        for chunk_graph_ids, chunk_features in zip(
            graph_ids.split(chunk_size), features.split(chunk_size), strict=True
        ):
            entries, offsets = expand_ranges(
                self.posting_offsets[chunk_features], self.posting_offsets[chunk_features + 1]
            )
            flat_indices = (chunk_graph_ids * self.landmark_count).repeat_interleave(
                offsets.diff(), output_size=len(entries)
            )
            flat_indices += self.posting_lists[entries]
            intersections.view(-1).index_add_(
                0, flat_indices, intersections.new_ones(()).expand(len(flat_indices))
            )
        return intersections

    def compute_count_sketch(self, color_counts: ColorCounts, graph_count: int, dim: int) -> Tensor:
        """Return a count sketch [graph_count, dim] of the colors, weighted by inverse frequency."""
        colors = color_counts.colors[color_counts.color_indices]
        weights = color_counts.counts.float().sqrt() / (
            1 + self.document_frequencies[self._find_color_indices(color_counts)]
        )
        flat_indices = color_counts.graph_ids * dim + (colors >> 1) % dim
        sketch = weights.new_zeros(graph_count * dim)
        return sketch.index_add_(0, flat_indices, weights * (1 - 2 * (colors & 1))).view(
            graph_count, dim
        )
