"""Whole-graph embedding with automatic method selection."""

from typing import Any

import torch

from graphemb.data.embedding import Embedding
from graphemb.nn.graph_level.graph_embedder import GraphEmbedder


def embed_graphs(
    graphs: Any,
    dim: int | None = None,
    seed: int | None = None,
    device: str | torch.device = "auto",
) -> Embedding:
    """Compute an unsupervised embedding of whole graphs, by a Nystrom graph kernel approximation.

    To save the model or embed new graphs in the same space, fit a `graphemb.nn.GraphEmbedder`.

    Args:
        graphs: a path, or any input of `as_graphs`.
        dim: the embedding dimension. The default is lossless for up to 8,192 graphs. For more
            graphs it is the largest that fits in 1 GiB, and at least 256.
        seed: the random seed, which selects the landmark graphs.
        device: "auto" uses the graphs' GPU, or else any usable GPU, or else the CPU.

    Returns:
        An `Embedding` [len(graphs), dim], in input order, with rows of L2 norm 4.

    Raises:
        MemoryError: if the estimated peak memory exceeds the available memory.

    >>> vectors = embed_graphs([nx.path_graph(6), nx.complete_graph(6), nx.path_graph(7)])
    >>> vectors.most_similar("0", topn=1)[0][0], embed_graphs([nx.Graph()], dim=4).dim
    ('2', 4)
    """
    model = GraphEmbedder(graphs, dim).fit(seed=seed, device=device, progress=False)
    return Embedding(model.names, model.weight, model.recipe)
