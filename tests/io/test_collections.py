import logging
import pickle
import shutil
import zipfile

import networkx as nx
import numpy as np
import pytest
import torch

import graphemb
from graphemb import GraphCollection, as_graphs, read_graphs
from graphemb.io import is_collection
from tests.support import get_data_path

# Graph 2 and graph 4 are empty, and the nodes of graphs 1 and 3 are interleaved.
TU = {
    "A": "1, 3\n3, 1\n3, 4\n4, 3\n2, 5\n5, 2\n",
    "graph_indicator": "1\n3\n1\n1\n3\n",
    "graph_labels": "1\n-1\n1\n-1\n",
    "node_labels": "C\nNA\nO\n C\r\n07\n",
    "edge_labels": "double\ndouble\nsingle\nsingle\nionic\nionic\n",
    "node_attributes": "0.5, 1\n1.5, 2\n2.5, 3\n3.5, 4\n4.5, 5\n",
}


def write_tu(directory, **changes):
    directory.mkdir()
    for part, text in (TU | changes).items():
        if text is not None:
            (directory / f"DS_{part}.txt").write_text(text)
    return directory


def get_arc_labels(graph):
    arcs = map(tuple, graph.to_edge_index().T.tolist())
    return dict(zip(arcs, graph.edge_labels.tolist(), strict=True))


def make_molecule(atoms="COC", key="element", **edge):
    graph = nx.path_graph(len(atoms))
    nx.set_node_attributes(graph, dict(enumerate(atoms)), key)
    for name, value in edge.items():
        nx.set_edge_attributes(graph, value, name)
    return graph


@pytest.mark.parametrize("form", ["directory", "zip", "zip in a directory"])
def test_tu_format_preserves_labels_and_attributes(form, tmp_path, caplog):
    path = write_tu(tmp_path / "DS", edge_attributes="1\n" * 6)
    if form != "directory":
        shutil.make_archive(str(tmp_path / "packed" / "DS"), "zip", tmp_path, "DS")
        path = tmp_path / ("packed/DS.zip" if form == "zip" else "packed")
    graphs = read_graphs(path)
    assert is_collection(path) and graphs.names == ["1", "2", "3", "4"]
    assert graphs.sizes.tolist() == [3, 0, 2, 0] and graphs.labels == [1, -1, 1, -1]
    assert graphs.node_labels.tolist() == ["C", "O", "C", "NA", "07"]
    assert graphs.node_attributes[:, 1].tolist() == [1, 3, 4, 2, 5]
    expected = {(0, 1): "double", (1, 0): "double", (1, 2): "single", (2, 1): "single"}
    assert get_arc_labels(graphs[0]) == expected and graphs[1].num_nodes == 0
    assert "node labels from DS_node_labels.txt" in caplog.text
    assert "not used: DS_edge_attributes.txt" in caplog.text
    assert read_graphs(path, node_labels=False, node_attributes=False).list_annotations() == [
        "edge labels"
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": "1, 3\n3, x\n"}, "DS_A.txt.*Row #2"),
        ({"A": "1, 3\n3\n"}, "DS_A.txt.*Row #2"),
        ({"A": "1, 6\n"}, "numbered from 1 to 5"),
        ({"A": "1, 2\n"}, r"\[1, 2\] joins two graphs"),
        ({"node_labels": "C\n"}, "1 lines for 5 nodes.*node_labels=False"),
        ({"edge_labels": "a\n"}, "1 lines for 6 edges"),
        ({"graph_labels": "1\n"}, "1 lines, but there is a graph 3"),
        ({"graph_indicator": None}, "DS_graph_indicator.txt"),
    ],
)
def test_malformed_tu_file_error_names_file_and_cause(changes, message, tmp_path, set_thread_count):
    set_thread_count(2)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read_graphs(write_tu(tmp_path / "DS", **changes))


def test_tu_files_without_edges_or_with_gaps(tmp_path, caplog):
    attributes = "nan\n" * 5
    path = write_tu(
        tmp_path / "a", A="", edge_labels="", graph_labels=None, node_attributes=attributes
    )
    graphs = read_graphs(path)
    assert graphs.sizes.tolist() == [3, 0, 2] and graphs.union.num_arcs == 0
    assert graphs.node_attributes is None and "no finite value" in caplog.text
    subset = read_graphs(write_tu(tmp_path / "b", graph_labels="toxic\nsafe\n"))
    assert dict(zip(subset.names, subset.labels, strict=True)) == {"1": "toxic", "3": "safe"}


def test_zip_of_graph_files_is_read_and_truncated_zip_raises(tmp_path):
    with zipfile.ZipFile(tmp_path / "graphs.zip", "w") as archive:
        archive.writestr("graphs/pair.txt", "a b\n")
        archive.writestr("graphs/path.txt", "a b\nb c\n")
    assert read_graphs(tmp_path / "graphs.zip").sizes.tolist() == [2, 3]
    assert not is_collection(tmp_path / "graphs.zip")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "graphs.zip").read_bytes()[:60])
    with pytest.raises(ValueError, match="cut.zip is damaged"):
        read_graphs(tmp_path / "cut.zip")


def test_nci1_has_published_counts():
    graphs = read_graphs(get_data_path("NCI1/NCI1.zip"))
    assert (len(graphs), graphs.union.num_nodes, len(graphs.node_labels.texts)) == (
        4110,
        122747,
        37,
    )


def test_networkx_attributes_are_split_into_categorical_and_continuous(caplog):
    graph = make_molecule(bond="single", length=1.5, weight=2)
    for node in graph:
        graph.nodes[node].update(
            charge=node % 2, name=f"atom {node}", pos=(node / 2, 1.0), mass=0.5
        )
    with caplog.at_level(logging.INFO, "graphemb"):
        graphs = as_graphs([graph, nx.Graph()])
    assert graphs.node_labels.tolist() == ["0, C", "1, O", "0, C"]
    assert graphs.edge_labels.tolist() == ["single"] * 4
    assert graphs.node_attributes.tolist() == [[0.5, node / 2, 1] for node in graph]
    assert "node labels from charge, element" in caplog.text
    assert "not used: node name, edge length" in caplog.text
    selected = as_graphs(
        [graph], node_labels="element", edge_labels="length", node_attributes="charge"
    )
    assert selected.node_labels.tolist() == list("COC") and set(selected.edge_labels.tolist()) == {
        "1.5"
    }
    assert selected.node_attributes.tolist() == [[0], [1], [0]]
    with pytest.raises(ValueError, match="no attribute 'atom'; the graphs have charge"):
        as_graphs([graph], node_labels="atom")


def test_label_hash_depends_only_on_text():
    first = as_graphs([make_molecule([6, "O", 7.0], "label")]).node_labels.compute_hashes()
    second = as_graphs(
        [make_molecule(["O", np.int64(7), "6", None], "label")]
    ).node_labels.compute_hashes()
    assert (
        torch.equal(first, second[[2, 0, 1]]) and second[3] == 0 and len(set(first.tolist())) == 3
    )


def test_node_and_edge_labels_from_lists():
    pairs = [np.array([[0], [1]]), np.array([[0, 2], [1, 1]])]
    graphs = as_graphs(pairs, node_labels=["ab", "cde"], edge_labels=[["x"], ["y", "z"]])
    assert graphs.node_labels.tolist() == list("abcde")
    assert get_arc_labels(graphs[1]) == {(0, 1): "y", (1, 0): "y", (1, 2): "z", (2, 1): "z"}
    with pytest.raises(ValueError, match="a value for each node"):
        as_graphs(pairs, node_labels=["abc", "de"])


def test_edge_labels_are_mapped_to_arcs():
    parallel = nx.MultiGraph(
        [(0, 1, {"label": "b"}), (1, 0, {"label": "a"}), (1, 1, {"label": "c"})]
    )
    directed_graph = nx.DiGraph([(0, 1, {"label": "out"}), (1, 0, {"label": "in"})])
    graphs = as_graphs([parallel, directed_graph, make_molecule("CC")])
    assert get_arc_labels(graphs[0]) == {(0, 1): "a|b", (1, 0): "a|b", (1, 1): "c"}
    assert graphs[0].weights.tolist() == [2, 2, 1]
    assert get_arc_labels(graphs[1]) == {(0, 1): "out", (1, 0): "in"}
    assert set(get_arc_labels(graphs[2]).values()) == {""}
    assert set(get_arc_labels(as_graphs(graphs, directed=False)[1]).values()) == {"in|out"}


def test_pyg_labels_and_attributes():
    data = pytest.importorskip("torch_geometric.data")
    index = torch.tensor([[0, 1], [1, 0]])
    one_hot = data.Data(torch.tensor([[0.5, 0, 1], [2.0, 1, 0]]), index, torch.eye(2)[[1, 1]])
    empty = data.Data(torch.empty(0, 3), index[:, :0], torch.empty(0, 2))
    graphs = as_graphs(data.Batch.from_data_list([one_hot, empty, one_hot]))
    assert graphs.sizes.tolist() == [2, 0, 2] and graphs.node_labels.tolist() == ["2", "1"] * 2
    assert graphs.node_attributes.tolist() == [[0.5], [2]] * 2
    assert graphs.edge_labels.tolist() == ["1"] * 4
    integer_features = data.Data(torch.tensor([[6, 0], [8, 1]]), index, z=torch.tensor([1, 9]))
    assert as_graphs([integer_features]).node_labels.tolist() == ["6, 0", "8, 1"]
    assert as_graphs([integer_features], node_labels="z").node_labels.tolist() == ["1", "9"]


def test_labels_are_preserved_by_indexing_conversion_and_serialization(device, tmp_path):
    graphs = read_graphs(write_tu(tmp_path / "DS")).to(device)
    for other in (
        as_graphs(list(graphs)),
        as_graphs([graph.to_networkx() for graph in graphs]),
        graphs[[3, 2, 1, 0]][::-1],
        as_graphs([graph for _, block in graphs.iter_blocks(2) for graph in block]),
        as_graphs(graphs, names="abcd"),
        pickle.loads(pickle.dumps(graphs)),
        GraphCollection.from_tensors(graphs.to("cpu").to_tensors(), None),
    ):
        assert other.sizes.tolist() == graphs.sizes.tolist()
        assert other.node_labels.tolist() == graphs.node_labels.tolist()
        assert other.edge_labels.tolist() == graphs.edge_labels.tolist()
        assert other.node_attributes.tolist() == graphs.node_attributes.tolist()
    assert graphemb.as_graphs([nx.Graph()] * 2).sizes.tolist() == [0, 0]


@pytest.mark.parametrize("format", ["graphml", "gml"])
def test_directory_of_graph_files_preserves_labels(format, tmp_path):
    for atoms in "HOH", "OCO":
        molecule = nx.path_graph(3)
        nx.set_node_attributes(molecule, dict(enumerate(atoms)), "element")
        nx.set_edge_attributes(molecule, {(0, 1): 1, (1, 2): 2}, "bond")
        getattr(nx, f"write_{format}")(molecule, tmp_path / f"{atoms}.{format}")
    graphs = read_graphs(tmp_path)
    assert graphs.node_labels.tolist() == [*"HOHOCO"]
    assert graphs.edge_labels.tolist() == [*"11221122"]


def test_dict_keys_become_graph_names():
    graphs = as_graphs({"pair": nx.path_graph(2), "ring": nx.cycle_graph(3)})
    assert graphs.names == ["pair", "ring"] and graphs.sizes.tolist() == [2, 3]


def test_directory_of_saved_graphs_preserves_features(tmp_path):
    for index in range(2):
        graphemb.as_graph([("a", "b")], features=[[index], [7]]).save(tmp_path / f"{index}.graph")
    assert read_graphs(tmp_path).node_attributes[:, 0].tolist() == [0, 7, 1, 7]


def test_empty_slice_raises():
    with pytest.raises(ValueError, match="there are no graphs"):
        as_graphs([nx.path_graph(2)])[1:]


def test_sparse_features_are_kept_if_every_graph_has_them(caplog):
    graphs = [
        graphemb.as_graph([("a", "b")], features=(scale * torch.eye(2)).to_sparse())
        for scale in (1, 3)
    ]
    collection = as_graphs(graphs)
    assert collection.union.features.is_sparse
    assert collection.node_attributes.tolist() == [[1, 0], [0, 1], [3, 0], [0, 3]]
    assert as_graphs([*graphs, nx.path_graph(2)]).node_attributes is None
    assert "not used: sparse features" in caplog.text
