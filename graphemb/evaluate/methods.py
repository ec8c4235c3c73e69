"""Resolves and fits the `method` argument of the evaluators, `compare` and the command line."""

from collections.abc import Mapping
from typing import Any

import torch

from graphemb import nn
from graphemb.data.graph import Graph
from graphemb.pipelines.embed import embed

AUTO = "auto"
_AUTO_OPTIONS = ("dim", "effort", "seed", "device")
# `embed` is always deterministic and has no progress bar.
_IGNORED_AUTO_OPTIONS = ("deterministic", "progress")


def resolve_method(method: Any) -> Any:
    """Return `AUTO` or the registered class for a case-insensitive name; otherwise `method`.

    Raises:
        ValueError: if `method` is a string that names no node embedding method.
    """
    if not isinstance(method, str):
        return method
    return nn.get_method_class(method, {AUTO: AUTO, **nn.NODE_METHODS})


def fit_method(
    method: Any,
    graph: Graph,
    options: Mapping[str, Any],
    settings: Mapping[str, Any] | None = None,
    purpose: str = "links",
) -> Any:
    """Embed `graph` with `method`, and return the vectors or the trained module.

    Args:
        method: a name, a class of `graphemb.nn`, or a function from a graph to a module or vectors.
        graph: the graph to embed.
        options: the arguments of `fit` for an untrained module, or those of `embed` for "auto".
        settings: the keyword arguments of the class or function.
        purpose: the `purpose` of `embed`, for "auto".

    Raises:
        TypeError: if `method` is a module or vectors, or "auto" does not take one of `options`.
    """
    method, settings = resolve_method(method), settings or {}
    if method is AUTO:
        options = {key: value for key, value in options.items() if key not in _IGNORED_AUTO_OPTIONS}
        if unsupported := [key for key in options if key not in _AUTO_OPTIONS]:
            raise TypeError(
                f"method='auto' takes the options {', '.join(_AUTO_OPTIONS)}, "
                f"got {', '.join(unsupported)}"
            )
        return embed(graph, purpose=purpose, **options, **settings)
    if isinstance(method, torch.nn.Module) or not callable(method):
        raise TypeError(
            f"method must be a name, a class or a function of a graph, got {type(method).__name__}"
            "; vectors or a module made from the whole graph have seen the hidden edges"
        )
    result = method(graph, **settings)
    return result if getattr(result, "is_trained", True) else result.fit(**options)
