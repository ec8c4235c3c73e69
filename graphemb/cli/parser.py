"""The argument parser. It imports only the selected command, so `--help` needs no torch."""

import argparse
import gc
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

from graphemb import __version__

# The summary of each module in `graphemb.cli.commands`.
COMMANDS = {
    "demo": "embed and score a small graph that needs no download",
    "embed": "a vector for each node of a graph",
    "embed-graphs": "a vector for each graph of a collection, or each subgraph of a host",
    "recommend": "each node's most likely new neighbors",
    "neighbors": "each node's nearest vectors, by cosine",
    "compare": "run several methods on a graph, and print score, time and memory",
    "walks": "write random walks, by node name",
    "evaluate": "score vectors, or a method at retrieval or link prediction",
    "plot": "plot a 2D projection of vectors, or a loss curve",
    "info": "show the build, the devices and the threads",
}


@cache
def _import_command(name: str) -> ModuleType:
    # Freeze torch's import-time objects, which every garbage collection would traverse again.
    gc.disable()
    try:
        return import_module(f"graphemb.cli.commands.{name.replace('-', '_')}")
    finally:
        gc.freeze()
        gc.enable()


class _Parser(argparse.ArgumentParser):
    """Reports a usage error in one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"graphemb: error: {message} (see {self.prog} --help)\n")


class _CommandParser(_Parser):
    """Declares its flags only when its command is selected."""

    def parse_known_args(self, *args: Any, **kwargs: Any) -> Any:
        command = _import_command(self.get_default("command"))
        groups, positional_usage = command.declare_flags(), ""
        self.set_defaults(command_module=command, groups=groups)
        self.add_argument("--quiet", action="store_true", help="no progress bars or log messages")
        for group in groups:
            section = self.add_argument_group(group.title)
            for flag in group.flags:
                if flag.names[0].startswith("-"):
                    section.add_argument(*flag.names, dest=flag.dest, **flag.argparse_options)
                else:
                    positional_usage += (
                        f" [{section.add_argument(flag.dest, **flag.argparse_options).metavar}]"
                    )
        self.usage = f"{self.prog}{positional_usage} [options]"
        return super().parse_known_args(*args, **kwargs)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="graphemb", description="Graph embeddings on native kernels.")
    parser.add_argument("--version", action="version", version=f"graphemb {__version__}")
    commands = parser.add_subparsers(required=True, metavar="command", parser_class=_CommandParser)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, description=summary).set_defaults(command=name)
    return parser
