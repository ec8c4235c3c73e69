"""Link prediction: classification of held-out edges against non-edges."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphemb.evaluate.logistic import fit_predict, standardize
from graphemb.evaluate.methods import fit_method, resolve_method
from graphemb.evaluate.result import Result
from graphemb.io import select_vectors
from graphemb.sampling.edge_splits import split_edges

EDGE_OPERATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "average": lambda a, b: (a + b) / 2,
    "hadamard": lambda a, b: a * b,
    "l1": lambda a, b: (a - b).abs(),
    "l2": lambda a, b: (a - b) ** 2,
}

# Per part of the split. More pairs do not change the third decimal of a score.
_MAX_PAIRS = 200_000


def link_prediction(
    graph: Any,
    method: Any = "node2vec",
    test_ratio: float = 0.5,
    seed: int | None = 0,
    **trainer_options: Any,
) -> Result:
    """Hold out edges with `split_edges`, embed the rest, and classify edges against non-edges.

    This is the protocol of Grover and Leskovec, "node2vec" (2016): a logistic regression on the
    edge features of each operator in `EDGE_OPERATORS`.

    Args:
        graph: a `Graph`, a path, or anything that `as_graph` takes.
        method: a method's name, a class of `graphemb.nn`, or a function from the training graph
            to a module or to vectors. "auto" is `embed` with `purpose="links"`.
        test_ratio: the fraction of edges to hold out.
        seed: for the split and the method.
        trainer_options: the arguments of `fit`; for "auto", `dim`, `effort` and `device`.

    Returns:
        `operators`, with the `auc` and `average_precision` of each. Hadamard's two scores are
        also top-level keys.

    Raises:
        ValueError: if `method` is an unknown name, or the graph has no edge to hold out.
        TypeError: if `method` is a module or vectors, which would leak the test edges.

    >>> result = link_prediction(nx.barbell_graph(20, 0), "node2vec", progress=False)
    >>> result.auc > 0.9, list(result.operators)
    (True, ['average', 'hadamard', 'l1', 'l2'])
    """
    from sklearn.metrics import average_precision_score, roc_auc_score

    method = resolve_method(method)
    split = split_edges(graph, test_ratio, seed)
    embedding = fit_method(method, split.train, {"seed": seed} | trainer_options)
    vectors = select_vectors(embedding, split.train.names)
    # Training edges and non-edges, then test edges and non-edges.
    pair_sets = [pairs[:, :_MAX_PAIRS].to(vectors.device) for pairs in split[1:]]
    sources, targets = vectors[torch.cat(pair_sets, 1)]
    is_edge = torch.cat(
        [torch.full(pairs.shape[1:], index % 2 == 0) for index, pairs in enumerate(pair_sets)]
    )
    train_count = pair_sets[0].shape[1] + pair_sets[1].shape[1]
    train_labels = is_edge[:train_count, None].to(vectors.device)
    test_labels = is_edge[train_count:].numpy()
    operators = {}
    for name, operator in EDGE_OPERATORS.items():
        features = standardize(operator(sources, targets))
        logits = fit_predict(features[:train_count], train_labels, features[train_count:])
        scores = logits[:, 0].cpu().numpy()
        operators[name] = {
            "auc": float(roc_auc_score(test_labels, scores)),
            "average_precision": float(average_precision_score(test_labels, scores)),
        }
    test_count = split.test_edges.shape[1]
    return Result(
        protocol=f"{test_count} of {test_count + split.train_edges.shape[1]} edges hidden with "
        f"components kept connected, against {split.test_non_edges.shape[1]} non-edges; logistic "
        "regression on edge features, Hadamard unless named",
        **operators["hadamard"],
        operators=operators,
    )
