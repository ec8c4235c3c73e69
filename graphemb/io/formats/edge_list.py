"""Edge lists and adjacency lists in text. schema/heuristics.py lists the rules."""

import re

import numpy as np
import pyarrow.compute as pc

from graphemb.io.edges import Edges, validate_weights
from graphemb.io.formats.text.file import TextFile
from graphemb.io.formats.text.header import CELLS_JUDGED, Preamble, find_preamble, header_remedy
from graphemb.io.formats.text.rows import Rows, parse_numbers
from graphemb.io.naming import PackedNames, factorize_names, pack_names
from graphemb.io.schema import endpoints, heuristics
from graphemb.io.schema.columns import (
    ColumnChoice,
    Columns,
    are_undirected,
    validate_not_timestamps,
)
from graphemb.io.spelling import (
    format_adjlist_hint,
    format_boolean_options,
    format_fields_preview,
    format_option,
    prefix_errors,
)

_TRIPLE_COLUMNS = Columns(0, 2)


def _infer_headerless_columns(
    preamble: Preamble, choice: ColumnChoice, format: str | None
) -> Columns:
    body, width = preamble.body, preamble.width
    if choice.given:
        columns = choice.by_position(width)
        last_endpoint = max(columns.source, columns.target)
        if columns.weight is None and choice.reads_weights and width > last_endpoint + 1:
            preamble.warnings.append(
                f"column {last_endpoint + 1} not used "
                f"({format_option('weight', last_endpoint + 1)} weighs by it)"
            )
        return columns
    if format == "triples" and width >= 3:
        return _TRIPLE_COLUMNS
    if width in (3, 4) and heuristics.opens_with_index(body):
        preamble.warnings.append("the first column, an index, skipped")
        return choice.by_position(width, 1)
    if width == 3 and format is None and not choice.weighted:
        if (has_relation := heuristics.has_relation(body)) is None:
            raise ValueError(
                f"if the middle column names relations, use {format_option('format', 'triples')}, "
                f"and if the third holds weights, {format_option('format', 'edgelist')}"
            )
        if has_relation:
            return _TRIPLE_COLUMNS
    has_timestamps = width == 4 and heuristics.holds_times(heuristics.column(body, 3))
    has_timestamps &= all(len(row) == 4 for row in body)
    konect = heuristics.konect_kind(preamble.file.first_line)
    is_weighting_explicit = choice.weighted is not None or choice.repeats == "count"
    if width < 2 or not (width < 4 or has_timestamps or is_weighting_explicit or konect):
        raise ValueError(
            f"an edge is `source target [weight]`, not {width} fields; {format_adjlist_hint()}, "
            f"and for a matrix {format_option('format', 'dense')}; or choose columns with "
            f"{format_option('source')} and {format_option('target')}, "
            f"{format_boolean_options('weighted')}, or {format_option('delimiter')}"
        )
    if has_timestamps:
        preamble.warnings.append("the fourth column, of times, not used")
    if has_timestamps and choice.types is None and not konect:  # the usual layout of ratings
        preamble.warnings.append(
            f"if the ends are users and items, {format_option('types')} keeps them apart"
        )
    return choice.by_position(width)


def _read_columns(
    preamble: Preamble, columns: Columns, choice: ColumnChoice
) -> tuple[Edges, np.ndarray | None]:
    """Returns the edges, and a mask of the undirected ones if there is a direction column."""
    file, column_names, width = preamble.file, preamble.columns, preamble.width
    source, target, weight, direction, _ = columns
    could_be_counts = not column_names and all(map(heuristics.is_count, preamble.body[0]))

    def describe_mismatch(rows: Rows, index: int) -> str:
        message = f"{rows.widths[index]} fields where {width} are expected; {format_adjlist_hint()}"
        if could_be_counts and rows.line_numbers[index] in file.sample.line_numbers[:2]:
            option = format_option("header", True)
            message += f"; if the first row counts nodes and edges, use {option}"
        return message

    def parse_block(rows: Rows) -> tuple[PackedNames, np.ndarray | None, np.ndarray | None]:
        is_valid = rows.widths <= width if column_names else rows.widths == width
        rows.require_all(is_valid, lambda index: describe_mismatch(rows, index))
        # Concatenated files repeat their header.
        if column_names and not heuristics.is_number(column_names[source]):
            rows = rows.drop_matching_rows(column_names)
        if (
            width == 2 == len(rows.fields) / max(1, len(rows))
            and source == 0
            and not file.delimiter
        ):
            pairs = rows.fields
        else:
            pairs = endpoints.interleave(
                rows.get_column(source, "source"), rows.get_column(target, "target")
            )
        undirected = (
            None if direction is None else are_undirected(rows.get_optional_column(direction))
        )
        if weight is None:
            return pack_names(pairs), None, undirected
        try:
            weights = parse_numbers(rows.get_column(weight, "weight"), rows.get_location, "weight")
        except ValueError as error:
            hint = f"ignore the column with {format_option('weighted', False)}"
            raise ValueError(f"{error}; {hint}, or {format_adjlist_hint()}") from None
        validate_weights(weights, rows.get_location, choice.negative)
        return pack_names(pairs), weights, undirected

    def convert_integer_block(
        integer_columns: list[np.ndarray],
    ) -> tuple[PackedNames, np.ndarray | None, None]:
        fits_int32 = (
            max(integer_columns[index].max(initial=0) for index in (source, target)) < 2**31
        )
        pairs = np.stack(
            [integer_columns[source], integer_columns[target]],
            1,
            dtype=np.int32 if fits_int32 else None,
        )
        return (
            pairs.ravel(),
            None if weight is None else integer_columns[weight].astype(np.float64),
            None,
        )

    blocks = preamble.map(parse_block, convert_integer_block if direction is None else None)
    pairs, weights, undirected = zip(*blocks, strict=True)
    is_weighted = weight is not None and (file.has_dict_weights or not file.has_dicts)
    edges = endpoints.edges_of_ends(
        pairs, np.concatenate(weights) if is_weighted else None, preamble.warnings
    )
    return edges, None if direction is None else np.concatenate(undirected)


def _validate_first_row(edges: Edges, first_row: list[str]) -> None:
    names, pair = endpoints.names_of(edges).array, (edges.sources, edges.targets)
    if heuristics.counts_the_rest(first_row, names, pair):
        raise ValueError(
            f"[{format_fields_preview(first_row)}] could count the nodes and edges; "
            f"{header_remedy()}"
        )
    # An unrecognized header would parse as the graph's only isolated edge.
    could_be_header = len(edges.sources) >= heuristics.MANY_ROWS and not any(
        map(heuristics.is_number, first_row)
    )
    if could_be_header and not any(
        (rows[1:] == endpoint[0]).any() for rows in pair for endpoint in pair
    ):
        degrees = np.bincount(np.concatenate(pair))
        if np.flatnonzero(degrees[pair[0]] + degrees[pair[1]] == 2).tolist() == [0]:
            raise ValueError(
                f"[{format_fields_preview(first_row)}] appear nowhere else; {header_remedy()}"
            )


def _validate_third_column(edges: Edges, file: TextFile, first_row: list[str]) -> None:
    if edges.weights is None or file.has_dicts:
        return
    validate_not_timestamps(edges.weights)
    is_from_zero = file.delimiter == "," and first_row[0] == "0" and len(first_row) == 3
    if is_from_zero and heuristics.could_be_index(edges.sources, edges.targets, edges.weights):
        raise ValueError(
            "the first column counts the rows; if it is an index, use "
            f"{format_option('source', 1)} and {format_option('target', 2)}, and if the third "
            f"holds weights, {format_option('weighted', True)}"
        )


def read_edge_list(
    file: TextFile, choice: ColumnChoice, header: bool | None, format: str | None = None
) -> Edges:
    """Reads an edge list. `format` is "edgelist" or "triples" if explicit, and otherwise None."""
    konect = heuristics.konect_kind(file.first_line)
    is_format_inferred = not (format or konect or choice.given or choice.weighted)
    if is_format_inferred and heuristics.is_matrix(file.sample.to_lists(CELLS_JUDGED)):
        raise ValueError(
            f"{file.path} looks like an adjacency matrix; read it with "
            f"{format_option('format', 'dense')}, or as edges with "
            f"{format_option('format', 'edgelist')}"
        )
    requested_names = [column for column in choice.given.values() if isinstance(column, str)]
    preamble = find_preamble(file, header, requested_names)
    if (
        preamble.columns
        and preamble.body
        and not requested_names
        and heuristics.are_numbers(preamble.columns)
    ):
        preamble.columns, preamble.width = (
            None,
            len(preamble.body[0]),
        )  # a row of counts, not of names
    column_names = preamble.columns
    first_row = np.searchsorted(
        file.sample.line_numbers, preamble.last_line, "left" if column_names else "right"
    )
    location = file.sample.get_location(int(first_row))
    with prefix_errors(location):
        if column_names:
            columns = choice.among(column_names, preamble.body, preamble.warnings)
        else:
            columns = _infer_headerless_columns(preamble, choice, format)
    edges, undirected = _read_columns(preamble, columns, choice)
    preamble.check_comments(endpoints.names_of(edges).array)
    endpoints.restore_integers(edges)
    with prefix_errors(location):
        if header is None and not column_names and not konect:
            _validate_first_row(edges, preamble.body[0])
        if columns.is_weight_assumed and not konect:
            _validate_third_column(edges, file, preamble.body[0])
        if columns is _TRIPLE_COLUMNS:
            edges.warnings.append("the middle column, of relations, not used")
            if format is None and not np.logical_and(*endpoints.sides(edges)).any():
                raise ValueError(
                    "if the middle column names relations, use "
                    f"{format_option('format', 'triples')}; to ignore the third, "
                    f"{format_option('source', 0)} and {format_option('target', 1)}; "
                    f"{format_adjlist_hint()}"
                )
        types = ("left", "right") if konect == "bip" and choice.types is None else choice.types
        pair = (
            (column_names[columns.source], column_names[columns.target]) if column_names else None
        )
        pair = pair or (None if choice.given else heuristics.commented_kinds(file.first_line))
        endpoints.settle_types(edges, False if konect and not types else types, pair)
    edges.directed = konect == "asym"
    edges.has_directed_comment = re.match(r"#\s*directed graph", file.first_line, re.I) is not None
    if undirected is not None:
        edges.add_reverse_arcs(undirected)
    return edges


def read_adjacency_list(
    file: TextFile, choice: ColumnChoice, header: bool | None, has_relation: bool = False
) -> Edges:
    """Reads rows of `node neighbor ...`, or SIF rows of `node relation neighbor ...`."""
    preamble = find_preamble(file, header, ragged=True)

    def parse_block(rows: Rows) -> tuple[PackedNames, PackedNames, np.ndarray]:
        if has_relation:
            rows.require_all(rows.widths != 2, lambda _: "a row is `node [relation neighbor ...]`")
        neighbors, row_indices = rows.flatten_fields(2 if has_relation else 1)
        is_nonempty = pc.binary_length(neighbors).to_numpy() > 0
        return (
            pack_names(rows.get_column(0, "node")),
            pack_names(neighbors.filter(is_nonempty)),
            row_indices[is_nonempty],
        )

    source_names, neighbors, row_indices = zip(*preamble.map(parse_block), strict=True)
    names, rows = factorize_names(source_names + neighbors)
    preamble.check_comments(names.array)
    sources = np.concatenate(
        [block[index] for block, index in zip(rows, row_indices, strict=False)]
    )
    targets = np.concatenate(rows[len(source_names) :])
    edges = Edges(sources, targets, len(names), names=names, warnings=preamble.warnings)
    endpoints.restore_integers(edges)
    if choice.types:
        endpoints.give_types(edges, choice.types)
    return edges
