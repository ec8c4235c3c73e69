"""The native loss and gradient, against the plain-torch loss in float64."""

import copy

import pytest
import torch

from graphemb import nn
from graphemb.train import Span
from tests.ops.test_training import CASES, make_random_model

METHODS = [nn.Node2vec, nn.DeepWalk, nn.LINE]
WIDE_CASES = [
    (nn.Node2vec, {"path_length": 70, "window": 30, "negative_ratio": 20}),
    (nn.DeepWalk, {"path_length": 80, "window": 70}),
    (nn.LINE, {"negative_ratio": 30}),
]


def compute_gradients(model, batch, scale=1.0):
    loss = model.loss(batch)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return loss, torch.autograd.grad(scale * loss, parameters)


def assert_matches_reference(model, batch, scale=1.0):
    loss, gradients = compute_gradients(model, batch, scale)
    expected_loss, expected = compute_gradients(copy.deepcopy(model).double(), batch, scale)
    assert "TileLoss" in str([loss.grad_fn, loss.grad_fn.next_functions])
    assert "TileLoss" not in str([expected_loss.grad_fn, expected_loss.grad_fn.next_functions])
    assert loss.item() == pytest.approx(expected_loss.item(), rel=2e-5)
    for gradient, reference in zip(gradients, expected, strict=True):
        assert gradient.is_sparse == reference.is_sparse
        error = gradient.to_dense() - reference.to_dense()
        assert error.norm() <= 5e-5 * reference.to_dense().norm()


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("dim", "sparse"), [(2, True), (19, False), (128, True), (266, True), (264, False)]
)
@pytest.mark.parametrize(("cls", "settings"), [*(case[:2] for case in CASES), *WIDE_CASES])
def test_loss_and_gradient_match_reference(cls, settings, dim, sparse, kernel_device):
    model = make_random_model(cls, dim, kernel_device, node_count=70, sparse=sparse, **settings)
    item_count = 203 if cls is nn.LINE else 2
    assert_matches_reference(model, model.make_batch(Span(0, item_count, 1), dim == 19), -3.0)


@pytest.mark.kernels
@pytest.mark.parametrize("cls", METHODS)
def test_large_scores_keep_their_gradient(cls, device):
    model = make_random_model(cls, 16, device)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(8)
    assert_matches_reference(model, model.make_batch(Span(0, 3, 0)))


@pytest.mark.kernels
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("cls", METHODS)
@pytest.mark.sanitized
def test_frozen_rows_and_tables_get_no_gradient(cls, sparse, device):
    model = make_random_model(cls, 12, device, sparse=sparse)
    model.context.requires_grad_(False)
    for table in model._get_tables().values():
        table.freeze_rows(torch.arange(len(table.weight), device=device) % 3 == 0)
    batch = model.make_batch(Span(0, 9, 0))
    assert_matches_reference(model, batch)
    assert not any(
        gradient.to_dense()[::3].any() for gradient in compute_gradients(model, batch)[1]
    )


@pytest.mark.parametrize("cls", METHODS)
def test_sparse_gradient_lists_only_rows_that_the_batch_reads(cls, device):
    model = make_random_model(cls, 4, device, node_count=600, sparse=True)
    batch = model.make_batch(Span(0, 1, 0))
    for gradient in compute_gradients(model, batch)[1]:
        coalesced = gradient.coalesce()
        assert 0 < coalesced._nnz() < 600 and coalesced.values().any(1).all()


@pytest.mark.parametrize("cls", METHODS)
def test_cpu_gradient_does_not_depend_on_thread_count(cls, set_thread_count):
    model = make_random_model(cls, 70, "cpu")
    batch, results = model.make_batch(Span(0, 9000 if cls is nn.LINE else 70, 0)), []
    for thread_count in (1, 3):
        set_thread_count(thread_count)
        results.append(compute_gradients(model, batch))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("cls", METHODS)
def test_second_derivative_and_repeated_backward(cls, device):
    model = make_random_model(cls, 6, device)
    batch, results = model.make_batch(Span(0, 3, 0)), []
    for module in (model, copy.deepcopy(model).double()):
        parameters, loss = list(module.parameters()), module.loss(batch)
        first = torch.autograd.grad(loss, parameters, retain_graph=True)
        second = torch.autograd.grad(loss, parameters, create_graph=True)
        penalty = sum(gradient.square().sum() for gradient in second)
        results.append([*first, *second, *torch.autograd.grad(penalty, parameters)])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5, check_dtype=False)


def test_backward_after_inplace_update_raises():
    model = make_random_model(nn.Node2vec, 4, "cpu")
    loss = model.loss(model.make_batch(Span(0, 2, 0)))
    with torch.no_grad():
        model.context.weight.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_forward_hook_on_a_table_takes_effect():
    model = make_random_model(nn.Node2vec, 4, "cpu", sparse=True)
    batch = model.make_batch(Span(0, 2, 0))
    doubled = copy.deepcopy(model)
    with torch.no_grad():
        doubled.embedding.weight.mul_(2)
    model.embedding.register_forward_hook(lambda module, inputs, output: 2 * output)
    torch.testing.assert_close(model.loss(batch), doubled.loss(batch))
