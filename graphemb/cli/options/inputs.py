"""Flags and functions for reading graphs and labels."""

import logging
from typing import Any

from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import Flag, FlagGroup, OrderedAction, make_flag
from graphemb.data.graph import Graph
from graphemb.data.names import Names
from graphemb.io import (
    GRAPH_FORMATS,
    attach_features,
    infer_comments_option,
    read_graph,
    read_labels,
)

logger = logging.getLogger("graphemb")


def _parse_column(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _parse_delimiter(text: str) -> str:
    return "\t" if text in ("\\t", "tab") else text


def _make_input_flag(*arguments: Any, **argparse_options: Any) -> Flag:
    """Declare a flag that may be repeated, once for each --input."""
    flag = make_flag(*arguments, **argparse_options)
    if "const" in flag.argparse_options:
        flag.argparse_options["nargs"] = 0
    flag.argparse_options["action"] = OrderedAction
    return flag


_READER_FLAGS = [
    _make_input_flag(
        "--graph-format",
        str.lower,
        f"{', '.join(GRAPH_FORMATS)} (default: by the file name)",
        "format",
    ),
    _make_input_flag(
        "--types",
        str,
        "the node type of each endpoint, as in: user movie",
        nargs="+",
        metavar="TYPE",
    ),
    _make_input_flag("--no-types", False, "both endpoints have the same node type", "types"),
    _make_input_flag("--directed", True, "edges are directed"),
    _make_input_flag("--undirected", False, "ignore the file's edge directions", "directed"),
    _make_input_flag("--weighted", True, "require edge weights"),
    _make_input_flag("--unweighted", False, "ignore edge weights", "weighted"),
    _make_input_flag("--repeats", str.lower, "count: weight edges by their multiplicity (merge)"),
    _make_input_flag("--negative", str.lower, "drop: skip edges of negative weight (refuse)"),
    _make_input_flag("--source", _parse_column, "the source column, by name or index from 0"),
    _make_input_flag("--target", _parse_column, "the target column"),
    _make_input_flag("--weight", _parse_column, "the weight column or attribute"),
    _make_input_flag("--header", True, "the first row names the columns"),
    _make_input_flag("--no-header", False, "the first row is data", "header"),
    _make_input_flag("--delimiter", _parse_delimiter, "the field delimiter (default: detected)"),
    _make_input_flag("--comments", True, "every line that starts with # or %% is a comment"),
    _make_input_flag("--no-comments", False, "no line is a comment", "comments"),
    _make_input_flag("--encoding", str, "the encoding of text files (default: UTF-8)"),
]
GRAPH_FLAGS = FlagGroup(
    "reading the graph",
    [
        _make_input_flag(
            "--input",
            str,
            "the graph file, or - for standard input; repeat it, each with its flags, to join "
            "graphs; for embed-graphs, a collection or a host graph",
        ),
        *_READER_FLAGS,
        make_flag(
            "--feature-type",
            str,
            "the node type that --feature-file describes",
            requires="features",
        ),
    ],
)
LABEL_FLAGS = FlagGroup(
    "labels",
    [
        make_flag("--label-file", str, "lines of `name label [label ...]`"),
        make_flag(
            "--label-column",
            _parse_column,
            "the label column, by name or index from 0",
            requires="label_file",
        ),
        make_flag("--label-type", str, "the node type of the labeled nodes", requires="label_file"),
    ],
)


def read_input_graph(options: Options) -> Graph:
    """Read and join every --input, and attach --feature-file."""
    inputs = options.group_by_input({flag.dest for flag in _READER_FLAGS})
    graphs = [read_graph(path, **reader_options) for path, reader_options in inputs]
    graph = graphs[0]
    if len(graphs) > 1:
        graph = Graph.union(graphs)
        logger.info("joined: %s", graph.describe())
    return attach_features(
        graph, options.get("features"), options.get("feature_type"), options.get("encoding")
    )


def read_label_file(options: Options, names: Names) -> Any:
    """Read --label-file for the nodes `names`, or return None if it was not given."""
    if "label_file" not in options:
        return None
    return read_labels(
        options["label_file"],
        label=options.get("label_column"),
        type=options.get("label_type"),
        comments=infer_comments_option(names),
        encoding=options.get("encoding"),
    )
