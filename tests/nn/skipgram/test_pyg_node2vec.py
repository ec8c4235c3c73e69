"""`Node2Vec` against its formula and, where it is installed, against PyG."""

import copy
import inspect
import itertools
import pickle
from unittest import mock

import networkx as nx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb.nn import Node2Vec
from graphemb.sampling.windows import fold_windows, unfold_windows
from tests.fake_cuda import fake_cuda_device

KARATE = nx.karate_club_graph()
EDGE_INDEX = torch.tensor(list(KARATE.to_directed().edges)).T


def compute_reference_loss(weight, pos_rw, neg_rw):
    """Pair by pair, from the windows alone."""
    loss = 0
    for sign, windows in ((1, pos_rw), (-1, neg_rw)):
        pairs = torch.tensor([(row[0], node) for row in windows.tolist() for node in row[1:]])
        scores = (weight[pairs[:, 0]] * weight[pairs[:, 1]]).sum(1)
        loss = loss + torch.log(1 + torch.exp(-sign * scores)).mean()
    return loss


def assert_matches_formula(model, pos_rw, neg_rw):
    weight = model.embedding.weight.detach().cpu().double().requires_grad_()
    expected = compute_reference_loss(weight, pos_rw, neg_rw)
    expected.backward()
    model.zero_grad()
    loss = model.loss(pos_rw, neg_rw)
    loss.backward()
    gradient = model.embedding.weight.grad
    assert gradient.is_sparse == model.embedding.sparse
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(
        gradient.to_dense().cpu().double(), weight.grad, atol=1e-6, rtol=1e-4
    )


def create_model(*args, **kwargs):
    """Small vectors, so that no sigmoid saturates in float32."""
    model = Node2Vec(EDGE_INDEX, 4, *args, **kwargs)
    torch.nn.init.normal_(model.embedding.weight, std=0.5)
    return model


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("walk_length", "context_size"), [(2, 2), (9, 2), (9, 4), (9, 9), (99, 3), (210, 7)]
)
def test_loss_and_gradient_match_formula(device, walk_length, context_size, sparse):
    model = create_model(walk_length, context_size, 2, 0.5, 2, 3, sparse=sparse).to(device)
    pos_rw, neg_rw = model.sample([0, 5, 33])
    window_count = 3 * 2 * (walk_length - context_size + 1)
    assert pos_rw.shape == (window_count, context_size) and len(neg_rw) == 3 * window_count
    for windows in (pos_rw, neg_rw):
        assert windows.device == device and windows.dtype == torch.int64
        assert windows.is_contiguous()
    assert_matches_formula(model, pos_rw, neg_rw)


def test_loss_accepts_arbitrary_and_modified_windows(device):
    model = create_model(8, 3).to(device)
    pos_rw, neg_rw = model.sample(range(6))
    assert_matches_formula(model, pos_rw[::2], neg_rw)
    assert_matches_formula(model, pos_rw, torch.randint(34, (5, 7), device=device))
    assert_matches_formula(model, pos_rw.int(), neg_rw.int())
    pos_rw[7, 1] = (pos_rw[7, 1] + 1) % 34
    assert_matches_formula(model, pos_rw, neg_rw)


def test_loss_sees_write_through_numpy():
    model = create_model(8, 3)
    pos_rw, neg_rw = model.sample(range(6))
    pos_rw.numpy()[:, 1] = 0
    assert_matches_formula(model, pos_rw, neg_rw)


@given(walk_count=st.integers(1, 4), length=st.integers(2, 9), data=st.data())
def test_fold_inverts_unfold(walk_count, length, data):
    size, walks = data.draw(st.integers(2, length)), torch.randint(9, (walk_count, length))
    windows = unfold_windows(walks, size)
    expected = torch.cat([walks[:, j : j + size] for j in range(length - size + 1)])
    assert torch.equal(windows, expected) and torch.equal(fold_windows(windows), walks)


def test_gradient_has_one_row_per_walk_position(device):
    model = create_model(20, 10, sparse=True).to(device)
    model.loss(*(windows.to(device) for windows in model.sample(range(8)))).backward()
    assert model.embedding.weight.grad._nnz() == 2 * 8 * 20


def test_second_derivative_and_functional_gradient():
    model = create_model(5, 3).double()
    windows = model.sample([0, 1])
    model.forward = model.loss

    def compute_loss(weight):
        return torch.func.functional_call(model, {"embedding.weight": weight}, windows)

    weight = model.embedding.weight
    assert torch.autograd.gradgradcheck(compute_loss, weight, fast_mode=True)
    expected = torch.func.grad(compute_reference_loss)(weight, *windows)
    torch.testing.assert_close(torch.func.grad(compute_loss)(weight), expected)


def test_loss_under_autocast_and_inference_mode(device):
    model = create_model(5, 3).to(device)
    windows = model.sample([0, 1])
    with torch.autocast(device.type, torch.bfloat16):
        loss = model.loss(*windows)
    loss.backward()
    with torch.inference_mode():
        torch.testing.assert_close(model.loss(*windows), loss.detach())
        assert model.loss(*model.sample([0, 1])).isfinite()
    assert model.half().loss(*windows).item() == pytest.approx(loss.item(), rel=0.01)


def test_loss_compiles_to_one_graph():
    model = create_model(5, 3)
    windows = model.sample([0, 1])
    compiled = torch.compile(model.loss, fullgraph=True, backend="aot_eager")
    gradients = (
        torch.autograd.grad(function(*windows), model.embedding.weight)
        for function in (compiled, model.loss)
    )
    torch.testing.assert_close(*gradients)


def test_walks_follow_arcs_and_stay_at_dead_ends(device):
    model = Node2Vec(torch.tensor([[0, 1], [1, 2]]), 2, 4, 4, num_nodes=4).to(device)
    expected = [[0, 1, 2, 2], [1, 2, 2, 2], [2, 2, 2, 2], [3, 3, 3, 3]]
    assert model.pos_sample(torch.arange(4)).tolist() == expected
    assert model.neg_sample(torch.arange(4, device=device))[:, 0].tolist() == [0, 1, 2, 3]


def test_repeated_arcs_and_negatives_have_expected_frequencies(device):
    edge_index = torch.tensor([[0, 0, 0, 0], [1, 2, 2, 2]], device=device)
    samples = Node2Vec(edge_index, 2, 2, 2, walks_per_node=20_000).to(device).sample([0])
    for windows, expected in zip(samples, ([0, 0.25, 0.75], [1 / 3] * 3), strict=True):
        assert (windows[:, 1].bincount() / 20_000).tolist() == pytest.approx(expected, abs=0.015)


def test_p_and_q_bias_second_step(device):
    # From 0 to 1: 0 is a return, 2 a shared neighbor, and 3 an outward step.
    graph = graphemb.as_graph([[0, 0, 1, 1], [1, 2, 2, 3]])
    walks = Node2Vec(graph, 2, 3, 3, 40_000, p=0.5, q=4).to(device).pos_sample([0])
    third_nodes = walks[walks[:, 1] == 1, 2]
    frequencies = (third_nodes.bincount() / len(third_nodes)).tolist()
    assert frequencies == pytest.approx([2 / 3.25, 0, 1 / 3.25, 0.25 / 3.25], abs=0.015)


def test_training_loop_of_pyg_separates_karate_club(device):
    model = Node2Vec(EDGE_INDEX, 8, 10, 4, walks_per_node=5, sparse=True).to(device)
    loader = model.loader(
        batch_size=17, shuffle=True, num_workers=4, persistent_workers=True, pin_memory=True
    )
    optimizer = torch.optim.SparseAdam(list(model.parameters()), lr=0.05)
    assert len(loader) == 2
    for pos_rw, neg_rw in itertools.chain(*[loader] * 40):
        optimizer.zero_grad()
        model.loss(pos_rw.to(device), neg_rw.to(device)).backward()
        optimizer.step()
    labels = torch.tensor([club == "Officer" for _, club in KARATE.nodes("club")])
    z = model()
    assert torch.equal(model(torch.tensor([3], device=device))[0], z[3])
    assert model.test(z[::2], labels[::2], z[1::2], labels[1::2], max_iter=150) > 0.85


def test_seed_copy_and_reset():
    model, samples = create_model(6, 3, q=2), []
    model.sample([0])
    for instance in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        torch.manual_seed(1)
        samples.append(torch.cat(next(iter(instance.loader(batch_size=9, shuffle=True)))))
    assert torch.equal(samples[0], samples[1]) and torch.equal(samples[0], samples[2])
    assert not torch.equal(model.pos_sample(range(9)), model.pos_sample(range(9)))
    previous = model().clone()
    model.reset_parameters()
    assert not torch.equal(model(), previous)
    assert list(model.state_dict()) == ["embedding.weight"] and repr(model) == "Node2Vec(34, 4)"


def test_loader_uses_overridden_sampler():
    class FixedNegatives(Node2Vec):
        def neg_sample(self, batch):
            return torch.stack([batch, batch], 1)

    _, neg_rw = next(iter(FixedNegatives(EDGE_INDEX, 2, 4, 3).loader(batch_size=2)))
    assert neg_rw.tolist() == [[0, 0], [1, 1]]


@pytest.mark.skipif(torch.cuda.is_available(), reason="requires the fake device")
def test_training_step_does_not_synchronize():
    with fake_cuda_device() as counters:
        model = create_model(8, 3, q=2, sparse=True).to("cuda")
        batches = iter(model.loader(batch_size=4))
        next(batches)
        previous_counts = counters.wait_count, counters.bytes_to_host
        pos_rw, neg_rw = next(batches)
        model.loss(pos_rw.to("cuda"), neg_rw.to("cuda")).backward()
        assert pos_rw.is_cuda and neg_rw.is_cuda
        assert (counters.wait_count, counters.bytes_to_host) == previous_counts
        assert model.embedding.weight.grad._nnz() == 2 * 4 * 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"context_size": 6}, "context_size can be at most 5, not 6"),
        ({"context_size": 1}, "context_size must be at least 2, not 1"),
        ({"q": 0}, "q must be"),
        ({"num_negative_samples": 0}, "num_negative_samples must be at least 1"),
        ({"edge_index": EDGE_INDEX.T}, r"edge_index must have shape .*\[156, 2\]"),
        ({"num_nodes": 3}, "33"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    defaults = {"edge_index": EDGE_INDEX, "embedding_dim": 2, "walk_length": 5, "context_size": 3}
    with pytest.raises(ValueError, match=message):
        Node2Vec(**defaults | arguments)


def test_invalid_batch_is_named():
    model = create_model(5, 3)
    with pytest.raises(ValueError, match="batch holds 34"):
        model.sample([34])
    with pytest.raises(ValueError, match=r"neg_rw must have shape .*\[0, 3\]"):
        model.loss(model.pos_sample([0]), model.neg_sample([]))


@pytest.fixture
def pyg_class(monkeypatch):
    """PyG's class. Its constructor requires the walk operator of pyg-lib, which is not on PyPI."""
    module = pytest.importorskip("torch_geometric.nn.models.node2vec")
    if not module.WITH_PYG_LIB:
        monkeypatch.setattr(module, "WITH_PYG_LIB", True)
        monkeypatch.setattr(torch.ops.pyg, "random_walk", mock.Mock(), raising=False)
    return module.Node2Vec


def test_signatures_match_pyg(pyg_class):
    for name in (name for name, value in vars(pyg_class).items() if inspect.isfunction(value)):
        actual, expected = (
            [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
            for function in (getattr(Node2Vec, name), getattr(pyg_class, name))
        )
        assert actual == expected, name


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("dim", "dtype"), [(4, torch.float32), (128, torch.float64)])
def test_loss_and_gradient_match_pyg(pyg_class, dim, dtype, sparse):
    models = [
        cls(EDGE_INDEX, dim, 12, 5, 2, sparse=sparse).to(dtype) for cls in (Node2Vec, pyg_class)
    ]
    models[0].load_state_dict(models[1].state_dict())
    windows = models[0].sample(range(34))
    losses = [model.loss(*windows) for model in models]
    torch.testing.assert_close(*losses)
    sum(losses).backward()
    torch.testing.assert_close(*(model.embedding.weight.grad.to_dense() for model in models))


def test_samples_and_accuracy_match_pyg(pyg_class):
    from torch_geometric import EdgeIndex

    cycle, batch = torch.stack([torch.arange(9), torch.arange(1, 10) % 9]), torch.tensor([2, 7])
    arguments = 4, 6, 3, 2, 1, 1, 3
    graphemb_model, pyg_model = Node2Vec(EdgeIndex(cycle), *arguments), pyg_class(cycle, *arguments)
    pyg_model.random_walk_fn = lambda _, __, starts, steps, p, q: (
        (starts[:, None] + torch.arange(steps + 1)) % 9
    )
    assert torch.equal(graphemb_model.pos_sample(batch), pyg_model.pos_sample(batch))
    negatives = []
    for model in (graphemb_model, pyg_model):
        torch.manual_seed(0)
        negatives.append(model.neg_sample(batch))
    assert torch.equal(*negatives)
    split = torch.randn(30, 4), torch.arange(30) % 3, torch.randn(30, 4), torch.arange(30) % 3
    assert graphemb_model.test(*split, fit_intercept=False) == pyg_model.test(
        *split, fit_intercept=False
    )
    assert repr(graphemb_model) == repr(pyg_model)
