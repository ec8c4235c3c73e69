"""Runs neither depend on the state that torch shares among threads, nor change it."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import graphemb
from graphemb import nn
from graphemb.linalg.precision import full_precision
from graphemb.ops.process_state import limit_to_single_thread
from graphemb.train.context import default_torch_state, deterministic_algorithms
from graphemb.train.generators import RunGenerators
from tests.support import (
    NO_PROGRESS,
    SMALL_SETTINGS,
    make_planted_partition,
    make_random_graph,
    make_small_model,
)


class RandomVectors(nn.SolvedModule):
    def compute(self, task):
        return torch.randn(self.weight.shape, device=self.device) + torch.rand_like(self.weight)


class NoisySDNE(nn.SDNE):
    def encode(self, rows):
        return F.dropout(super().encode(rows), 0.1, self.training)


def run_in_threads(function):
    """Four results, computed while a fifth thread reseeds and draws from the default generator."""
    stop = threading.Event()

    def draw():
        while not stop.wait(0.0005):
            torch.default_generator.manual_seed(int(torch.randint(2**62, ())))

    with ThreadPoolExecutor(5) as pool:
        pool.submit(draw)
        try:
            return list(pool.map(lambda _: function(), range(4)))
        finally:
            stop.set()


@pytest.mark.parametrize("cls", [*SMALL_SETTINGS, RandomVectors, NoisySDNE])
def test_seeded_fit_in_threads_equals_a_run_alone(cls, device):
    def fit():
        graph = make_random_graph(20, 0.3)
        model = make_small_model(cls, graph) if cls in SMALL_SETTINGS else cls(graph, dim=4)
        epochs = {"epochs": 3} if isinstance(model, nn.TrainableModule) else {}
        return model.fit(seed=0, deterministic=True, device=device, **epochs, **NO_PROGRESS).vectors

    assert run_in_threads(fit) == [fit()] * 4
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("purpose", ["classify", "links"])
def test_seeded_embed_in_threads_equals_a_run_alone(purpose, device, set_thread_count):
    set_thread_count(2)
    graph = make_planted_partition(2, 20)[0]

    def embed():
        return graphemb.embed(graph, 8, purpose=purpose, seed=0, device=device)

    assert run_in_threads(embed) == [embed()] * 4


def test_manual_seed_fixes_an_unseeded_fit_and_a_seeded_fit_draws_nothing():
    def fit(seed):
        torch.manual_seed(seed)
        return (
            NoisySDNE(make_random_graph(9, 0.4), [4, 2])
            .fit(epochs=2, device="cpu", **NO_PROGRESS)
            .vectors
        )

    assert fit(1) == fit(1) != fit(2)
    model, state = RandomVectors(make_random_graph(9, 0.4), 2), torch.get_rng_state()
    assert model.fit(seed=0, **NO_PROGRESS).vectors != model.fit(seed=1, **NO_PROGRESS).vectors
    assert torch.equal(torch.get_rng_state(), state)


DRAWS = {
    "linear": lambda x: torch.nn.Linear(3, 3, device=x.device).weight,
    "dropout": lambda x: F.dropout(x, 0.3),
    "dropout in place": lambda x: F.dropout(x.clone(), 0.3, inplace=True),
    "dropout1d": lambda x: F.dropout1d(x),
    "gumbel": F.gumbel_softmax,
    "beta": lambda x: torch.distributions.Beta(x, x).sample(),
    "multinomial": lambda x: x.multinomial(2),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_follow_the_seed_and_leave_the_default_generator(name, device):
    values, state, results = torch.ones(999, 3, device=device), torch.get_rng_state(), []
    for seed in (0, 0, 1):
        with RunGenerators(seed, device):
            results.append(torch.stack([DRAWS[name](values) for _ in range(2)]))
    assert torch.equal(results[0], results[1]) and not torch.equal(results[0], results[2])
    assert not torch.equal(*results[0]) and torch.equal(torch.get_rng_state(), state)
    if name.startswith("dropout"):
        assert float(results[0].mean()) == pytest.approx(1, abs=0.1)


def test_activation_checkpointing_repeats_its_dropout_mask():
    values = torch.ones(99, requires_grad=True)
    with RunGenerators(0, values.device):
        output = checkpoint(F.dropout, values, use_reentrant=False)
        output.sum().backward()
    assert torch.equal(values.grad, output)


@pytest.mark.slow
def test_compiled_layer_with_dropout_stays_one_graph():
    model = make_small_model(nn.SDNE)
    model.encoder.append(torch.nn.Dropout()).compile(backend="eager", fullgraph=True)
    assert model.fit(seed=0, epochs=2, device="cpu", **NO_PROGRESS).is_trained


def test_resumed_run_continues_the_generators(device, tmp_path):
    def fit(**options):
        model = NoisySDNE(make_random_graph(9, 0.4), [4, 2])
        return model.fit(
            seed=0, epochs=4, deterministic=True, device=device, **options, **NO_PROGRESS
        )

    fit(checkpoint=tmp_path / "run", callbacks=[lambda progress: progress.epoch >= 2])
    assert fit(checkpoint=tmp_path / "run").vectors == fit().vectors


def test_default_dtype_is_overridden_for_the_calling_thread_only():
    def compute():
        counts = torch.arange(1, 9)
        return [
            *(counts**0.75, counts * 0.1, torch.where(counts > 2, 0.1, 0.2), counts.double()),
            *(torch.tensor([0.1]), torch.tensor([1]), torch.full((2,), 0.1), torch.zeros(1)),
            torch.as_tensor(counts.numpy() / 3),
        ]

    expected = compute()
    torch.set_default_dtype(torch.float64)
    try:
        with default_torch_state(), ThreadPoolExecutor(1) as pool:
            torch.testing.assert_close(compute(), expected, rtol=0, atol=0)
            assert pool.submit(torch.zeros, 1).result().dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_single_thread_does_not_limit_threads_that_start_meanwhile(set_thread_count):
    set_thread_count(2)
    with limit_to_single_thread(), ThreadPoolExecutor(1) as pool:
        assert (torch.get_num_threads(), pool.submit(torch.get_num_threads).result()) == (1, 2)
    assert torch.get_num_threads() == 2


def test_overlapping_overrides_hold_until_the_last_one_ends():
    first, second = deterministic_algorithms(True), deterministic_algorithms(True)
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert torch.are_deterministic_algorithms_enabled()
    second.__exit__(None, None, None)
    assert not torch.are_deterministic_algorithms_enabled()


BACKENDS = torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
PRECISION_CHANGES = [
    *(
        lambda backend=backend, value=value: setattr(backend, "fp32_precision", value)
        for backend in (*BACKENDS, torch.backends.cudnn)
        for value in ("tf32", "ieee", "none")
    ),
    *(lambda v=v: torch.set_float32_matmul_precision(v) for v in ("highest", "high", "medium")),
    lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
]


@contextmanager
def reset_precision():
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
        for backend in (*BACKENDS, torch.backends.cudnn):
            backend.fp32_precision = "none"


def read_precision():
    try:
        legacy = torch.get_float32_matmul_precision()
    except RuntimeError:
        legacy = None
    return [legacy, *(backend.fp32_precision for backend in BACKENDS)]


def test_precision_settings_behave_as_without_a_solver():
    for first, second, last in itertools.product(PRECISION_CHANGES, repeat=3):
        with reset_precision():
            first(), second(), last()
            expected = read_precision()
        with reset_precision():
            first(), second()
            with full_precision():
                assert set(read_precision()[2:]) <= {"none", "ieee"}
            last()
            assert read_precision() == expected


def test_tf32_can_be_turned_off_after_embed(device):
    with reset_precision():
        torch.backends.fp32_precision = "tf32"
        graphemb.embed(make_planted_partition(2, 20)[0], 4, device=device)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
        torch.backends.fp32_precision = "ieee"
        assert {backend.fp32_precision for backend in BACKENDS} == {"ieee"}
