import pickle

import pytest
import torch

from graphemb import nn
from graphemb.train import Span
from tests.support import TRAINABLE_CLASSES, make_small_model


@pytest.mark.parametrize("cls", TRAINABLE_CLASSES)
def test_workers_draw_the_same_batches_without_the_parameters(cls):
    model = make_small_model(cls)
    dataset = pickle.loads(pickle.dumps(model.loader().dataset))
    assert all(parameter.is_meta for parameter in dataset.model.parameters())
    span = Span(0, 5, 0)
    assert model.loss(dataset[span]) == model.loss(model.make_batch(span))


@pytest.mark.slow
def test_forkserver_workers_leave_the_tables_out_of_shared_memory():
    model = make_small_model(nn.Node2vec)
    loader = model.loader(40, seed=0, num_workers=2, multiprocessing_context="forkserver")
    for actual, expected in zip(loader, model.loader(40, seed=0), strict=True):
        assert torch.equal(actual.walks, expected.walks)
    assert not any(parameter.is_shared() for parameter in model.parameters())
