"""The combined graph kernel of `GraphEmbedder`, evaluated against a set of landmark graphs."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb.data.collection import GraphCollection
from graphemb.nn.graph_level.attribute_profile import AttributeProfile, estimate_profile_memory
from graphemb.nn.graph_level.color_kernel import ColorCounts, HistogramIntersectionKernel
from graphemb.nn.graph_level.colors import compute_node_colors
from graphemb.nn.graph_level.shape_profile import ShapeProfile
from graphemb.ops.color_refinement import count_triangles


class GraphDescriptors(NamedTuple):
    """The kernel's inputs for a collection: node counts, color histograms, and dense profiles."""

    sizes: Tensor
    colors: ColorCounts
    profiles: list[list[Tensor]]


def _get_block_size(device: torch.device) -> int:
    """Return the number of nodes plus arcs per block of the profile computation."""
    return 2**20 if device.type == "cpu" else 2**24


def _choose_round_count(graphs: GraphCollection) -> int:
    """Estimate the rounds until a color spans a typical graph, and so matches only duplicates."""
    node_count = max(1, graphs.union.num_nodes)
    branching_factor = max(1.01, graphs.union.num_arcs / node_count - 1)
    max_rounds = 3 if graphs.node_labels is None else 7
    return max(1, min(max_rounds, int(math.log(node_count / len(graphs), branching_factor))))


def estimate_kernel_memory(graphs: GraphCollection, row_count: int, landmark_count: int) -> float:
    """Estimate the peak bytes of the descriptors and kernel rows of `row_count` random graphs.

    The constants are fitted to the measured resident memory.
    """
    union, fraction = graphs.union, row_count / len(graphs)
    node_count, arc_count = fraction * union.num_nodes, fraction * union.num_arcs
    features = union.features
    feature_bytes = 0
    if features is not None:
        feature_bytes = 20 * len(features.values()) if features.is_sparse else features.nbytes
    # The copy of the graphs, and their profiles of about 800 columns in five copies.
    retained_bytes = 16 * node_count + 8 * arc_count + fraction * feature_bytes + 16_000 * row_count
    block_fraction = min(1, _get_block_size(graphs.device) / max(1, node_count + arc_count))
    profile_bytes = block_fraction * (
        estimate_profile_memory(union) * node_count + fraction * feature_bytes
    )
    color_bytes = 130 * (_choose_round_count(graphs) + 1) * node_count
    return retained_bytes + max(
        20 * arc_count,
        profile_bytes + color_bytes / 8,
        color_bytes + 10 * row_count * landmark_count,
    )


class CauchyKernel:
    """The kernel 1 / (1 + 2 d^2), for the distance d between a profile and each landmark's.

    Each group of columns is scaled to equal variance, and the mean of d^2 among the landmarks is 1.
    """

    # Added to each group's variance, so that a nearly constant group is not amplified.
    _MIN_VARIANCE = 0.01

    def __init__(self, landmarks: list[Tensor]) -> None:
        variances = torch.stack([2 * group.var(0, correction=0).sum() for group in landmarks])
        weights = 1 / (variances + self._MIN_VARIANCE)
        weights /= (weights * variances).sum().clamp_min(1)
        widths = [group.shape[1] for group in landmarks]
        self.scales = torch.cat(
            [
                (2 * weight).sqrt().expand(width)
                for weight, width in zip(weights, widths, strict=True)
            ]
        )
        points = torch.cat(landmarks, 1)
        self.means = points.double().mean(0).float()
        self.varying_columns = (points != points[0]).any(0).nonzero()[:, 0]
        points, squared_norms = self._standardize_profile(landmarks)
        self.points = torch.cat([-2 * points, torch.ones_like(squared_norms), 1 + squared_norms], 1)

    def _standardize_profile(self, profile: list[Tensor]) -> tuple[Tensor, Tensor]:
        points = torch.cat(profile, 1).sub_(self.means).mul_(self.scales)
        return points.index_select(1, self.varying_columns), points.square().sum(1, keepdim=True)

    def __call__(self, profile: list[Tensor]) -> Tensor:
        """Return the kernel matrix [graph count, landmark count]."""
        points, squared_norms = self._standardize_profile(profile)
        padded = F.pad(torch.cat([points, squared_norms], 1), (0, 1), value=1)
        return (padded @ self.points.T).clamp_min_(1).reciprocal_()


class LandmarkKernel:
    """A weighted mean of the color, shape and attribute kernels.

    It is normalized: every graph has similarity 1 to itself.
    """

    def __init__(self, landmarks: GraphCollection, clip_outliers: bool) -> None:
        self.rounds, self.shape_profile = (
            _choose_round_count(landmarks),
            ShapeProfile(landmarks, clip_outliers),
        )
        has_attributes = landmarks.union.features is not None and landmarks.union.num_nodes
        self.attribute_profile = (
            AttributeProfile(landmarks, clip_outliers) if has_attributes else None
        )
        weights = [3, 3 if landmarks.node_labels is None else 1, *([6] if has_attributes else [])]
        self.weights = [weight / sum(weights) for weight in weights]
        self.landmarks = self.compute_descriptors(landmarks)
        self.color_kernel = HistogramIntersectionKernel(self.landmarks.colors, len(landmarks))
        self.profile_kernels = [CauchyKernel(profile) for profile in self.landmarks.profiles]

    def compute_descriptors(self, graphs: GraphCollection) -> GraphDescriptors:
        """Compute the color histograms and the profiles of `graphs`, block by block."""
        colors, block_profiles = [], []
        for _, block in graphs.iter_blocks(_get_block_size(graphs.device)):
            triangles = count_triangles(block.union.offsets, block.union.targets) // 2
            colors.append(compute_node_colors(block, self.rounds, True, triangles))
            attributes = [self.attribute_profile(block)] if self.attribute_profile else []
            block_profiles.append([self.shape_profile(block, triangles), *attributes])
        profiles = [
            [torch.cat(group) for group in zip(*blocks, strict=True)]
            for blocks in zip(*block_profiles, strict=True)
        ]
        counts = ColorCounts.from_colors(torch.cat(colors, 1), graphs.membership)
        return GraphDescriptors(graphs.sizes.float(), counts, profiles)

    def __call__(self, descriptors: GraphDescriptors) -> Tensor:
        """Return the kernel matrix [graph count, landmark count]."""
        sizes, landmark_sizes = descriptors.sizes[:, None], self.landmarks.sizes
        weight = self.weights[0]
        similarity = self.color_kernel(descriptors.colors, len(sizes))
        similarity.mul_(sizes.clamp_min(1).rsqrt() * weight / (self.rounds + 1))
        similarity.mul_(landmark_sizes.clamp_min(1).rsqrt())
        # Two empty graphs have no colors, but are identical.
        similarity[(sizes == 0).nonzero()[:, :1], (landmark_sizes == 0).nonzero()[:, 0]] = weight
        for weight, kernel, profile in zip(
            self.weights[1:], self.profile_kernels, descriptors.profiles, strict=True
        ):
            similarity.add_(kernel(profile), alpha=weight)
        return similarity
