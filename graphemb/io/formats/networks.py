"""GraphML, GEXF, GML and Pajek files, parsed with NetworkX."""

import io
import re
from dataclasses import replace
from typing import IO, Any

import numpy as np
import torch

from graphemb import checks
from graphemb.data.names import Names
from graphemb.io.convert.networkx import add_type_prefixes, convert_networkx
from graphemb.io.edges import Edges
from graphemb.io.schema import endpoints, keywords
from graphemb.io.schema.columns import ColumnChoice


def _convert_parsed_graph(
    graph: Any, choice: ColumnChoice, names: list[Any] | None = None
) -> Edges:
    values = {key for *_, attributes in graph.edges(data=True) for key in attributes}
    attribute_names, weight = (
        sorted(values | set(graph.graph.get("edge_default", ()))),
        choice.weight,
    )
    for vocabulary in ({"weight"}, {"value"}):
        if (
            weight is None
            and (index := keywords.guess_column(attribute_names, vocabulary)) is not None
        ):
            weight = attribute_names[index]
    edges = convert_networkx(graph, weight, choice.types, names)
    # Names from a file are strings, even if the parser converted them to integers.
    parsed = endpoints.names_of(edges)
    edges.names = Names(parsed.array, parsed.types)
    return edges


def read_graphml(file: IO[bytes], choice: ColumnChoice) -> Edges:
    import networkx as nx

    graph = nx.read_graphml(io.BytesIO(file.read().lstrip()))
    return replace(_convert_parsed_graph(graph, choice), parsed=graph)


def read_gexf(file: IO[bytes], choice: ColumnChoice) -> Edges:
    import networkx as nx

    # NetworkX accepts only some GEXF namespaces, though all encode nodes and edges the same way.
    namespace = rb'xmlns=(["\'])https?://(www\.)?gexf\.net/[^"\'/]*/?\1'
    content = re.sub(namespace, b'xmlns="http://www.gexf.net/1.2draft"', file.read(), count=1)
    return _convert_parsed_graph(nx.read_gexf(io.BytesIO(content.lstrip())), choice)


def read_gml(file: IO[bytes], choice: ColumnChoice) -> Edges:
    import networkx as nx

    # Published files repeat edges without declaring it, which NetworkX would reject.
    text, is_undeclared = re.subn(
        r"\bgraph\s*\[(?![^\[]*\bmultigraph\b)",
        "graph [ multigraph 1",
        file.read().decode("utf-8-sig"),
        count=1,
    )
    graph = nx.parse_gml(text, label=None)
    labels = [attributes.pop("label", None) for _, attributes in graph.nodes(data=True)]
    are_names = None not in labels and len(set(map(str, labels))) == len(labels)
    edges = _convert_parsed_graph(graph, choice, labels if are_names else None)
    edges.is_multigraph &= not is_undeclared
    return replace(edges, parsed=graph)


def _parse_pajek_names(lines: list[str], count: int) -> list[str]:
    """Returns the vertex labels if they are distinct, and otherwise the vertex numbers."""
    import networkx as nx

    # NetworkX would take the apostrophe of O'Hara for an opening quote.
    lines = [re.sub(r"^(\d+\s+)([^\s\"']+'\S*)", r'\1"\2"', line) for line in lines]
    lines = [line for line in lines if len(line.split(None, 1)) > 1]
    parsed = nx.parse_pajek([f"*vertices {len(lines)}", *lines])
    labels = {int(id): label for label, id in parsed.nodes(data="id")}
    names = [labels.get(id, str(id)) for id in range(1, count + 1)]
    is_distinct = len(labels) == len(lines) and len(set(names)) == count
    return names if is_distinct else [str(id) for id in range(1, count + 1)]


def _parse_pajek_arcs(
    section: str, lines: list[str], first_column: int
) -> list[tuple[Any, Any, Any]]:
    import networkx as nx

    if section == "matrix":
        matrix = np.loadtxt(lines, ndmin=2)
        entries = zip(*matrix.nonzero(), strict=True)
        return [(u + 1, v + first_column, matrix[u, v]) for u, v in entries]
    if section.endswith("list"):
        return [(row[0], v, None) for row in map(str.split, lines) for v in row[1:]]
    arcs = list(nx.parse_pajek(["*vertices 0", "*arcs", *lines]).edges(data="weight"))
    if len(arcs) < len(lines):
        raise ValueError(f"a line under *{section} is not `source target [weight]`")
    return arcs


def read_pajek(text: str, choice: ColumnChoice) -> Edges:
    """Parses each section separately, since NetworkX merges all after *Arcs or *Edges."""
    sections: list[tuple[list[str], list[str]]] = []
    for line in filter(None, map(str.strip, text.split("\n"))):
        if line.startswith("*"):
            sections.append((line[1:].lower().split() or [""], []))
        elif sections and not line.startswith(("%", "#")):
            sections[-1][1].append(line)
    vertices = [index for index, (heading, _) in enumerate(sections) if heading[0] == "vertices"]
    if not vertices or sum(heading[0] == "network" for heading, _ in sections) > 1:
        raise ValueError("it should hold one network, which opens with *Vertices")
    heading, lines = sections[vertices[0]]
    count, first_mode_count = int(heading[1]), int(heading[2]) if heading[2:] else 0
    checks.require_memory(200 * count, torch.device("cpu"), "the nodes", "correct *Vertices")
    arcs, is_undirected = [], []
    for (section, *_), rows in sections:
        if section in ("arcs", "edges", "arcslist", "edgeslist", "matrix") and rows:
            values = _parse_pajek_arcs(section, rows, first_mode_count + 1)
            is_symmetric = section == "matrix" and (
                first_mode_count > 0 or set(values) == {(v, u, w) for u, v, w in values}
            )
            arcs += values
            is_undirected += [section.startswith("edges") or is_symmetric] * len(values)
    pairs = np.array([(int(u) - 1, int(v) - 1) for u, v, _ in arcs], np.int64).reshape(-1, 2)
    if pairs.size and not 0 <= pairs.min() <= pairs.max() < count:
        raise ValueError(
            f"its vertices are numbered from 1 to {count}, and an edge is outside that range"
        )
    weights = np.array([1 if w is None else w for *_, w in arcs], float)
    names = Names.from_values(_parse_pajek_names(lines, count))
    edges = Edges(pairs[:, 0], pairs[:, 1], count, None if (weights == 1).all() else weights)
    edges.names = names
    if first_mode_count and choice.types is not False:
        modes = [row >= first_mode_count for row in range(count)]
        edges.names = add_type_prefixes(names, modes, choice.types or ("left", "right"))
    elif choice.types:
        endpoints.give_types(edges, choice.types)
    edges.add_reverse_arcs(np.array(is_undirected, bool))
    return edges
