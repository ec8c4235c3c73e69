"""Loss curves."""

from typing import Any

from matplotlib.figure import Figure

from graphemb.plot.style import save_figure
from graphemb.storage.files import PathLike


def plot_history(history: Any, path: PathLike | None = None) -> Figure:
    """Plot the loss against the epoch, on a log scale if it spans a factor above 20.

    Args:
        history: a `Trainer`, a trained module, or the `history` of either.
        path: a .png, .svg or .pdf file to write.

    Returns:
        The matplotlib figure.

    Raises:
        ValueError: if `history` is empty.

    >>> model = graphemb.nn.LINE(nx.karate_club_graph()).fit(progress=False)
    >>> _ = plot_history(model.history, "loss.png")
    """
    history = getattr(history, "history", history)
    if not history:
        raise ValueError("there is no loss history: the module is untrained, or solved directly")
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(history.epochs, history, marker=".")
    use_log_scale = 0 < 20 * min(history) < max(history)
    axes.set(xlabel="epoch", ylabel="loss", yscale="log" if use_log_scale else "linear")
    axes.grid(alpha=0.3)
    return save_figure(figure, path)
