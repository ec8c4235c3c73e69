"""What `device="auto"` would run on a GPU leaves no tensor on the wrong device."""

import networkx as nx
import numpy as np
import pytest
import torch

import graphemb
from graphemb import nn
from tests.fake_cuda import WrongDeviceError, fake_cuda_device
from tests.support import (
    NO_PROGRESS,
    SMALL_SETTINGS,
    TRAINABLE_CLASSES,
    make_random_graph,
    make_small_model,
)


@pytest.fixture(autouse=True)
def _use_fake_cuda_device():
    with fake_cuda_device():
        yield


def assert_same_products(on_gpu, on_cpu):
    assert on_gpu.tensor.is_cuda and on_cpu.tensor.is_cpu
    np.testing.assert_allclose(*(v.matrix @ v.matrix.T for v in (on_gpu, on_cpu)), atol=0.01)


def test_operations_that_cuda_rejects_raise():
    on_gpu, on_cpu, rows = torch.ones(3, device="cuda"), torch.ones(3), torch.tensor([0]).cuda()
    assert (on_gpu[rows.cpu()] * on_cpu.sum()).is_cuda and on_gpu.cpu().is_cpu and on_gpu.is_cuda
    for operation in (
        on_gpu.numpy,
        lambda: on_gpu + on_cpu,
        lambda: on_cpu[rows],
        lambda: on_gpu.index_select(0, rows.cpu()),
        lambda: on_gpu.uniform_(generator=torch.Generator()),
        lambda: rows @ rows,
    ):
        with pytest.raises(WrongDeviceError):
            operation()


@pytest.mark.parametrize("purpose", ["classify", "links"])
def test_embed_and_recommend_match_cpu(purpose):
    graph = make_random_graph(200, 0.05, weighted=True, directed=True)
    vectors = graphemb.embed(graph, 8, purpose, seed=0)
    assert_same_products(vectors, graphemb.embed(graph, 8, purpose, seed=0, device="cpu"))
    assert graphemb.recommend(vectors, graph) == graphemb.recommend(vectors, graph, device="cpu")


def test_embed_graphs_matches_cpu():
    graphs = [nx.wheel_graph(5), nx.path_graph(4), nx.Graph()]
    for graph in graphs:
        for node, data in graph.nodes.items():
            data.update(label=node % 2, x=np.random.default_rng(node).random(70))
    assert_same_products(
        *(graphemb.embed_graphs(graphs, 3, 0, device) for device in ("auto", "cpu"))
    )


@pytest.mark.parametrize("cls", SMALL_SETTINGS)
def test_fitted_vectors_match_reloaded_cpu_model(cls, tmp_path):
    directed = cls not in (nn.LaplacianEigenmaps, nn.NetMF)
    model = make_small_model(cls, make_random_graph(20, 0.3, weighted=True, directed=directed))
    model.fit(**NO_PROGRESS, **({"epochs": 1} if cls in TRAINABLE_CLASSES else {})).save(
        tmp_path / "model"
    )
    assert_same_products(model.vectors, graphemb.load(tmp_path / "model").vectors)
