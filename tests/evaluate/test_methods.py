"""The `method` argument of the evaluators."""

import pytest

import graphemb
from graphemb import evaluate, nn
from graphemb.evaluate.methods import AUTO, resolve_method
from tests.support import make_planted_partition

EVALUATORS = [evaluate.retrieval, evaluate.link_prediction]


def test_names_resolve_case_insensitively():
    assert resolve_method("Auto") is AUTO
    assert resolve_method("LINE") is resolve_method(nn.LINE) is nn.LINE


@pytest.mark.parametrize("evaluator", EVALUATORS)
def test_auto_matches_embed_for_links(evaluator, device):
    graph, _ = make_planted_partition(3, 20)

    def embed_for_links(train_graph):
        return graphemb.embed(train_graph, 8, "links", seed=3, device=device)

    expected = evaluator(graph, embed_for_links, seed=3, device=device)
    assert evaluator(graph, "auto", seed=3, dim=8, device=device, progress=False) == expected


@pytest.mark.parametrize("evaluator", EVALUATORS)
def test_auto_rejects_trainer_options(evaluator):
    with pytest.raises(TypeError, match="method='auto' takes .*, got epochs"):
        evaluator(make_planted_partition(3, 20)[0], "auto", epochs=2)


@pytest.mark.parametrize("evaluator", EVALUATORS)
def test_unknown_method_is_rejected_before_graph_is_read(evaluator, tmp_path):
    with pytest.raises(ValueError, match="no method 'node3vec'; choose from auto, "):
        evaluator(tmp_path / "missing.txt", "node3vec")
