"""From an `edge_index` to vectors, data stays on the GPU, and training steps never wait for it."""

import networkx as nx
import pytest
import torch

import graphemb
from benchmarks.suites.whole_graphs import generate_small_graphs
from graphemb import GraphCollection, as_graphs, nn
from graphemb.data.categories import Categories
from tests.fake_cuda import fake_cuda_device
from tests.labeled_graphs import make_labeled_graph
from tests.support import TRAINABLE_CLASSES, make_random_graph, make_small_model


def assert_no_growth(create_input, compute_vectors, sizes):
    """Adaptive solvers may take a few more iterations, but nothing may scale with the size."""
    totals = []
    for size in sizes:
        with fake_cuda_device() as counters:
            source = create_input(size)
            counters.reset()
            assert compute_vectors(source).tensor.is_cuda
        totals.append((counters.bytes_to_host, counters.wait_count))
    small, large = totals
    assert large[0] <= 1.2 * small[0] and large[1] <= 1.2 * small[1], totals


@pytest.mark.parametrize("is_weighted_directed", [False, True])
@pytest.mark.parametrize("purpose", ["classify", "links"])
def test_embed_transfers_do_not_grow_with_graph_size(purpose, is_weighted_directed):
    def create_edges(node_count):
        index = torch.randint(node_count, (2, 5 * node_count)).cuda()
        return index, (torch.rand(5 * node_count) + 0.5).cuda() if is_weighted_directed else None

    def embed_edges(edges):
        graph = graphemb.as_graph(*edges, directed=is_weighted_directed)
        vectors = graphemb.embed(graph, 4, purpose, seed=0)
        assert "array" not in vars(vectors.names)
        return vectors

    assert_no_growth(create_edges, embed_edges, (1000, 12_000))


@pytest.mark.parametrize("container", [as_graphs, list])
def test_embed_graphs_transfers_do_not_grow_with_collection_size(container):
    def create_graphs(count):
        graphs = generate_small_graphs(count, 8 + count // 4)
        node_count = graphs.union.num_nodes
        union = graphs.union.replace(features=torch.randn(node_count, 3))
        labels = Categories.from_values(torch.randint(4, (node_count,)).tolist())
        return container(GraphCollection(union, graphs.offsets, node_labels=labels).to("cuda"))

    assert_no_growth(create_graphs, lambda graphs: graphemb.embed_graphs(graphs, seed=0), (8, 60))


def test_list_of_gpu_graphs_matches_cpu(device):
    graphs = [make_labeled_graph(seed, directed=True) for seed in range(8)] + [nx.DiGraph()]
    for graph in graphs:
        nx.set_node_attributes(graph, {node: node / 2 for node in graph}, "x")
        nx.set_edge_attributes(graph, {(u, v): 1 + u for u, v in graph.edges}, "weight")
    expected = as_graphs(graphs)
    joined = GraphCollection.concatenate(list(expected.to(device)))
    assert joined.device == device
    torch.testing.assert_close(joined.to("cpu").to_tensors(), expected.to_tensors())


def build_typed_model():
    graph = graphemb.as_graph(torch.randint(10, (2, 60)), types=("user", "item"))
    return nn.Metapath2vec(graph, metapaths=[["user", "item", "user"]], dim=4)


MODEL_FACTORIES = {
    cls.__name__: lambda cls=cls: make_small_model(cls) for cls in TRAINABLE_CLASSES
} | {
    "weighted directed " + cls.__name__: lambda cls=cls: make_small_model(
        cls, make_random_graph(20, 0.3, weighted=True, directed=True)
    )
    for cls in TRAINABLE_CLASSES
}
MODEL_FACTORIES |= {
    "Metapath2vec": build_typed_model,
    "AWE": lambda: nn.AWE(generate_small_graphs(6), 4, 3),
    "sampled AWE": lambda: nn.AWE(
        generate_small_graphs(6), 4, 3, num_candidates=3, use_labels=True
    ),
    "VirtualNode": lambda: nn.VirtualNode(make_random_graph(20, 0.3), [[0, 1], [2]], dim=4),
}


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_training_step_does_not_synchronize(name):
    with fake_cuda_device() as counters:
        model = MODEL_FACTORIES[name]().to("cuda")
        optimizer = graphemb.train.LazyAdam(model.parameters())
        loader = model.loader(batch_size=4)
        batches = iter(loader)
        for _ in range(2):  # the first step may build sampling tables
            counters.reset()
            optimizer.zero_grad()
            model.loss(next(batches, None) or next(iter(loader))).backward()
            optimizer.step()
    assert counters.waits == [] and counters.bytes_to_host == 0
