"""Converts new graphs using the labels and attributes that a model was fitted on."""

import logging
from typing import Any

import torch

from graphemb.data.categories import Categories
from graphemb.data.collection import AttributeKeys, GraphCollection, split_by_key
from graphemb.io.collections import as_graphs
from graphemb.io.convert.annotations import PreferredKeys

logger = logging.getLogger("graphemb")


def _select_keys(graphs: GraphCollection, kind: str, expected: dict[str, int]) -> Any:
    """Returns the `kind` values of `graphs` from the `expected` keys, if it has any of them."""
    values = graphs.union.features if kind == "node_attributes" else getattr(graphs, kind)
    widths = graphs.attribute_keys.get(kind, {})
    if values is None or not (widths and expected):
        return values
    for key in expected.keys() & widths.keys():
        if widths[key] != expected[key]:
            raise ValueError(
                f"{kind}: {key!r} has width {widths[key]} in these graphs, but {expected[key]} in "
                "the fitted ones"
            )
    if list(widths) == list(expected):
        return values
    columns = split_by_key(values, widths)
    selected = [columns[key] for key in expected if key in columns]
    if missing_keys := [key for key in expected if key not in columns]:
        message = f"{kind}: these graphs have {list(widths)}, and lack the fitted {missing_keys}"
        if selected and kind == "node_attributes":
            raise ValueError(message)
        logger.warning(message)
    if not selected:
        return values
    return torch.cat(selected, 1) if kind == "node_attributes" else Categories.join(selected)


def as_matching_graphs(graphs: Any, expected: AttributeKeys) -> GraphCollection:
    """`as_graphs(graphs)`, with labels and node attributes from the `expected` attributes.

    Graphs that have none of those attributes keep their default choice.
    """
    if not isinstance(graphs, GraphCollection):
        choices: dict[str, Any] = {kind: PreferredKeys(keys) for kind, keys in expected.items()}
        graphs = as_graphs(graphs, **choices)
    node_labels, edge_labels, features = (
        _select_keys(graphs, kind, expected.get(kind, {}))
        for kind in ("node_labels", "edge_labels", "node_attributes")
    )
    union = graphs.union
    union = union if features is union.features else union.replace(features=features)
    return GraphCollection(
        union, graphs.offsets, graphs.names, graphs.labels, node_labels, edge_labels
    )
