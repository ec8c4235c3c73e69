"""ProNE's spectral propagation, for the embedding of any method."""

from typing import Any

import torch

from graphemb import checks
from graphemb.data.embedding import Embedding
from graphemb.io import as_embedding, as_graph, select_vectors
from graphemb.linalg.propagation import apply_spectral_propagation
from graphemb.modules.matrices import clip_outlier_weights
from graphemb.train.context import default_torch_state


def propagate(graph: Any, vectors: Any) -> Embedding:
    """Smooth `vectors` over `graph` with ProNE's band-pass filter (Zhang et al. 2019).

    This improves classification on homophilous graphs, and degrades it on heterophilous ones.

    Args:
        graph: a path, or any input of `as_graph`.
        vectors: an `Embedding`, a trained module or a mapping, joined to `graph` by node name; or a
            matrix [num_nodes, dim] in the graph's row order.

    Returns:
        An `Embedding` [num_nodes, dim] with L2-normalized rows, in the graph's row order and on its
        device. Its basis differs from that of `vectors`.

    Raises:
        ValueError: if a node of `graph` has no vector.
        MemoryError: if three copies of the matrix exceed the available memory.

    >>> graph = graphemb.as_graph(nx.karate_club_graph())
    >>> graphemb.propagate(graph, graphemb.nn.LINE(graph, dim=8).fit(progress=False))
    Embedding(34 vectors, dim=8)
    """
    with default_torch_state(), torch.no_grad():
        graph = as_graph(graph)
        source = as_embedding(vectors, graph.names)
        matrix = select_vectors(source, graph.names).to(graph.device)
        checks.require_memory(3 * matrix.nbytes, graph.device, "the propagation", "use a lower dim")
        # The result does not depend on the scale, but squares could overflow.
        matrix = (matrix / matrix.abs().max().clamp(min=1e-37)).contiguous()
        weights = clip_outlier_weights(graph).adjacency
        result = apply_spectral_propagation(weights, matrix, is_symmetric=not graph.directed)
    return Embedding(
        graph.names,
        result,
        purpose="classify",
        halves=False,
        is_supervised=source.is_supervised,
        training_names=source.training_names,
    )
