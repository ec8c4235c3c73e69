"""Base classes that exclude small connected components from a factorization.

Every component contributes singular values as large as the main component's. Many small components
would therefore use up the rank, and most of them would still get zero rows.
"""

import math

import torch
from torch import Tensor

from graphemb.data.graph import Graph
from graphemb.linalg import blocks
from graphemb.linalg.adjacency import symmetrize
from graphemb.linalg.components import Components, diffuse_random_rows, select_nodes
from graphemb.modules.matrices import clip_outlier_weights
from graphemb.modules.solved import SolvedModule
from graphemb.train import Task

# A graph of up to this many nodes is never split into components.
_MAX_UNSPLIT_NODES = 256
_MAX_SMALL_NODES = 512
_MIN_SIZE_RATIO = 8
_MIN_COMPONENT_CAPACITY = 16
# A component is uncovered if all its rows are shorter than this fraction of the RMS row norm.
_UNCOVERED_NORM_FRACTION = 1e-2
# The fraction of the eigenvectors that may lie on small components.
_MAX_SMALL_FRACTION = 0.25
# The norm that the rows of uncovered components add to a unit eigenvector.
_EIGENVECTOR_PERTURBATION = 1e-6
# The diffused vectors share a direction, from which a classifier learns their class prior.
_SHARED_DIRECTION_WEIGHT = 0.5
_CHUNK_ENTRIES = 2**22


def validate_undirected(graph: Graph, method_name: str) -> None:
    """Raise ValueError if `graph` is directed."""
    if graph.directed:
        raise ValueError(
            f"{method_name} needs an undirected graph: "
            "use as_graph(graph, directed=False), or --undirected on the command line"
        )


def _find_small_nodes(components: Components, dim: int) -> Tensor:
    """Return a mask of the nodes in components of small absolute and relative size.

    If more than `dim` components would remain, only the absolute size applies.
    """
    sizes = components.sizes
    is_minor = _MIN_SIZE_RATIO * sizes <= sizes.max()
    is_minor |= (~is_minor & (sizes > 1)).sum() > max(dim, _MIN_COMPONENT_CAPACITY)
    is_small = is_minor & (sizes <= _MAX_SMALL_NODES)
    return is_small[components.labels] & (len(components.labels) > _MAX_UNSPLIT_NODES)


def _extract_subgraph(graph: Graph, node_mask: Tensor) -> Graph:
    offsets, targets, weights = select_nodes(graph.adjacency, node_mask)
    return Graph(offsets, targets, weights if graph.weighted else None, directed=graph.directed)


def _compute_row_norms(vectors: Tensor) -> Tensor:
    """Return the L2 norms in float64, since the squares of float32 entries can overflow."""
    chunks = vectors.split(max(1, _CHUNK_ENTRIES // vectors.shape[1]))
    return torch.cat(
        [torch.linalg.vector_norm(chunk, dim=1, dtype=torch.float64) for chunk in chunks]
    )


class ComponentwiseModule(SolvedModule):
    """A method whose `solve_graph` gets the graph without outlier weights or small components.

    Small components, and those whose solution rows are all near zero ("uncovered"), get random
    vectors diffused along their edges.
    """

    def solve_graph(self, graph: Graph, task: Task) -> Tensor:
        """Return the factorization [graph.num_nodes, dim] of `graph`, which has edges."""
        raise NotImplementedError

    def diffuse_vectors(self, graph: Graph, dim: int) -> Tensor:
        """Return diffused random rows of norm at most 1, for a graph of excluded components."""
        rows = graph.adjacency
        vectors = diffuse_random_rows(symmetrize(rows) if graph.directed else rows, dim)
        shared_direction = blocks.normalize_rows(blocks.sample_uniform_block(1, dim, graph.device))
        return blocks.normalize_rows(vectors.add_(shared_direction, alpha=_SHARED_DIRECTION_WEIGHT))

    def compute(self, task: Task) -> Tensor:
        if not self.graph.num_arcs:
            return self.weight.zero_()
        return self.embed_graph(clip_outlier_weights(self.graph), task)

    def embed_graph(self, graph: Graph, task: Task) -> Tensor:
        """Return the embedding [graph.num_nodes, dim] of all components of `graph`."""
        components = Components.from_rows(graph.adjacency)
        return self._solve_subset(graph, components, ~_find_small_nodes(components, self.dim), task)

    def _solve_subset(
        self, graph: Graph, components: Components, node_mask: Tensor, task: Task
    ) -> Tensor:
        if node_mask.all():
            return self._fill_uncovered(graph, components, self.solve_graph(graph, task))
        vectors = self.weight.zero_()
        if node_mask.any():
            solution = self.solve_graph(_extract_subgraph(graph, node_mask), task)
            vectors[node_mask] = solution.to(vectors.dtype)
        return self._fill_uncovered(graph, components, vectors)

    def _fill_uncovered(
        self, graph: Graph, components: Components, vectors: Tensor, column_norm: float = 0.0
    ) -> Tensor:
        """Overwrite the rows of uncovered components in place.

        The new rows add about `column_norm` to the norm of each column. If `column_norm` is 0, they
        have the median norm of the other rows.
        """
        norms = _compute_row_norms(vectors)
        with blocks.limit_to_one_thread(norms):
            row_norm = float((norms.square().sum() / norms.count_nonzero().clamp(min=1)).sqrt())
        is_uncovered = components.compute_maxima(norms) <= _UNCOVERED_NORM_FRACTION * row_norm
        is_uncovered &= graph.non_isolated_mask
        if uncovered_count := int(is_uncovered.sum()):
            if column_norm:
                row_norm = column_norm * math.sqrt(self.dim / uncovered_count)
            elif row_norm:
                covered_norms = norms[graph.non_isolated_mask & ~is_uncovered]
                row_norm = float(covered_norms.median()) or row_norm
            rows = self.diffuse_vectors(_extract_subgraph(graph, is_uncovered), self.dim)
            vectors[is_uncovered] = rows.mul_(row_norm or 1.0).to(vectors.dtype)
        return vectors


class EigenvectorModule(ComponentwiseModule):
    """A method whose `solve_graph` returns orthonormal eigenvectors, exact to a tolerance.

    The eigenvectors of the whole graph are kept unless over 25% of their squared norm is on small
    components. Uncovered components then get rows small enough to stay within the tolerance.
    """

    def count_eigenvectors(self, graph: Graph) -> int:
        """Return the number of eigenvectors outside the null space, which bounds `dim`."""
        raise NotImplementedError

    def build(self) -> None:
        if self.dim > (max_dim := self.count_eigenvectors(self.graph)):
            raise ValueError(
                f"dim can be at most {max_dim} for this graph (its node count minus its component "
                f"count), not {self.dim}"
            )
        super().build()

    def embed_graph(self, graph: Graph, task: Task) -> Tensor:
        vectors, components = self.solve_graph(graph, task), Components.from_rows(graph.adjacency)
        is_small = _find_small_nodes(components, self.dim)
        with blocks.limit_to_one_thread(vectors):
            small_rank = float((_compute_row_norms(vectors) * is_small).square().sum())
        if (
            small_rank > _MAX_SMALL_FRACTION * self.dim + 1e-3
            and not is_small.all()
            and self.count_eigenvectors(_extract_subgraph(graph, ~is_small)) >= self.dim
        ):
            del vectors
            return self._solve_subset(graph, components, ~is_small, task)
        return self._fill_uncovered(graph, components, vectors, _EIGENVECTOR_PERTURBATION)
