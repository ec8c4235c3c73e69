"""Plots of embeddings, loss curves and method comparisons."""

from graphemb.plot.comparison import plot_comparison
from graphemb.plot.embedding import plot_embedding
from graphemb.plot.history import plot_history

__all__ = ["plot_comparison", "plot_embedding", "plot_history"]
