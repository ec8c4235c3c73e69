"""The endpoint columns of an edge list: their names, and whether they are one node type or two."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphemb.data.names import STRING_ID_TYPE, Names
from graphemb.io.edges import Edges
from graphemb.io.naming import PackedNames, factorize_names, pack_names
from graphemb.io.schema import heuristics, keywords
from graphemb.io.spelling import format_option


def interleave(first: pa.Array, second: pa.Array) -> pa.Array:
    order = np.arange(2 * len(first)).reshape(2, -1).T.ravel()
    return pa.concat_arrays([first, second]).take(order)


def edges_of_ends(
    ends: Sequence[PackedNames], weights: np.ndarray | None, warnings: list[str]
) -> Edges:
    """`ends` holds each edge's source and then its target."""
    names, rows = factorize_names(ends)
    sources, targets = (np.concatenate([block[side::2] for block in rows]) for side in (0, 1))
    return Edges(sources, targets, len(names), weights, names=names, warnings=warnings)


def names_of(edges: Edges) -> Names:
    return (
        Names.from_range(edges.num_nodes) if edges.names is None else Names.from_values(edges.names)
    )


def sides(edges: Edges) -> tuple[np.ndarray, np.ndarray]:
    """Whether each node is a source, and whether it is a target. One without edges is a source."""
    is_source, is_target = np.zeros((2, edges.num_nodes), bool)
    is_source[edges.sources] = is_target[edges.targets] = True
    return is_source | ~is_target, is_target


def restore_integers(edges: Edges) -> None:
    """Renames the nodes of each end whose names are integers that were written as floats."""
    names = names_of(edges).array
    firsts = names.take(np.concatenate([edges.sources[:1], edges.targets[:1]])).to_pylist()
    if not any(map(heuristics.is_number, firsts)) or pc.all(pc.ascii_is_decimal(names)).as_py():
        return
    masks = sides(edges)
    before = [names.filter(mask) for mask in masks]
    found = [heuristics.whole_numbers(column) for column in before]
    after = [old if new is None else new for old, new in zip(before, found, strict=True)]
    # A name in both columns must stay one node.
    shared = [new.filter((masks[0] & masks[1])[m]) for new, m in zip(after, masks, strict=True)]
    if after == before or not shared[0].equals(shared[1]):
        return
    renamed, rows = factorize_names([pack_names(column) for column in after])
    edges.sources = rows[0][masks[0].cumsum()[edges.sources] - 1]
    edges.targets = rows[1][masks[1].cumsum()[edges.targets] - 1]
    edges.names, edges.num_nodes = renamed, len(renamed)


def give_types(edges: Edges, types: tuple[str, str], id_types: Sequence[str] = ()) -> None:
    """Gives each end its own names. `id_types` says what each end's ids came in."""
    names = names_of(edges)
    if types[0] == types[1]:
        edges.names = Names.from_types({types[0]: names})
        return
    masks = sides(edges)
    parts = [
        Names(names.array.filter(mask), (), [id_type])
        for mask, id_type in zip(masks, id_types or names.id_types[:1] * 2, strict=True)
    ]
    edges.sources = (masks[0].cumsum(dtype=np.int32) - 1)[edges.sources]
    edges.targets = (masks[1].cumsum(dtype=np.int32) + (len(parts[0]) - 1))[edges.targets]
    edges.names = Names.from_types(dict(zip(types, parts, strict=True)))
    edges.num_nodes = len(edges.names)


def _in_order_of(titles: tuple[str, str], types: tuple[str, str]) -> tuple[str, str]:
    """Under `movie_id,user_id` the types user and movie go to the columns that name them."""
    names = [[bool(keywords.words(t) & keywords.words(title)) for title in titles] for t in types]
    return (types[1], types[0]) if names == [[False, True], [True, False]] else types


def settle_types(
    edges: Edges,
    types: tuple[str, str] | bool | None,
    titles: tuple[str, str] | None = None,
    id_types: Sequence[str] = (STRING_ID_TYPE, STRING_ID_TYPE),
) -> None:
    """Applies the option `types`, or without it makes sure that two kinds are not merged."""
    if isinstance(types, tuple):
        give_types(edges, _in_order_of(titles, types) if titles else types, id_types)
    elif types is None and titles is None:
        _remark_on_numbering(edges)
    elif types is None and titles and (kinds := keywords.two_kinds(*titles)):
        shared = names_of(edges).array.filter(np.logical_and(*sides(edges)))
        # Numbers coincide by chance, but TP53 under both `regulator` and `gene` is one node.
        if not set(kinds) <= keywords.THING_WORDS:
            shared = shared.filter(pc.match_substring_regex(shared, r"^\PL*$"))
        if len(shared):
            raise ValueError(
                f"the columns {titles[0]} and {titles[1]} share ids such as {shared[0].as_py()!r}; "
                f"if they are two kinds of node, use {format_option('types', kinds)}, "
                f"and if they are one, {format_option('types', False)}"
            )


def _remark_on_numbering(edges: Edges) -> None:
    """Two kinds that are numbered apart each run without a gap, to their own counts."""
    if edges.num_nodes < heuristics.MANY_ROWS:
        return
    counts = [int(ends.max()) + 1 for ends in (edges.sources, edges.targets)]
    names = names_of(edges)
    is_numbered = names[0] in ("0", "1") and names[-1] == str(len(names) - 1 + int(names[0]))
    if is_numbered and min(counts) > 1 and max(counts) > 1.1 * min(counts):
        ends = edges.sources, edges.targets
        if all(np.bincount(rows).all() for rows in ends):
            edges.warnings.append(
                f"each column is numbered from {names[0]} by itself: if they are two kinds of "
                f"node, they were merged, and {format_option('types')} keeps them apart"
            )
