"""Migrations of files from earlier format versions. docs/formats.md lists the differences."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import scipy.sparse as sp
from torch import Tensor

_UNSET: Any = object()


@dataclass(frozen=True)
class Change:
    """A change to a setting of `methods`, or to the trainer's `epochs` or `lr`.

    Changes apply in list order.

    Attributes:
        missing_value: the setting's value in a file that lacks it.
        becomes: computes its current value from the file's settings.
        has_new_default: if True, a call that omits it resumes a checkpoint with the stored value.
        last_version: the last format version that the change applies to.
    """

    methods: tuple[str, ...]
    setting: str
    missing_value: Any = _UNSET
    becomes: Callable[[dict[str, Any]], Any] | None = None
    has_new_default: bool = False
    last_version: int = 1


CHANGES = [
    Change(("awe",), "use_labels", missing_value=False),
    Change(("gf",), "spread", missing_value=0.0),
    Change(("gf",), "epochs", has_new_default=True),
    Change(("sdne",), "both_ways", missing_value=False),
    Change(("gcn", "gf"), "clip_outliers", missing_value=False, last_version=2),
    Change(("gcn",), "compact_features", missing_value=False, last_version=2),
    Change(("sdne",), "clip_outliers", missing_value=False, last_version=2),
    Change(("node2vec", "deepwalk", "line"), "weight_decay", missing_value=0.0),
    Change(("node2vec", "deepwalk"), "smoothing", missing_value=0),
    Change(("node2vec", "deepwalk"), "epochs", has_new_default=True),
    Change(("node2vec", "deepwalk", "line"), "lr", has_new_default=True),
    Change(("node2vec", "metapath2vec"), "shift_scores", missing_value=False, last_version=2),
    Change(("graph-embedder",), "clip_outliers", missing_value=False, last_version=2),
]


# The keys of versions 1 and 2, which have no checksum.
_NAME_KEYS = r"(bytes|offsets|kinds)"
_GRAPH_KEYS = (
    rf"offsets|targets|weights|directed|features(\.(indices|values|shape))?|names\.{_NAME_KEYS}"
)
_TENSOR_KEYS = {
    "graph": _GRAPH_KEYS,
    "model": (
        rf"source\.(union\.)?({_GRAPH_KEYS})|source\.(node|edge)_labels\.(codes|texts\.{_NAME_KEYS})"
        r"|(setting|state|extra)\..+"
    ),
    "checkpoint": r"measured|random\.(cpu|cuda)|(state|optimizer\.\d+)\..+",
}
_HEADER_KEYS = {
    "graph": {"num_edges"},
    "model": {"method", "settings", "trained", "history"},
    "checkpoint": {"identity", "seed", "position", "history", "optimizer"},
}


def validate_keys(header: dict[str, Any], tensor_keys: Iterable[str]) -> None:
    """Raise `ValueError` if a file without a checksum has a missing or unknown key.

    Otherwise a corrupt key would silently drop an optional tensor such as `weights`.
    """
    if missing_keys := _HEADER_KEYS[header["kind"]] - set(header):
        raise ValueError(f"its header has no {min(missing_keys)!r}")
    for key in tensor_keys:
        if not re.fullmatch(_TENSOR_KEYS[header["kind"]], key):
            raise ValueError(f"it has the unknown tensor {key!r}")


def _select_changes(method: str | None, version: int) -> list[Change]:
    return [
        change for change in CHANGES if method in change.methods and version <= change.last_version
    ]


def _apply_changes(settings: dict[str, Any], changes: list[Change]) -> dict[str, Any]:
    settings = dict(settings)
    for change in changes:
        if change.missing_value is not _UNSET:
            settings.setdefault(change.setting, change.missing_value)
        if change.becomes and change.setting in settings:
            settings[change.setting] = change.becomes(settings)
    return settings


def migrate_model_settings(header: dict[str, Any]) -> dict[str, Any]:
    """Return the current constructor arguments for the stored model with this `header`."""
    settings = header["settings"]
    method = settings.get("method") if header["method"] == "virtual-node" else header["method"]
    return _apply_changes(settings, _select_changes(method, header["version"]))


class MigratedRun(NamedTuple):
    """A checkpoint's run, in the terms of the current release.

    Attributes:
        identity: the settings and options to continue with.
        requested: the values that the resuming call has where the run keeps older ones.
        mismatches: (stored, expected) for each key that shows the checkpoint to be another run's.
        compute_position: gives the number of completed items, from the run's total.
    """

    identity: dict[str, Any]
    requested: dict[str, Any]
    mismatches: dict[str, tuple[Any, Any]]
    compute_position: Callable[[int], int]


def migrate_checkpoint(
    header: dict[str, Any],
    model: Any,
    options: dict[str, Any],
    explicit_options: set[str],
    compute_digest: Callable[[dict[str, Tensor]], str],
) -> MigratedRun:
    """Match a checkpoint of any format version to the call that resumes it.

    A run that an earlier release began keeps its stored settings, so `model` may be reconfigured.

    Args:
        header: the checkpoint's header.
        model: the `TrainableModule` to resume. This package is below it, so it is duck-typed.
        options: the trainer's options that identify the run.
        explicit_options: the names of those that the caller passed.
        compute_digest: that of `archive`, which imports this module.
    """
    current = model.get_identity() | options
    changes = _select_changes(model._method_name, header["version"])
    explicit_names = explicit_options | model._explicit_settings
    requested = _find_requested_values(header, changes, current, explicit_names)
    stored = _apply_changes(header["identity"], changes)
    warm_start = getattr(model, "_warm_start", None)
    compute_position = partial(_compute_position, header)

    # Up to version 2, `extend` dropped some old edges. Such a run continues with all of them.
    supplied_graph = warm_start and warm_start.supplied_graph
    if header["version"] <= 2 and supplied_graph and stored["graph"] != current["graph"]:
        old_graph = _rebuild_version_2_graph(supplied_graph, model.graph)
        if stored["graph"] == compute_digest(old_graph.to_tensors()):
            stored["graph"] = current["graph"]

    differing = {k: stored[k] for k in current if k in stored and stored[k] != current[k]}
    retained = {k: v for k, v in differing.items() if k in requested and requested[k] == current[k]}
    if keys := [key for key in differing if key not in retained and key != "data"]:
        mismatches = {key: (stored[key], current[key]) for key in keys}
        return MigratedRun(current, requested, mismatches, compute_position)
    if settings := {key: value for key, value in retained.items() if key not in options}:
        model._reconfigure(settings)
        current = model.get_identity() | options

    if stored["data"] != current["data"]:
        tensors = _rebuild_version_1_tensors(model, warm_start)
        if tensors is None or compute_digest(tensors) != stored["data"]:
            mismatches = {"data": (stored["data"], current["data"])}
            return MigratedRun(current, requested, mismatches, compute_position)
        model._reconfigure(settings | tensors)
    identity = current | retained | {"data": stored["data"]}
    return MigratedRun(identity, requested, {}, compute_position)


def _find_requested_values(
    header: dict[str, Any], changes: list[Change], current: dict[str, Any], explicit_names: set[str]
) -> dict[str, Any]:
    """Return the value of each changed setting that the run's original call has today."""
    stored, requested = header["identity"], dict(header.get("asked", {}))
    for change in changes:
        name = change.setting
        if name not in explicit_names and (change.has_new_default or name not in stored):
            requested[name] = current.get(name)
        elif name in stored:
            requested.setdefault(name, stored[name])
    return requested


def _compute_position(header: dict[str, Any], total: int) -> int:
    """Version 1 does not store its total, but its history gives the completed fraction to 1%."""
    if header["version"] > 1:
        return header["position"] * total // header["total"]
    history = header["history"]
    fraction = history[-1][0] / header["identity"]["epochs"] if history else 0
    upper_bound = min(int((fraction + 0.01) * total), total)
    return min(max(header["position"], round(fraction * total)), upper_bound)


def _rebuild_version_2_graph(supplied: Any, extended: Any) -> Any:
    """Return `extended` without the old edges between nodes of `supplied`. Both are `Graph`s."""
    is_missing = supplied.names.find(extended.names) < 0
    if not is_missing.any():
        return supplied
    arcs = extended.to_scipy().tocoo()
    is_kept = is_missing[arcs.row] | is_missing[arcs.col]
    matrix = sp.csr_array((arcs.data[is_kept], (arcs.row[is_kept], arcs.col[is_kept])), arcs.shape)
    matrix = matrix if extended.weighted else matrix.astype(bool)
    graph_class = type(supplied)
    remainder = graph_class.from_csr(matrix, directed=extended.directed, names=extended.names)
    return graph_class.union([supplied, remainder])


def _rebuild_version_1_tensors(model: Any, warm_start: Any) -> dict[str, Tensor] | None:
    """Return DeepWalk's tensor settings with release 0.1's tree, which broke ties in row order."""
    tensors = {key: value for key, value in model.settings.items() if isinstance(value, Tensor)}
    if "tree" not in tensors or not hasattr(model, "_run_pilot"):
        return None
    # The leaves to reorder, by ascending frequency.
    rows = warm_start.new_node_indices if warm_start else model._run_pilot()[0].argsort(stable=True)
    tree = tensors["tree"].clone()
    rows = rows.to(tree.device).long()
    tree[rows] = tree[rows].sort().values
    return tensors | {"tree": tree}
