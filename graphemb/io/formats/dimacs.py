"""The graphs of the DIMACS challenges: `p kind nodes edges`, then `a u v weight` or `e u v`."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from graphemb import checks
from graphemb.data.names import Names
from graphemb.io.edges import Edges, validate_weights
from graphemb.io.formats.text.file import TextFile
from graphemb.io.formats.text.rows import Rows, parse_numbers
from graphemb.io.schema import endpoints
from graphemb.io.schema.columns import ColumnChoice
from graphemb.io.schema.heuristics import is_count


def is_problem_line(fields: list[str]) -> bool:
    return len(fields) == 4 and fields[0] == "p" and all(map(is_count, fields[2:]))


def read_dimacs(file: TextFile, choice: ColumnChoice) -> Edges:
    file.set_dialect(delimiter=None, comment_prefixes="c#%")
    problem = file.sample[:1].to_lists(5)[0]
    if not is_problem_line(problem):
        raise ValueError(f"{file.sample.get_location(0)}: expected `p kind nodes edges`")
    node_count, expected_count = int(problem[2]), int(problem[3])
    checks.require_memory(
        40 * node_count, torch.device("cpu"), "the nodes", "correct the line that opens with p"
    )

    def parse_block(rows: Rows) -> tuple[np.ndarray, ...]:
        def starts_with(*letters: str) -> np.ndarray:
            mask = pc.is_in(rows.get_column(0, "letter"), pa.array(letters, pa.large_string()))
            return mask.to_numpy(zero_copy_only=False)

        rows = rows[~starts_with("n", "v", "d", "x")]  # these describe nodes
        is_arc, has_prefix = starts_with("a"), starts_with("a", "e")
        prefix_widths = np.where(has_prefix, 1, 0)
        rows = replace(rows, starts=rows.starts + prefix_widths, widths=rows.widths - prefix_widths)
        pairs = np.stack(
            [
                parse_numbers(rows.get_column(index, "node"), rows.get_location, "node")
                for index in (0, 1)
            ]
        )
        is_node = (pairs >= 1) & (pairs <= node_count) & (pairs % 1 == 0)
        rows.require_all(is_node.all(0), lambda _: f"nodes are numbered from 1 to {node_count}")
        weights, weighted_rows = np.ones(len(rows)), rows[rows.widths > 2]
        if choice.reads_weights:
            weights[rows.widths > 2] = parse_numbers(
                weighted_rows.get_column(2, "weight"), weighted_rows.get_location, "weight"
            )
            validate_weights(weights, rows.get_location, choice.negative)
        return *(pairs.astype(np.int64) - 1), weights, rows.widths > 2, is_arc

    blocks = file.map_blocks(parse_block, int(file.sample.line_numbers[0]))
    sources, targets, weights, has_weight, is_arc = map(np.concatenate, zip(*blocks, strict=True))
    # Some files count each undirected edge twice.
    if len(sources) < expected_count != 2 * len(sources):
        raise ValueError(f"{file.path} promises {expected_count} edges, and has {len(sources)}")
    names = Names.from_range(node_count, 1)
    edges = Edges(sources, targets, node_count, weights if has_weight.any() else None, names=names)
    if choice.types:
        endpoints.give_types(edges, choice.types)
    edges.add_reverse_arcs(~is_arc)
    return edges
