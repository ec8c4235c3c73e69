"""Formats options in error messages, as Python arguments or as command-line flags."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_FLAGS = {
    "format": "--graph-format",
    "label": "--label-column",
    "type": "--label-type",
    "header=False": "--no-header",
    "comments=False": "--no-comments",
    "types=False": "--no-types",
    "directed=False": "--undirected",
    "weighted=False": "--unweighted",
}
# Not a context variable, since the readers' threads must see it.
_is_command_line = False


@contextmanager
def use_command_line_spelling() -> Iterator[None]:
    """Makes `format_option` return flags within the block, in all threads."""
    global _is_command_line
    previous, _is_command_line = _is_command_line, True
    try:
        yield
    finally:
        _is_command_line = previous


def format_flag(name: str, value: Any = None) -> str:
    """Returns the command-line flag that sets the option `name` to `value`."""
    flag = _FLAGS.get(f"{name}={value}") or _FLAGS.get(name, f"--{name.replace('_', '-')}")
    if value is None or isinstance(value, bool):
        return flag
    return " ".join([flag, *(value if isinstance(value, tuple) else [str(value)])])


def format_option(name: str, value: Any = None) -> str:
    """`types=("user", "movie")` or `--types user movie`; without a value, `types=` or `--types`."""
    if _is_command_line:
        return format_flag(name, value)
    return f"{name}={'' if value is None else repr(value)}".replace("'", '"')


def format_boolean_options(name: str) -> str:
    return f"{format_option(name, True)} or {format_option(name, False)}"


def format_adjlist_hint() -> str:
    flag_hint = "" if _is_command_line else f" ({format_flag('format', 'adjlist')})"
    return f"if this is an adjacency list, use {format_option('format', 'adjlist')}{flag_hint}"


def format_label_type_hint() -> str:
    return format_flag("type") if _is_command_line else "read_labels(type=) or vectors.of_type()"


def format_fields_preview(fields: list[str]) -> str:
    """Joins the first 12 `fields`, each truncated to 60 characters, for a message."""
    preview = ", ".join(field[:60] for field in fields[:12])
    return f"{preview}, ..." if len(fields) > 12 else preview


def format_count(count: int, noun: str) -> str:
    """Returns `1 node` or `1,200 nodes`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefixes the message of a ValueError with `location`: a path, or a path and line."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{location}: {error}") from None


@contextmanager
def wrap_parser_errors(path: object, format: str) -> Iterator[None]:
    """Converts a third-party parser's exceptions to a ValueError that names `path`."""
    try:
        yield
    except (OSError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise ValueError(f"{path} cannot be read as {format}: {error}") from None
