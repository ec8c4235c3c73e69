"""Graph Factorization's partial batches, which are padded on a GPU."""

import pytest
import torch

from graphemb import nn
from graphemb.train import Span
from tests.fake_cuda import fake_cuda_device
from tests.support import make_random_graph


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs the fake device")
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("directed", [False, True])
def test_a_padded_batch_has_the_cpus_gradient_and_does_not_synchronize(sparse, directed):
    def compute_gradient():
        loss = model.loss(model.make_batch(Span(0, 7, 0)))
        return torch.autograd.grad(loss, model.embedding.weight)[0]

    graph = make_random_graph(20, 0.3, weighted=True, directed=directed)
    model = nn.GraphFactorization(graph, 4, sparse=sparse)
    expected = compute_gradient().to_dense()
    with fake_cuda_device() as counters:
        model.to("cuda")
        counters.reset()
        gradient = compute_gradient()
        assert counters.waits == []
        torch.testing.assert_close(gradient.to_dense().cpu(), expected)
