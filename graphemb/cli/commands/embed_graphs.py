"""`graphemb embed-graphs`: a vector for each graph of a collection, or each subgraph of a host."""

import logging
from typing import Any

from torch import Tensor

from graphemb import evaluate, nn
from graphemb.cli.options import inputs, methods, outputs, training
from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import FlagGroup, FlagScope, make_flag
from graphemb.data.collection import GraphCollection
from graphemb.data.embedding import Embedding
from graphemb.data.graph import Graph
from graphemb.data.names import Names
from graphemb.io import is_collection, read_graphs, read_labels, write_walks
from graphemb.linalg.rows import densify_used_columns
from graphemb.nn.graph_level.subgraphs import as_subgraphs
from graphemb.sampling import pattern_unrank
from graphemb.storage.files import is_stream, open_output
from graphemb.train.distributed import get_rank_and_world_size

logger = logging.getLogger("graphemb")

_FITTED_METHODS = {"auto": nn.GraphEmbedder, "awe": nn.AWE}
_COUNTING_METHODS = {"wl": nn.WeisfeilerLehman, "histogram": nn.AnonymousWalkHistogram}
_NODE_BASED_METHODS = ("sum", "mean", "virtual-node")
_METHOD_NAMES = (*_FITTED_METHODS, *_COUNTING_METHODS, *_NODE_BASED_METHODS)

# Output files are dense, so Weisfeiler-Lehman colors are hashed into this many columns.
_DEFAULT_WL_DIM = 2**14

_COLLECTION_READER_DESTS = ("format", "directed", "weighted", "header")
_COLLECTION_DESTS = {"input", "label_file", *_COLLECTION_READER_DESTS}

# The vectors or their module, and the labels or the collection that holds them.
type ResultAndLabels = tuple[Any, Any]


def declare_flags() -> list[FlagGroup]:
    main_flags = [
        make_flag(
            "--method", str.lower, f"{', '.join(_METHOD_NAMES)} (auto, which needs no tuning)"
        ),
        outputs.OUTPUT_FLAG,
        outputs.SAVE_MODEL_FLAG,
        make_flag("--model", str, "a saved model of auto or awe, to apply to --input"),
        methods.make_node_method_flag("--node-method", "for sum, mean and virtual-node: "),
        make_flag("--subgraphs", str, "for those, of a host graph: lines of `name node node ...`"),
    ]
    groups = [
        FlagGroup("main options", main_flags),
        inputs.GRAPH_FLAGS,
        inputs.LABEL_FLAGS,
        training.RUNTIME_FLAGS,
        training.TRAINER_FLAGS,
    ]
    return methods.add_setting_groups(groups, _FITTED_METHODS | _COUNTING_METHODS | nn.NODE_METHODS)


def _get_node_method_class(options: Options) -> Any:
    name = options.get("node_method", methods.DEFAULT_NODE_METHOD)
    return nn.get_method_class(name, nn.NODE_METHODS)


def _make_saved_model_scope(runtime_dests: set[str]) -> FlagScope:
    dests = {"model", "output"} | _COLLECTION_DESTS | runtime_dests
    return FlagScope("--model, which keeps its settings", dests)


def select_flags(options: Options) -> FlagScope:
    if options.get("model"):  # Narrowed once the model's class is known.
        return _make_saved_model_scope(training.get_trainer_dests(nn.AWE))
    method, dests = options.get("method", "auto"), {"method", "output"} | _COLLECTION_DESTS
    cls: Any
    if method in _FITTED_METHODS:
        cls = _FITTED_METHODS[method]
        dests |= training.get_trainer_dests(cls) | {"save_model"}
    elif method in _COUNTING_METHODS:
        cls = _COUNTING_METHODS[method]
        dests |= training.RUNTIME_FLAGS.dests
    elif method in _NODE_BASED_METHODS:
        cls = _get_node_method_class(options)
        dests |= training.get_trainer_dests(cls) | {"node_method"}
        if method == "virtual-node":
            dests.add("save_model")
        if not is_collection(options.get_required("input")):
            dests |= inputs.GRAPH_FLAGS.dests | inputs.LABEL_FLAGS.dests | {"subgraphs"}
    else:
        raise ValueError(f"there is no method {method!r}; choose from {', '.join(_METHOD_NAMES)}")
    dests.update(methods.get_flag_settings(cls))
    return FlagScope(f"--method {method} on this input", dests)


def _require_output_or_labels(options: Options, labels: Any) -> None:
    if labels is None and not options.select("output", "save_model"):
        raise ValueError("--output is required, since there are no labels to score against")


def _read_collection(options: Options, **reader_options: Any) -> GraphCollection:
    reader_options |= options.select(*_COLLECTION_READER_DESTS)
    path = options.get_required("input")
    graphs = read_graphs(path, labels=options.get("label_file"), **reader_options)
    _require_output_or_labels(options, graphs.labels)
    return graphs


def _fit_on_collection(method: str, options: Options) -> ResultAndLabels:
    cls = _FITTED_METHODS[method]
    settings = methods.parse_settings(options, cls)
    trainer_options = training.get_trainer_options(options)
    graphs = _read_collection(options)
    return cls(graphs, **settings).fit(**trainer_options), graphs


def _apply_saved_model(path: str, options: Options) -> ResultAndLabels:
    model = nn.load(path, training.get_device(options))
    if isinstance(model, nn.AWE):
        trainer_options = training.get_trainer_options(options)
    elif isinstance(model, nn.GraphEmbedder):
        options.validate_scope(_make_saved_model_scope(training.DEVICE_FLAGS.dests))
        trainer_options = {}
    else:
        raise ValueError(f"{path} holds a {type(model).__name__}, which takes no other graphs")
    graphs = _read_collection(options)
    return model.infer(graphs, **trainer_options), graphs


def _write_column_patterns(path: str, counter: Any, columns: Tensor) -> None:
    with open_output(f"{path}.columns") as file:
        if counter.use_labels:
            file.write("".join(f"{column}\n" for column in columns.tolist()).encode())
        else:
            labels = Names.from_values(range(1, counter.length + 1))
            write_walks(file, [pattern_unrank(columns, counter.length)], labels)
    logger.warning("only patterns that occur have a column; %s.columns lists them", path)


def _count_substructures(method: str, options: Options) -> ResultAndLabels:
    cls = _COUNTING_METHODS[method]
    settings = {"dim": _DEFAULT_WL_DIM} if method == "wl" else options.select("seed")
    settings |= methods.parse_settings(options, cls)
    counter = cls(**settings).to(training.get_device(options))
    graphs = _read_collection(options)
    matrix = counter(graphs)
    if matrix.is_sparse:
        matrix, columns = densify_used_columns(matrix)
        if (path := options.get("output")) and not is_stream(path):
            _write_column_patterns(path, counter, columns)
    return Embedding(graphs.names, matrix), graphs


def _read_subgraphs(options: Options, cls: Any) -> tuple[Graph, Any, Any]:
    """Return the host graph, its subgraphs and their labels."""
    if is_collection(options.get_required("input")):
        node_attributes = None if "features" in methods.get_flag_settings(cls) else False
        graphs = _read_collection(
            options, node_attributes=node_attributes, node_labels=False, edge_labels=False
        )
        return graphs.union, graphs, graphs
    _require_output_or_labels(options, options.get("label_file"))
    host = inputs.read_input_graph(options)
    subgraphs = read_labels(path) if (path := options.get("subgraphs")) else None
    return host, subgraphs, inputs.read_label_file(options, Names.from_values(subgraphs or ()))


def _embed_with_node_method(method: str, options: Options) -> ResultAndLabels:
    cls = _get_node_method_class(options)
    settings = methods.parse_settings(options, cls)
    if is_collection(options.get_required("input")):
        settings |= options.select("features")
    trainer_options = training.get_trainer_options(options)
    host, subgraphs, labels = _read_subgraphs(options, cls)
    if method == "virtual-node":
        return nn.VirtualNode(host, subgraphs, cls, **settings).fit(**trainer_options), labels
    names, _ = as_subgraphs(subgraphs, host.num_nodes, host.names)
    vectors = cls(host, **settings).fit(**trainer_options).vectors
    return Embedding(names, nn.Readout(method)(vectors, subgraphs)), labels


def run_command(options: Options) -> None:
    method = options.get("method", "auto")
    if path := options.get("model"):
        result, labels = _apply_saved_model(path, options)
    elif method in _FITTED_METHODS:
        result, labels = _fit_on_collection(method, options)
    elif method in _COUNTING_METHODS:
        result, labels = _count_substructures(method, options)
    else:
        result, labels = _embed_with_node_method(method, options)
    if get_rank_and_world_size()[0] > 0:
        return
    outputs.write_outputs(result, options)
    if getattr(labels, "labels", labels) is not None:
        kernel = "cosine" if isinstance(result, nn.GraphEmbedder) else "rbf"
        try:
            scores = evaluate.graph_classification(result, labels, kernel=kernel)
        except ValueError as error:
            logger.warning("the vectors were not scored: %s", error)
        else:
            outputs.print_scores(scores, options)
