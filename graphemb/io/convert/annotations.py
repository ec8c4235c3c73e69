"""Extracts labels and attributes of nodes and edges from other libraries' graphs."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from graphemb.data.categories import Categories
from graphemb.data.collection import AttributeKeys, MemberGraph, split_by_key
from graphemb.data.graph import Graph
from graphemb.data.names import Names
from graphemb.io.convert.objects import is_instance
from graphemb.io.edges import Edges

# Identifiers, timestamps and weights are never inferred to be labels or attributes.
_NEVER_INFERRED_KEYS = {"id", "idx", "index", "key", "name", "time", "timestamp", "weight"}


class PreferredKeys(tuple[str, ...]):
    """Attribute names to use if the graphs have any of them; otherwise the default applies."""


@dataclass
class Annotations:
    """Labels and attributes for all nodes and all input edges of a collection, in order.

    `used` and `unused` describe their sources, for the logged summary.
    """

    node_labels: Categories | None = None
    edge_labels: Categories | None = None
    node_attributes: Any = None
    used: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    keys: AttributeKeys = field(default_factory=dict)

    def add_values(self, kind: str, source: str, values: Any, widths: dict[str, int]) -> None:
        """Sets the field `kind` to `values`, and its entry in `keys` to `widths`."""
        if kind == "node_attributes" and not np.isfinite(values).all():
            self.unused.append(f"{source} (some nodes have no finite value)")
        else:
            setattr(self, kind, values)
            self.keys[kind] = widths
            self.used.append(f"{kind.replace('_', ' ')} from {source}")

    def describe(self) -> str:
        unused = [f"not used: {', '.join(self.unused)}"] if self.unused else []
        return "; ".join([*(self.used or ["no node or edge labels"]), *unused])


def _extract_pyg_columns(values: Tensor | None, key: str) -> dict[str, Any]:
    """Splits `values` into labels (integers, or trailing one-hot columns) and attributes."""
    if values is None or values.numel() == 0:
        return {}
    if not values.is_floating_point():
        return {key: [tuple(row) for row in values.long().tolist()]}
    matrix = values.detach().float().numpy()
    is_binary = np.logical_and.accumulate(((matrix == 0) | (matrix == 1)).all(0)[::-1])
    is_one_hot = is_binary & (matrix[:, ::-1].cumsum(1) == 1).all(0)
    first = matrix.shape[1] - 1 - int(np.flatnonzero(is_one_hot).max(initial=-1))
    columns: dict[str, Any] = {}
    if first < matrix.shape[1]:
        columns[f"{key} (one-hot)"] = (first + matrix[:, first:].argmax(1)).tolist()
    return columns | ({key: matrix[:, :first]} if first else {})


class _AttributeColumns(dict[str, Any]):
    """The values of each attribute, for all nodes or for all edges; None where one has none."""

    def __init__(
        self, graphs: Sequence[Any], counts: list[int], item_type: str, choices: dict[str, Any]
    ) -> None:
        self.count = sum(counts)
        # Positional labels are comparable only at the same width. Other labels have width 1.
        self.label_widths: dict[str, int] = {}
        requested_keys = [choice for choice in choices.values() if isinstance(choice, str)]
        preferred = {
            kind: keys for kind, keys in choices.items() if isinstance(keys, PreferredKeys)
        }
        if all(is_instance(graph, "torch_geometric.data", "Data") for graph in graphs):
            key = "x" if item_type == "node" else "edge_attr"
            self.update(_extract_pyg_columns(self._concatenate_attribute(graphs, counts, key), key))
            width = len(self[key][0]) if key in self else 0
            self.label_widths = {key: width, f"{key} (one-hot)": width + 1}
            for key in requested_keys + [
                k for keys in preferred.values() for k in keys if k not in self
            ]:
                if (values := self._concatenate_attribute(graphs, counts, key)) is not None:
                    self[key] = values.tolist()
            return
        end = 0
        for graph, count in zip(graphs, counts, strict=True):
            begin, end = end, end + count
            for key, values in self._extract_attributes(graph, item_type, preferred).items():
                if key not in self:
                    self[key] = [None] * self.count
                self[key][begin:end] = values

    @staticmethod
    def _concatenate_attribute(graphs: Sequence[Any], counts: list[int], key: str) -> Tensor | None:
        parts = [
            (getattr(graph, key, None), n) for graph, n in zip(graphs, counts, strict=True) if n
        ]
        if all(part is None for part, _ in parts):
            return None
        if any(part is None or len(part) != count for part, count in parts):
            raise ValueError(f"{key} needs a row for each node or edge of every graph")
        rows = [torch.as_tensor(part).to_dense().reshape(count, -1).cpu() for part, count in parts]
        if len(widths := {row.shape[1] for row in rows}) > 1:
            raise ValueError(f"{key} must have the same width in every graph, got {sorted(widths)}")
        return torch.cat(rows)

    @staticmethod
    def _extract_attributes(
        graph: Any, item_type: str, preferred: dict[str, PreferredKeys]
    ) -> dict[str, Any]:
        if is_instance(graph, "networkx", "Graph"):
            items = graph.nodes(data=True) if item_type == "node" else graph.edges(data=True)
            attribute_dicts = [item[-1] for item in items]
            return {
                str(key): [attributes.get(key) for attributes in attribute_dicts]
                for key in set().union(*attribute_dicts)
            }
        if not isinstance(graph, Graph):
            return {}
        sources = {f"{item_type}_labels": ("label", getattr(graph, f"{item_type}_labels", None))}
        if item_type == "node" and graph.features is not None and not graph.features.is_sparse:
            sources["node_attributes"] = "x", graph.features.cpu()
        columns = {}
        for kind, (default_key, values) in sources.items():
            if values is None:
                continue
            parts = {}
            if kind in preferred and isinstance(graph, MemberGraph):
                parts = split_by_key(values, graph.attribute_keys.get(kind, {}))
            parts = {key: part for key, part in parts.items() if key in preferred[kind]}
            for key, part in (parts or {default_key: values}).items():
                is_matrix = isinstance(part, Tensor)
                columns[key] = (
                    list(part.numpy()) if is_matrix else [t or None for t in part.tolist()]
                )
        return columns

    def is_continuous(self, key: str) -> bool:
        """Whether the values of `key` are floats or vectors, and so not categorical."""
        kinds = set(map(type, self[key]))
        if key == "label" or str in kinds:
            return False
        return any(
            issubclass(kind, list | np.ndarray | Tensor)
            or (issubclass(kind, numbers.Real) and not issubclass(kind, numbers.Integral))
            or (kind is tuple and _contains_float(self[key]))
            for kind in kinds
        )

    def list_candidates(self, kind: str) -> list[str]:
        keys = sorted(key for key in self if key.lower() not in _NEVER_INFERRED_KEYS)
        if kind == "node_attributes":
            return [key for key in keys if self.is_continuous(key) and self.is_matrix(key)]
        return [key for key in keys if not self.is_continuous(key)]

    def infer_keys(self, kind: str) -> list[str]:
        keys = self.list_candidates(kind)
        return ["label"] if "label" in keys else keys

    def build_labels(self, keys: list[str], alternatives: list[str]) -> Categories:
        """Combines the labels of `keys`, keeping `alternatives` as columns for later selection."""
        columns = {
            key: Categories.from_values(self[key]) for key in alternatives if len(alternatives) > 1
        }
        if len(keys) == 1:
            labels = columns.get(keys[0]) or Categories.from_values(self[keys[0]])
        else:
            rows = zip(*(self[key] for key in keys), strict=True)
            labels = Categories.from_values([v for v in row if v is not None] for row in rows)
        return replace(labels, columns=columns)

    def is_matrix(self, key: str) -> bool:
        try:
            return bool(np.isfinite(self.to_matrix(key)).all())
        except ValueError:
            return False

    def to_matrix(self, key: str) -> np.ndarray:
        try:
            return np.asarray(self[key], np.float32).reshape(self.count, -1)
        except (ValueError, TypeError):
            raise ValueError(f"{key!r} must hold equally many numbers for every node") from None


def _contains_float(values: list[Any]) -> bool:
    return any(isinstance(part, float) for row in values if type(row) is tuple for part in row)


def _resolve_keys(
    columns: _AttributeColumns, kind: str, choice: Any, counts: list[int]
) -> list[str]:
    if choice is None or choice is True:
        return columns.infer_keys(kind)
    if choice is False:
        return []
    if isinstance(choice, PreferredKeys):
        return [key for key in choice if key in columns] or columns.infer_keys(kind)
    if isinstance(choice, str):
        if choice not in columns and columns.count:
            available = ", ".join(sorted(columns)) or "none"
            raise ValueError(
                f"{kind}: there is no attribute {choice!r}; the graphs have {available}"
            )
        return [choice] if columns.count else []
    lists = list(choice)
    if [len(values) for values in lists] != counts:
        raise ValueError(f"{kind} needs a list for each graph, with a value for each {kind[:4]}")
    columns[kind] = [value for values in lists for value in values]
    return [kind]


def extract_annotations(
    graphs: Sequence[Any], parts: Sequence[Edges], **choices: Any
) -> Annotations:
    """Applies `choices`: the `node_labels`, `edge_labels` and `node_attributes` of `as_graphs`."""
    result = Annotations()
    for item_type, counts in (
        ("node", [part.num_nodes for part in parts]),
        ("edge", [len(part.sources) for part in parts]),
    ):
        item_choices = {
            kind: choice for kind, choice in choices.items() if kind.startswith(item_type)
        }
        if all(choice is False for choice in item_choices.values()):
            continue
        columns = _AttributeColumns(graphs, counts, item_type, item_choices)
        used_keys = {choice for choice in item_choices.values() if isinstance(choice, str)}
        for choice in item_choices.values():
            used_keys.update(choice if isinstance(choice, PreferredKeys) else ())
        for kind, choice in item_choices.items():
            keys = _resolve_keys(columns, kind, choice, counts)
            keys = [key for key in keys if choice is not None or key not in used_keys]
            used_keys.update(keys)
            if not keys:
                continue
            if kind == "node_attributes":
                matrices = {key: columns.to_matrix(key) for key in keys}
                values: Any = np.concatenate(list(matrices.values()), 1)
                widths = {key: matrix.shape[1] for key, matrix in matrices.items()}
            else:
                is_inferred = choice is None or choice is True
                alternatives = columns.list_candidates(kind) if is_inferred else keys
                values = columns.build_labels(keys, alternatives)
                widths = {key: columns.label_widths.get(key, 1) for key in keys}
            result.add_values(kind, ", ".join(keys), values, widths)
        if all(isinstance(choice, PreferredKeys | None) for choice in item_choices.values()):
            result.unused += [
                f"{item_type} {key}" for key in sorted(set(columns) - used_keys - {"weight"})
            ]
    is_default = isinstance(choices["node_attributes"], PreferredKeys | None)
    if is_default and any(map(_has_sparse_features, graphs)):
        feature_widths = {g.features.shape[1] if _has_sparse_features(g) else None for g in graphs}
        if len(feature_widths) == 1:
            result.node_attributes = torch.cat([graph.features.cpu() for graph in graphs])
            result.used.append("node attributes from sparse features")
        else:
            result.unused.append("sparse features (the graphs differ in them)")
    return result


def _has_sparse_features(graph: Any) -> bool:
    return isinstance(graph, Graph) and graph.features is not None and graph.features.is_sparse


def label_arcs(
    graph: Graph, input_edges: Edges, labels: Categories, symmetric_edges: Any
) -> Categories:
    """Maps the `labels` of `input_edges` to the arcs of `graph`.

    An arc with several labels gets them all, sorted and joined by "|".

    Args:
        symmetric_edges: a slice or mask of the input edges that also label their reverse arcs.
    """
    if graph.num_arcs == 0:
        return labels[:0]
    index_type = np.int32 if graph.num_arcs < 2**31 - 1 else np.int64
    arrays = graph.targets.numpy(), graph.offsets.numpy().astype(index_type)
    ordinals = np.arange(1, graph.num_arcs + 1, dtype=index_type)
    lookup = sp.csr_array((ordinals, *arrays), shape=(graph.num_nodes,) * 2)
    input_codes = labels.codes.cpu().numpy()
    # SciPy sets the writeable flag of its indices, which fails for a view of a tensor.
    sources, targets = input_edges.sources.copy(), input_edges.targets.copy()
    passes = [(lookup[sources, targets], input_codes)]
    if len(input_codes[symmetric_edges]):
        passes.append(
            (
                lookup[targets[symmetric_edges], sources[symmetric_edges]],
                input_codes[symmetric_edges],
            )
        )
    # Ordinal 0 collects the input edges that are not arcs of `graph`.
    codes, has_conflict = (np.zeros(graph.num_arcs + 1, kind) for kind in (np.int32, bool))
    for arc_ordinals, values in passes:
        codes[arc_ordinals] = values
    for arc_ordinals, values in passes:
        has_conflict[arc_ordinals[codes[arc_ordinals] != values]] = True
    has_conflict[0] = False
    texts = list(labels.texts)
    conflicts: dict[int, set[str]] = {}
    for arc_ordinals, values in passes if has_conflict.any() else ():
        mask = has_conflict[arc_ordinals]
        for ordinal, code in zip(arc_ordinals[mask].tolist(), values[mask].tolist(), strict=True):
            conflicts.setdefault(ordinal, set()).add(texts[code])
    codes_by_text = {text: code for code, text in enumerate(texts)}
    for ordinal, conflicting_texts in conflicts.items():
        codes[ordinal] = codes_by_text.setdefault(
            "|".join(sorted(conflicting_texts - {""})), len(codes_by_text)
        )
    columns = {
        key: label_arcs(graph, input_edges, c, symmetric_edges) for key, c in labels.columns.items()
    }
    return Categories(torch.from_numpy(codes[1:]), Names.from_values(codes_by_text), columns)
