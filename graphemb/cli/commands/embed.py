"""`graphemb embed`: a vector for each node."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphemb import checks, nn, seeds
from graphemb.cli.options import inputs, methods, outputs, training
from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import FlagGroup, FlagScope, make_flag
from graphemb.data.graph import Graph
from graphemb.evaluate import Result
from graphemb.evaluate.methods import AUTO, fit_method, resolve_method
from graphemb.evaluate.nodes import NodeClassificationTask
from graphemb.io import as_embedding, join_labels
from graphemb.pipelines.embed import validate_embed_options
from graphemb.train.distributed import get_rank_and_world_size

# Maps a graph, and the labels of a supervised method, to vectors or a trained module.
type EmbedFunction = Callable[..., Any]

_WARM_START_FLAGS = FlagGroup(
    "warm start on a changed graph",
    [
        make_flag(
            "--warm-start", str, "a saved model, whose vectors are frozen as new nodes train"
        ),
        make_flag("--unfreeze", True, "train the existing vectors too"),
        make_flag("--add-edges", True, "sum the weights of edges that the model also has", "add"),
        make_flag("--drop-missing", True, "delete the nodes and edges not in the input", "drop"),
    ],
)
_COMMON_DESTS = {"output", "save_model", "no_auto_save"}
_COMMON_DESTS |= inputs.GRAPH_FLAGS.dests | inputs.LABEL_FLAGS.dests


def declare_flags() -> list[FlagGroup]:
    main_flags = [
        methods.make_node_method_flag("--method", "auto, "),
        outputs.OUTPUT_FLAG,
        outputs.SAVE_MODEL_FLAG,
        make_flag("--no-auto-save", True, "always on: no model is selected by its test score"),
    ]
    purpose_flag = make_flag("--purpose", str.lower, "classify or links (classify)")
    return methods.add_setting_groups(
        [
            FlagGroup("main options", main_flags),
            FlagGroup("auto", [purpose_flag, methods.EFFORT_FLAG]),
            _WARM_START_FLAGS,
            inputs.GRAPH_FLAGS,
            inputs.LABEL_FLAGS,
            outputs.CLASSIFIER_FLAGS,
            training.RUNTIME_FLAGS,
            training.TRAINER_FLAGS,
        ]
    )


def _is_supervised(method: Any) -> bool:
    return isinstance(method, type) and issubclass(method, nn.LabeledModule)


def _make_warm_start_scope(trainer_dests: set[str]) -> FlagScope:
    dests = _COMMON_DESTS | _WARM_START_FLAGS.dests | outputs.CLASSIFIER_FLAGS.dests
    return FlagScope("--warm-start, which keeps the model's settings", dests | trainer_dests)


def select_flags(options: Options) -> FlagScope:
    if options.get("warm_start"):  # Narrowed once the model's class is known.
        return _make_warm_start_scope(training.FIT_DESTS | training.TRAINER_FLAGS.dests)
    name = options.get("method", methods.DEFAULT_NODE_METHOD)
    method, dests = resolve_method(name), _COMMON_DESTS | {"method"}
    if method is AUTO:
        if "save_model" in options:
            raise ValueError("--method auto makes no model for --save-model; use --output")
        dests |= training.FIT_DESTS | {"dim", "purpose", "effort"}
        if options.get("purpose") != "links":
            dests.add("features")
    else:
        dests |= training.get_trainer_dests(method) | set(methods.get_flag_settings(method))
    dests |= {"clf_ratio"} if _is_supervised(method) else outputs.CLASSIFIER_FLAGS.dests
    return FlagScope(f"--method {name}", dests)


def _prepare_warm_start(options: Options) -> EmbedFunction:
    model = nn.load(options["warm_start"])
    options.validate_scope(_make_warm_start_scope(training.get_trainer_dests(type(model))))
    trainer_options = training.get_trainer_options(options)
    extend_options = {"freeze": not options.get("unfreeze"), **options.select("add", "drop")}
    return lambda graph: model.extend(graph, **extend_options).fit(**trainer_options)


def _prepare_method(method: Any, options: Options) -> EmbedFunction:
    if method is AUTO:
        validate_embed_options(**options.select("dim", "purpose", "effort"))
        embed_options = options.select("dim", "effort", "seed", "device")
        purpose = options.get("purpose", "classify")
        return lambda graph: fit_method(AUTO, graph, embed_options, purpose=purpose)
    settings = methods.parse_settings(options, method)
    trainer_options = training.get_trainer_options(options)
    return lambda *arguments: method(*arguments, **settings).fit(**trainer_options)


def _run_supervised(options: Options, embed: EmbedFunction, graph: Graph, labels: Any) -> None:
    """Train on --clf-ratio of the labeled nodes, and print the accuracy on the others."""
    train_ratio = checks.validate_number("--clf-ratio", options.get("clf_ratio", 0.5), 1e-9, 1)
    rows, label_lists = join_labels(graph.names, labels)
    order = np.random.default_rng(seeds.resolve_seed(options.get("seed", 0))).permutation(len(rows))
    train_indices, test_indices = np.split(order, [max(1, round(train_ratio * len(rows)))])
    model = embed(graph, {graph.names[rows[i]]: label_lists[i] for i in train_indices})
    outputs.write_outputs(model, options)
    if len(test_indices) and get_rank_and_world_size()[0] == 0:
        predictions = model.predict()
        is_correct = [predictions[graph.names[rows[i]]] in label_lists[i] for i in test_indices]
        protocol = (
            f"trained on {len(train_indices)} labeled nodes, "
            f"tested on the other {len(test_indices)}"
        )
        result = Result(protocol=protocol, accuracy=float(np.mean(is_correct)))
        outputs.print_scores(result, options)


def run_command(options: Options) -> None:
    if not options.select("output", "save_model", "label_file"):
        raise ValueError("--output is required")
    if options.get("warm_start"):
        embed, is_supervised = _prepare_warm_start(options), False
    else:
        method = resolve_method(options.get("method", methods.DEFAULT_NODE_METHOD))
        embed, is_supervised = _prepare_method(method, options), _is_supervised(method)
    if is_supervised:
        options.get_required("label_file")

    graph = inputs.read_input_graph(options).to(training.get_device(options))
    labels = inputs.read_label_file(options, graph.names)
    if is_supervised:
        _run_supervised(options, embed, graph, labels)
        return
    classifier_options = options.select(*outputs.CLASSIFIER_FLAGS.dests)
    task = NodeClassificationTask(graph.names, labels, **classifier_options) if labels else None
    result = embed(graph)
    outputs.write_outputs(result, options)
    if task is not None and get_rank_and_world_size()[0] == 0:
        outputs.print_scores(task.score(as_embedding(result).tensor), options)
