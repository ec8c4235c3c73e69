import os
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb import Trainer, nn
from graphemb.nn.skipgram.table import SkipGramTable
from graphemb.ops.device import runs_cuda_kernels
from graphemb.ops.training import Step
from graphemb.train import LazyAdam, Span
from graphemb.train.distributed import select_backend
from tests.support import (
    NO_PROGRESS,
    TRAINABLE_CLASSES,
    make_planted_partition,
    make_random_graph,
    make_small_model,
)


@pytest.mark.parametrize("optimizer", [None, "adam", torch.optim.Adagrad])
def test_history_callbacks_and_progress(optimizer, device, capsys):
    seen = []
    trainer = Trainer(device=device, epochs=3, optimizer=optimizer, callbacks=[seen.append])
    model = trainer.fit(make_small_model(nn.Node2vec, make_planted_partition()[0]))
    assert [progress.loss for progress in seen] == trainer.history == model.history
    assert trainer.history.epochs[-1] == 3 and trainer.history[-1] < trainer.history[0]
    assert f"Node2vec on {device}: 100%" in capsys.readouterr().err
    assert not model.embedding.sparse


def test_callback_stops_the_run():
    model = make_small_model(nn.SDNE).fit(
        epochs=50, callbacks=[lambda p: p.epoch >= 5], **NO_PROGRESS
    )
    assert model.history.epochs[-1] == 5


def test_prebuilt_optimizer_keeps_its_learning_rate():
    model = make_small_model(nn.SDNE)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    model.fit(optimizer=optimizer, epochs=4, **NO_PROGRESS)
    assert optimizer.param_groups[0]["lr"] == 1e-4 and model.history[-1] < model.history[0]


@pytest.mark.parametrize("cls", TRAINABLE_CLASSES)
def test_divergence_names_the_learning_rate(cls, device, tmp_path):
    model = make_small_model(cls)
    with pytest.raises(RuntimeError, match=r"learning rate \(lr\), now 1e\+20"):
        model.fit(lr=1e20, device=device, checkpoint=tmp_path / "run", **NO_PROGRESS)
    assert not list(tmp_path.iterdir())


def test_deterministic_vectors_do_not_depend_on_the_threads(set_thread_count):
    def run(count):
        set_thread_count(count)
        return (
            nn.Node2vec(make_planted_partition()[0], dim=16, q=2)
            .fit(seed=0, deterministic=True, **NO_PROGRESS)
            .vectors
        )

    assert run(1) == run(4)


def test_sigint_interrupts_a_long_run():
    model = nn.Node2vec(make_planted_partition()[0], num_paths=10**7)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(**NO_PROGRESS)
        time.sleep(1)


@pytest.mark.parametrize(
    "options",
    [{"epochs": 0}, {"lr": -1}, {"batch_size": 1.5}, {"device": "tpu"}, {"optimizer": "x"}],
    ids=str,
)
def test_invalid_options_are_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        make_small_model(nn.LINE).fit(**options)


def test_lazy_adam_is_adam_on_the_rows_that_it_is_given(device):
    sparse_parameter, dense_parameter = (
        torch.ones(5, 3, device=device, requires_grad=True) for _ in range(2)
    )
    optimizers = LazyAdam([sparse_parameter], lr=0.1), torch.optim.Adam([dense_parameter], lr=0.1)
    for _ in range(4):
        dense_parameter.grad = torch.randn(5, 3, device=device).index_fill_(
            0, torch.tensor(2, device=device), 0
        )
        sparse_parameter.grad = dense_parameter.grad.to_sparse(1)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(sparse_parameter, dense_parameter)


def test_loader_can_be_set_to_an_epoch():
    model = make_small_model(nn.Node2vec)
    uninterrupted, resumed = (model.loader(model.get_epoch_size(), seed=0) for _ in range(2))
    (first,), (second,) = uninterrupted, uninterrupted
    resumed.sampler.set_epoch(1)
    (batch,) = resumed
    assert torch.equal(batch.walks, second.walks) and not torch.equal(batch.walks, first.walks)


def test_subclass_attributes_are_not_settings(tmp_path):
    class Tagged(nn.LINE):
        def __init__(self, *args, **settings):
            self.tag = object()
            super().__init__(*args, **settings)

    model = Tagged(make_random_graph(10, 0.4), dim=4, num_samples=100).fit(**NO_PROGRESS)
    model.save(tmp_path / "model")
    assert graphemb.load(tmp_path / "model", cls=Tagged).vectors == model.vectors


@pytest.mark.parametrize(
    ("gpus", "backend"),
    [("a b", "nccl"), ("a cpu", "gloo"), ("a b a", "gloo"), ("cpu cpu", "gloo")],
)
def test_nccl_is_for_ranks_that_all_have_their_own_gpu(gpus, backend):
    assert select_backend(gpus.encode().split()) == backend


def test_to_cuda_resolves_the_device_of_the_rank(monkeypatch):
    model, requested = make_small_model(nn.LINE), []
    monkeypatch.setattr(
        "graphemb.modules.base.resolve_device", lambda d: requested.append(d) or "meta"
    )
    assert {p.device.type for p in model.to("cuda").parameters()} == {"meta"} and requested == [
        "cuda"
    ]


@pytest.mark.parametrize("optimizer_class", [torch.optim.Adam, LazyAdam])
def test_optimizer_state_follows_its_module(optimizer_class, device):
    model = make_small_model(nn.SDNE)
    optimizer = optimizer_class(model.parameters(), lr=0.01)
    first = model.fit(optimizer=optimizer, epochs=2, device="cpu", **NO_PROGRESS).history
    model.double().fit(optimizer=optimizer, epochs=9, device=device, **NO_PROGRESS)
    state = optimizer.state[model.input.weight]
    assert (state["exp_avg"].device, state["exp_avg"].dtype) == (device, torch.float64)
    assert state["step"] == 11 and model.history[-1] < first[0]


def test_lazy_adam_follows_a_parameter_in_user_loop(device):
    layer = torch.nn.Linear(2, 1)
    optimizer = LazyAdam([{"params": layer.weight, "lr": 0.5}, {"params": [layer.bias]}], lr=0.1)
    weight, bias = layer.weight.clone(), layer.bias.clone()
    for target in (torch.zeros(2), torch.zeros(2, dtype=torch.float64, device=device)):
        optimizer.zero_grad()
        layer.to(target)(target + 1).backward()
        optimizer.step()
    torch.testing.assert_close(tuple(layer.cpu().float().parameters()), (weight - 1, bias - 0.2))


def test_rate_cap_follows_its_table(device):
    table, step = SkipGramTable(3, 2, torch.device("cpu")), Step(11, 1.0, 1.0)
    table.set_load(torch.tensor([1e-9, 1.0, 2.0]))
    table.freeze_rows(torch.tensor([False, False, True]))
    before = table.as_target(step).max_rate
    after = table.half().to(device).float().as_target(step).max_rate
    assert after.device == device and after.tolist() == before.tolist()
    assert after.tolist() == pytest.approx([1e8, 0.1, 0])


def test_fit_does_not_import_torch_compiler():
    program = "import sys, graphemb; graphemb.nn.SDNE([[0], [1]], [4, 2]).fit(epochs=1); assert 'torch._dynamo' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_batch_size_scales_with_occupancy(device, monkeypatch):
    model, sizes = nn.LINE(make_planted_partition()[0], num_samples=10**12), []

    def count(batch, step):
        sizes.append(batch.edges.shape[1])
        raise KeyboardInterrupt

    monkeypatch.setattr(model, "sgd_step", count)
    with pytest.raises(KeyboardInterrupt):
        model.fit(device=device, deterministic=True, **NO_PROGRESS)
    default_size = model.get_training_defaults(fused=True).batch_size
    assert sizes[0] < default_size / 5 if runs_cuda_kernels(device) else sizes[0] == default_size


def test_fused_rate_falls_linearly(monkeypatch):
    model, steps = make_small_model(nn.LINE), []
    monkeypatch.setattr(model, "sgd_step", lambda _, step: steps.append(step) or torch.ones(2))
    model.fit(lr=0.5, epochs=1, batch_size=model.get_epoch_size() // 4, device="cpu", **NO_PROGRESS)
    rates = [step.first_rate for step in steps] + [steps[-1].last_rate]
    assert rates == pytest.approx([0.5, 0.375, 0.25, 0.125, 0], abs=0.003) and rates[-1] > 0


def test_optimizer_learning_rate_is_constant_then_decays():
    class RecordingOptimizer(torch.optim.SGD):
        def step(self):
            rates.append(self.param_groups[0]["lr"])

    rates = []
    make_small_model(nn.GraphFactorization).fit(
        optimizer=RecordingOptimizer, lr=4, epochs=8, **NO_PROGRESS
    )
    assert rates == [4, 4, 4, 4, 4, 3, 2, 1]


def test_divergence_in_last_step_is_detected():
    class NanOptimizer(torch.optim.SGD):
        def step(self):
            self.param_groups[0]["params"][0].data[0, 0] = torch.nan

    with pytest.raises(RuntimeError, match="diverged"):
        make_small_model(nn.GraphFactorization).fit(optimizer=NanOptimizer, epochs=1, **NO_PROGRESS)


@given(st.integers(0, 99), st.integers(1, 20), st.integers(1, 8))
def test_shards_cover_a_span_and_are_not_empty(begin, size, world_size):
    shards = [
        Span(begin, begin + size, 0).get_shard(rank, world_size) for rank in range(world_size)
    ]
    items = [item for shard in shards for item in range(shard.begin, shard.end)]
    assert all(map(len, shards)) and len(items) == max(size, world_size)
    assert set(items) == set(range(begin, begin + size))


def test_subclass_with_another_loss_is_fused_only_with_its_own_sgd_step():
    class CustomLoss(nn.LINE):
        def loss(self, batch):
            return 2 * super().loss(batch)

    class CustomKernel(CustomLoss):
        def sgd_step(self, batch, step):
            return super().sgd_step(batch, step)

    models = [cls([[0], [1]], 2) for cls in (nn.LINE, CustomLoss, CustomKernel)]
    assert [model.has_overridden_loss for model in models] == [False, True, True]
    assert [model.can_fuse() for model in models] == [True, False, True]
