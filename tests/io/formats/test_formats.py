import json
import zipfile

import networkx as nx
import numpy as np
import openpyxl
import pytest
import scipy.io
import scipy.sparse as sp

import graphemb
from graphemb import read_graph, read_labels

GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="w" for="edge" attr.name="Weight" attr.type="double"><default>2.5</default></key>
<graph edgedefault="undirected"><node id="a"/><node id="b"/><node id="c"/>
<edge source="a" target="b"/><edge source="b" target="c"><data key="w">4</data></edge>
</graph></graphml>"""
GEXF = """<?xml version="1.0"?><gexf xmlns="http://gexf.net/1.3" version="1.3">
<graph defaultedgetype="directed"><nodes><node id="a"/><node id="b"/><node id="c"/></nodes>
<edges><edge id="0" source="a" target="b" weight="2"/></edges></graph></gexf>"""
PAJEK = '% a note\n*Vertices 3\n1 "Red Fox" 0.1 0.2\n2 "b"\n'


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("g.graphml", GRAPHML, "a-b=2.5 b-c=4"),
        ("g.gexf", GEXF, "a>b=2 c"),
        ("g.sif", "a pp b\nb pp c\n", "a-b b-c"),
        ("g.sif", "a b\tbinds to\tc\td\ne\n", "a b-c a b-d e"),
        ("g.net", PAJEK + "*Arcs\n*Edges\n1 2 2\n\n2 3\n", "Red Fox-b=2 b-3=1"),
        ("g.net", PAJEK + "*Edges\n1 2\n*Arcs\n2 3\n", "Red Fox>b b>3 b>Red Fox"),
        ("g.net", "*Network x\n*vertices 4\n*arcslist\n1 2 3\n", "1>2 1>3 4"),
        ("g.net", "*Vertices 2\n1 x\n2 x\n*Matrix\n0 0.5\n0.5 0\n", "1-2=0.5"),
        ("g.net", "*Vertices 3 1\n*Edges\n1 2\n1 3\n", "left:1-right:2 left:1-right:3"),
        ("g.net", "a b\n", "a-b"),
        ("g.gr", 'c a "road\np sp 3 2\nc more\na 1 2 7\na 2 1 5\n', "1>2=7 2>1=5 3"),
        ("g.gr", "p tw 3 2\n1 2\n2 3\n", "1-2 2-3"),
        ("g.col", "c x\np edge 3 4\nn 1 5\ne 1 2\ne 2 3\n", "1-2 2-3"),
        (
            "g.mtx",
            "%%MatrixMarket matrix coordinate real general\n1 2 1\n1 2 3\n",
            "column:1 row:1-column:2=3",
        ),
    ],
)
def test_graph_format_is_parsed(name, content, expected, ending, write_file, format_graph):
    path = write_file(("" if ending == "\n" else "\ufeff") + content.replace("\n", ending), name)
    assert format_graph(read_graph(path)) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.net", "*Vertices 2\n*Edges\n1 3\n", "from 1 to 2"),
        ("g.net", "*Vertices 2\n*Edges\n1\n", "source target"),
        ("g.gr", "p sp 2 3\na 1 2 1\n", "promises 3 edges, and has 1"),
        ("g.gr", "p sp 2 1\na 0 2 1\n", "line 2.*from 1 to 2"),
        ("g.gexf", "<gexf", "cannot be read as gexf"),
        ("g.xlsx", "a b\n", "damaged"),
        ("g.zip", "a b\n", "damaged"),
    ],
)
def test_malformed_file_raises(name, content, message, write_file):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read_graph(write_file(content, name))


@pytest.mark.parametrize(("name", "write"), [("g.net", nx.write_pajek), ("g.gexf", nx.write_gexf)])
def test_networkx_pajek_and_gexf_round_trip(name, write, tmp_path, format_graph):
    write(graph := nx.les_miserables_graph(), tmp_path / name)
    assert format_graph(read_graph(tmp_path / name)) == format_graph(graphemb.as_graph(graph))


def test_workbook_sheet_is_selected_by_name(tmp_path, format_graph):
    workbook = openpyxl.Workbook()
    workbook.active.title = "Nodes"
    for row in (["id", "class"], [1, "x"], ["Fox, Red", "y"]):
        workbook.active.append(row)
    sheet = workbook.create_sheet("Edges")
    for row in (
        ["My edges"],
        [],
        ["To", "From", "Weight"],
        [1.0, "Fox, Red", 2.5],
        [],
        ["07", "#a", 1],
    ):
        sheet.append(row)
    workbook.save(path := tmp_path / "g.xlsx")
    assert format_graph(read_graph(path, directed=True)) == "#a>07=1 Fox, Red>1=2.5"
    assert read_labels(path) == {"1": ["x"], "Fox, Red": ["y"]}


def test_single_file_zip_is_read(tmp_path, format_graph):
    def write_zip(**members):
        with zipfile.ZipFile(tmp_path / "g.zip", "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return tmp_path / "g.zip"

    path = write_zip(**{"x/g.sif": "a pp b\n", "x/README": "hello", "__MACOSX/x/._g.sif": "?"})
    assert format_graph(read_graph(path)) == "a-b"
    assert read_labels(write_zip(labels="a x\n")) == {"a": ["x"]}
    with pytest.raises(ValueError, match="g.zip/edges, line 2"):
        read_graph(write_zip(edges="a b 1\na b x\n"))
    with pytest.raises(ValueError, match="2 files.*read_graphs"):
        read_graph(write_zip(**{"X_A.txt": "1, 2\n", "X_graph_indicator.txt": "1\n1\n"}))


def test_rectangular_matrices_in_files(tmp_path, format_graph):
    matrix = sp.csr_array([[0, 2.0, 0], [1, 0, 0]])
    sp.save_npz(tmp_path / "g.npz", matrix)
    scipy.io.savemat(tmp_path / "g.mat", {"ratings": matrix})
    for name in ("g.npz", "g.mat"):
        assert (
            format_graph(read_graph(tmp_path / name, types=("u", "m"))) == "m:2 u:0-m:1=2 u:1-m:0=1"
        )


def test_benchmark_npz_provides_sparse_features_and_labels(tmp_path, format_graph):
    features = sp.csr_array(([3.0], ([1], [10**9])), (2, 10**9 + 1))
    arrays = {
        f"{name}_{part}": getattr(matrix, part)
        for name, matrix in {"adj": sp.csr_array([[0, 1], [0, 0]]), "attr": features}.items()
        for part in ("data", "indices", "indptr", "shape")
    }
    np.savez(path := tmp_path / "g.npz", **arrays, class_names=np.array([{}]), labels=[4, 5])
    graph = read_graph(path)
    assert format_graph(graph) == "0>1" and graph.features.indices().tolist() == [[1], [10**9]]
    assert read_labels(path) == {"0": ["4"], "1": ["5"]}
    np.savez(path, **arrays | {"adj_indices": [7]})
    with pytest.raises(ValueError, match="cannot be read as npz"):
        read_graph(path)


@pytest.mark.parametrize(
    ("rows", "expected", "is_sparse"),
    [
        ({"b": [3, 1], "x": [0, 2]}, [[0, 0, 0, 0], [0, 1, 0, 1]], True),
        ({"a": [1, 1], "b": []}, [[0, 1], [0, 0]], True),
        ({"a": [1.0], "b": []}, [[0, 1], [0, 0]], True),
        ({"a": {"1": 0.5}}, [[0, 0.5], [0, 0]], True),
        ({"a": ["oak"], "b": ["ivy", "oak"]}, [[0, 1], [1, 1]], True),
        ({"a": [0.5, 2], "b": [1, 0]}, [[0.5, 2], [1, 0]], False),
        ({"a": [0, 1, 1], "b": [1, 0, 0]}, [[0, 1, 1], [1, 0, 0]], False),
    ],
)
def test_features_as_json(rows, expected, is_sparse, write_file):
    features = read_graph(
        write_file("a b\n"), features=write_file(json.dumps(rows), "x.json")
    ).features
    assert features.is_sparse == is_sparse and features.to_dense().tolist() == expected


def test_features_without_names_need_numbered_nodes(write_file, tmp_path):
    sp.save_npz(path := tmp_path / "x.npz", sp.eye_array(2, 10**9, format="csr"))
    assert read_graph(write_file("1 0\n"), features=path).features.indices().tolist() == [
        [0, 1],
        [0, 1],
    ]
    with pytest.raises(ValueError, match="has no names"):
        read_graph(write_file("b a\n"), features=path)


def test_pajek_label_with_apostrophe(write_file):
    text = "*Vertices 2\n1 \"O'Neil Jr\"\n2 O'Hara 0.1 0.2\n*Edges\n1 2\n"
    assert graphemb.read_graph(write_file(text, "kin.net")).names == ["O'Neil Jr", "O'Hara"]
