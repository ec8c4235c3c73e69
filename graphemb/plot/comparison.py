"""Plots of score against time for several methods."""

from typing import Any

import pyarrow as pa
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from graphemb.plot.style import format_label, get_label_style, save_figure
from graphemb.storage.files import PathLike


def plot_comparison(table: pa.Table, path: PathLike | None = None) -> Figure:
    """Plot each method's score against its time, with baselines as horizontal lines.

    Args:
        table: the result of `graphemb.compare`.
        path: a .png, .svg or .pdf file to write.

    Returns:
        The matplotlib figure, with a panel for recall and, if the table has it, one for Micro-F1.

    >>> _ = plot_comparison(graphemb.compare(nx.karate_club_graph(), ["auto"]), "methods.png")
    """
    k = (table.schema.metadata or {}).get(b"k", b"k").decode()
    axis_labels = {"micro_f1": "Micro-F1", "recall": f"recall@{k}"}
    metrics = [metric for metric in axis_labels if metric in table.column_names]
    figure = Figure(figsize=(6 * len(metrics), 4.5), layout="constrained")
    for axes, metric in zip(
        figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True
    ):
        rows = table.filter(table[metric].is_valid()).sort_by("seconds").to_pylist()
        for index, row in enumerate(rows):
            style: dict[str, Any] = {"textcoords": "offset points", "parse_math": False, "size": 8}
            offset = 5, 4
            if row["seconds"] is None:
                axes.axhline(row[metric], color="0.6", linestyle="--", linewidth=1)
                style |= {"xycoords": ("axes fraction", "data"), "color": "0.4"}
            else:
                axes.scatter(row["seconds"], row[metric], **get_label_style(row["method"]))
                # Alternate above and below, so that the names of nearby points do not overlap.
                offset, style["ha"] = (0, -14 if index % 2 else 7), "center"
            axes.annotate(
                format_label(row["method"]), (row["seconds"] or 0, row[metric]), offset, **style
            )
        axes.set(xscale="log", xlabel="seconds", ylabel=axis_labels[metric])
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}")
        axes.tick_params(which="minor", labelbottom=False)
        axes.margins(0.2)
    return save_figure(figure, path)
