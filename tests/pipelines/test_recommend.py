import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb import Embedding, evaluate, read_embedding, recommend
from graphemb.evaluate.neighbor_retrieval import RetrievalTask
from tests.support import NO_PROGRESS, get_data_path, to_dense_adjacency


def make_ratings(user_count=60, item_count=40, ratings=None, **options):
    users, items = (np.random.default_rng(0).random((user_count, item_count)) < 0.3).nonzero()
    columns = {"user": users, "item": items}
    if ratings is not None:
        columns["rating"] = np.random.default_rng(1).choice(ratings, len(users))
    table = pa.table(columns)
    return graphemb.as_graph(table, types=("user", "item"), **options), table


def get_pairs(table):
    return list(zip(table["node"].to_pylist(), table["neighbor"].to_pylist(), strict=True))


def get_rated_pairs(table):
    return {(f"user:{row['user']}", f"item:{row['item']}") for row in table.to_pylist()}


@pytest.mark.parametrize("directed", [False, True])
def test_items_rated_zero_or_negative_are_never_recommended(device, directed):
    graph, table = make_ratings(ratings=[-1.0, 0, 3, 5, 4], negative="drop", directed=directed)
    vectors, rated = Embedding(graph.names, torch.rand(100, 4)), get_rated_pairs(table)
    users, items = ({name for name in graph.names if name[0] == initial} for initial in "ui")
    expected = {(user, item) for user in users for item in items} - rated
    for_users = recommend(vectors, graph, users, k=100, device=device)
    for_items = recommend(vectors, graph, items, k=100, among="user", device=device)
    assert set(get_pairs(for_users)) == {pair[::-1] for pair in get_pairs(for_items)} == expected
    train_graph = RetrievalTask(graph.to(device)).train_graph
    assert train_graph.excluded_pairs.num_arcs == graph.excluded_pairs.num_arcs


@pytest.mark.parametrize("metadata", [{}, {"halves": True}, {"purpose": "classify"}])
def test_item_candidates_exclude_its_raters_in_directed_graph(device, metadata):
    graph, table = make_ratings(directed=True)
    vectors = Embedding(graph.names, torch.randn(100, 6), **metadata)
    raters = {user for user, item in get_rated_pairs(table) if item == "item:3"}
    others = {f"user:{user}" for user in range(60)} - raters
    for among, expected in ("user", others), ([*raters, *others, "item:4"], {*others, "item:4"}):
        actual = recommend(vectors, graph, ["item:3"], k=100, among=among, device=device)
        assert sorted(actual["neighbor"].to_pylist()) == sorted(expected)
        assert (np.diff(actual["score"]) <= 0).all()


def test_a_user_for_an_item_has_the_score_of_the_arc_to_the_item():
    graph = make_ratings(directed=True)[0]
    model = graphemb.nn.HOPE(graph, dim=8).fit(**NO_PROGRESS)
    row = recommend(model, graph, ["item:3"], k=1, among="user").to_pylist()[0]
    expected = model.vectors[row["neighbor"]][:4] @ model.vectors["item:3"][4:]
    assert row["score"] == pytest.approx(expected, rel=1e-5) and expected > 0


def test_a_follower_of_the_same_type_is_still_a_candidate():
    graph = graphemb.as_graph(nx.DiGraph([("a", "b"), ("b", "c")]))
    assert get_pairs(recommend(torch.ones(3, 2), graph, ["b"])) == [("b", "a")]


def rank_in_exact_arithmetic(integers, query, excluded, cosine):
    """Signed squares of cosines are rational, so their ties are exact."""
    products, squares = (integers @ integers[query]).tolist(), integers.square().sum(1).tolist()
    rows = [row for row, square in enumerate(squares) if square and row not in excluded]
    keys = [p * abs(p) / max(1, s) if cosine else p for p, s in zip(products, squares, strict=True)]
    return sorted(rows, key=lambda row: -keys[row])


@pytest.mark.parametrize("scale", [1, 1e20, 1e-25, 3e37, 1e-40])
@pytest.mark.parametrize("k", [5, 100])
def test_search_order_is_scale_invariant(device, scale, k):
    integers = torch.randint(-1, 2, (400, 6))
    integers[:, 0] = 1
    vectors = Embedding(range(400), integers.double() * scale).to(device)
    graph = graphemb.as_graph(nx.cycle_graph(400))
    graph = graph.to(device)
    for nodes in [7], range(7, 47):
        by_cosine = rank_in_exact_arithmetic(integers, 7, {7}, cosine=True)[:k]
        by_dot = rank_in_exact_arithmetic(integers, 7, {6, 7, 8}, cosine=False)[:k]
        table = vectors.neighbors(nodes, k, device=device)
        assert table["neighbor"].to_pylist()[:k] == by_cosine
        assert [int(name) for name, _ in vectors.most_similar(list(nodes), k)[0]] == by_cosine
        table = recommend(vectors, graph, nodes, k, device=device)
        assert table["neighbor"].to_pylist()[:k] == by_dot
        expected = (integers[by_dot] @ integers[7]).double().numpy() * scale**2
        np.testing.assert_allclose(table["score"][:k], expected, rtol=1e-4)


@given(st.integers(2, 300), st.integers(1, 30), st.integers(1, 20), st.integers(1, 40))
def test_a_shorter_list_is_a_prefix_with_the_same_scores(device, count, distinct_count, k, dim):
    matrix = torch.randn(distinct_count, dim)[torch.randint(distinct_count, (count,))]
    vectors = Embedding(range(count), matrix).to(device)
    longer = vectors.neighbors(k=count, device=device).to_pylist()[: count - 1]
    assert vectors.neighbors([0], k=k, device=device).to_pylist() == longer[:k]
    assert longer == sorted(longer, key=lambda row: (-row["score"], row["neighbor"]))


def test_approximate_search_orders_ties_by_row(monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.setattr("graphemb.search.approximate._MIN_VECTOR_COUNT", 0)
    vectors = Embedding(range(3000), torch.randn(60, 16).repeat(50, 1))
    assert vectors.neighbors(k=5, approximate=True) == vectors.neighbors(k=5)


def test_rows_of_very_different_lengths_have_the_same_neighbors():
    matrix = torch.randn(50, 4)
    scaled = matrix * 2.0 ** torch.randint(-100, 100, (50, 1))
    assert Embedding(range(50), scaled).neighbors() == Embedding(range(50), matrix).neighbors()


def test_neighborhood_scores_follow_their_formula(device):
    graph = graphemb.as_graph(nx.gnp_random_graph(30, 0.3, seed=0))
    matrix, adjacency = torch.randn(30, 5) + 1, to_dense_adjacency(graph).float()
    normalize, degrees = torch.nn.functional.normalize, adjacency.sum(0)
    centered = normalize(normalize(matrix) - degrees @ normalize(matrix) / degrees.sum())
    queries = normalize(normalize(adjacency @ centered) + 0.5 * centered)
    expected = queries @ centered.T + 1 + 0.15 * degrees.log1p()
    for scale in 1, 1e20, 1e-25:
        vectors = Embedding(graph.names, matrix * scale, purpose="classify")
        table = recommend(vectors, graph, device=device).to_pydict()
        actual = torch.tensor(table["score"])
        torch.testing.assert_close(actual, expected[table["node"], table["neighbor"]])
    vectors = Embedding(graph.names, matrix, purpose="classify")
    assert recommend(vectors, graph, metric="dot") == recommend(matrix, graph)
    with pytest.raises(ValueError, match="metric must be .* not 'l2'"):
        recommend(vectors, graph, metric="l2")


@pytest.mark.parametrize("method", ["embed", "node2vec", "prone", "fastrp"])
def test_similarity_vectors_beat_popularity_on_movielens(tmp_path, method):
    ratings = np.loadtxt(get_data_path("ml-100k/ml-100k.inter.gz"), skiprows=1, dtype=np.int64)
    table = pa.table({"user": ratings[:, 0], "item": ratings[:, 1]})
    task = RetrievalTask(graphemb.as_graph(table, types=("user", "item")))
    graph, nodes = task.train_graph, task.holdout.nodes
    if method == "embed":
        graphemb.embed(graph, seed=0, device="cpu").save(tmp_path / "v.txt")
    else:
        model = graphemb.nn.get_method_class(method)(graph).fit(seed=0, **NO_PROGRESS)
        model.save_embeddings(tmp_path / "v.txt")
    vectors = read_embedding(tmp_path / "v.txt")
    table = recommend(vectors, graph, graph.names.take(nodes))
    candidates = torch.from_numpy(graph.names.find(table["neighbor"].to_pylist())).view(-1, 10)
    recalls = (
        task.holdout.compute_hit_mask(nodes, candidates).sum(1)
        / task.holdout.test_graph.degrees[nodes]
    )
    assert recalls.mean() > 1.3 * task.score_baselines()["popularity"]["recall"]
    assert task.score(vectors)["recall"] == pytest.approx(float(recalls.mean()), abs=1e-3)


@pytest.mark.parametrize("is_bipartite", [False, True])
def test_a_directed_graph_with_both_arcs_is_evaluated_as_the_undirected_one(device, is_bipartite):
    if is_bipartite:
        source = nx.bipartite.random_graph(40, 30, 0.2, seed=0)
    else:
        source = nx.gnp_random_graph(70, 0.2, seed=0)
    undirected, directed = (graphemb.as_graph(g).to(device) for g in (source, source.to_directed()))
    expected, actual = (RetrievalTask(graph) for graph in (undirected, directed))
    assert actual.train_graph.targets.equal(expected.train_graph.targets)
    assert actual.holdout.nodes.equal(expected.holdout.nodes)
    expected, actual = (evaluate.split_edges(graph) for graph in (undirected, directed))
    assert actual.train.targets.equal(expected.train.targets)
    assert all(map(torch.equal, actual[1:], expected[1:]))


def test_reverse_of_test_arc_is_not_in_train_graph(device):
    graph = graphemb.as_graph(nx.gnp_random_graph(60, 0.4, seed=0, directed=True)).to(device)
    for among in None, list(range(20)):
        holdout = RetrievalTask(graph, among=among).holdout
        assert not (
            to_dense_adjacency(holdout.test_graph) * to_dense_adjacency(holdout.train_graph).T
        ).any()


def test_held_out_neighbors_outside_among_do_not_lower_recall():
    graph = graphemb.as_graph(nx.gnp_random_graph(60, 0.4, seed=0))
    assert (
        RetrievalTask(graph, 60, among=list(range(20))).score_baselines()["popularity"]["recall"]
        == 1
    )


def test_reconstruction_by_dot_product_uses_halves():
    graph = graphemb.as_graph(nx.gnp_random_graph(30, 0.2, seed=0, directed=True))
    vectors = Embedding(
        graph.names, torch.cat([to_dense_adjacency(graph), torch.eye(30)], 1), halves=True
    )
    assert evaluate.reconstruction(vectors, graph, metric="dot").map == 1


@pytest.mark.parametrize("scale", [1e20, 1e-25])
def test_retrieval_and_alignment_do_not_depend_on_scale(scale):
    graph, matrix = graphemb.as_graph(nx.gnp_random_graph(60, 0.3, seed=0)), torch.randn(60, 4)
    for metric in "dot", "cosine", "neighborhood":
        expected = RetrievalTask(graph).score(matrix, metric)
        assert RetrievalTask(graph).score(matrix * scale, metric) == pytest.approx(expected)
    reference = Embedding(graph.names, matrix.flip(1) * scale)
    aligned = Embedding(graph.names, matrix * scale).align(reference)
    torch.testing.assert_close(aligned.tensor / scale, matrix.flip(1))
