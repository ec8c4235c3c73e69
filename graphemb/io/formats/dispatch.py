"""Selects the reader of a graph file, by its format, suffix or first lines."""

import io
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from graphemb.data.graph import Graph
from graphemb.io.convert.objects import convert_to_edges
from graphemb.io.edges import Edges
from graphemb.io.formats import arrays, networks
from graphemb.io.formats.dense import read_dense
from graphemb.io.formats.dimacs import is_problem_line, read_dimacs
from graphemb.io.formats.edge_list import read_adjacency_list, read_edge_list
from graphemb.io.formats.text.file import TextFile
from graphemb.io.schema.columns import ColumnChoice
from graphemb.io.spelling import format_option, wrap_parser_errors
from graphemb.storage.files import PathLike, get_format_suffix
from graphemb.storage.sources import open_input, resolve_single_file


def _read_parquet(file: IO[bytes], choice: ColumnChoice) -> Edges:
    import pyarrow.parquet as pq

    return convert_to_edges(pq.ParquetFile(file).read(), choice)


_LIBRARY_READERS: dict[str, Callable[[IO[bytes], ColumnChoice], Edges]] = {
    "mtx": arrays.read_matrix_market,
    "graphml": networks.read_graphml,
    "gexf": networks.read_gexf,
    "gml": networks.read_gml,
    "mat": arrays.read_matlab,
    "npz": arrays.read_npz,
    "parquet": _read_parquet,
}
_TEXT_FORMATS = ("edgelist", "adjlist", "triples", "sif", "dense", "xlsx", "pajek", "dimacs")
GRAPH_FORMATS = (*_TEXT_FORMATS, *_LIBRARY_READERS, "graph")

_COLUMN_OPTIONS, _TEXT_OPTIONS = {"source", "target", "weight"}, {"header", "delimiter", "comments"}
_OPTIONS_BY_FORMAT: dict[Any, Any] = {
    **dict.fromkeys((None, "edgelist", "triples", "xlsx"), _COLUMN_OPTIONS | _TEXT_OPTIONS),
    **dict.fromkeys(("adjlist", "sif", "dense"), _TEXT_OPTIONS),
    **dict.fromkeys(("graphml", "gexf", "gml"), frozenset({"weight"})),
    "parquet": _COLUMN_OPTIONS,
}


def resolve_graph_format(path: PathLike, format: str | None) -> str | None:
    """Returns `format`, or the format of the suffix; None if the content must determine it."""
    if format is not None:
        if format.lower() not in GRAPH_FORMATS:
            raise ValueError(f"format must be one of {', '.join(GRAPH_FORMATS)}, not {format!r}")
        return format.lower()
    suffix = get_format_suffix(path)[1:]
    if suffix in ("xls", "ods", "json"):
        raise ValueError(f"{path}: .{suffix} files are not read; export the edges as CSV")
    if suffix in GRAPH_FORMATS and suffix not in ("edgelist", "xlsx"):
        return suffix
    return "adjlist" if "adjlist" in Path(path).name.lower() else None


def _detect_declared_format(file: TextFile) -> str | None:
    """Returns the format that the first lines of `file` declare, if any."""
    if file.first_line.startswith("%%MatrixMarket"):
        return "mtx"
    if re.match(r"\s*\*(vertices\s+\d|network\b)", file.lines[0], re.IGNORECASE):
        return "pajek"
    uncommented = (line for line in file.head[: 2**16].split("\n") if line.strip()[:1] not in "c")
    is_dimacs = get_format_suffix(file.path) in (".gr", ".col", ".clq")
    fields = next(uncommented, "").split()
    return "dimacs" if is_problem_line(fields) and (is_dimacs or fields[1].isalpha()) else None


def validate_format_options(format: str | None, options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value is not None and name not in {"encoding", *_OPTIONS_BY_FORMAT.get(format, ())}:
            raise ValueError(f"{format_option(name)} does not apply to the format {format}")


def _read_text(
    path: PathLike,
    format: str | None,
    choice: ColumnChoice,
    header: bool | None = None,
    **options: Any,
) -> Edges:
    is_matrix, is_workbook = format == "dense", format == "xlsx"
    file = TextFile(
        path, **options, is_matrix=is_matrix, is_workbook=is_workbook, sheets={"edge", "link"}
    )
    if format in (None, "edgelist", "xlsx"):
        format = _detect_declared_format(file) or (None if is_workbook else format)
        validate_format_options(format, choice.given)
    if format in ("mtx", "pajek"):
        text = file.read_whole_text()
        with wrap_parser_errors(path, format):
            if format == "pajek":
                return networks.read_pajek(text, choice)
            return arrays.read_matrix_market(io.BytesIO(text.encode()), choice)
    if format == "dimacs":
        return read_dimacs(file, choice)
    if format == "dense":
        return read_dense(file, choice, header)
    if format == "sif" and options.get("delimiter") is None:
        file.set_dialect(
            "\t" if any("\t" in line.strip() for line in file.lines) else file.delimiter
        )
    if format in ("adjlist", "sif"):
        return read_adjacency_list(file, choice, header, has_relation=format == "sif")
    return read_edge_list(file, choice, header, format)


def read_edges(
    path: PathLike, format: str | None, choice: ColumnChoice, **text_options: Any
) -> Edges:
    """Parses a graph file. `text_options` are header, delimiter, comments and encoding."""
    with resolve_single_file(path) as member:
        format = resolve_graph_format(member, format)
        validate_format_options(format, choice.given | text_options)
        if format == "graph":
            graph = Graph.load(member)
            return replace(convert_to_edges(graph, choice), parsed=graph)
        if format not in _LIBRARY_READERS:
            return _read_text(member, format, choice, **text_options)
        with open_input(member, seekable=True) as file, wrap_parser_errors(member, format):
            return _LIBRARY_READERS[format](file, choice)
