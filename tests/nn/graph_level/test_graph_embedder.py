import copy

import networkx as nx
import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import graphemb
from graphemb import as_graphs, embed_graphs
from graphemb.evaluate import graph_classification
from graphemb.nn import GraphEmbedder
from graphemb.nn.graph_level.landmark_kernel import CauchyKernel
from graphemb.nn.graph_level.shape_profile import ShapeProfile
from tests.labeled_graphs import make_labeled_graph, shuffle_nodes
from tests.support import NO_PROGRESS, get_data_path


def add_node_attributes(graph, seed=0, shift=0.0, width=2):
    for node, row in enumerate(np.random.default_rng(seed).normal(shift, 1, (len(graph), width))):
        graph.nodes[node]["x"] = row
    return graph


def add_edge_weights(graph):
    nx.set_edge_attributes(graph, {(u, v): 1 + u * v for u, v in graph.edges}, "weight")
    return graph


GRAPH_FACTORIES = {
    "unlabeled": lambda seed: make_labeled_graph(seed, atoms="", bonds=""),
    "labeled": make_labeled_graph,
    "directed": lambda seed: make_labeled_graph(seed, directed=True),
    "weighted": lambda seed: add_edge_weights(make_labeled_graph(seed)),
    "attributed": lambda seed: add_node_attributes(make_labeled_graph(seed), seed),
    "wide": lambda seed: add_node_attributes(make_labeled_graph(seed, atoms=""), seed, width=100),
}


def compute_cosines(first, second):
    return torch.cosine_similarity(first.tensor[:, None], second.tensor[None], -1)


@pytest.mark.parametrize("dim", [None, 8])
@pytest.mark.parametrize("case", GRAPH_FACTORIES)
def test_vector_is_invariant_to_batch_and_node_order(case, dim, device, tmp_path):
    graphs = [GRAPH_FACTORIES[case](seed) for seed in range(30)]
    model = GraphEmbedder(graphs, dim).fit(device=device, **NO_PROGRESS)
    model.save(tmp_path / "model")
    loaded, tolerances = graphemb.load(tmp_path / "model", device), {"atol": 2e-3, "rtol": 0}
    assert loaded.vectors == model.vectors and model.vectors.tensor.isfinite().all()
    inferred = loaded.infer([shuffle_nodes(graph) for graph in graphs[::-1]])
    torch.testing.assert_close(inferred.tensor.flip(0), model.vectors.tensor, **tolerances)
    new = [GRAPH_FACTORIES[case](seed) for seed in range(100, 104)] + [nx.Graph()]
    unbatched = torch.cat([copy.deepcopy(model).infer([graph]).tensor for graph in new])
    torch.testing.assert_close(unbatched, loaded.infer(new).tensor, **tolerances)


def test_cosines_match_kernel_for_fitted_and_new_graphs(device):
    graphs, new = (
        as_graphs([GRAPH_FACTORIES["attributed"](seed) for seed in seeds])
        for seeds in (range(600), range(600, 620))
    )
    model = GraphEmbedder(graphs).fit(device=device, **NO_PROGRESS)
    landmarks = torch.nn.functional.normalize(model.vectors.tensor[model.landmarks])
    for collection, vectors in ((graphs, model.vectors), (new, model.infer(new))):
        similarity = model.kernel(model.kernel.compute_descriptors(collection.to(device)))
        actual = torch.nn.functional.normalize(vectors.tensor) @ landmarks.T
        torch.testing.assert_close(actual, similarity, atol=5e-3, rtol=0)


def test_sparse_attributes_match_dense(device):
    dense = list(as_graphs([GRAPH_FACTORIES["wide"](seed) for seed in range(1, 9)]))
    sparse = as_graphs([graph.replace(features=graph.features.to_sparse()) for graph in dense])
    assert sparse.union.features.is_sparse
    dense = as_graphs(dense, edge_labels=False)
    actual, expected = (embed_graphs(graphs, seed=0, device=device) for graphs in (sparse, dense))
    torch.testing.assert_close(actual.tensor, expected.tensor)


def test_low_dim_keeps_largest_eigenvalues():
    model = GraphEmbedder([make_labeled_graph(seed) for seed in range(200)], 10).fit(**NO_PROGRESS)
    similarity = model.kernel(model.kernel.landmarks)
    eigenvalues = torch.linalg.svdvals(similarity @ model.basis).square()
    torch.testing.assert_close(
        eigenvalues, torch.linalg.eigvalsh(similarity).flip(0)[:10], rtol=0.02, atol=0
    )


def test_non_landmark_vectors_match_infer():
    graphs = [make_labeled_graph(seed) for seed in range(40)]
    model = GraphEmbedder(graphs, 4, num_landmarks=12).fit(**NO_PROGRESS)
    torch.testing.assert_close(model.vectors.tensor, model.infer(graphs).tensor)
    assert len(model.landmarks.unique()) == 12


def test_the_shape_profile_counts_nodes_by_degree_and_component(device):
    graphs = as_graphs([nx.disjoint_union(nx.star_graph(6), nx.empty_graph(1))]).to(device)
    local, _, _, components, counts, sizes = ShapeProfile(graphs)(graphs, graphs.union.degrees * 0)

    def compute_cumulative_histogram(values):
        bins = np.round(3 * np.log2(1 + np.array(values)))
        return [(bins >= minimum).sum() for minimum in reversed(range(48))]

    neighbor_degrees = [1] + [6] * 6 + [0]
    expected = np.concatenate(
        [
            compute_cumulative_histogram(v)
            for v in ([6, *[1] * 6, 0], *[neighbor_degrees] * 3, [0] * 8)
        ]
    )
    assert np.allclose(counts.expm1().cpu(), expected) and np.allclose(
        8 * local.cpu() ** 2, expected
    )
    assert np.allclose(8 * components.cpu() ** 2, compute_cumulative_histogram([7] * 7 + [1]))
    assert np.allclose(sizes.expm1().cpu(), [8, 6, 0.75, 0])


def test_cauchy_kernel_matches_formula(device):
    landmarks, new = 100 * torch.randn(9, 3, device=device), 100 * torch.randn(4, 3, device=device)
    landmarks[:, 0] = 7
    squares = (
        torch.cdist(new, landmarks).square() / torch.cdist(landmarks, landmarks).square().mean()
    )
    torch.testing.assert_close(
        CauchyKernel([landmarks])([new]), 1 / (1 + 2 * squares), atol=1e-4, rtol=0
    )


def make_cycle(seed, case):
    """Return a graph of class `seed % 2`. The classes differ only in the property `case`."""
    parity, size = seed % 2, 12 + 6 * (seed // 2 % 4)
    graph = nx.cycle_graph(size)
    if case == "node labels":
        nx.set_node_attributes(graph, {v: "CN"[v // (1 + 2 * parity) % 2] for v in graph}, "atom")
    if case in ("edge labels", "weights"):
        nx.set_edge_attributes(graph, 1 + parity, "weight" if case == "weights" else "bond")
    if case == "triangles":
        graph = nx.circulant_graph(size, [1, 2 + 3 * parity])
    if case == "components" and parity:
        graph = nx.disjoint_union(*[nx.cycle_graph(size // 2)] * 2)
    return add_node_attributes(graph, seed, 1.5 * parity) if case == "attributes" else graph


@pytest.mark.parametrize(
    "case", ["node labels", "edge labels", "attributes", "weights", "triangles", "components"]
)
def test_each_kernel_term_separates_classes(case, device):
    vectors = embed_graphs([make_cycle(seed, case) for seed in range(40)], device=device)
    classifier = LogisticRegression().fit(vectors.matrix[:24], [0, 1] * 12)
    assert classifier.score(vectors.matrix[24:], [0, 1] * 8) == 1
    assert (case in vectors.recipe) == (case.endswith(("labels", "attributes")))


def test_unseen_labels_are_distinguished():
    model = GraphEmbedder([make_labeled_graph(seed) for seed in range(30)]).fit(**NO_PROGRESS)
    new = model.infer(
        [make_labeled_graph(7, 11, atoms=[element]) for element in ("gold", "gold", "tin")]
    )
    similarities = compute_cosines(new, new)
    assert similarities[0, 1] > 0.999 and similarities[0, 2] < 0.7


def test_infer_with_extra_or_missing_annotations(caplog):
    unlabeled, annotated = (
        make_labeled_graph(1, 9, atoms="", bonds=""),
        add_node_attributes(make_labeled_graph(1, 9)),
    )
    model = GraphEmbedder([unlabeled, nx.path_graph(4)]).fit(**NO_PROGRESS)
    assert model.infer([annotated]) == model.infer([unlabeled]) and "are ignored" in caplog.text
    with pytest.raises(ValueError, match="2 attributes for each node, and these graphs have 0"):
        GraphEmbedder([annotated]).fit(**NO_PROGRESS).infer([unlabeled])
    with pytest.raises(RuntimeError, match="call fit"):
        GraphEmbedder([unlabeled]).infer([unlabeled])


@pytest.mark.parametrize("dim", [None, 1, 3, 300])
def test_empty_graphs_single_nodes_and_copies(dim, device):
    for graphs in (
        [nx.Graph()],
        [nx.empty_graph(1)] * 3,
        [nx.Graph(), nx.empty_graph(1), nx.path_graph(2)] * 3,
    ):
        vectors = embed_graphs(graphs, dim, device=device)
        assert len(vectors) == len(graphs) and dim in (None, vectors.dim)
        assert np.allclose(np.linalg.norm(vectors.matrix, axis=1), 4)
        assert np.array_equal(vectors.matrix[:-3], vectors.matrix[3:])


def test_graph_labels_and_input_order_do_not_leak():
    graphs, classes = [make_labeled_graph(seed, 10) for seed in range(200)], np.arange(200) // 100
    vectors = embed_graphs(as_graphs(graphs, classes), seed=1)
    assert vectors == embed_graphs(graphs, seed=1)
    assert abs(np.corrcoef(vectors.matrix**2 @ np.arange(vectors.dim), classes)[0, 1]) < 0.25


def test_accuracy_on_mutag():
    graphs = graphemb.read_graphs(get_data_path("MUTAG"))
    vectors = embed_graphs(get_data_path("MUTAG"))
    scores = [
        graph_classification(vectors, graphs, seed=s, kernel="cosine").accuracy for s in range(3)
    ]
    assert np.mean(scores) > 0.87
