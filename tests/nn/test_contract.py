"""The contract of every node method."""

import copy
import inspect
import pickle
from contextlib import contextmanager

import networkx as nx
import numpy as np
import pytest
import torch

import graphemb
from graphemb import checks, nn
from graphemb.evaluate import node_classification
from tests.support import (
    NO_PROGRESS,
    SMALL_SETTINGS,
    TRAINABLE_CLASSES,
    make_any_model,
    make_planted_partition,
    make_random_graph,
    make_small_model,
)

every_method = pytest.mark.parametrize("cls", SMALL_SETTINGS)

UNDIRECTED_METHODS = nn.LaplacianEigenmaps, nn.NetMF
EIGENVECTOR_METHODS = nn.LaplacianEigenmaps, nn.LLE
# They factorize a matrix that can be log 1 throughout.
LOG_MATRIX_METHODS = nn.GraRep, nn.NetMF, nn.ProNE
TABLE_METHODS = [cls for cls in TRAINABLE_CLASSES if "sparse" in cls.declared]


def fit_briefly(model, **options):
    epochs = {"epochs": 2} if isinstance(model, nn.TrainableModule) else {}
    return model.fit(**(NO_PROGRESS | epochs | options))


def add_random_features(graph):
    graph = graphemb.as_graph(graph)
    return graph.replace(features=torch.rand(graph.num_nodes, 3))


GRAPHS = {
    "directed": lambda: make_random_graph(15, 0.2, directed=True),
    "weighted": lambda: make_random_graph(15, 0.3, weighted=True),
    "disconnected": lambda: add_random_features(
        nx.disjoint_union_all([nx.cycle_graph(3)] * 3 + [nx.empty_graph(2)])
    ),
    "extreme weights": lambda: add_random_features(
        graphemb.as_graph([range(8), range(1, 9)], 10.0 ** np.linspace(-30, 30, 8))
    ),
    "tiny weights": lambda: add_random_features(
        graphemb.as_graph([range(8), range(1, 9)], np.full(8, 1e-30))
    ),
    "one edge": lambda: add_random_features([[0], [1]]),
    "one loop": lambda: add_random_features([[0], [0]]),
}


@every_method
@pytest.mark.parametrize("graph_name", GRAPHS)
def test_any_graph_gives_finite_vectors(cls, graph_name, device):
    graph = GRAPHS[graph_name]()
    if (graph.directed and cls in UNDIRECTED_METHODS) or (
        graph.num_nodes < 5 and cls in EIGENVECTOR_METHODS
    ):
        with pytest.raises(ValueError, match="directed=False|at most"):
            make_small_model(cls, graph)
        return
    model = fit_briefly(make_small_model(cls, graph), device=device)
    assert model().shape == (graph.num_nodes, 4) and model().device == device
    assert np.isfinite(model.vectors.matrix).all()
    assert model.vectors.matrix.any() or (graph.num_edges == 1 and cls in LOG_MATRIX_METHODS)
    assert model.vectors.names == graph.names
    torch.testing.assert_close(model([0, 0]), model()[[0, 0]])


@every_method
def test_defaults_find_planted_groups(cls, device):
    graph, labels = make_planted_partition()
    model = make_any_model(cls, graph, labels, dim=8).fit(device=device, **NO_PROGRESS)
    assert node_classification(model, labels).micro_f1 > 0.9


@every_method
def test_untrained_module_has_no_vectors(cls, tmp_path):
    model = fit_briefly(make_small_model(cls))
    model.reset_parameters()
    for untrained in (
        make_small_model(cls),
        model,
        copy.deepcopy(model).double(),
        copy.deepcopy(model).half(),
    ):
        with pytest.raises(RuntimeError, match=r"fit\(\)"):
            _ = untrained.vectors
    with pytest.raises(RuntimeError, match=r"fit\(\)"):
        model.save_embeddings(tmp_path / "vectors.txt")
    assert not list(tmp_path.iterdir())


@every_method
def test_copies_give_the_same_vectors(cls, device, tmp_path):
    model = fit_briefly(
        make_small_model(cls, make_random_graph(20, 0.3, weighted=True)), device=device
    )
    loaded = make_small_model(cls, model.graph.to("cpu"))
    loaded.load_state_dict(model.state_dict())
    model.save(tmp_path / "model")
    reopened = graphemb.load(tmp_path / "model", device)
    assert (type(reopened), reopened.history) == (cls, model.history)
    assert reopened.get_identity() == model.get_identity()
    for other in (loaded, reopened, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(other.vectors.matrix, model.vectors.matrix, atol=1e-5)
        assert fit_briefly(other.to(device))().isfinite().all()


@every_method
def test_seed_fixes_the_result_bit_for_bit(cls, device, set_thread_count):
    set_thread_count(2)
    runs = [
        fit_briefly(make_small_model(cls), seed=seed, deterministic=True, device=device)
        for seed in (1, 1, 2)
    ]
    assert runs[0].vectors == runs[1].vectors
    assert cls in EIGENVECTOR_METHODS or runs[0].vectors != runs[2].vectors


OPTIONS = {
    nn.Node2vec: {
        "path_length": 9,
        "num_paths": 3,
        "p": 3,
        "q": 3,
        "window": 2,
        "negative_ratio": 4,
    },
    nn.DeepWalk: {"path_length": 9, "num_paths": 3, "window": 2},
    nn.LINE: {"order": 2, "negative_ratio": 4, "num_samples": 999},
    nn.SDNE: {
        "alpha": 3,
        "beta": 2,
        "nu1": 0.5,
        "nu2": 0.3,
        "activation": "sigmoid",
        "zero_samples": 5,
    },
    nn.GraphFactorization: {"weight_decay": 0.1},
    nn.TADW: {"lamb": 0.01, "feature_dim": 3, "iterations": 1},
    nn.ProNE: {"mu": 0.5, "theta": 1, "steps": 0, "iterations": 0},
    nn.NetMF: {"window": 2, "negative_ratio": 1, "rank": 5, "columns": 9},
    nn.FastRP: {"weights": [1, 1], "beta": 0},
    nn.HOPE: {"beta": 0.01, "proximity": "common-neighbors", "iterations": 0},
    nn.GraRep: {"kstep": 2, "columns": 9, "unit_steps": True},
    nn.GCN: {"dropout": 0.1, "weight_decay": 1},
}


@pytest.mark.parametrize("cls", OPTIONS)
def test_every_option_changes_the_result(cls):
    def fit_vectors(settings, options):
        return fit_briefly(
            make_small_model(cls, **settings), seed=0, deterministic=True, **options
        ).vectors

    baseline = fit_vectors({}, {})
    for name, value in OPTIONS[cls].items():
        assert fit_vectors({name: value}, {}) != baseline, name
    for name, value in {"epochs": 3, "lr": 0.002, "batch_size": 7, "optimizer": "sgd"}.items():
        if cls in TRAINABLE_CLASSES:
            assert fit_vectors({}, {name: value}) != baseline, name
        else:
            with pytest.raises(ValueError, match=f"{name} does not apply"):
                fit_vectors({}, {name: value})


@pytest.mark.parametrize("cls", TABLE_METHODS)
@pytest.mark.parametrize("sparse", [False, True])
def test_custom_training_loop_reduces_loss(cls, sparse, device):
    model = make_small_model(cls, make_planted_partition(2, 20)[0], sparse=sparse).to(device)
    optimizers = {
        False: torch.optim.Adam,
        True: graphemb.train.LazyAdam if cls is nn.SDNE else torch.optim.SparseAdam,
    }
    optimizer = optimizers[sparse](list(model.parameters()), lr=0.02)
    loader, means, snapshots = model.loader(batch_size=model.get_epoch_size() // 4), [], []
    for _ in range(10):
        losses = []
        for batch in loader:
            optimizer.zero_grad()
            losses.append(model.loss(batch))
            losses[-1].backward()
            optimizer.step()
        means.append(torch.stack(losses).mean().item())
        snapshots.append(model.vectors)
    assert len(losses) == len(loader) and means[-1] < 0.95 * means[0]
    assert snapshots[-1] != snapshots[-2]
    assert model(batch) == model.loss(batch)


@pytest.mark.parametrize("cls", TABLE_METHODS)
def test_sparse_gradients_equal_dense_ones(cls):
    dense = fit_briefly(make_small_model(cls), device="cpu")
    sparse = make_small_model(cls, sparse=True)
    sparse.load_state_dict(dense.state_dict())
    batch = next(iter(dense.loader(7)))
    dense.loss(batch).backward(), sparse.loss(batch).backward()
    for dense_parameter, other in zip(dense.parameters(), sparse.parameters(), strict=True):
        torch.testing.assert_close(
            dense_parameter.grad, other.grad.to_dense(), rtol=1e-4, atol=1e-4
        )


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_draw_different_walks(context):
    model = make_small_model(nn.Node2vec).fit(device="cpu", **NO_PROGRESS)
    loader = model.loader(
        10, seed=0, num_workers=2, multiprocessing_context=context, persistent_workers=True
    )
    walks = torch.cat([batch.walks for _ in range(2) for batch in loader])
    assert len(walks.unique(dim=0)) == len(walks) == 160
    assert torch.equal(walks[:80], torch.cat([batch.walks for batch in model.loader(10, seed=0)]))


@every_method
@pytest.mark.parametrize("dim", [0, -1, 2.5, "8", None, 10**9])
def test_invalid_dimension_is_rejected(cls, dim):
    if not (cls in (nn.SDNE, nn.GCN) and dim is None):
        with pytest.raises((ValueError, TypeError), match="dim|width"):
            make_any_model(cls, make_random_graph(20, 0.3), dim=dim)


@every_method
def test_allocation_beyond_available_memory_is_rejected(cls, monkeypatch):
    monkeypatch.setattr(checks, "_get_available_host_bytes", lambda: 2**32)
    ring = graphemb.as_graph(
        [range(200_000), np.roll(range(200_000), 1)], features=torch.ones(200_000, 1)
    )
    settings = {"encoder_layer_list": [2**16]} if cls is nn.SDNE else {"dim": 2**16}
    with pytest.raises(MemoryError, match=r"GB .* lower .*(dim|encoder_layer_list)"):
        make_any_model(cls, ring, **settings)


@every_method
@pytest.mark.parametrize("rows", [[20], [-1], [0.5]])
def test_invalid_rows_are_rejected(cls, rows):
    with pytest.raises((ValueError, TypeError), match="nodes"):
        make_small_model(cls)(rows)


@every_method
def test_node_without_edges_gets_a_zero_row(cls, device, tmp_path):
    graph = add_random_features(nx.disjoint_union(nx.wheel_graph(12), nx.empty_graph(2)))
    model = fit_briefly(make_small_model(cls, graph), device=device)
    model.save(tmp_path / "model")
    model.save_embeddings(tmp_path / "vectors.npz")
    stored = graphemb.load(tmp_path / "model").vectors
    for vectors in (model.vectors, stored, graphemb.read_embedding(tmp_path / "vectors.npz")):
        is_zero = (vectors.matrix == 0).all(1)
        assert not is_zero[:12].any() and ("features" in cls.declared or is_zero[12:].all())
    assert "features" in cls.declared or not (model()[12:].any() or model([13]).any())


@every_method
@pytest.mark.parametrize("mode", ["inference", "no_grad", "float64"])
def test_results_are_independent_of_grad_mode_and_default_dtype(cls, mode, device, tmp_path):
    def run():
        model = make_small_model(cls, make_random_graph(20, 0.3, weighted=True).to(device))
        fit_briefly(model, seed=0, deterministic=True, device=device).save(tmp_path / "model")
        assert fit_briefly(graphemb.load(tmp_path / "model"), device=device)().isfinite().all()
        if isinstance(model, nn.TableModule) and not model.graph.types:
            extended = model.extend(nx.Graph([("new", "1")]), add=True)
            assert fit_briefly(extended, device=device).vectors["new"].any()
        return model.vectors

    baseline = run()
    modes = {
        "inference": torch.inference_mode,
        "no_grad": torch.no_grad,
        "float64": use_float64_default,
    }
    with modes[mode]():
        assert run() == baseline


@contextmanager
def use_float64_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("cls", TRAINABLE_CLASSES)
def test_module_in_float64_trains_where_that_is_the_default(cls):
    with use_float64_default():
        model = make_small_model(cls)
        model.loss(next(iter(model.loader()))).backward()
        assert fit_briefly(model.double())().dtype == torch.float64


@every_method
def test_settings_are_frozen(cls):
    model = make_small_model(cls)
    assert set(model.settings) == set(list(inspect.signature(cls).parameters)[1:])
    for name, value in model.settings.items():
        assert getattr(model, name) is value and cls.declared[name].help in cls.__doc__
        with pytest.raises(AttributeError, match=f"setting {name} is frozen"):
            setattr(model, name, value)


@every_method
def test_constructor_accepts_a_path(cls, tmp_path):
    expected = make_small_model(cls)
    expected.graph.save(tmp_path / "input.graph")
    actual = cls(tmp_path / "input.graph", **expected.settings)
    assert actual.get_identity() == expected.get_identity()
