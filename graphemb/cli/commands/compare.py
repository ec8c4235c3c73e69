"""`graphemb compare`: the score, time and memory of several methods on one graph."""

import json
from typing import Any

import pyarrow as pa

from graphemb import nn
from graphemb.cli.options import inputs, methods, outputs, queries, training
from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import FlagGroup, make_flag
from graphemb.evaluate.comparison import DEFAULT_METHODS, compare
from graphemb.evaluate.result import format_metric_name
from graphemb.storage.tables import write_table

_DECIMAL_COUNTS = {"seconds": 2, "memory_mb": 0}


def declare_flags() -> list[FlagGroup]:
    choices = f"auto, {', '.join(nn.NODE_METHODS)} ({' '.join(DEFAULT_METHODS)})"
    main_flags = [
        make_flag("--methods", str.lower, choices, nargs="+", action="extend", metavar="NAME"),
        methods.DIM_FLAG,
        queries.K_FLAG,
        make_flag("--feature-file", str, "lines of `name f1 f2 ...`, for tadw", "features"),
        make_flag("--output", str, "also write the table: CSV; or .tsv or .parquet"),
        make_flag("--plot", str, "plot score against time in a .png, .svg or .pdf file"),
        outputs.JSON_FLAG,
    ]
    return [
        FlagGroup("main options", main_flags),
        inputs.GRAPH_FLAGS,
        inputs.LABEL_FLAGS,
        training.RUNTIME_FLAGS,
    ]


def _format_value(column: str, value: Any) -> str:
    return "-" if value is None else f"{value:.{_DECIMAL_COUNTS.get(column, 4)}f}"


def _format_table(table: pa.Table) -> str:
    metadata, columns, records = table.schema.metadata, table.column_names[1:-1], table.to_pylist()
    rows = [["method", *(format_metric_name(name, metadata[b"k"].decode()) for name in columns)]]
    for record in records:
        rows.append([record["method"], *(_format_value(name, record[name]) for name in columns)])
    method_width, *widths = (max(map(len, fields)) for fields in zip(*rows, strict=True))
    lines = [
        "  ".join([row[0].ljust(method_width), *map(str.rjust, row[1:], widths)]) for row in rows
    ]
    lines += [f"{record['method']}: {record['error']}" for record in records if record["error"]]
    return "\n".join([*lines, f"protocol: {metadata[b'protocol'].decode()}"])


def run_command(options: Options) -> None:
    outputs.validate_table_output(options)
    names = ",".join(options.get("methods", DEFAULT_METHODS)).split(",")
    graph = inputs.read_input_graph(options)
    table = compare(
        graph,
        list(dict.fromkeys(filter(None, names))),
        inputs.read_label_file(options, graph.names),
        **options.select("dim", "k", "seed", "device"),
    )
    if not outputs.is_stdout_in_use(options):
        print(json.dumps(table.to_pylist()) if options.get("json") else _format_table(table))
    if output_path := options.get("output"):
        write_table(table, output_path)
    if plot_path := options.get("plot"):
        from graphemb.plot import plot_comparison

        plot_comparison(table, plot_path)
