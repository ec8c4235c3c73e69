"""Registers the extension's functions as `torch.ops.graphemb`.

Every operator fills tensors that its caller allocated, so one fake kernel serves them all.
The extension takes the leading arguments of some operators as one object. Each `_call_with_*`
function builds that object, and passes the operator's remaining arguments on as `args`.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from graphemb.ops import device as devices
from graphemb.ops.extension import _C


def _make_graph_schema(alias: str = "", strength: str = "", buckets: str = "") -> str:
    """The fields of `GraphTables`. Each parameter is the annotation of a table that is written."""
    return (
        f"Tensor offsets, Tensor targets, Tensor? weights, Tensor{alias}? alias, "
        f"Tensor{strength}? strength, Tensor{buckets}? buckets, bool directed"
    )


_GRAPH_SCHEMA = _make_graph_schema()
_SGD_SCHEMA = (
    "int worker_count, Tensor(a!) center, Tensor(b!)? context, Tensor? center_max_rate, "
    "Tensor? context_max_rate, Tensor? center_hot_slots, Tensor? context_hot_slots, "
    "float first_rate, float last_rate, float weight_decay, float score_offset, Tensor(c!) losses"
)
_LOSS_SCHEMA = (
    "Tensor center, Tensor? context, Tensor? center_max_rate, Tensor? context_max_rate, "
    "Tensor(a!)? center_used_rows, Tensor(b!)? context_used_rows, Tensor(c!)? center_gradient, "
    "Tensor(d!)? context_gradient, Tensor? gradient_scale, float weight_decay, "
    "float score_offset, Tensor(e!)? losses"
)
_OBJECTIVE_SCHEMAS = {
    "negative_sampling": (
        "Tensor walks, Tensor negatives, int window, int span, float negative_ratio, int side"
    ),
    "hierarchical_softmax": "Tensor walks, Tensor window_radii, Tensor links",
    "edges": "Tensor sources, Tensor targets, Tensor negatives, float negative_ratio",
}


def _call_directly(name: str, device: torch.device, *args: Any) -> None:
    getattr(_C, name)(devices.make_launch(device), *args)


def _call_with_graph(
    name: str,
    device: torch.device,
    offsets: Tensor,
    targets: Tensor,
    weights: Tensor | None,
    alias: Tensor | None,
    strength: Tensor | None,
    buckets: Tensor | None,
    directed: bool,
    *args: Any,
) -> None:
    graph = _C.Graph(offsets, targets, weights, alias, strength, buckets, directed)
    _call_directly(name, device, graph, *args)


def _call_with_sgd_arguments(
    name: str,
    device: torch.device,
    worker_count: int,
    center: Tensor,
    context: Tensor | None,
    center_max_rate: Tensor | None,
    context_max_rate: Tensor | None,
    center_hot_slots: Tensor | None,
    context_hot_slots: Tensor | None,
    first_rate: float,
    last_rate: float,
    weight_decay: float,
    score_offset: float,
    losses: Tensor,
    *args: Any,
) -> None:
    """If `context` is None, `center` is also the context table."""
    context = center if context is None else context
    tables = center, context, center_max_rate, context_max_rate, center_hot_slots, context_hot_slots
    arguments = _C.SgdArguments(*tables, first_rate, last_rate, weight_decay, score_offset, losses)
    getattr(_C, name)(devices.make_launch(device, worker_count), arguments, *args)


def _call_with_loss_arguments(
    name: str,
    device: torch.device,
    center: Tensor,
    context: Tensor | None,
    center_max_rate: Tensor | None,
    context_max_rate: Tensor | None,
    center_used_rows: Tensor | None,
    context_used_rows: Tensor | None,
    center_gradient: Tensor | None,
    context_gradient: Tensor | None,
    gradient_scale: Tensor | None,
    weight_decay: float,
    score_offset: float,
    losses: Tensor | None,
    *args: Any,
) -> None:
    """If `context` is None, every `center` argument also serves as its `context` counterpart."""
    if context is None:
        context, context_max_rate = center, center_max_rate
        context_used_rows, context_gradient = center_used_rows, center_gradient
    tables = center, context, center_max_rate, context_max_rate
    outputs = center_used_rows, context_used_rows, center_gradient, context_gradient
    arguments = _C.LossArguments(
        *tables, *outputs, gradient_scale, weight_decay, score_offset, losses
    )
    _call_directly(name, device, arguments, *args)


# For each operator, the function that calls the extension, and the arguments of its schema.
_OPERATORS: dict[str, tuple[Callable[..., None], str]] = {
    "build_neighbor_sets": (_call_with_graph, _make_graph_schema(buckets="(a!)")),
    "build_row_aliases": (_call_with_graph, _make_graph_schema(alias="(a!)", strength="(b!)")),
    "build_huffman_tree": (
        _call_directly,
        "Tensor sorted_counts, Tensor order, Tensor(a!) inner_counts, Tensor(b!) links",
    ),
    "draw_from_alias": (_call_directly, "Tensor slots, int seed, Tensor(a!) draws"),
    "draw_neighbors": (
        _call_with_graph,
        f"{_GRAPH_SCHEMA}, Tensor sources, int seed, Tensor(a!) neighbors",
    ),
    "fill_uniform": (_call_directly, "float bound, int seed, Tensor(a!) values"),
    "shuffle_indices": (_call_directly, "int begin, int size, int seed, Tensor(a!) indices"),
    "draw_random_walks": (
        _call_with_graph,
        f"{_GRAPH_SCHEMA}, Tensor starts, float p, float q, int seed, Tensor(a!) walks",
    ),
    "draw_typed_walks": (
        _call_with_graph,
        f"{_GRAPH_SCHEMA}, Tensor starts, int type_count, Tensor transitions, "
        "Tensor initial_states, int seed, Tensor(a!) walks",
    ),
    "draw_anonymous_walks": (
        _call_with_graph,
        f"{_GRAPH_SCHEMA}, Tensor first_nodes, Tensor range_sizes, int walks_per_range, "
        "Tensor completions, int seed, Tensor(a!)? ranks, Tensor(b!)? histogram",
    ),
    "hash_pairs": (_call_directly, "Tensor first, Tensor second, Tensor(a!) hashes"),
    "refine_colors": (
        _call_directly,
        "Tensor offsets, Tensor targets, Tensor? edge_labels, Tensor colors, "
        "Tensor(a!) refined_colors",
    ),
    "count_triangles": (
        _call_directly,
        "Tensor offsets, Tensor targets, Tensor(a!) triangle_counts",
    ),
    "label_components": (
        _call_directly,
        "Tensor offsets, Tensor targets, Tensor(a!) parents, Tensor(b!) roots",
    ),
    "multiply_sparse": (
        _call_directly,
        "Tensor offsets, Tensor columns, Tensor? values, float alpha, Tensor? scale, Tensor dense, "
        "float first_factor, Tensor? first, float second_factor, Tensor? second, Tensor(a!) out, "
        "Tensor(b!)? segments",
    ),
    "multiply_dense": (
        _call_directly,
        "Tensor left, bool left_is_transposed, Tensor right, bool right_is_transposed, "
        "Tensor(a!) out",
    ),
    "compute_top_k_dots": (
        _call_directly,
        "Tensor queries, Tensor candidates, Tensor excluded, Tensor(a!) scores, Tensor(b!) columns",
    ),
    "compute_group_maxima": (
        _call_directly,
        "Tensor queries, Tensor candidates, Tensor(a!) maxima",
    ),
    "compute_group_scores": (
        _call_directly,
        "Tensor queries, Tensor candidates, Tensor pair_queries, Tensor pair_groups, "
        "Tensor excluded, Tensor(a!) scores",
    ),
    **{
        f"train_{objective}": (_call_with_sgd_arguments, f"{_SGD_SCHEMA}, {schema}")
        for objective, schema in _OBJECTIVE_SCHEMAS.items()
    },
    **{
        f"differentiate_{objective}": (_call_with_loss_arguments, f"{_LOSS_SCHEMA}, {schema}")
        for objective, schema in _OBJECTIVE_SCHEMAS.items()
    },
    "list_rows": (_call_directly, "Tensor used_rows, Tensor(a!) rows"),
    "step_sparse_adam": (
        _call_directly,
        "Tensor(a!) weight, Tensor(b!) mean, Tensor(c!) mean_square, Tensor indices, "
        "Tensor gradient, Tensor step, Tensor? rate_tensor, float rate, float beta1, float beta2, "
        "float epsilon, Tensor(d!)? representatives, Tensor(e!)? sums",
    ),
}
_CPU_ONLY_OPERATORS = ("multiply_dense", "compute_top_k_dots")


def _get_common_device(name: str, args: Sequence[Any]) -> torch.device:
    tensor_devices = {arg.device for arg in args if isinstance(arg, Tensor)}
    if len(tensor_devices) > 1:
        device_names = " and ".join(sorted(map(str, tensor_devices)))
        raise RuntimeError(f"{name} got tensors on {device_names}; move them to one device")
    return tensor_devices.pop()


def _register_operator(library: torch.library.Library, name: str) -> None:
    call_extension, schema = _OPERATORS[name]

    def run_kernel(*args: Any) -> None:
        device = _get_common_device(name, args)
        # Unlike the CUDA runtime's guard, torch's creates no context on the device it restores.
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            call_extension(name, device, *args)

    def run_fake_kernel(*args: Any) -> None:
        _get_common_device(name, args)

    library.define(f"{name}({schema}) -> ()")
    for dispatch_key in ("CPU",) if name in _CPU_ONLY_OPERATORS else ("CPU", "CUDA"):
        library.impl(name, run_kernel, dispatch_key)
    torch.library.register_fake(f"graphemb::{name}", run_fake_kernel, lib=library)


_library = torch.library.Library("graphemb", "DEF")
for _name in _OPERATORS:
    _register_operator(_library, _name)

operators: Any = torch.ops.graphemb
