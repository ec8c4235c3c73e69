"""Flag declarations. A flag's `dest` is the name of the Python argument that it sets.

Flags have no defaults, so the library's defaults apply and an omitted flag can be detected.
"""

import argparse
from typing import Any, NamedTuple


class Flag(NamedTuple):
    """A command-line flag or positional argument.

    Attributes:
        names: its spellings. Error messages use the first.
        dest: its key in `Options`.
        argparse_options: the keyword arguments of `add_argument`.
        requires: the `dest` of a flag without which this one does not apply.
    """

    names: tuple[str, ...]
    dest: str
    argparse_options: dict[str, Any]
    requires: str | None = None


class FlagGroup(NamedTuple):
    """A section of a command's help."""

    title: str
    flags: list[Flag]

    @property
    def dests(self) -> set[str]:
        return {flag.dest for flag in self.flags}


class FlagScope(NamedTuple):
    """The flags that apply to one mode of a command.

    Attributes:
        description: the mode, as it completes the message "--flag does not apply to ...".
        dests: the `dest` of each applicable flag.
    """

    description: str
    dests: set[str]


class OrderedAction(argparse.Action):
    """Stores a flag's value, and appends the occurrence to the namespace's `occurrences`."""

    def __call__(self, parser: Any, args: argparse.Namespace, value: Any, *_: Any) -> None:
        value = self.const if self.nargs == 0 else value
        setattr(args, self.dest, value)
        vars(args).setdefault("occurrences", []).append((self.dest, value))


def make_flag(
    names: str,
    type_or_const: Any,
    help: str,
    dest: str | None = None,
    *,
    requires: str | None = None,
    **argparse_options: Any,
) -> Flag:
    """Declare a flag.

    Args:
        names: its spellings, separated by spaces. A name without dashes is a positional argument.
        type_or_const: a function that parses the value, or the bool that a switch stores.
        help: the help text.
        dest: its key in `Options`; by default the first name, with underscores.
        requires: the `dest` of a flag without which this one does not apply.
    """
    dest = dest or names.split()[0].removeprefix("--").replace("-", "_")
    if isinstance(type_or_const, bool):
        argparse_options |= {"action": "store_const", "const": type_or_const}
    else:
        metavar = {int: "N", float: "X"}.get(type_or_const, dest.upper())
        argparse_options = {"type": type_or_const, "metavar": metavar} | argparse_options
    return Flag(tuple(names.split()), dest, {"help": help, **argparse_options}, requires)
