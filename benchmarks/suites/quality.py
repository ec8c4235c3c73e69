"""Quality: against published scores, with defaults, after a warm start, and across devices."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import graphemb
from benchmarks import graphs
from benchmarks.measure import BenchmarkRunner, Job, Measurement, format_f1_scores
from graphemb import Graph, evaluate
from graphemb.evaluate.logistic import fit_predict, standardize
from graphemb.evaluate.nodes import NodeClassificationTask, compute_f1_scores, select_top_labels
from graphemb.nn import get_method_class

RECONSTRUCTING_SDNE = {"encoder_layer_list": [128], "alpha": 15, "beta": 20, "nu2": 0.01}
DECODING_SDNE = RECONSTRUCTING_SDNE | {"alpha": 0, "beta": 10}

# Graph, method, settings, trainer options, and what the authors or OpenNE report.
PUBLISHED_RESULTS: list[tuple[str, str, dict[str, Any], dict[str, Any], str]] = [
    ("wiki", "deepwalk", {}, {}, "F1 0.658 / 0.570"),
    ("wiki", "node2vec", {}, {}, "F1 0.655 / 0.538"),
    ("wiki", "line", {}, {}, "F1 0.661 / 0.521"),
    ("wiki", "line", {"order": 2}, {}, "F1 0.661 / 0.521"),
    ("wiki", "sdne", {}, {}, "F1 0.643 / 0.498"),
    ("wiki", "gf", {}, {}, "F1 0.637 / 0.450"),
    ("wiki", "lap", {}, {}, "F1 0.277 / 0.073"),
    ("cora", "tadw", {"dim": 160}, {}, "accuracy 0.791"),
    ("blogcatalog", "node2vec", {"p": 0.25, "q": 0.25}, {}, "Macro-F1 0.2581"),
    ("ppi", "node2vec", {"p": 4}, {}, "Macro-F1 0.1791"),
    ("blogcatalog", "node2vec", {"p": 0.25, "q": 0.25, "num_paths": 25}, {}, ""),
    ("blogcatalog", "deepwalk", {"num_paths": 80}, {}, "F1 0.410 / 0.273"),
    ("facebook", "node2vec", {}, {}, "AUC 0.968"),
    ("grqc", "sdne", RECONSTRUCTING_SDNE, {"epochs": 60, "lr": 0.004}, "MAP 0.836"),
    ("blogcatalog", "sdne", DECODING_SDNE, {"epochs": 20, "lr": 0.004}, "MAP 0.63"),
]


def _fit_method(
    runner: BenchmarkRunner, method: str, graph: Graph, settings: Any = None, **options: Any
) -> Any:
    return get_method_class(method)(graph, **settings or {}).fit(**(runner.fit_options | options))


def measure_published_scores(runner: BenchmarkRunner) -> Iterator[Measurement]:
    for name, method, settings, options, published_score in (
        PUBLISHED_RESULTS[5:8] if runner.quick else PUBLISHED_RESULTS
    ):
        if not (loaded := runner.run_or_skip(graphs.load_graph, name)):
            continue
        graph, labels = loaded
        fit = partial(_fit_method, runner, method, settings=settings, seed=0, **options)
        arguments = (f"{key}={value}" for key, value in (settings | options).items())
        job = (
            partial(evaluate.link_prediction, graph, fit)
            if "AUC" in published_score
            else partial(fit, graph)
        )
        row, result = runner.measure_once(", ".join([method, name, *arguments]), job)
        if "AUC" in published_score:
            row.quality = f"AUC {result.auc:.3f}"
        elif "MAP" in published_score:
            row.quality = "MAP " + ", ".join(
                f"{evaluate.reconstruction(result, graph, metric=metric).map:.4f} by {metric}"
                for metric in ("cosine", "decoder")
            )
        else:
            row.quality = format_f1_scores(
                result, labels, graph, clf_ratio=0.1 if name == "cora" else 0.5, splits=10
            )
        row.peer, row.peer_quality = "published" if published_score else "", published_score
        yield row


def measure_defaults(runner: BenchmarkRunner) -> Iterator[Measurement]:
    for name, graph, labels in runner.load_graphs("blogcatalog ppi lastfm dblp"):
        for method in (
            ("node2vec", "gf")
            if runner.quick
            else ("node2vec", "deepwalk", "line", "sdne", "gf", "lap")
        ):
            row, model = runner.measure_once(
                f"{method}, {name}", partial(_fit_method, runner, method, graph)
            )
            row.quality = format_f1_scores(model, labels, graph, splits=3)
            yield row


def _compute_new_node_f1(model: Any, labels: Any, is_new: np.ndarray) -> tuple[float, float]:
    """Train the classifier on the old nodes only, so that the new ones must share their space."""
    classifier = NodeClassificationTask(model.names, labels)
    features, truth = (
        standardize(model.vectors.tensor.cpu()[classifier.rows]),
        classifier.label_matrix,
    )
    new_mask = is_new[classifier.rows]
    predicted = select_top_labels(
        fit_predict(features[~new_mask], truth[~new_mask], features[new_mask]),
        truth[new_mask].sum(1),
    )
    return compute_f1_scores(predicted, truth[new_mask])


def _build_warm_start_jobs(
    runner: BenchmarkRunner, graph: Graph, is_new: np.ndarray
) -> dict[str, Job]:
    old_rows = np.flatnonzero(~is_new)
    matrix, names = graph.to_scipy()[old_rows][:, old_rows], [graph.names[i] for i in old_rows]
    old_model = _fit_method(
        runner, "node2vec", graphemb.as_graph(matrix, directed=graph.directed, names=names)
    )
    return {
        "retraining": partial(_fit_method, runner, "node2vec", graph),
        "frozen": lambda: old_model.extend(graph).fit(**runner.fit_options),
        "free": lambda: old_model.extend(graph, freeze=False).fit(**runner.fit_options),
    }


def measure_warm_start(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """Average over several samples of new nodes, since their F1 varies by 0.02."""
    for name, graph, labels in runner.load_graphs("blogcatalog lastfm"):
        rows, scores = defaultdict(list), defaultdict(list)
        for seed in range(1 if runner.quick else 6):
            is_new = np.random.default_rng(seed).random(graph.num_nodes) < 0.1
            for mode, job in _build_warm_start_jobs(runner, graph, is_new).items():
                row, model = runner.measure_once(f"node2vec, {name}, 10% new, {mode}", job)
                rows[mode].append(row)
                if labels is not None:
                    scores[mode].append(_compute_new_node_f1(model, labels, is_new))
        for mode, (first, *_) in rows.items():
            first.seconds = float(np.mean([row.seconds for row in rows[mode]]))
            if labels is not None:
                first.quality = "F1 {:.3f} / {:.3f}".format(*np.mean(scores[mode], 0))
        retrained = rows.pop("retraining")[0]
        for first, *_ in rows.values():
            yield first.record_peer("retraining", retrained.seconds, retrained.quality)


def measure_devices(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """Compare the same run on `runner.device` and on the CPU."""
    for name, graph, labels in runner.load_graphs("planted-hubs planted-components planted-large"):
        is_short = runner.quick or graph.num_nodes > 10**4
        walks = {"num_paths": 2 if is_short else 10}
        samples = {"num_samples": (500 if is_short else 3000) * graph.num_nodes}
        for method, settings in (("node2vec", walks), ("deepwalk", walks), ("line", samples)):
            row, model = runner.measure_once(
                f"{method}, {name}", partial(_fit_method, runner, method, graph, settings)
            )
            on_cpu = partial(_fit_method, runner, method, graph.to("cpu"), settings, device="cpu")
            seconds, reference = runner.time_job(on_cpu)
            row.quality = format_f1_scores(model, labels, graph, splits=2)
            yield row.record_peer(
                "CPU", seconds, format_f1_scores(reference, labels, graph, splits=2)
            )
        for purpose in ("classify", "links"):
            embed = partial(graphemb.embed, graph, purpose=purpose, seed=0)
            row = runner.compare_with_peers(
                f"embed, {purpose}, {name}", partial(embed, device=runner.device), {}, rounds=1
            )
            seconds, reference = runner.time_job(partial(embed, device="cpu"))
            row.quality = format_f1_scores(
                embed(device=runner.device).tensor, labels, graph, splits=2
            )
            yield row.record_peer(
                "CPU", seconds, format_f1_scores(reference.tensor, labels, graph, splits=2)
            )


def measure_million_nodes(runner: BenchmarkRunner) -> Iterator[Measurement]:
    """Measure the remaining scalable methods with defaults, including setup; for a GPU."""
    for name, graph, _ in runner.load_graphs("1m"):
        embed = partial(graphemb.embed, graph, purpose="links", device=runner.device)
        yield runner.compare_with_peers(f"embed, links, {name}", embed, {}, rounds=1)
        vectors, nodes = embed(), graph.names[:10_000]
        recommend = partial(graphemb.recommend, vectors, graph, nodes)
        yield runner.compare_with_peers(f"recommend, {name}", recommend, {}, len(nodes), "nodes", 1)
        for method in ("deepwalk", "fastrp", "prone", "hope", "netmf", "grarep"):
            tokens = 800 * graph.num_nodes if method == "deepwalk" else None
            job = partial(_fit_method, runner, method, graph)
            yield runner.measure_once(f"{method}, {name}", job, tokens, "tokens")[0]
