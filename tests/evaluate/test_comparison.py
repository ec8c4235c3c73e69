import time

import pytest
import torch

import graphemb
from graphemb import evaluate
from graphemb.plot import plot_comparison
from tests.support import make_planted_partition


def test_rows_match_evaluators_and_errors_are_isolated(device):
    graph, labels = make_planted_partition()
    graph, matrix = graph.replace(features=None).to(device), torch.randn(160, 4)

    def allocate_and_sleep(graph):
        buffer = torch.ones(2**24, device=device)
        time.sleep(0.05)
        return matrix + 0 * buffer[0].cpu()

    methods = ["auto", "tadw", allocate_and_sleep]
    table = graphemb.compare(graph, methods, labels, dim=8, k=5, device=device)
    auto, failed, slow, popularity, _ = table.to_pylist()
    expected = evaluate.retrieval(
        graph, lambda g: graphemb.embed(g, 8, "links", seed=0, device=device), 5
    )
    assert (auto["recall"], popularity["mrr"]) == (
        expected.recall,
        expected.baselines["popularity"]["mrr"],
    )
    assert slow["micro_f1"] == pytest.approx(
        evaluate.node_classification(matrix, labels).micro_f1, abs=0.01
    )
    assert auto["micro_f1"] > 0.9 and slow["seconds"] >= 0.05 and 60 < slow["memory_mb"] < 100
    assert "features" in failed["error"] and failed["recall"] is None

    f1_axes, recall_axes = plot_comparison(table).axes
    points = [collection.get_offsets()[0].tolist() for collection in recall_axes.collections]
    assert points == sorted([row["seconds"], row["recall"]] for row in (auto, slow))
    assert (len(f1_axes.lines), len(recall_axes.lines)) == (0, 2)


def test_unknown_method_is_rejected_before_any_method_runs():
    with pytest.raises(ValueError, match="auto, "):
        graphemb.compare(make_planted_partition()[0], [pytest.fail, "node3vec"])


@pytest.mark.parametrize("error", [RuntimeError("no convergence"), KeyError(), ZeroDivisionError()])
def test_method_exception_is_recorded_in_its_row(error):
    def raise_error(graph):
        raise error

    failed, succeeded, *_ = graphemb.compare(
        make_planted_partition()[0], [raise_error, "fastrp"], dim=8
    ).to_pylist()
    assert failed["error"] == (str(error) or type(error).__name__)
    assert succeeded["error"] is None and succeeded["recall"] > 0
