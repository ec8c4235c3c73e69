import networkx as nx
import pytest
import torch

import graphemb
from graphemb.sampling.candidates import find_top_candidates, get_candidate_pools
from graphemb.sampling.edge_splits import hold_out_edges
from graphemb.search import selection
from tests.fake_cuda import GPU, fake_cuda_device


def make_grid_components():
    """Return a graph with two bipartite components and an isolated node."""
    graph = nx.disjoint_union(nx.grid_2d_graph(9, 9), nx.grid_2d_graph(5, 4))
    graph.add_node(len(graph))
    return graph


@pytest.mark.parametrize("directed", [False, True])
def test_first_pool_contains_first_node_of_each_component(directed, device):
    source_graph = make_grid_components()
    graph = graphemb.as_graph(
        list(source_graph.edges), num_nodes=len(source_graph), directed=directed
    )
    first, second = get_candidate_pools(graph.to(device))
    distances = nx.multi_source_dijkstra_path_length(source_graph, {0, 81})
    for side, pool in enumerate([first, second]):
        expected = sorted(node for node, distance in distances.items() if distance % 2 == side)
        assert pool.query_mask.nonzero()[:, 0].tolist() == expected
    assert first.candidate_mask.equal(second.query_mask)


def test_odd_cycle_or_few_cycles_give_single_pool():
    for graph in (
        nx.disjoint_union(make_grid_components(), nx.cycle_graph(7)),
        nx.grid_2d_graph(8, 8),
    ):
        assert len(get_candidate_pools(graphemb.as_graph(graph))) == 1


def make_random_graph(node_count, is_bipartite, directed):
    edges = torch.randint(node_count // 2, (2, 6 * node_count))
    edges = 2 * edges + (torch.tensor([[0], [1]]) if is_bipartite else torch.randint_like(edges, 2))
    return graphemb.as_graph(edges, num_nodes=node_count, directed=directed)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("is_bipartite", [False, True])
def test_transfers_to_the_host_do_not_grow_with_the_graph(monkeypatch, is_bipartite, directed):
    monkeypatch.setitem(selection.TILE_SHAPES, "cuda", (2048, 200))
    measurements = []
    for node_count in 500, 4000:
        graph = make_random_graph(node_count, is_bipartite, directed)
        with fake_cuda_device() as counters:
            graph, matrix = graph.to(GPU), torch.randn(node_count, 4).to(GPU)
            counters.reset()
            pools = get_candidate_pools(graph)
            holdout = hold_out_edges(graph, pools, 0.1, 50, seed=0)
            top_k = find_top_candidates(
                matrix, matrix, holdout.train_graph, holdout.nodes, pools, 5
            )
            assert holdout.compute_hit_mask(holdout.nodes, top_k.columns).is_cuda
            vectors = graphemb.Embedding(graph.names, matrix, purpose="links")
            assert vectors == vectors.to(GPU) and vectors.tensor.is_cuda
            measurements.append((len(pools), counters.bytes_to_host, counters.wait_count))
    assert measurements[0] == measurements[1] and measurements[0][1] < 1000


@pytest.mark.parametrize("purpose", ["links", "classify"])
def test_search_on_the_fake_device_copies_only_its_results_to_the_host(purpose):
    graph, matrix = make_random_graph(3000, True, True), torch.randint(3, (3000, 4)).float()

    def run_search(device):
        vectors = graphemb.Embedding(graph.names, matrix.to(device), purpose=purpose)
        recommendations = graphemb.recommend(
            vectors, graph.to(device), [0, 1], among=list(range(99)), device=device
        )
        neighbors = vectors.neighbors(range(20), device=device)
        return recommendations.drop_columns("score"), neighbors, vectors.most_similar(3)

    expected = run_search("cpu")
    with fake_cuda_device() as counters:
        assert run_search(GPU) == expected
        assert counters.bytes_to_host < matrix.nbytes / 8
