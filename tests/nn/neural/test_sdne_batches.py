"""SDNE's fixed-shape batches: no bias, no synchronization, compilation and CUDA graphs."""

import copy
import math

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

from graphemb import nn
from graphemb.linalg import padded
from graphemb.modules import row_batches
from graphemb.train import LazyAdam, Span, capture, trainer
from tests.fake_cuda import fake_cuda_device
from tests.nn.test_losses import assert_unbiased, compute_dense_sdne_terms, make_random_sdne
from tests.support import (
    NO_PROGRESS,
    graph_strategy,
    make_planted_partition,
    make_random_graph,
    to_dense_adjacency,
)

every_regime = pytest.mark.parametrize(
    "settings",
    [{}, {"zero_samples": 16}, {"zero_samples": 16, "sparse": True}],
    ids=["exact", "sampled", "sparse"],
)


def make_hub_graph():
    return nx.compose(nx.star_graph(149), nx.barabasi_albert_graph(150, 2, seed=0))


def make_model(cls=nn.SDNE, **settings):
    return cls(make_hub_graph(), [48, 4], **settings)


def compute_gradients(model, loss):
    return [g.to_dense() for g in torch.autograd.grad(loss, list(model.parameters()))]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=12), st.integers(9, 40))
def test_rows_sampled_within_a_capacity_fit_and_have_mean_weight_one(lengths, capacity):
    lengths = torch.tensor(lengths)
    group_count = int(padded.sample_within_capacity(lengths, capacity, 9, torch.ones(())).max())
    uniforms = (torch.arange(group_count) + 0.5) / group_count
    weights = torch.stack(
        [padded.sample_within_capacity(lengths, capacity, 9, u) for u in uniforms]
    )
    assert ((weights > 0) * lengths).sum(1).max() <= capacity
    assert weights.mean(0).tolist() == [1] * len(lengths)
    assert group_count == 1 or lengths.sum() > capacity


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("density", [0.0, 0.03, 0.5])
def test_gpu_kernels_ignore_the_padding_and_do_not_synchronize(density, dtype):
    graph, nodes = make_random_graph(60, density, weighted=True, directed=True), [59, 3, 3, 20, 59]
    left, right = torch.randn(5, 7, dtype=dtype), torch.randn(60, 7, dtype=dtype)
    matrix = to_dense_adjacency(graph)[nodes].to(dtype)
    with fake_cuda_device() as counters:
        graph, indices = graph.to("cuda"), torch.tensor(nodes).cuda()
        blocks, source, degrees = (
            (left.cuda(), right.cuda()),
            graph.adjacency,
            graph.degrees[indices],
        )
        capacity = int(degrees.sum()) + min(9, graph.num_arcs)
        wait_count = counters.wait_count
        rows = padded.gather_rows(source, indices, degrees, capacity)
        results = [
            padded._multiply(rows, blocks[1], 60, transposed=False),
            padded._multiply(rows, blocks[0], 60, transposed=True),
            padded._compute_dots(rows, *blocks)[rows.values.argsort()],
        ]
        assert counters.wait_count == wait_count and len(rows.columns) == capacity
        results, rows = [result.cpu() for result in results], rows.to("cpu")
    dots = (left @ right.T)[rows.row_indices, rows.columns][rows.values.argsort()]
    torch.testing.assert_close(results, [matrix @ right, matrix.T @ left, dots])


@given(graph_strategy(), st.integers(1, 50), st.integers(0, 99))
def test_batches_hold_the_rows_of_their_nodes(graph, size, begin):
    model = nn.SDNE(graph, [2], both_ways=False)
    batch = model.make_batch(Span(begin, begin + size, 0))
    expected = to_dense_adjacency(graph)[batch.nodes] * (batch.node_weights > 0)[:, None]
    actual = padded.padded_matmul(batch.rows, torch.eye(graph.num_nodes, dtype=torch.float64))
    torch.testing.assert_close(actual, expected)


@every_regime
def test_padding_changes_neither_loss_nor_gradient(settings, device, monkeypatch):
    model = make_model(**settings)
    loss = model.loss(model.make_batch(Span(0, 9, 0)))
    expected = [loss, *compute_gradients(model, loss)]
    monkeypatch.setattr(padded.PaddedRows, "trim", lambda rows: rows)
    # The CPU's sampled product is torch's, which needs trimmed rows.
    monkeypatch.setattr(
        padded,
        "compute_sampled_dots",
        lambda rows, left, right: (left @ right.T)[
            torch.repeat_interleave(rows.offsets.diff()), rows.columns[: rows.offsets[-1]]
        ],
    )
    model = copy.deepcopy(model).to(device)
    loss = model.loss(model.make_batch(Span(0, 9, 0)))
    actual = [loss, *compute_gradients(model, loss)]
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3, check_device=False)


def test_loss_is_unbiased_where_batches_exceed_the_capacity(monkeypatch):
    monkeypatch.setattr(row_batches.RowSampler, "_get_capacity", lambda *_: 12)
    model = make_random_sdne(make_random_graph(14, 0.3, weighted=True))
    with torch.no_grad():
        batches = [model.make_batch(Span(0, 6, seed)) for seed in range(600)]
        estimates = [torch.stack(model.loss_terms(batch)) for batch in batches]
    assert sum(int(batch.node_weights.max() > 1) for batch in batches) > 250
    assert_unbiased(estimates, torch.stack(compute_dense_sdne_terms(model)))


@every_regime
def test_last_batch_is_padded_without_changing_its_estimates(settings, device):
    model = make_model(**settings).to(device)
    batches = list(model.loader(40, seed=0))
    assert sorted(torch.cat([batch.nodes for batch in batches]).tolist()) == list(range(150))
    padded_terms = model.loss_terms(batches[0].copy_(batches[-1]))
    short_terms = model.loss_terms(model.make_batch(Span(120, 150, 0)))
    torch.testing.assert_close(padded_terms[:2], short_terms[:2], rtol=1e-4, atol=1e-3)


def test_penalty_of_a_padded_batch_is_unbiased():
    model = make_random_sdne(make_random_graph(14, 0.3), zero_samples=3)
    with torch.no_grad():
        model.input.weight *= torch.arange(14)[:, None]
        batches = (model.make_batch(Span(0, 3, seed, padded_size=5)) for seed in range(300))
        estimates = [model.penalty_loss(batch) for batch in batches]
    assert_unbiased(estimates, compute_dense_sdne_terms(model)[2])


@pytest.mark.parametrize("node_count", [150, 17_000])
@pytest.mark.parametrize("sparse", [False, True])
def test_training_step_does_not_synchronize(node_count, sparse):
    graph = nx.star_graph(node_count - 1)
    with fake_cuda_device() as counters:
        model = nn.SDNE(graph, [4, 2], sparse=sparse).to("cuda")
        optimizer = LazyAdam(model.parameters())
        for step in range(3):
            wait_count = counters.wait_count
            optimizer.zero_grad()
            model.loss(model.make_batch(Span(20 * step, 19 * step + 20, 0, 20))).backward()
            optimizer.step()
        assert counters.wait_count == wait_count


@pytest.mark.parametrize("zero_samples", [None, 16])
def test_recorded_step_replays_on_copied_batches(zero_samples, device):
    model = make_model(zero_samples=zero_samples).to(device)
    batches = list(model.loader(40))
    static_batch, results = copy.deepcopy(batches[0]), []

    def compute_step():
        loss = model.loss(static_batch)
        results[:] = loss.detach(), *compute_gradients(model, loss)
        return results

    if device.type == "cuda":
        replay = capture.capture_function(compute_step, device)
    else:
        # Like a CUDA graph, the trace holds the addresses of the batch and rejects host reads.
        trace = make_fx(compute_step)()

        @torch.no_grad()
        def replay():
            results[:] = trace()

    for batch in batches:
        static_batch.copy_(batch)
        replay()
        loss = model.loss(batch)
        expected = [loss, *compute_gradients(model, loss)]
        torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-3)


def test_copy_rejects_a_batch_that_a_graph_cannot_replay():
    model, gcn = make_model(), nn.GCN(nx.path_graph(4), [0, 0, 1, 1])
    batch = model.make_batch(Span(0, 5, 0))
    with pytest.raises(ValueError, match=r"source.padded_nodes must have shape \[5\], got \[6\]"):
        batch.copy_(model.make_batch(Span(0, 6, 0)))
    with pytest.raises(TypeError, match="source must be a RowBatch"):
        batch.copy_(gcn.make_batch(Span(0, 4, 0)))
    with pytest.raises(ValueError, match="source.span"):
        gcn.make_batch(Span(0, 4, 0)).copy_(gcn.make_batch(Span(0, 4, 1)))


@pytest.mark.slow
@pytest.mark.parametrize("zero_samples", [None, 16])
def test_loss_compiles_once_as_a_full_graph(zero_samples, device):
    torch.compiler.reset()
    model = make_model(zero_samples=zero_samples).to(device)
    compiled = torch.compile(model.loss, backend="aot_eager", fullgraph=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch in model.loader(40):
            losses = compiled(batch), model.loss(batch)
            results = [[loss, *compute_gradients(model, loss)] for loss in losses]
            torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)


@pytest.fixture
def captures(device, monkeypatch):
    """The functions that `fit` captures. On the CPU a replay calls the function again."""
    functions, capture_function = [], capture.capture_function

    def record_capture(function, target):
        functions.append(function)
        if device.type == "cuda":
            return capture_function(function, target)
        function()
        return function

    monkeypatch.setattr(capture, "capture_function", record_capture)
    if device.type != "cuda":
        monkeypatch.setattr(trainer, "can_capture_on", lambda _: True)
    return functions


@every_regime
def test_captured_fit_equals_eager_fit(settings, device, captures):
    options = {"seed": 0, "epochs": 3, "batch_size": 40, "lr": 0.01, "device": device} | NO_PROGRESS
    eager = make_model(**settings).fit(optimizer="adam", callbacks=[lambda _: False], **options)
    model = make_model(**settings).to(device)
    # An autograd graph on the default stream, alive during the capture.
    held_output = model()
    model.fit(**options)
    assert len(captures) == 1 and held_output.requires_grad
    assert len(model.history) == math.ceil(450 / 40)
    assert model.history == pytest.approx(eager.history, rel=1e-3)
    torch.testing.assert_close(model(), eager(), rtol=1e-2, atol=1e-3)


def test_fit_does_not_capture_user_code(device, captures):
    class CustomLoss(nn.SDNE):
        def penalty_loss(self, batch):
            return super().penalty_loss(batch) * float(torch.rand(()))

    models = [make_model(CustomLoss), make_model(), make_model(), make_model()]
    models[1].encoder.append(torch.nn.Dropout())
    models[2].decoder.register_forward_hook(lambda *_: None)
    models[3].input_bias.register_hook(lambda gradient: gradient)
    options = {"epochs": 1, "batch_size": 15, "device": device} | NO_PROGRESS
    for model in models:
        model.fit(**options)
    make_model().fit(optimizer=torch.optim.Adam, **options)
    assert not captures


def test_one_huge_weight_changes_nothing():
    graph = make_planted_partition(2, 20)[0].to_networkx()
    nx.set_edge_attributes(graph, 1.0, "weight")
    outlier_graph = graph.copy()
    outlier_graph.edges[next(iter(graph.edges))]["weight"] = 1e5
    options = {"seed": 0, "epochs": 3, "device": "cpu"} | NO_PROGRESS
    clean, clipped = (nn.SDNE(g, [8, 4]).fit(**options) for g in (graph, outlier_graph))
    torch.testing.assert_close(clipped(), clean())
    assert clipped.graph.weights.max() == 1e5
    assert nn.SDNE(outlier_graph, [8, 4], clip_outliers=False).adjacency.weights.max() == 1e5


def test_endpoints_of_isolated_edges_are_nearest_in_a_narrow_network(device):
    graph = nx.disjoint_union_all([*[nx.path_graph(2)] * 10, nx.cycle_graph(40)])
    vectors = nn.SDNE(graph, [64, 16]).fit(seed=0, device=device, **NO_PROGRESS).vectors
    nearest = [int(vectors.most_similar(node, 1)[0][0]) for node in range(20)]
    assert sum(other == node ^ 1 for node, other in enumerate(nearest)) >= 18
