"""Graphs that are built on a GPU equal those of the CPU, and their arrays never leave it."""

import pickle
from collections import Counter
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from graphemb import Graph, as_graph
from graphemb.data import arcs
from graphemb.data.names import Names
from tests.fake_cuda import fake_cuda_device

NODES = st.integers(0, 6)
VALID_WEIGHTS = st.sampled_from([0.25, 1.0, 3.0, 1e30])
WEIGHTS = VALID_WEIGHTS | st.sampled_from([0.0, 0.0, -1.0, -1.0, 3e38, 1e-60, float("nan")])
CHUNK_SIZES = st.sampled_from([1, 3, 8, arcs.SORT_CHUNK_SIZE])
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "directed": st.booleans(),
        "weighted": st.booleans(),
        "repeats": st.just("count"),
        "negative": st.just("drop"),
        "types": st.just(("user", "item")),
        "num_nodes": st.sampled_from([6, 9]),
    },
)


@pytest.fixture
def gpu(device):
    """A context with a GPU: the real one for `cuda`, and the fake one for `cpu`."""
    return nullcontext if device.type == "cuda" else fake_cuda_device


def split_edges(edges):
    index = torch.tensor([edge[:2] for edge in edges], dtype=torch.int64).reshape(-1, 2).T
    return index, torch.tensor([edge[2] for edge in edges], dtype=torch.float64)


def summarize_outcome(build_graph, device):
    try:
        graph = build_graph(device)
    except ValueError as error:
        return str(error)
    assert graph.device.type == device
    tensors = {key: tensor.tolist() for key, tensor in graph.to_tensors().items()}
    return tensors, graph.num_edges


def assert_same_outcome(build_graph, gpu, chunk_size=arcs.SORT_CHUNK_SIZE):
    expected = summarize_outcome(build_graph, "cpu")
    with gpu(), mock.patch.object(arcs, "SORT_CHUNK_SIZE", chunk_size):
        assert summarize_outcome(build_graph, "cuda") == expected


@given(st.lists(st.tuples(NODES, NODES, VALID_WEIGHTS), max_size=30), st.booleans(), CHUNK_SIZES)
def test_sort_merge_matches_definition(edges, directed, chunk_size):
    sums = Counter()
    for source, target, weight in edges:
        sums[source, target] += weight
    expected = sums if directed else sums | Counter({(v, u): w for (u, v), w in sums.items()})
    index, weights = split_edges(edges)
    with mock.patch.object(arcs, "SORT_CHUNK_SIZE", chunk_size):
        result = arcs.merge_with_sort(arcs.EdgeList(*index, weights), 7, directed, torch.float64)
    pairs = list(zip(result.compute_sources().tolist(), result.targets.tolist(), strict=True))
    assert pairs == sorted(expected)
    assert result.weights.tolist() == pytest.approx([expected[pair] for pair in pairs])


def test_sorts_are_bounded_by_piece_size_with_one_repeated_pair():
    index = torch.cat([torch.randint(200, (2, 2000)), torch.full((2, 3000), 7)], 1)
    with (
        mock.patch.object(arcs, "SORT_CHUNK_SIZE", 256),
        mock.patch.object(torch.Tensor, "unique", autospec=True, side_effect=torch.unique) as spy,
    ):
        result = arcs.merge_with_sort(arcs.EdgeList(*index), 200, False, torch.float32)
    assert max(len(call.args[0]) for call in spy.call_args_list) <= 3 * 256
    assert result.targets.equal(as_graph(index).targets)


def test_keys_do_not_overflow_at_the_node_limit():
    last = 2**31 - 2
    edges = arcs.EdgeList(*torch.tensor([[last], [last]], dtype=torch.int32), torch.ones(1))
    degrees, targets, _ = arcs._merge_rows(
        [edges] * 2, range(last, last + 1), last + 1, torch.float
    )
    assert (degrees.tolist(), targets.tolist()) == ([1], [last])


@settings(max_examples=80)
@given(
    edges=st.lists(st.tuples(NODES, NODES, WEIGHTS), max_size=8)
    | st.lists(st.tuples(NODES, NODES, VALID_WEIGHTS | st.just(0.0)), max_size=20),
    has_weights=st.booleans(),
    dtype=st.sampled_from([torch.int32, torch.int64]),
    options=OPTIONS,
    chunk_size=CHUNK_SIZES,
)
def test_edge_index_matches_cpu(gpu, edges, has_weights, dtype, options, chunk_size):
    index, weights = split_edges(edges)

    def build_graph(device):
        weight = weights.to(device) if has_weights else None
        return as_graph(index.to(device, dtype), weight, **options)

    assert_same_outcome(build_graph, gpu, chunk_size)


@pytest.mark.filterwarnings("ignore:Sparse.*beta")
@given(
    edges=st.lists(st.tuples(NODES, NODES, st.sampled_from([1.0, 1.0, 2.0, -1.0])), max_size=12),
    is_symmetric=st.booleans(),
    width=st.sampled_from([7, 9]),
    layout=st.sampled_from([torch.strided, torch.sparse_coo, torch.sparse_csr]),
    options=OPTIONS,
)
def test_matrix_matches_cpu(gpu, edges, is_symmetric, width, layout, options):
    index, weights = split_edges(edges + [(v, u, w) for u, v, w in edges if is_symmetric])
    matrix = torch.sparse_coo_tensor(index, weights, (7, width), check_invariants=True)
    matrix = matrix.to_dense() if layout == torch.strided else matrix.to_sparse(layout=layout)
    assert_same_outcome(lambda device: as_graph(matrix.to(device), **options), gpu)


@settings(max_examples=20)
@given(
    edge_lists=st.lists(
        st.lists(st.tuples(NODES, NODES, st.sampled_from([0.0, 1.0, 2.5])), min_size=1, max_size=8),
        min_size=1,
        max_size=3,
    ),
    repeats=st.sampled_from(["sum", "last"]),
    has_names=st.booleans(),
)
def test_union_and_symmetrization_match_cpu(gpu, edge_lists, repeats, has_names):
    parts = []
    for part_index, edges in enumerate(edge_lists):
        graph = as_graph(*split_edges(edges), directed=part_index == 1)
        names = range(part_index, part_index + graph.num_nodes) if has_names else None
        parts.append(graph.replace(names=names, features=torch.randint(2, (graph.num_nodes, 2))))

    def build_union(device):
        return Graph.union([part.to(device) for part in parts], repeats)

    assert_same_outcome(build_union, gpu, chunk_size=5)
    assert_same_outcome(lambda device: as_graph(build_union(device), directed=False), gpu)


def test_union_keeps_the_last_weight():
    parts = [[("a", "b", 5), ("b", "c", 2)], [("b", "a", 1), ("c", "d", 4)], [("d", "c", 3)]]
    graphs = [as_graph(edges) for edges in parts]
    weights = Graph.union(graphs, repeats="last").to_networkx().edges(data="weight")
    assert list(weights) == [("a", "b", 1), ("b", "c", 2), ("c", "d", 3)]
    with pytest.raises(ValueError, match=r"repeats must be .*'max'"):
        Graph.union(graphs, repeats="max")


def build_from_data(index, weights, node_count):
    data = pytest.importorskip("torch_geometric.data")
    x = torch.ones(node_count, 3, device=index.device)
    return as_graph(data.Data(x, index, edge_weight=weights))


def build_from_hetero_data(index, weights, node_count):
    data = pytest.importorskip("torch_geometric.data").HeteroData()
    data["user"].x = data["item"].x = torch.ones(node_count, 3, device=index.device)
    data["user", "rates", "item"].update({"edge_index": index, "edge_weight": weights})
    data["user", "follows", "user"].edge_index = index
    return as_graph(data)


BUILDERS = {
    "unweighted": lambda index, weights, node_count: as_graph(index),
    "weighted": lambda index, weights, node_count: as_graph(index, weights),
    "dropped": lambda index, weights, node_count: as_graph(index, weights - 2, negative="drop"),
    "counted": lambda index, weights, node_count: as_graph(index, repeats="count"),
    "typed": lambda index, weights, node_count: as_graph(index, types=("user", "item")),
    "sparse": lambda index, weights, node_count: as_graph(
        torch.sparse_coo_tensor(index, weights, (node_count, node_count), check_invariants=False)
    ),
    "symmetrized": lambda index, weights, node_count: as_graph(
        as_graph(index, weights, directed=True), directed=False
    ),
    "union": lambda index, weights, node_count: Graph.union(
        [as_graph(index, weights), as_graph(index // 2)]
    ),
    "Data": build_from_data,
    "HeteroData": build_from_hetero_data,
}


def generate_edges(node_count):
    return torch.randint(node_count, (2, 8 * node_count)), torch.randint(1, 5, (8 * node_count,))


@pytest.mark.parametrize("name", BUILDERS)
def test_random_graph_matches_cpu(gpu, name):
    index, weights = generate_edges(500)
    assert_same_outcome(lambda d: BUILDERS[name](index.to(d), weights.to(d), 500), gpu, 1500)


@pytest.mark.parametrize("name", BUILDERS)
def test_transfers_and_synchronizations_are_independent_of_graph_size(name):
    totals = []
    for node_count in (50, 2000):
        with fake_cuda_device() as counters:
            index, weights = (tensor.cuda() for tensor in generate_edges(node_count))
            counters.reset()
            graph = BUILDERS[name](index, weights, node_count)
            assert graph.offsets.is_cuda and graph.num_edges > node_count
        totals.append((counters.bytes_to_host, counters.bytes_to_device, counters.wait_count))
    assert totals[0] == totals[1] and totals[0][0] < 1000


def test_numbered_names_build_strings_on_first_use():
    names = Names.from_range(10**9)
    union = Names.union([Names.from_range(5), pickle.loads(pickle.dumps(names))])
    assert union == names != Names.from_range(10**9, 1) and len(union) == 10**9
    assert (
        Names.from_range(2, 1) == Names.from_values([1, 2]) == Names.from_range(2, 1) == ["1", "2"]
    )
    assert Names.union([Names.from_range(2, 1), Names.from_range(3)]) == ["1", "2", "0"]


def test_inputs_are_not_modified():
    index, weights = torch.tensor([[0, 1, 0], [1, 2, 1]]), torch.tensor([1.0, -1.0, 2.0]).double()
    graph = as_graph(index, weights, negative="drop", types=("user", "item"))
    assert graph.weights.tolist() == [3, 3]
    assert index.tolist() == [[0, 1, 0], [1, 2, 1]] and weights.tolist() == [1, -1, 2]


@pytest.mark.filterwarnings("ignore:Sparse.*beta")
def test_padding_of_block_matrices_is_not_excluded():
    matrix = np.eye(4)[::-1].copy()
    for blocks in (sp.bsr_array(matrix, blocksize=(2, 2)), torch.tensor(matrix).to_sparse_bsr(2)):
        assert as_graph(blocks).excluded_pairs is None and as_graph(blocks).num_edges == 2
