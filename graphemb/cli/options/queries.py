"""Flags and functions for top-k queries, shared by `recommend`, `neighbors` and retrieval."""

import logging
from typing import Any

import pyarrow as pa

from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import make_flag
from graphemb.data.names import Names
from graphemb.storage.tables import write_table

logger = logging.getLogger("graphemb")

K_FLAG = make_flag("--k -k", int, "the number of results for each node (10)")
AMONG_FLAG = make_flag(
    "--among", str, "the candidates: a type, or names", nargs="+", metavar="NAME"
)
QUERY_FLAGS = [
    make_flag("--embedding", str, "a file of vectors"),
    make_flag("--output", str, "CSV; or .tsv or .parquet (default: print CSV)"),
    make_flag("--nodes", str, "the query nodes (all)", nargs="+", action="extend", metavar="NAME"),
    K_FLAG,
    AMONG_FLAG,
    make_flag("--approximate", True, "search with FAISS, for millions of query nodes"),
]


def parse_among(options: Options, names: Names) -> Any:
    """Return the `among` argument. A single value that is not in `names` is a node type."""
    values = options.get("among")
    return values[0] if values and len(values) == 1 and values[0] not in names else values


def get_search_arguments(options: Options, names: Names) -> dict[str, Any]:
    return options.select("nodes", "k", "approximate") | {"among": parse_among(options, names)}


def write_results(table: pa.Table, options: Options) -> None:
    write_table(table, options.get("output", "-"))
    if path := options.get("output"):
        logger.info("wrote %d rows to %s", len(table), path)
