"""The fused kernels against autograd on `loss()`, and `loss()` against loops over its formula."""

import copy
import dataclasses
import heapq
import math

import pytest
import torch
import torch.nn.functional as F

from graphemb import nn
from graphemb.nn.skipgram.line import EdgeBatch
from graphemb.nn.skipgram.objectives import HierarchicalBatch, NegativeSamplingBatch
from graphemb.nn.skipgram.table import SkipGramTable
from graphemb.ops.training import Step, Target, make_edge_samples, run_sgd
from graphemb.train import Span
from tests.support import make_random_graph

DIMS = [1, 3, 4, 7, 16, 50, 128, 133, 260]
DECAY = 0.05


def make_random_model(cls, dim, device, node_count=40, **settings):
    model = cls(
        make_random_graph(node_count, 0.12, directed=True), dim=dim, weight_decay=DECAY, **settings
    )
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(std=dim**-0.25)
    return model.to(device)


def compute_term(x, y, sign, negative_ratio=5, offset=0):
    """Return the loss for each row of `y`. Weight decay counts five negatives at any ratio."""
    return -F.logsigmoid(sign * (y @ x + offset)) + 5 / negative_ratio * DECAY / 2 * (
        x @ x + y.square().sum(-1)
    )


def compute_negative_sampling_loss(model, batch):
    """Return the sum of the loss and the total pair weight."""
    center_table, context_table = model.embedding.weight, model.context.weight
    total = pair_weight = 0
    pools, pools_per_walk = batch.negatives.flatten(0, 1), batch.negatives.shape[1]
    offset = -math.log(model.negative_ratio) if model.shift_scores else 0
    for index, walk in enumerate(batch.walks.tolist()):
        side = batch.side * (-1) ** index
        walk = [node for node in walk if node >= 0]
        for i, center in enumerate(walk):
            pool = pools[(index * pools_per_walk + i // batch.span) % len(pools)]
            negative_loss = compute_term(
                center_table[center], context_table[pool], -1, model.negative_ratio, offset
            ).mean()
            for j, context in enumerate(walk):
                # The probability that a radius drawn from 1 .. window includes j.
                probability = (
                    sum(0 < abs(i - j) <= b for b in range(1, model.window + 1)) / model.window
                )
                if side != 0:
                    probability *= 2 if side * (j - i) > 0 else 0
                pair_loss = (
                    compute_term(center_table[center], context_table[context], 1, offset=offset)
                    + model.negative_ratio * negative_loss
                )
                total, pair_weight = total + probability * pair_loss, pair_weight + probability
    return total, pair_weight


def compute_hierarchical_softmax_loss(model, batch):
    links, leaf_count = model.objective.links.tolist(), model.graph.num_nodes
    total = pair_weight = 0
    for walk, window_radii in zip(batch.walks.tolist(), batch.window_radii.tolist(), strict=True):
        walk = [node for node in walk if node >= 0]
        for i, center in enumerate(walk):
            for j, context in enumerate(walk):
                if 0 < abs(i - j) <= window_radii[i] + 1:
                    index, pair_weight = center, pair_weight + 1
                    while index != len(links):
                        inner, code_bit = divmod(links[index], 2)
                        rows = model.embedding.weight[context], model.context.weight[inner]
                        total = total + compute_term(*rows, 1 if code_bit else -1)
                        index = leaf_count + inner
    return total, pair_weight


def compute_edge_loss(model, batch):
    total, orders = 0, [(model.first, model.first), (model.second, model.context)]
    for center_table, context_table in ((a.weight, b.weight) for a, b in orders if a is not None):
        for index, (i, j) in enumerate(batch.edges.T.tolist()):
            center, negatives = center_table[i], context_table[batch.negatives[index // 6]]
            negative_loss = compute_term(center, negatives, -1, model.negative_ratio).mean()
            positive_loss = compute_term(center, context_table[j], 1)
            total = total + positive_loss + model.negative_ratio * negative_loss
    return total, batch.edges.shape[1]


CASES = [
    (nn.Node2vec, {"path_length": 15, "window": 4}, compute_negative_sampling_loss),
    (
        nn.Node2vec,
        {"path_length": 5, "window": 9, "negative_ratio": 1},
        compute_negative_sampling_loss,
    ),
    (
        nn.Node2vec,
        {"path_length": 40, "window": 3, "smoothing": 0, "shift_scores": False},
        compute_negative_sampling_loss,
    ),
    (
        nn.Node2vec,
        {"path_length": 22, "window": 2, "negative_ratio": 8},
        compute_negative_sampling_loss,
    ),
    (nn.DeepWalk, {"path_length": 9, "window": 3}, compute_hierarchical_softmax_loss),
    (nn.LINE, {"order": 1}, compute_edge_loss),
    (nn.LINE, {"order": 2, "negative_ratio": 2}, compute_edge_loss),
    (nn.LINE, {"order": 3}, compute_edge_loss),
]


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(("cls", "settings", "compute_reference_loss"), CASES)
def test_torch_loss_and_gradient_match_formula(
    cls, settings, compute_reference_loss, fused, device
):
    model = make_random_model(cls, 5, device, **settings).double()
    batch = model.make_batch(Span(0, 8, 0), fused)
    total, pair_weight = compute_reference_loss(model, batch)
    results = [
        (loss, torch.autograd.grad(loss, list(model.parameters())))
        for loss in (model.loss(batch), total / pair_weight)
    ]
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-7)


def assert_step_matches(model, batch, lr, worker_count, tolerance):
    reference = copy.deepcopy(model).double()
    before = [parameter.detach().clone() for parameter in reference.parameters()]
    total, pair_weight = model.sgd_step(batch, Step(worker_count, lr, lr)).tolist()
    vars(reference)["weight_decay"] = 0
    loss = reference.loss(batch)
    vars(reference)["weight_decay"] = DECAY
    (reference.loss(batch) * pair_weight).backward()
    torch.optim.SGD(reference.parameters(), lr).step()
    for initial, fused, expected in zip(
        before, model.parameters(), reference.parameters(), strict=True
    ):
        assert (fused - expected).norm() <= tolerance * (expected - initial).norm()
    assert total / pair_weight == pytest.approx(loss.item(), rel=10 * tolerance)


@pytest.mark.kernels
@pytest.mark.parametrize("dim", DIMS)
def test_one_tile_is_exactly_one_sgd_step(dim, kernel_device):
    ids = torch.arange(40, dtype=torch.int32, device=kernel_device)
    for rows in range(2, 7):
        batch = NegativeSamplingBatch(ids[None, :rows], ids[None, None, 10:27], 6, rows % 3 - 1)
        assert_step_matches(
            make_random_model(nn.Node2vec, dim, kernel_device), batch, 0.025, 1, 2e-4
        )
        batch = EdgeBatch(ids[: 2 * rows - 2].view(2, -1), ids[None, 20:26])
        assert_step_matches(
            make_random_model(nn.LINE, dim, kernel_device, order=2), batch, 0.1, 1, 2e-4
        )


@pytest.mark.kernels
@pytest.mark.parametrize("dim", [2, 19, 136])
@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        *(case[:2] for case in CASES),
        (nn.Node2vec, {"path_length": 90, "window": 40, "negative_ratio": 20}),
        (nn.DeepWalk, {"path_length": 90, "window": 80}),
        (nn.DeepWalk, {"node_count": 300, "path_length": 20}),
    ],
)
def test_multi_tile_step_approximates_gradient(cls, settings, dim, kernel_device):
    """Later tiles see earlier updates, which at a small rate is a small difference."""
    model = make_random_model(cls, dim, kernel_device, **settings)
    is_line = cls is nn.LINE
    batch = model.make_batch(Span(0, 101 if is_line else 1, 2), fused=True)
    lr = 1e-3 if is_line else 2e-4 / model.window
    assert_step_matches(model, batch, lr, 1, 0.04)


@pytest.mark.kernels
@pytest.mark.parametrize("side", [-1, 0, 1])
@pytest.mark.sanitized
def test_long_walks_reuse_following_negative_pools(side, kernel_device):
    walks, negatives = (torch.randint(40, shape).int() for shape in ((2, 50), (2, 2, 7)))
    model = make_random_model(nn.Node2vec, 24, kernel_device)
    batch = NegativeSamplingBatch(walks, negatives, 12, side).to(kernel_device)
    total, pair_weight = compute_negative_sampling_loss(model, batch)
    torch.testing.assert_close(model.loss(batch), total / pair_weight)
    before = model.context.weight.detach().clone()
    expected = -2e-5 * torch.autograd.grad(total, model.context.weight)[0]
    model.sgd_step(batch, Step(1, 2e-5, 2e-5))
    assert (model.context.weight - before - expected).norm() < 0.04 * expected.norm()


@pytest.mark.parametrize("cls", [nn.Node2vec, nn.DeepWalk])
def test_subsampled_batch_estimates_full_gradient(cls):
    model = make_random_model(cls, 3, "cpu", path_length=12, window=4)
    gradients = [
        torch.autograd.grad(
            model.loss(model.make_batch(Span(0, 8000, 0), fused)), model.embedding.weight
        )[0]
        for fused in (False, True)
    ]
    assert 0 < (gradients[0] - gradients[1]).norm() < 0.05 * gradients[0].norm()


@pytest.mark.kernels
@pytest.mark.parametrize(("cls", "settings"), [CASES[index][:2] for index in (0, 4, 6)])
@pytest.mark.sanitized
def test_multiple_workers_match_single_worker(cls, settings, kernel_device, cpu_kernels):
    model = make_random_model(cls, 20, "cpu", node_count=600, **settings)
    batch = model.make_batch(Span(0, 1001 if cls is nn.LINE else 37, 0), fused=True)
    initial_model, parallel_model = copy.deepcopy(model), copy.deepcopy(model).to(kernel_device)
    with cpu_kernels():
        expected = model.sgd_step(batch, Step(1, 2e-4, 1e-4))
    measured = parallel_model.sgd_step(batch.to(kernel_device), Step(5, 2e-4, 1e-4))
    torch.testing.assert_close(measured.cpu(), expected, rtol=0.01, atol=0)
    for initial, single_worker, multi_worker in zip(
        *(m.parameters() for m in (initial_model, model, parallel_model)), strict=True
    ):
        # Threads may overwrite each other's updates of a frequent row.
        assert (multi_worker.cpu() - single_worker).norm() < 0.2 * (single_worker - initial).norm()


@pytest.mark.parametrize(("rate", "merge_weight"), [(1e-4, 1), (0.02, 1 / 4)])
def test_hot_row_deltas_are_summed_if_small_and_averaged_if_large(rate, merge_weight):
    """The contexts have small norms, so the hub's gradient is nearly constant."""
    count = 8 * 192
    edges = torch.stack([torch.zeros(count), torch.arange(1, count + 1)]).int()
    negatives, slots = edges.new_zeros(count // 6, 1), F.pad(edges.new_ones(1), (0, count))
    nodes, contexts = torch.zeros(count + 1, 20), torch.rand(count + 1, 20) / 100
    contexts[0] = 0
    expected = merge_weight * rate * contexts.sum(0) / 2
    tables = Target(nodes, hot_slots=slots), Target(contexts, torch.zeros(count + 1))
    run_sgd(Step(4, rate, rate), *tables, make_edge_samples(edges, negatives, 1))
    torch.testing.assert_close(nodes[0], expected, rtol=0.02, atol=0)
    assert not nodes[1:].any()


def test_hot_rows_require_load_for_every_thread():
    table = SkipGramTable(100, 4, torch.device("cpu"))
    table.set_load(torch.tensor([1.0] * 98 + [50, 300]))
    slots = [table.as_target(Step(threads, 0.01, 0.01)).hot_slots for threads in (1, 2, 8, 20)]
    assert slots[0] is None and slots[3] is None
    assert slots[1].tolist() == [0] * 98 + [2, 1] and slots[2].tolist() == [0] * 99 + [1]


@pytest.mark.parametrize(("hub_load", "is_copied"), [(1e4, False), (1e5, True)])
def test_large_table_has_hot_rows_only_for_a_large_load_fraction(hub_load, is_copied):
    table = SkipGramTable(10**5, 1, torch.device("cpu"))
    table.set_load(F.pad(torch.ones(10**5 - 1), (1, 0), value=hub_load))
    assert (table.as_target(Step(2, 0.01, 0.01)).hot_slots is not None) == is_copied


@pytest.mark.kernels
@pytest.mark.parametrize("cls", [nn.Node2vec, nn.DeepWalk, nn.LINE])
@pytest.mark.sanitized
def test_out_of_range_ids_are_clamped(cls, kernel_device):
    model = make_random_model(cls, 9, kernel_device)
    batch = model.make_batch(Span(0, 7, 0), fused=True)
    invalid_ids = {
        name: torch.randint_like(value, -(2**31), 2**31 - 1) >> torch.randint_like(value, 32)
        for name, value in vars(batch).items()
        if isinstance(value, torch.Tensor)
    }
    model.sgd_step(dataclasses.replace(batch, **invalid_ids), Step(2, 1e-4, 1e-4))
    assert model().isfinite().all()


@pytest.mark.parametrize("cls", [nn.Node2vec, nn.DeepWalk])
def test_padding_is_never_trained_on(cls, device):
    model = make_random_model(cls, 8, device)
    before = copy.deepcopy(model.state_dict())
    walks = torch.tensor([[3, -1, -1], [-1, -1, -1]], dtype=torch.int32, device=device)
    batch = model.objective.make_batch(walks, 0, fused=True)
    assert model.loss(batch) == 0
    model.sgd_step(batch, Step(1, 0.1, 0.1))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_huffman_code_is_optimal_and_leaf_probabilities_sum_to_one():
    model = make_random_model(nn.DeepWalk, 3, "cpu")
    vars(model)["weight_decay"] = 0
    counts = model._run_pilot()[0].tolist()
    links, cost, probability = model.objective.links.tolist(), 0, 0
    for leaf, count in enumerate(counts):
        index = leaf
        while index != len(links):
            index, cost = 40 + links[index] // 2, cost + count
        # Node 0 predicts the leaf; a window radius of -1 excludes the reverse pair.
        batch = HierarchicalBatch(torch.tensor([[0, leaf]]), torch.tensor([[-1, 0]]))
        probability += math.exp(-model.loss(batch).item())
    heapq.heapify(counts)
    while len(counts) > 1:
        merged = heapq.heappop(counts) + heapq.heappop(counts)
        heapq.heappush(counts, merged)
        cost -= merged
    assert (cost, probability) == (0, pytest.approx(1, abs=1e-5))
