"""Node embedding with automatic method selection."""

import logging
from typing import Any

import torch

from graphemb import checks, seeds
from graphemb.data.embedding import Embedding
from graphemb.io import as_graph
from graphemb.modules.matrices import clip_outlier_weights
from graphemb.nn.auto.link_vectors import compute_link_embedding
from graphemb.nn.auto.spectral import SOLVER_PRESETS, compute_classification_embedding
from graphemb.ops.device import resolve_device
from graphemb.train.context import choose_device, default_torch_state

_EMBEDDING_FUNCTIONS = {
    "classify": compute_classification_embedding,
    "links": compute_link_embedding,
}

logger = logging.getLogger("graphemb")


def validate_embed_options(dim: int = 128, purpose: str = "classify", effort: str = "fast") -> None:
    """Raise TypeError or ValueError if `embed` would reject one of these arguments."""
    checks.validate_integer("dim", dim, 1, checks.MAX_DIM)
    for name, value, choices in (
        ("purpose", purpose, _EMBEDDING_FUNCTIONS),
        ("effort", effort, SOLVER_PRESETS),
    ):
        if value not in list(choices):
            raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def embed(
    graph: Any,
    dim: int = 128,
    purpose: str = "classify",
    effort: str = "fast",
    seed: int | None = None,
    device: str | torch.device = "auto",
) -> Embedding:
    """Compute an unsupervised embedding of the nodes, with hyperparameters selected per graph.

    For "classify", the embedding is the PCA of spectral, degree and feature views. For "links", it
    is a whitened diffusion with a popularity bias, tuned on held-out edges.

    Args:
        graph: a path, or any input of `as_graph`.
        dim: the embedding dimension; at least 2 for "links".
        purpose: "classify" also suits clustering and similarity search, and uses `graph.features`
            if present. With "links", a large dot product means a likely edge; see `recommend`.
        effort: "fast", or "best" for several times the runtime and memory.
        seed: the random seed; by default drawn from torch's global generator.
        device: "auto" uses the graph's GPU, or else any usable GPU, or else the CPU.

    Returns:
        An `Embedding` [num_nodes, dim], whose `recipe` describes the computation. A node with
        neither edges nor features has a zero row.

    Raises:
        ValueError: if `dim`, `purpose`, `effort` or `device` is invalid.
        MemoryError: if the estimated peak memory exceeds the available memory.

    >>> vectors = graphemb.embed(nx.barbell_graph(5, 0), dim=8, seed=0)
    >>> sorted(name for name, _ in vectors.most_similar("0", topn=4))
    ['1', '2', '3', '4']
    """
    validate_embed_options(dim, purpose, effort)
    resolve_device(device)  # validate `device` before the file is read
    seed = seeds.resolve_seed(seed)
    with default_torch_state(), torch.no_grad():
        graph = as_graph(graph)
        graph = clip_outlier_weights(graph.to(choose_device(device, graph.device)))
        vectors = _EMBEDDING_FUNCTIONS[purpose](graph, int(dim), effort, seed)
    logger.info("recipe, on %s: %s", graph.device, vectors.recipe)
    return vectors
