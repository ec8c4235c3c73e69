"""The `graphemb` command: parses flags and calls the library."""

import argparse
import logging
import os
import sys
import warnings
from collections.abc import Sequence

from graphemb.cli.parser import make_parser

logger = logging.getLogger("graphemb")


def _dispatch_command(args: argparse.Namespace) -> None:
    # Imported here, so that `--help` does not import torch.
    from graphemb.cli.options.arguments import Options
    from graphemb.cli.options.flags import FlagScope
    from graphemb.cli.options.paths import validate_paths
    from graphemb.cli.options.training import set_thread_count
    from graphemb.io.spelling import use_command_line_spelling

    command, options = args.command_module, Options(args, args.groups)
    set_thread_count(options)
    with use_command_line_spelling():
        if hasattr(command, "select_flags"):
            options.validate_scope(command.select_flags(options))
        else:
            options.validate_scope(FlagScope(args.command, options.declared_dests))
        validate_paths(options)
        command.run_command(options)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default `sys.argv[1:]`, and return the exit status."""
    args = make_parser().parse_args(argv)
    handler = logging.StreamHandler()
    logger.addHandler(handler)
    is_silent = args.quiet or os.environ.get("RANK", "0") != "0"
    previous_level = logger.level
    logger.setLevel(logging.ERROR if is_silent else logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.error("warning: %s", message)
            _dispatch_command(args)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, TypeError, OSError, MemoryError, RuntimeError, ImportError) as error:
        print(f"graphemb: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("graphemb: interrupted", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
    return 0
