"""Laplacian Eigenmaps."""

from torch import Tensor

from graphemb.data.graph import Graph
from graphemb.linalg.blocks import compute_powers, fix_signs
from graphemb.linalg.components import Components
from graphemb.linalg.eigensolver import compute_smallest_eigenpairs
from graphemb.linalg.laplacians import NormalizedLaplacian, compute_null_vectors
from graphemb.modules.registry import register
from graphemb.nn.factorization.componentwise import EigenvectorModule, validate_undirected
from graphemb.train import Task


@register("lap")
class LaplacianEigenmaps(EigenvectorModule):
    """Laplacian Eigenmaps: generalized eigenvectors of the Laplacian (Belkin and Niyogi 2003).

    With the degree matrix D and L = D - W, the columns solve L y = lambda D y for the `dim`
    smallest positive lambda. They minimize trace(Y' L Y) subject to Y' D Y = I. The zero eigenvalue
    of each component is skipped, and an isolated node gets a zero row.

    Args:
        graph: an undirected `Graph`, or any input of `as_graph`.

    Attributes:
        eigenvalues: [dim], ascending, after `fit()`.

    Raises:
        ValueError: if the graph is directed, or `dim` exceeds its node count minus its component
            count.

    >>> model = LaplacianEigenmaps(nx.cycle_graph(4), dim=3).fit()
    >>> model.eigenvalues.round(decimals=4).tolist()
    [1.0, 1.0, 2.0]
    """

    def count_eigenvectors(self, graph: Graph) -> int:
        return graph.num_nodes - len(Components.from_rows(graph.adjacency).sizes)

    def build(self) -> None:
        validate_undirected(self.graph, "Laplacian Eigenmaps")
        super().build()
        self.eigenvalues = self.allocate_result(self.dim)

    def solve_graph(self, graph: Graph, task: Task) -> Tensor:
        """Return the eigenvectors of the normalized Laplacian I - D^-1/2 W D^-1/2."""
        weights = graph.adjacency
        degrees = weights.compute_row_sums().masked_fill_(graph.degrees == 0, 1)
        scale = 1 / degrees.sqrt()
        null_vectors = compute_null_vectors(Components.from_rows(weights).labels, degrees)
        eigenvalues, vectors = compute_smallest_eigenpairs(
            NormalizedLaplacian(weights.double().scale_axes(scale, scale), null_vectors),
            self.dim,
            lambda max_eigenvalue: min(1e-5, 1e-3 * max_eigenvalue),
            task.report,
        )
        self.eigenvalues.copy_(eigenvalues)
        return fix_signs(vectors)

    def embed_graph(self, graph: Graph, task: Task) -> Tensor:
        vectors = super().embed_graph(graph, task)
        row_scales = compute_powers(graph.adjacency.compute_row_sums(), -0.5)
        return vectors.mul_(row_scales.to(vectors)[:, None])
