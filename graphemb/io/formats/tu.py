"""The TUDataset text format: `NAME_A.txt` and its sibling files."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import torch

from graphemb import checks
from graphemb.data.categories import Categories
from graphemb.data.names import Names
from graphemb.io.convert.annotations import Annotations, PreferredKeys
from graphemb.io.edges import Edges

_EDGE_FILE_SUFFIX = "_A.txt"
_NO_DELIMITER = "\x1f"


def is_tu_edge_file(path: Path) -> bool:
    # macOS archives contain a "._" AppleDouble file for every file.
    return path.name.endswith(_EDGE_FILE_SUFFIX) and not path.name.startswith(".")


@dataclass
class TUFiles:
    """The files of one collection. A `part` is what follows `NAME_` in a file's name."""

    edge_path: Path

    def get_path(self, part: str) -> Path:
        return self.edge_path.with_name(
            f"{self.edge_path.name.removesuffix(_EDGE_FILE_SUFFIX)}_{part}.txt"
        )

    @property
    def parts(self) -> set[str]:
        stem, names = self.edge_path.name.removesuffix("A.txt"), self.edge_path.parent.glob("*.txt")
        return {file.stem.removeprefix(stem) for file in names if file.name.startswith(stem)}

    def _read_table(self, part: str, kind: pa.DataType, width: int | None) -> pa.Table:
        with self.get_path(part).open(encoding="latin-1") as file:
            first = next((line.strip() for line in file if line.strip()), "")
        delimiter = next((candidate for candidate in ",\t; " if candidate in first), ",")
        delimiter = _NO_DELIMITER if width == 1 else delimiter
        names = [str(index) for index in range(width or first.count(delimiter) + 1)]
        types = dict.fromkeys(names, kind)
        if not first:
            return pa.schema(types).empty_table()
        options = csv.ParseOptions(delimiter=delimiter, quote_char=False)
        convert_options = csv.ConvertOptions(column_types=types, null_values=[])

        def read_csv(use_threads: bool) -> pa.Table:
            read_options = csv.ReadOptions(column_names=names, use_threads=use_threads)
            # Arrow's own pool would keep the memory after it is freed.
            pool = pa.system_memory_pool()
            return csv.read_csv(self.get_path(part), read_options, options, convert_options, pool)

        try:
            with suppress(pa.ArrowInvalid):
                return read_csv(torch.get_num_threads() > 1)
            return read_csv(False)  # Arrow reports row numbers only without threads
        except pa.ArrowInvalid as error:
            raise ValueError(f"{self.get_path(part)}: {error}") from None

    def read_integers(self, part: str, width: int) -> list[np.ndarray]:
        return [_to_numpy(column) for column in self._read_table(part, pa.int32(), width).columns]

    def read_floats(self, part: str) -> np.ndarray:
        return np.stack(
            [_to_numpy(c) for c in self._read_table(part, pa.float32(), None).columns], 1
        )

    def read_labels(self, part: str) -> Categories:
        """Reads one label from each line of `part`."""
        column = self._read_table(part, pa.dictionary(pa.int32(), pa.string()), 1)[
            0
        ].combine_chunks()
        trimmed = Categories.from_values(pc.utf8_trim_whitespace(column.dictionary).to_pylist())
        return trimmed[torch.tensor(column.indices.to_numpy())]


def _to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    return np.concatenate(
        [chunk.to_numpy() for chunk in column.chunks or [column.combine_chunks()]]
    )


def _read_graph_labels(files: TUFiles) -> list[Any] | None:
    if "graph_labels" not in files.parts:
        return None
    labels = files.read_labels("graph_labels")
    values: list[Any] = list(labels.texts)
    with suppress(ValueError):
        values = [float(text) for text in values]
        values = [int(v) for v in values] if all(v.is_integer() for v in values) else values
    return [values[code] for code in labels.codes.tolist()]


def _list_graph_ids(files: TUFiles, graph_ids: np.ndarray, labels: list[Any] | None) -> np.ndarray:
    """Returns all graph ids. An id without nodes is an empty graph, unless `labels` omits it."""
    present_ids = graph_ids[np.flatnonzero(np.diff(graph_ids, prepend=np.int32(-1)))]
    if labels is not None and len(labels) == len(present_ids):
        return present_ids
    first, last = int(present_ids.min(initial=1)), int(present_ids.max(initial=0))
    if labels is not None and last >= first + len(labels):
        path = files.get_path("graph_labels")
        raise ValueError(f"{path} has {len(labels):,} lines, but there is a graph {last:,}")
    count = last + 1 - first if labels is None else len(labels)
    checks.require_memory(
        64 * count, torch.device("cpu"), f"{count:,} graphs", "number them without gaps"
    )
    return np.arange(first, first + count, dtype=np.int32)


def _read_annotations(
    files: TUFiles, edges: Edges, order: Any, choices: dict[str, Any]
) -> Annotations:
    annotations = Annotations()
    for kind, choice in choices.items():
        choice = None if isinstance(choice, PreferredKeys) else choice  # one file for each kind
        if choice is False or (choice is None and kind not in files.parts):
            continue
        if choice not in (None, True):
            raise ValueError(f"{kind} of the TU format can only be True or False, not {choice!r}")
        values: Any = (
            files.read_floats(kind) if kind == "node_attributes" else files.read_labels(kind)
        )
        is_edge = kind == "edge_labels"
        if len(values) != (count := len(edges.sources) if is_edge else edges.num_nodes):
            raise ValueError(
                f"{files.get_path(kind)} has {len(values):,} lines for {count:,} {kind[:4]}s; "
                f"correct it, or ignore it with {kind}=False"
            )
        if isinstance(values, Categories):
            width = 1 + max((text.count(",") for text in values.texts), default=0)
        else:
            width = values.shape[1]
        values = values if is_edge else values[order]
        annotations.add_values(kind, files.get_path(kind).name, values, {kind: width})
    known_parts = {"A", "graph_indicator", "graph_labels", *choices}
    annotations.unused += [files.get_path(part).name for part in sorted(files.parts - known_parts)]
    return annotations


def read_tu(files: TUFiles, **choices: Any) -> tuple[Edges, np.ndarray, Names, Any, Annotations]:
    """Returns the edges, the node offsets, names and labels of the graphs, and annotations."""
    (graph_ids,), endpoints = files.read_integers("graph_indicator", 1), files.read_integers("A", 2)
    if graph_ids.min(initial=0) < 0:
        raise ValueError(f"{files.get_path('graph_indicator')}: a graph's number is negative")
    for column in endpoints:
        column -= 1
        if len(column) and not 0 <= column.min() <= column.max() < len(graph_ids):
            raise ValueError(
                f"{files.get_path('A')}: nodes must be numbered from 1 to {len(graph_ids)}"
            )
    if (is_crossing := graph_ids[endpoints[0]] != graph_ids[endpoints[1]]).any():
        edge = [int(column[is_crossing.argmax()]) + 1 for column in endpoints]
        raise ValueError(f"{files.get_path('A')}: the edge {edge} joins two graphs")
    order: Any = slice(None)
    if (np.diff(graph_ids) < 0).any():
        order = graph_ids.argsort(kind="stable")
        rows = order.argsort().astype(np.int32)
        graph_ids, endpoints = graph_ids[order], [rows[column] for column in endpoints]
    labels = _read_graph_labels(files)
    unique_ids = _list_graph_ids(files, graph_ids, labels)
    offsets = np.append(np.searchsorted(graph_ids, unique_ids), len(graph_ids))
    edges = Edges(endpoints[0], endpoints[1], len(graph_ids))
    annotations = _read_annotations(files, edges, order, choices)
    return edges, offsets, Names(pa.array(unique_ids)), labels, annotations
