"""SDNE and Graph Factorization against dense statements of their formulas."""

import pytest
import torch

import graphemb
from graphemb import nn
from graphemb.evaluate import node_classification
from graphemb.train import Span
from tests.support import (
    NO_PROGRESS,
    load_public_graph,
    make_graph_from_dense,
    make_planted_partition,
    make_random_graph,
    to_dense_adjacency,
)

every_graph_type = pytest.mark.parametrize(
    "graph_options", [{}, {"weighted": True, "directed": True}], ids=str
)


def make_random_sdne(graph, **settings):
    model = nn.SDNE(
        graph, [7, 5, 3], alpha=0.7, beta=3, nu1=0.02, nu2=0.05, activation="tanh", **settings
    )
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(std=0.5)
    return model.double()


def compute_dense_sdne_terms(model):
    W = to_dense_adjacency(model.graph).to(model.device)
    W = torch.maximum(W, W.T) if model.both_ways else W
    linears = [
        layer for layer in (*model.encoder, *model.decoder) if isinstance(layer, torch.nn.Linear)
    ]
    unit_rows = W / W.norm(dim=1, keepdim=True).clamp(min=1e-30)
    Y = linears[1](linears[0]((unit_rows @ model.input.weight + model.input_bias).tanh()).tanh())
    hidden = linears[3](linears[2](Y).tanh()).tanh()
    reconstruction = model.weight_scale * (hidden @ model.output.weight.T + model.output_bias)
    weights = [model.input.weight, model.output.weight, *(layer.weight for layer in linears)]
    return (
        ((reconstruction - W) * torch.where(W != 0, 3, 1)).square().sum(),
        (W * (Y[:, None] - Y).square().sum(-1)).sum(),
        sum(0.02 * weight.abs().sum() + 0.05 * weight.square().sum() for weight in weights),
    )


def compute_dense_factorization_loss(model):
    W, Y = to_dense_adjacency(model.graph).to(model.device), model.embedding.weight
    is_edge = W != 0 if model.graph.directed else W.triu() != 0
    return (W - Y @ Y.T)[is_edge].square().sum() + model.weight_decay * Y.square().sum()


def assert_same_with_gradients(model, actual, expected):
    results = [
        (loss, torch.autograd.grad(loss, list(model.parameters()))) for loss in (actual, expected)
    ]
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-6)


def assert_unbiased(estimates, expected):
    estimates = torch.stack(estimates).detach()
    error = estimates.std(0) / len(estimates) ** 0.5
    assert ((estimates.mean(0) - expected.detach()).abs() <= 4 * error + 1e-6).all()
    assert (error < 0.05 * expected).all()


@every_graph_type
def test_sdne_full_batch_matches_formula(graph_options, device):
    model = make_random_sdne(make_random_graph(14, 0.3, **graph_options)).to(device)
    second, first, penalty = compute_dense_sdne_terms(model)
    (batch,) = model.loader(batch_size=1000)
    torch.testing.assert_close(tuple(model.loss_terms(batch)), (second, first, penalty))
    assert_same_with_gradients(model, model.loss(batch), second + 0.7 * first + penalty)


@every_graph_type
@pytest.mark.parametrize(("size", "zero_samples"), [(1, None), (5, 3)])
def test_each_sdne_term_is_unbiased(graph_options, size, zero_samples, device):
    model = make_random_sdne(
        make_random_graph(14, 0.3, **graph_options), zero_samples=zero_samples
    ).to(device)
    with torch.no_grad():
        batches = (model.make_batch(Span(0, size, seed)) for seed in range(1200))
        estimates = [torch.stack(model.loss_terms(batch)) for batch in batches]
    assert_unbiased(estimates, torch.stack(compute_dense_sdne_terms(model)))


def test_sdne_is_unbiased_when_hubs_are_subsampled():
    matrix = torch.zeros(200, 200)
    matrix[0, 1:] = 1
    model = make_random_sdne(make_graph_from_dense(matrix + matrix.T))
    with torch.no_grad():
        estimates = [
            model.loss_terms(model.make_batch(Span(0, 20, s))).first_order for s in range(2000)
        ]
    assert_unbiased(estimates, compute_dense_sdne_terms(model)[1])


def test_sampled_zeros_have_the_right_gradient(device):
    model = make_random_sdne(make_random_graph(14, 0.3, weighted=True), zero_samples=13).to(device)
    batch = model.make_batch(Span(0, 14, 0))
    exact = batch.__class__(**vars(batch) | {"columns": None})
    all_sampled = batch.__class__(**vars(batch) | {"columns": torch.randperm(14, device=device)})
    assert_same_with_gradients(model, model.loss(all_sampled), model.loss(exact))


def test_sdne_encodes_a_new_node_from_its_edges(device):
    graph = make_random_graph(14, 0.4, weighted=True)
    model = nn.SDNE(graph, [9, 3]).fit(epochs=5, device=device, **NO_PROGRESS)
    row = to_dense_adjacency(graph)[3]
    named = {graph.names[index]: float(row[index]) for index in row.nonzero()[:, 0]}
    for form in (
        row,
        row[None].to_sparse(),
        row[None].numpy(),
        graph.to_scipy()[[3]],
        named,
        [named],
    ):
        torch.testing.assert_close(model.encode(form), model([3]))
    with pytest.raises(ValueError, match="no node named 'oak'"):
        model.encode([["oak"]])


@pytest.mark.parametrize("zero_samples", [None, 5])
def test_sdne_trains_under_autocast(zero_samples, device):
    model = (
        make_random_sdne(make_random_graph(14, 0.3), zero_samples=zero_samples).float().to(device)
    )
    batch = model.make_batch(Span(0, 9, 0))
    with torch.autocast(device.type, torch.bfloat16 if device.type == "cpu" else torch.float16):
        loss = model.loss(batch)
    loss.backward()
    assert loss.dtype == torch.float32 and all(p.grad.isfinite().all() for p in model.parameters())
    assert loss.item() == pytest.approx(model.loss(batch).item(), rel=0.05)


@every_graph_type
def test_factorization_full_batch_matches_formula(graph_options, device):
    model = (
        nn.GraphFactorization(make_random_graph(14, 0.3, **graph_options), 5, 0.3)
        .double()
        .to(device)
    )
    model.embedding.weight.data.normal_()
    (batch,) = model.loader()
    assert_same_with_gradients(model, model.loss(batch), compute_dense_factorization_loss(model))
    half_losses = [model.loss(batch) / 2 for batch in model.loader(batch_size=7)]
    assert_same_with_gradients(model, sum(half_losses), compute_dense_factorization_loss(model))


def test_sdne_without_both_ways_uses_outgoing_arcs():
    model = make_random_sdne(
        make_random_graph(14, 0.3, weighted=True, directed=True), both_ways=False
    )
    (batch,) = model.loader(batch_size=1000)
    torch.testing.assert_close(tuple(model.loss_terms(batch)), compute_dense_sdne_terms(model))


@every_graph_type
def test_factorization_training_loss_includes_spread_penalty(graph_options, device):
    model = (
        nn.GraphFactorization(make_random_graph(14, 0.3, **graph_options), 5, spread=0.7)
        .double()
        .to(device)
    )
    model.embedding.weight.data.normal_()
    W, Y = to_dense_adjacency(model.graph), model.embedding.weight
    pairs = model.graph.num_edges * (W == 0).double().mean().item()
    steps = [
        model.training_loss(model.make_batch(Span(index, index + 14, 0)))
        for index in range(0, 14 * model.steps_per_spread, 14)
    ]
    expected = compute_dense_factorization_loss(model) + 0.7 * pairs * (Y @ Y.T).square().mean()
    assert_same_with_gradients(model, torch.stack(steps).mean(), expected)


@pytest.mark.parametrize("name", ["cora", "wiki"])
def test_factorization_quality_holds_at_five_times_the_epochs(name, device):
    graph, labels = load_public_graph(name)

    def compute_micro_f1(multiplier):
        model = nn.GraphFactorization(graph)
        model.fit(
            epochs=multiplier * model.get_training_defaults(False).epochs,
            seed=0,
            device=device,
            **NO_PROGRESS,
        )
        return node_classification(model, labels, splits=2).micro_f1

    assert compute_micro_f1(5) > compute_micro_f1(1) - 0.01


@pytest.mark.parametrize("cls", [nn.GraphFactorization, nn.SDNE])
def test_sinks_and_sources_are_as_good_as_other_nodes(cls, device):
    graph, labels = make_planted_partition()
    # Every third node has only arcs in, and every third only arcs out.
    arcs = [(u, v) for u, v in graph.to_edge_index().T.tolist() if u % 3 < v % 3]
    graph = graphemb.as_graph(torch.tensor(arcs).T, directed=True, num_nodes=len(labels))
    settings = {"encoder_layer_list": [64, 8]} if cls is nn.SDNE else {"dim": 8}
    vectors = cls(graph, **settings).fit(seed=0, device=device, **NO_PROGRESS).vectors.matrix
    for role in range(3):
        assert node_classification(vectors[role::3], labels[role::3]).micro_f1 > 0.8, role


def test_sdne_and_tadw_quality_holds_at_five_times_the_iterations(device):
    graph, labels = make_planted_partition()
    options = {"seed": 0, "device": device} | NO_PROGRESS
    for fit in (
        lambda multiplier: nn.SDNE(graph, [32, 8]).fit(epochs=200 * multiplier, **options),
        lambda multiplier: nn.TADW(graph, 8, iterations=20 * multiplier).fit(**options),
    ):
        baseline, longer = (
            node_classification(fit(multiplier), labels).micro_f1 for multiplier in (1, 5)
        )
        assert longer > baseline - 0.01 > 0.9
