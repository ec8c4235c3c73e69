"""`graphemb walks`: node2vec random walks, written by node name."""

import math

from graphemb import checks, nn, seeds
from graphemb.cli.options import inputs, methods, training
from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import FlagGroup, make_flag
from graphemb.io import write_walks
from graphemb.sampling import random_walk
from graphemb.storage.files import open_output
from graphemb.train import Span

_SETTINGS = {
    name: methods.get_flag_settings(nn.Node2vec)[name]
    for name in ("num_paths", "path_length", "p", "q")
}
_TOKENS_PER_BLOCK = 2**20


def declare_flags() -> list[FlagGroup]:
    main_flags = [
        make_flag("--output", str, "a text file with one walk per line (default: print)"),
        *(methods.make_setting_flag(name, {"": setting}) for name, setting in _SETTINGS.items()),
    ]
    return [FlagGroup("main options", main_flags), inputs.GRAPH_FLAGS, training.RUNTIME_FLAGS]


def run_command(options: Options) -> None:
    device, seed = training.get_device(options), seeds.resolve_seed(options.get("seed"))
    settings = {name: options.get(name, setting.default) for name, setting in _SETTINGS.items()}
    walks_per_node = checks.validate_integer("--number-walks", settings["num_paths"])
    length = checks.validate_integer("--walk-length", settings["path_length"])
    bias = options.select("p", "q")
    graph = inputs.read_input_graph(options).to(device)
    spans = Span(0, walks_per_node * graph.num_nodes, seed).split(
        math.ceil(_TOKENS_PER_BLOCK / length)
    )
    blocks = (
        random_walk(
            graph,
            span.sample_indices(graph.num_nodes, device),
            length,
            seed=span.derive_seed("walks"),
            **bias,
        )
        for span in spans
    )
    with open_output(options.get("output", "-")) as file:
        write_walks(file, blocks, graph.names)
