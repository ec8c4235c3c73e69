"""Scatter plots of embeddings."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from graphemb import seeds
from graphemb.io import as_embedding, join_labels
from graphemb.plot.style import format_label, get_label_style, save_figure
from graphemb.storage.files import PathLike

_MAX_POINTS = {"pca": 100_000, "tsne": 5_000}
_MAX_ANNOTATED_POINTS = 60
_MAX_LEGEND_LABELS = 54


def _project_to_2d(points: torch.Tensor, method: str, seed: int) -> np.ndarray:
    centered = points.cpu().double() - points.cpu().double().mean(0)
    points = (centered / centered.abs().max().clamp(min=1e-300)).float()
    # scikit-learn's t-SNE crashes the process if all points are the same.
    if method == "tsne" and len(points) > 3 and (points != points[0]).any():
        from sklearn.manifold import TSNE

        padded = torch.nn.functional.pad(points, (0, 1)).numpy()
        perplexity = min(30, (len(points) - 1) / 3)
        return TSNE(perplexity=perplexity, random_state=seed % 2**32).fit_transform(padded)
    components = torch.linalg.eigh(points.T @ points).eigenvectors[:, -2:].flip(1)
    return torch.nn.functional.pad(points @ components, (0, 2 - components.shape[1])).numpy()


def plot_embedding(
    vectors: Any,
    labels: Any = None,
    path: PathLike | None = None,
    method: str = "pca",
    seed: int | None = 0,
) -> Figure:
    """Plot a 2D projection of `vectors`, colored by each node's first label.

    At most 100,000 vectors are sampled for PCA, and 5,000 for t-SNE.

    Args:
        vectors: an `Embedding`, a trained module, or a matrix [num_nodes, dim].
        labels: a path, a mapping from name to one label or several, or a sequence in row order.
        path: a .png, .svg or .pdf file to write.
        method: "pca" or "tsne".
        seed: for the sample and for t-SNE.

    Returns:
        The matplotlib figure.

    Raises:
        ValueError: if `method` is unknown.

    >>> _ = plot_embedding(torch.randn(20, 8), ["a", "b"] * 10, "map.png")
    """
    method = method.lower().replace("-", "")
    if method not in _MAX_POINTS:
        raise ValueError(f"method must be pca or tsne, got {method!r}")
    embedding, seed = as_embedding(vectors), seeds.resolve_seed(seed)
    sample_rows = np.sort(
        np.random.default_rng(seed).permutation(len(embedding))[: _MAX_POINTS[method]]
    )
    classes = np.full(len(embedding), None)
    if labels is not None:
        rows, label_lists = join_labels(embedding.names, labels)
        classes[rows] = [node_labels[0] for node_labels in label_lists]
    points = _project_to_2d(embedding.tensor[torch.from_numpy(sample_rows)], method, seed)
    classes = classes[sample_rows]

    figure = Figure(figsize=(10, 7), layout="constrained")
    axes = figure.subplots()
    label_counts = Counter(label for label in classes if label is not None).most_common()
    legend_labels = [label for label, _ in label_counts[:_MAX_LEGEND_LABELS]]
    style: dict[str, Any] = {"s": np.clip(30_000 / len(sample_rows), 2, 40), "linewidths": 0}
    legend_entries = []
    x, y = points.T
    if (is_other := np.array([label not in legend_labels for label in classes])).any():
        collection = axes.scatter(
            x[is_other], y[is_other], color="0.75" if legend_labels else "C0", **style
        )
        legend_entries.append((collection, "(other)"))
    for index, label in enumerate(legend_labels):
        collection = axes.scatter(
            x[classes == label], y[classes == label], **get_label_style(label), **style
        )
        legend_entries.insert(index, (collection, format_label(label)))
    if legend_labels:
        # Titles are set afterwards: matplotlib would hide `_x` and typeset `$x$`.
        legend = figure.legend(
            [handle for handle, _ in legend_entries],
            ["label"] * len(legend_entries),
            loc="outside right upper",
            ncols=1 + len(legend_entries) // 30,
            fontsize="small",
            markerscale=(40 / style["s"]) ** 0.5,
            frameon=False,
        )
        for text, (_, title) in zip(legend.get_texts(), legend_entries, strict=True):
            text.set(text=title, parse_math=False)
    if len(sample_rows) <= _MAX_ANNOTATED_POINTS:
        for row, point in zip(sample_rows, points, strict=True):
            name = format_label(embedding.names[row])
            axes.annotate(name, point, (4, 3), textcoords="offset points", size=8, parse_math=False)
    count_text = f"{len(sample_rows):,}" + (
        f" of {len(embedding):,}" if len(sample_rows) < len(embedding) else ""
    )
    axes.set(
        title=f"{'PCA' if method == 'pca' else 't-SNE'} of {count_text} vectors",
        xticks=[],
        yticks=[],
    )
    return save_figure(figure, path)
