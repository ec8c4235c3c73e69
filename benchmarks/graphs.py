"""The graphs to measure on: public ones under GRAPHEMB_DATA, generated ones, or any file."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import graphemb
from graphemb import Graph

type LabeledGraph = tuple[Graph, Any]

PUBLIC_GRAPHS = {
    "blogcatalog": ("blogcatalog/bc_adjlist.txt", "blogcatalog/bc_labels.txt"),
    "wiki": ("wiki/Wiki_edgelist.txt", "wiki/Wiki_category.txt"),
    "ppi": ("ppi/Homo_sapiens.mat", "ppi/Homo_sapiens.mat"),
    "pos": ("pos/POS.mat", "pos/POS.mat"),
    "lastfm": ("lastfm_asia/edges.csv", "lastfm_asia/target.csv"),
    "dblp": ("dblp/dblp.ungraph", "dblp/dblp.labels"),
    "cora": ("cora/cora.edgelist", "cora/cora.labels"),
    "cora-directed": ("cora/cora.edgelist", "cora/cora.labels"),
    "facebook": ("facebook_combined/facebook_combined.txt", None),
    "enron": ("email-Enron/email-Enron.txt.gz", None),
    "grqc": ("ca-GrQc/ca-GrQc.txt", None),
    "youtube": ("youtube/edges.parquet", None),
}


class UnavailableError(Exception):
    """A dataset or a peer is unavailable, or the peer does not support the input."""


def get_data_path(relative_path: str) -> Path:
    path = Path(os.environ.get("GRAPHEMB_DATA", "data")) / relative_path
    if not path.exists():
        raise UnavailableError(f"{relative_path} is not under GRAPHEMB_DATA")
    return path


def generate_power_law(
    node_count: int, edge_count: int, exponent: float = 2.5, mixing: float = 1.0
) -> LabeledGraph:
    """Generate a Chung-Lu graph with ten groups; a fraction `mixing` of the edges ignores them."""
    generator = np.random.default_rng(0)

    def sample_nodes(count: int) -> np.ndarray:
        """Sample node i with probability proportional to (i + 1) ^ (-1 / (exponent - 1))."""
        power = 1 - 1 / (exponent - 1)
        quantiles = 1 + generator.random(count) * ((node_count + 1) ** power - 1)
        return (quantiles ** (1 / power) - 1).astype(np.int32).clip(0, node_count - 1)

    # Every node gets one edge, since some peers cannot walk from an isolated node.
    sources = np.concatenate(
        [np.arange(node_count, dtype=np.int32), sample_nodes(edge_count - node_count)]
    )
    targets = sample_nodes(edge_count)
    is_intra = generator.random(edge_count) >= mixing
    targets[is_intra] += sources[is_intra] % 10 - targets[is_intra] % 10
    order = generator.permutation(node_count).astype(np.int32)
    graph = graphemb.as_graph(
        order[np.stack([sources, targets % node_count])], num_nodes=node_count
    )
    return graph, order.argsort() % 10


def generate_block_model(
    node_count: int, intra_probability: float, inter_probability: float, variant: str = "plain"
) -> LabeledGraph:
    """Generate a stochastic block model with five groups.

    `variant` is "plain", "directed", "acyclic", "bipartite" or "weighted". With "weighted", the
    edges ignore the groups, and the two probabilities are the mean edge weights.
    """
    generator = np.random.default_rng(0)
    groups, is_item = generator.integers(5, size=node_count), generator.random(node_count) < 0.3
    probabilities = np.where(groups[:, None] == groups, intra_probability, inter_probability)
    if variant == "bipartite":
        probabilities = probabilities * (is_item[:, None] != is_item)
    edge_mask = generator.random(probabilities.shape) < (
        inter_probability if variant == "weighted" else probabilities
    )
    edge_index = np.nonzero(edge_mask if variant == "directed" else np.triu(edge_mask, 1))
    weight = generator.exponential(probabilities[edge_index]) if variant == "weighted" else None
    is_directed = variant in ("directed", "acyclic")
    return graphemb.as_graph(np.stack(edge_index), weight, node_count, is_directed), groups


def add_cliques(labeled: LabeledGraph, count: int) -> LabeledGraph:
    """Add `count` disconnected, unlabeled cliques of 2 to 19 nodes."""
    graph, labels = labeled
    cliques = [np.triu(np.ones((size, size)), 1) for size in 2 + np.arange(count) % 18]
    edges = np.stack(sp.block_diag([graph.to_scipy(), *cliques]).nonzero())
    return graphemb.as_graph(edges), dict(enumerate(labels.tolist()))


def load_acm() -> LabeledGraph:
    """Load the ACM graph of papers, authors and subjects, and the papers' labels."""
    graph = Graph.union(
        graphemb.read_graph(get_data_path(f"acm/p{node_type[0]}.txt"), types=("paper", node_type))
        for node_type in ("author", "subject")
    )
    labels = graphemb.read_labels(get_data_path("acm/paper.labels"))
    return graph, {f"paper:{name}": label for name, label in labels.items()}


def _generate_grid(side: int) -> Graph:
    node_grid = np.arange(side * side).reshape(side, side)
    horizontal = [node_grid[:, :-1].ravel(), node_grid[:, 1:].ravel()]
    vertical = [node_grid[:-1].ravel(), node_grid[1:].ravel()]
    return graphemb.as_graph(np.concatenate([horizontal, vertical], 1))


def _generate_random_graph(
    source_count: int, targets: range, edge_count: int, **options: Any
) -> Graph:
    generator = np.random.default_rng(0)
    edge_index = [
        np.arange(edge_count) % source_count,
        generator.integers(targets.start, targets.stop, edge_count),
    ]
    weight = generator.lognormal(0, 1.5, edge_count) if options.pop("weighted", False) else None
    return graphemb.as_graph(np.stack(edge_index), weight, **options)


def _generate_components(count: int, size: int) -> Graph:
    sources = np.arange(count * size).repeat(3)
    targets = sources - sources % size + np.random.default_rng(0).integers(size, size=len(sources))
    return graphemb.as_graph(np.stack([sources, targets]))


GENERATED_GRAPHS: dict[str, Callable[[], LabeledGraph]] = {
    "10k": lambda: generate_power_law(10_312, 380_000, exponent=2.2),  # about BlogCatalog's size
    "50k": lambda: generate_power_law(50_000, 500_000),
    "100k": lambda: generate_power_law(10**5, 10**6),
    "200k": lambda: generate_power_law(2 * 10**5, 2 * 10**6),
    "1m": lambda: generate_power_law(10**6, 10**7),
    "10m": lambda: generate_power_law(10**7, 10**8),
    "planted-small": lambda: generate_power_law(2000, 12_000, mixing=0.5),
    "planted-large": lambda: generate_power_law(10**5, 10**6, mixing=0.6),
    "planted-hubs": lambda: generate_power_law(5000, 40_000, exponent=2.05, mixing=0.4),
    "planted-components": lambda: add_cliques(generate_power_law(10_000, 60_000, mixing=0.4), 1000),
    "faint": lambda: generate_block_model(2000, 0.12, 0.08),
    "sparse": lambda: generate_block_model(2000, 0.008, 0.0006),
    "opposed": lambda: generate_block_model(2000, 0.002, 0.04),
    "by-weight": lambda: generate_block_model(2000, 0.1, 0.025, "weighted"),
    "one-way": lambda: generate_block_model(2000, 0.008, 0.0012, "directed"),
    "acyclic": lambda: generate_block_model(2000, 0.025, 0.003, "acyclic"),
    "two-sided": lambda: generate_block_model(2000, 0.04, 0.006, "bipartite"),
}
SHAPE_GRAPHS: dict[str, Callable[[], Graph]] = {
    "tiny": lambda: _generate_random_graph(30, range(30), 90),
    "grid": lambda: _generate_grid(70),
    "star": lambda: _generate_random_graph(5000, range(1), 5000),
    "dense": lambda: _generate_random_graph(1000, range(1000), 400_000),
    "bipartite": lambda: _generate_random_graph(4500, range(4500, 5000), 50_000),
    "components": lambda: _generate_components(250, 20),
    "weighted": lambda: _generate_random_graph(5000, range(5000), 50_000, weighted=True),
    "directed": lambda: _generate_random_graph(5000, range(5000), 50_000, directed=True),
}


def load_graph(name: str) -> LabeledGraph:
    """Load a graph and its labels, or None, by name or from `path` or `path+labels`."""
    if name in GENERATED_GRAPHS:
        return GENERATED_GRAPHS[name]()
    if name in SHAPE_GRAPHS:
        return SHAPE_GRAPHS[name](), None
    if name in PUBLIC_GRAPHS:
        edges, labels = (file and str(get_data_path(file)) for file in PUBLIC_GRAPHS[name])
    else:
        edges, _, labels = name.partition("+")
    features = get_data_path("cora/cora.features.gz") if name == "cora" else None
    graph = graphemb.read_graph(
        str(edges), directed=name == "cora-directed" or None, features=features
    )
    return graph, graphemb.read_labels(labels) if labels else None
