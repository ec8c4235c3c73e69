"""Graph vectors by sum or mean pooling of node vectors."""

from typing import Any

import torch
from torch import Tensor

from graphemb.data.embedding import Embedding
from graphemb.linalg.product import sparse_matmul
from graphemb.modules import setting
from graphemb.modules.base import EmbeddingModule
from graphemb.modules.configurable import Configurable
from graphemb.nn.graph_level.subgraphs import as_subgraphs


class Readout(Configurable):
    """Differentiable "sum" or "mean" pooling of node vectors.

    Only vectors from one training run are comparable, so embed subgraphs on their host graph.

    >>> Readout("sum")(torch.tensor([[1.0], [2.0], [4.0]]), [[0, 1], [1, 2]])
    tensor([[3.],
            [6.]])
    """

    reduce: str = setting.choice("mean", "the pooling operation", ["sum", "mean"])

    def forward(self, vectors: Any, subgraphs: Any = None) -> Tensor:
        """Pool `vectors` over each subgraph.

        Args:
            vectors: [num_nodes, dim], an `Embedding`, or a module.
            subgraphs: None for the whole graph; a `GraphCollection`; a tensor with each node's
                subgraph, like PyG's `batch`; or lists of names (str) or row indices (int).

        Returns:
            [number of subgraphs, dim], on the device of `vectors`.

        Raises:
            ValueError: if a subgraph is empty, or `subgraphs` does not match the node count."""
        names = getattr(vectors, "names", None) if not isinstance(vectors, Tensor) else None
        if isinstance(vectors, EmbeddingModule):
            vectors = vectors()
        matrix = vectors.tensor if isinstance(vectors, Embedding) else torch.as_tensor(vectors)
        membership = as_subgraphs(subgraphs, len(matrix), names)[1].to(matrix.device)
        sums = sparse_matmul(membership, matrix)
        return (
            sums if self.reduce == "sum" else sums / membership.offsets.diff().clamp(min=1)[:, None]
        )
