"""`graphemb evaluate`: scores stored vectors, or a method on held-out edges."""

from functools import partial
from typing import Any

from graphemb import evaluate, nn
from graphemb.cli.options import inputs, methods, outputs, queries, training
from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import FlagGroup, FlagScope, make_flag
from graphemb.data.embedding import read_embedding
from graphemb.evaluate.methods import AUTO, resolve_method
from graphemb.io import read_graphs
from graphemb.modules.setting import parse_integer_list
from graphemb.storage.files import get_format_suffix

_TASKS = (
    "node-classification",
    "retrieval",
    "link-prediction",
    "reconstruction",
    "graph-classification",
)
# The tasks that hold out edges and train their own vectors, with their default methods.
_DEFAULT_METHODS = {"retrieval": AUTO, "link-prediction": methods.DEFAULT_NODE_METHOD}


def declare_flags() -> list[FlagGroup]:
    main_flags = [
        make_flag("task", str, ", ".join(_TASKS), nargs="?", metavar="task"),
        make_flag("--embedding", str, "a file of vectors, or a saved model named *.model"),
        outputs.JSON_FLAG,
        make_flag(
            "--method",
            str.lower,
            f"auto, {', '.join(nn.NODE_METHODS)} (auto for retrieval, otherwise node2vec)",
        ),
        methods.EFFORT_FLAG,
        queries.K_FLAG,
        queries.AMONG_FLAG,
        make_flag(
            "--test-ratio",
            float,
            "the fraction of edges to hold out (retrieval 0.15, link-prediction 0.5)",
        ),
        make_flag(
            "--metric",
            str,
            "retrieval: as for recommend; reconstruction: cosine, dot or euclidean (cosine)",
        ),
        make_flag("--ks", parse_integer_list, "for reconstruction, each k of precision@k"),
        make_flag("--folds", int, "for graph-classification, the number of folds (10)"),
    ]
    return methods.add_setting_groups(
        [
            FlagGroup("main options", main_flags),
            inputs.GRAPH_FLAGS,
            inputs.LABEL_FLAGS,
            outputs.CLASSIFIER_FLAGS,
            training.RUNTIME_FLAGS,
            training.TRAINER_FLAGS,
        ]
    )


def _resolve_task(options: Options) -> str:
    """Return the task that was named, or infer it from the input files."""
    if not (task := options.get("task")):
        if "label_file" in options:
            return "node-classification"
        return "reconstruction" if "embedding" in options else "link-prediction"
    if (task := task.lower().replace("_", "-")) not in _TASKS:
        raise ValueError(f"there is no task {task!r}; choose from {', '.join(_TASKS)}")
    return task


def _select_method_flags(task: str, options: Options) -> FlagScope:
    if "embedding" in options:
        raise ValueError(
            f"{task} trains its own vectors, since saved ones have seen the hidden edges; "
            "give --method instead of --embedding"
        )
    name = options.get("method", _DEFAULT_METHODS[task])
    dests = {"task", "json", "method", "test_ratio"} | inputs.GRAPH_FLAGS.dests
    if (method := resolve_method(name)) is AUTO:
        dests |= training.RUNTIME_FLAGS.dests | {"dim", "effort"}
    else:
        dests |= training.get_trainer_dests(method) | set(methods.get_flag_settings(method))
    if task == "retrieval":
        dests |= {"k", "metric", "among"}
    return FlagScope(f"{task} with --method {name}", dests)


def select_flags(options: Options) -> FlagScope:
    if (task := _resolve_task(options)) in _DEFAULT_METHODS:
        return _select_method_flags(task, options)
    label_dests = inputs.LABEL_FLAGS.dests | {"encoding"}
    if task == "reconstruction":
        dests = inputs.GRAPH_FLAGS.dests | {"metric", "ks"}
    elif task == "node-classification":
        options.get_required("label_file")
        dests = label_dests | outputs.CLASSIFIER_FLAGS.dests
    else:
        dests = {"folds"} | (label_dests if "label_file" in options else {"input"})
    return FlagScope(task, dests | {"task", "json", "embedding"} | training.RUNTIME_FLAGS.dests)


def _score_method(task: str, options: Options) -> evaluate.Result:
    method = resolve_method(options.get("method", _DEFAULT_METHODS[task]))
    if method is AUTO:
        arguments = options.select("dim", "effort", "seed", "device")
    else:
        method = partial(method, **methods.parse_settings(options, method))
        arguments = training.get_trainer_options(options)
    arguments |= options.select("test_ratio", "k", "metric")
    if task == "link-prediction":
        return evaluate.link_prediction(inputs.read_input_graph(options), method, **arguments)
    arguments["device"] = training.get_device(options)
    graph = inputs.read_input_graph(options)
    among = queries.parse_among(options, graph.names)
    return evaluate.retrieval(graph, method, among=among, **arguments)


def _score_vectors(task: str, options: Options) -> evaluate.Result:
    if "label_file" not in options and "input" not in options:
        raise ValueError("--input is required")
    path, device = options.get_required("embedding"), training.get_device(options)
    is_model = get_format_suffix(path) == ".model"
    vectors = nn.load(path, device).vectors if is_model else read_embedding(path).to(device)
    arguments = options.select("seed", "metric", "ks", "folds", *outputs.CLASSIFIER_FLAGS.dests)
    if task == "reconstruction":
        return evaluate.reconstruction(vectors, inputs.read_input_graph(options), **arguments)
    labels: Any = inputs.read_label_file(options, vectors.names)
    if task == "node-classification":
        return evaluate.node_classification(vectors, labels, **arguments)
    if labels is None:
        labels = read_graphs(options.get_required("input"))
    return evaluate.graph_classification(vectors, labels, **arguments)


def run_command(options: Options) -> None:
    task = _resolve_task(options)
    score = _score_method if task in _DEFAULT_METHODS else _score_vectors
    outputs.print_scores(score(task, options), options)
