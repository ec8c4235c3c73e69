import gzip
import logging

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb.storage import sources
from tests.support import get_named_edges

ROWS = {
    "numbers": [
        ("1", "2", "2"),
        ("2", "3", "0.5"),
        ("3", "1", "1"),
        ("3", "40", "7"),
        ("40", "2", "3"),
    ],
    "words": [
        ("oak", "ivy", "2"),
        ("ivy", "élm", "0.5"),
        ("élm", "oak", "1"),
        ("élm", "a#b", "7"),
        ("a#b", "ivy", "3"),
    ],
}
DIALECTS = {
    "plain": lambda body, d: body,
    "byte-order mark": lambda body, d: "\ufeff" + body,
    "CRLF": lambda body, d: body.replace("\n", "\r\n"),
    "CR": lambda body, d: body.replace("\n", "\r"),
    "no last newline": lambda body, d: body[:-1],
    "blank lines": lambda body, d: "\n \n" + body.replace("\n", "\n\n"),
    "trailing spaces": lambda body, d: body.replace("\n", "  \n"),
    "padding": lambda body, d: body.replace(d, d + " "),
    "empty cells": lambda body, d: body.replace("\n", f"{d}{d}\n") + f"{d}{d}\n",
    "comments": lambda body, d: "# from, to\n% x y z\n" + body + "  # end\n",
    "quotes": lambda body, d: '"' + body[:-1].replace(d, f'"{d}"').replace("\n", '"\n"') + '"\n',
    "header": lambda body, d: f"Source{d}Target{d}Weight\n" + body,
    "title": lambda body, d: "Export of my friendship graph\n\n" + body,
    "title and header": lambda body, d: f"My graph{d}{d}\n{d}{d}\nfrom_node{d}to_node{d}w\n" + body,
    "Excel's hint": lambda body, d: f"sep={d}\n" + body,
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("delimiter", " \t,;")
@pytest.mark.parametrize("names", ROWS)
@pytest.mark.parametrize("width", [2, 3])
def test_text_dialects_give_the_same_graph(dialect, delimiter, names, width, read_named_edges):
    body = "".join(delimiter.join(row[:width]) + "\n" for row in ROWS[names])
    content = DIALECTS[dialect](body, delimiter)
    if width == 2:
        content = content.replace(f"{delimiter}Weight", "").replace(f"{delimiter}w\n", "\n")
    assert read_named_edges(content) == {
        row[:2]: float(row[2]) if width == 3 else 1 for row in ROWS[names]
    }


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("oak 7\n07 7\n", {}, {("oak", "7"): 1, ("07", "7"): 1}),
        ("7 07\n1e3 1000\nNA null\n", {}, {("7", "07"): 1, ("1e3", "1000"): 1, ("NA", "null"): 1}),
        ("1 99999999999999999999\n", {}, {("1", "99999999999999999999"): 1}),
        (
            "5 900000000000\n900000000000 3\n",
            {},
            {("5", "900000000000"): 1, ("900000000000", "3"): 1},
        ),
        ("a b 2\n", {"weighted": False}, {("a", "b"): 1}),
        ("a b 2\na b 3\nb c 0\n", {}, {("a", "b"): 5}),
        ("a b {}\nb c {'x': 1, 'weight': 2.5, 'y': 3}\n", {}, {("a", "b"): 1, ("b", "c"): 2.5}),
        ("a,b,{'weight': np.float64(2.0)}\n", {}, {("a", "b"): 2}),
        ('"Fox, Red",Grey Owl\n', {}, {("Fox, Red", "Grey Owl"): 1}),
        (
            "New York\tSan José\nLa Paz\tNew York\n",
            {},
            {("New York", "San José"): 1, ("La Paz", "New York"): 1},
        ),
        ('"#1","say ""hi"""\n', {}, {("#1", 'say "hi"'): 1}),
        ("1 2\n2\t3\n3 \t 4\n", {}, {("1", "2"): 1, ("2", "3"): 1, ("3", "4"): 1}),
        ("a;b;1,5\nb;c;2\n", {}, {("a", "b"): 1.5, ("b", "c"): 2}),
        ("a b 1,5\nb c 2,25\n", {}, {("a", "b"): 1.5, ("b", "c"): 2.25}),
        ("Weight,Target,Source\n3,b,a\n", {}, {("a", "b"): 3}),
        ("Source,Target,Type,Id,Label,Weight\na,b,Undirected,0,,4\n", {}, {("a", "b"): 4}),
        (",source,target\n0,a,b\n1,b,c\n", {}, {("a", "b"): 1, ("b", "c"): 1}),
        ("source,target,year\na,b,1999\n", {}, {("a", "b"): 1}),
        ("source,target\na,b\nsource,target\nb,c\n", {}, {("a", "b"): 1, ("b", "c"): 1}),
        ("x,km,y\na,5,b\n", {"source": "y", "target": "x", "weight": "km"}, {("b", "a"): 5}),
        ("9 a b\n", {"source": 1, "target": 2, "weight": 0}, {("a", "b"): 9}),
        ("who,whom,times\na,b,2\n", {"weighted": True}, {("a", "b"): 2}),
        ("node1 node2\nnode3 node4\n", {}, {("node1", "node2"): 1, ("node3", "node4"): 1}),
        ("source target\ntarget sink\n", {}, {("source", "target"): 1, ("target", "sink"): 1}),
        ("x y\n1 2\n", {"header": True}, {("1", "2"): 1}),
        ("x y\n1 2\n", {"header": False}, {("x", "y"): 1, ("1", "2"): 1}),
        ("% sym\n1 2 3 1100000000\n", {}, {("1", "2"): 3}),
        ("é ü\n".encode("utf-16"), {"encoding": "utf-16"}, {("é", "ü"): 1}),
        ("a b c\nd\nb a\n", {"format": "adjlist"}, {("a", "b"): 1, ("a", "c"): 1, ("b", "a"): 1}),
    ],
)
def test_text_edge_cases(content, options, expected, read_named_edges):
    assert read_named_edges(content, **options) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("# nothing\n\n", "empty"),
        ("source,target\n", "no data"),
        ("a b 1\nb c -2\n", "line 2: the weight -2 "),
        ("a b 1\n\n# note\nb c nan\n", "line 4: the weight nan"),
        ("a b inf\n", "line 1: the weight inf"),
        ("a b 1e60\n", "line 1: the weight 1e.60"),
        ("a,b,1\nb,c,1\nc,d,\n", "line 3"),
        ("1 2 3 4\n2 3\n", "line 1.*--graph-format adjlist"),
        ("1 2\n2 3 4\n3 4\n", "line 2.*--graph-format adjlist"),
        ("a b c\nb c a\n", "line 1.*--graph-format adjlist"),
        ("a b\nc\n", "line 2.*--graph-format adjlist"),
        ("a,b\n,c\n", "line 2: the source is missing"),
        ('a,b\n"c,d\ne,f\n', "line 2: a quotation mark"),
        ("a;b;1,234\n", "line 1.*decimals or thousands"),
        ("x y\n1 2\n", "line 1.*header="),
        ("chef,dish\n" + "".join(f"n{i},n{i + 1}\n" for i in range(30)), "line 1.*header="),
        ("é ü\n".encode("cp1252"), "not UTF-8.*encoding="),
        ("a b\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_errors_include_path_line_and_hint(content, message, read_named_edges):
    with pytest.raises(ValueError, match=f"edges.txt.*{message}"):
        read_named_edges(content)


def test_read_graph_logs_one_summary_line(write_file, caplog):
    caplog.set_level(logging.INFO, "graphemb")
    graph = graphemb.read_graph(write_file("source,target,weight\na,b,1\na,b,2\nb,a,2.5\nc,d,0\n"))
    assert get_named_edges(graph) == {("a", "b"): 3, ("b", "a"): 3}
    (line,) = caplog.messages
    for part in (
        "4 nodes, 1 edges",
        "weighted",
        "header skipped",
        "2 duplicates",
        "2 nodes without",
    ):
        assert part in line


def test_suffix_selects_format_and_compression(write_file):
    assert graphemb.read_graph(write_file(gzip.compress(b"a b\nc\n"), "x.adjlist.gz")).names == [
        "a",
        "c",
        "b",
    ]
    with pytest.raises(ValueError, match="cut short"):
        graphemb.read_graph(write_file(gzip.compress(b"a b\n" * 99)[:-9], "x.txt.gz"))


NAME = st.one_of(st.integers(0, 30).map(str), st.sampled_from(["07", "oak", "x-1", "é", "1.0"]))


@given(st.lists(st.tuples(NAME, NAME), min_size=1, max_size=60))
def test_graph_is_independent_of_block_size(read_named_edges, monkeypatch, pairs):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", 16)
    if any("1.0" in pair for pair in pairs):  # a column of only 1.0 would be read as integers
        pairs = [*pairs, ("oak", "oak")]
    assert read_named_edges("".join(f"{u} {v}\n" for u, v in pairs), header=False) == dict.fromkeys(
        pairs, 1
    )


def test_error_in_later_block_reports_line_number(read_named_edges, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", 64)
    with pytest.raises(ValueError, match="line 201: the weight 'x'"):
        read_named_edges("1 2 1\n\n" * 100 + "1 2 x\n")


def test_networkx_output_round_trip(tmp_path):
    graph = nx.les_miserables_graph()
    expected = get_named_edges(graphemb.as_graph(graph))
    writers = {
        "a.txt": nx.write_edgelist,
        "b.txt": nx.write_weighted_edgelist,
        "c.gml": nx.write_gml,
        "d.graphml": nx.write_graphml,
    }
    for name, write in writers.items():
        write(graph, tmp_path / name)
        assert get_named_edges(graphemb.read_graph(tmp_path / name)) == expected


@pytest.mark.parametrize(
    "content",
    [
        "a x y\nb y\n",
        "\ufeffa,x,y\r\nb,y,\r\n",
        "node\tlabel\na\tx\na\ty\nb\ty\n",
        "My labels\nid;label1;label2\na;x;y\nb;y;\nc;;\n",
        "class,name\nx,a\ny,a\ny,b\n",
        "node,labels\na,x,y\nb,y\n",
    ],
)
def test_label_files(content, write_file):
    assert graphemb.read_labels(write_file(content)) == {"a": ["x", "y"], "b": ["y"]}


def test_ambiguous_label_column_requires_label_option(write_file):
    path = write_file("Id,Label,modularity_class,color\na,Ann,3,red\n")
    assert graphemb.read_labels(path, label="color") == {"a": ["red"]}
    with pytest.raises(ValueError, match="label="):
        graphemb.read_labels(write_file("id,age,color\na,3,red\n"))


def test_features_are_joined_by_name(write_file, caplog):
    features = write_file("id,f1,f2\nc,5,6\nstranger,9,9\na,1,2\n", "features.csv")
    graph = graphemb.read_graph(write_file("a b\nb c\n"), features=features)
    np.testing.assert_array_equal(graph.features, [[1, 2], [0, 0], [5, 6]])
    assert "1 for unknown nodes" in caplog.text and "1 of 3 nodes have none" in caplog.text
    for content, message in [
        ("x 1\n", "no name .* matches"),
        ("a 1\nb 1 2\n", "line 2"),
        ("a 1\na 2\n", "more than one"),
        ("a nan\n", "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            graphemb.read_graph(write_file("a b\n"), features=write_file(content, "features.txt"))


def test_matrix_market_with_nul_bytes_is_rejected(write_file):
    with pytest.raises(ValueError, match="NUL"):
        graphemb.read_graph(
            write_file("%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 1.0\0\n", "g.mtx")
        )
