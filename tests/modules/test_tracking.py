import copy
import pickle

import networkx as nx
import numpy as np
import pytest
import torch
from torch.optim.optimizer import _global_optimizer_post_hooks

import graphemb
from graphemb import nn
from tests.fake_cuda import fake_cuda_device
from tests.support import NO_PROGRESS, make_small_model


class DataWritingOptimizer(torch.optim.SGD):
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data[0] += 1


OPTIMIZERS = {
    "plain": torch.optim.SGD,
    "fused": lambda parameters: torch.optim.Adam(parameters, fused=True),
    "lazy": graphemb.train.LazyAdam,
    "through data": DataWritingOptimizer,
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("transform", [lambda m: m, copy.deepcopy, lambda m: m.double()])
def test_optimizer_step_marks_module_trained_and_backward_does_not(optimizer, transform, device):
    model = transform(make_small_model(nn.GraphFactorization).to(device))
    optimizer = OPTIMIZERS[optimizer](model.parameters())
    optimizer.zero_grad()
    model.loss(next(iter(model.loader()))).backward()
    assert not model.is_trained
    optimizer.step()
    assert model.is_trained and pickle.loads(pickle.dumps(model)).is_trained
    assert model.half().is_trained


def test_cast_copy_and_new_layer_leave_module_untrained(tmp_path):
    model = make_small_model(nn.SDNE)
    model.encoder = torch.nn.Linear(12, 4)
    torch.nn.Sequential(model).bfloat16().float().share_memory()
    assert not model.is_trained and not copy.deepcopy(model).is_trained
    make_small_model(nn.LINE).half().save(tmp_path / "model")
    assert not graphemb.load(tmp_path / "model").is_trained


def test_seed_reinitializes_only_unmodified_parameters():
    def fit_after_cast():
        model = make_small_model(nn.SDNE).double()
        return model.fit(seed=0, epochs=1, deterministic=True, **NO_PROGRESS).vectors

    assert fit_after_cast() == fit_after_cast()
    model = make_small_model(nn.GraphFactorization)
    model.embedding.weight.data.fill_(3)
    assert model.fit(seed=0, epochs=1, lr=1e-3, **NO_PROGRESS).vectors.matrix.min() > 2.9


def test_vectors_are_read_only_and_never_stale(device):
    model = nn.GraphFactorization(nx.cycle_graph(999), 16).fit(
        epochs=1, device=device, **NO_PROGRESS
    )
    first, weight = model.vectors, model.embedding.weight
    with pytest.raises(ValueError, match="read-only"):
        first["0"][0] = 1
    changes = [
        lambda: model.vectors.tensor.zero_(),
        lambda: weight.data[501, 3].add_(1),
        lambda: weight.detach()[7].add_(1),
        lambda: weight.data.copy_(weight.data.roll(1, 0)),
        lambda: setattr(model.embedding, "weight", torch.nn.Parameter(weight.detach().flip(0))),
    ]
    for change in changes:
        change()
        np.testing.assert_array_equal(model.vectors.matrix, model().detach().cpu())


@pytest.mark.parametrize("wrap", [lambda model: model, torch.nn.Sequential])
def test_state_dict_of_nodes_in_another_order_is_rejected(wrap, device):
    trained = make_small_model(nn.LINE, nx.path_graph("abcd")).fit(device=device, **NO_PROGRESS)
    same, other = (make_small_model(nn.LINE, nx.path_graph(names)) for names in ("abcd", "dcba"))
    state = wrap(trained).state_dict()
    with pytest.raises(ValueError, match="another order"):
        wrap(other).load_state_dict(state)
    wrap(same).load_state_dict(state)
    assert not other.is_trained and len(state) == len(wrap(trained).state_dict())
    np.testing.assert_allclose(same.vectors.matrix, trained.vectors.matrix, atol=1e-6)


def test_vectors_use_eval_mode_and_restore_training_mode():
    model = make_small_model(nn.SDNE)
    model.encoder.append(torch.nn.Dropout(0.5))
    assert model.fit(epochs=1, **NO_PROGRESS).vectors.matrix.all() and model.encoder[-1].training


def test_loading_keeps_the_dtype_and_draws_no_random_numbers(tmp_path):
    model = make_small_model(nn.SDNE).double().fit(epochs=1, device="cpu", **NO_PROGRESS)
    model.save(tmp_path / "model")
    before = torch.get_rng_state()
    assert torch.equal(graphemb.load(tmp_path / "model")(), model())
    assert torch.equal(torch.get_rng_state(), before)


def test_vectors_follow_a_write_to_any_row_of_a_large_table(device):
    model = nn.FastRP(nx.cycle_graph(9000), 128).to(device)
    model.weight.data[4321, 5] = 1
    assert model.is_trained and model.vectors[4321][5] == 1
    model.weight.data.neg_()
    assert model.vectors[4321][5] == -1


def test_import_installs_no_optimizer_hook():
    hooks = _global_optimizer_post_hooks.values()
    assert not any(hook.__module__.startswith("graphemb") for hook in hooks)


@pytest.mark.parametrize("suffix", ["npz", "txt"])
def test_vectors_and_their_files_carry_purpose_and_halves(suffix, tmp_path):
    model = make_small_model(nn.HOPE).fit(**NO_PROGRESS)
    model.save_embeddings(tmp_path / f"vectors.{suffix}")
    for vectors in (model.vectors, graphemb.read_embedding(tmp_path / f"vectors.{suffix}")):
        assert (vectors.purpose, vectors.halves) == ("links", True)


def test_transfers_and_waits_of_fit_and_vectors_do_not_grow_with_the_graph():
    def count_traffic(node_count):
        with fake_cuda_device() as counters:
            graph = graphemb.as_graph(nx.star_graph(node_count)).to("cuda")
            bytes_to_host, wait_count = counters.bytes_to_host, counters.wait_count
            model = nn.SDNE(graph, [4, 2]).fit(epochs=1, batch_size=node_count // 12, **NO_PROGRESS)
            assert model.vectors.tensor.is_cuda
            return counters.bytes_to_host - bytes_to_host, counters.wait_count - wait_count

    assert count_traffic(120) == count_traffic(2400)
