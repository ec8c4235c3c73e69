"""Functions that declare a method's settings; see docs/architecture.md.

A default of None also accepts None, and usually means that `build` derives the value. `flag` lists
the command-line spellings: by default the flag is named after the setting, and None omits it.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from graphemb import checks

REQUIRED: Any = inspect.Parameter.empty
NO_VALUE: Any = object()


class Derived[ValueT]:
    """Annotates a setting that the constructor accepts as None, and that `build` then resolves."""

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: object = None) -> ValueT: ...

        def __set__(self, instance: object, value: ValueT | None) -> None: ...


class Converted[ValueT]:
    """Annotates an argument that the constructor accepts in several forms, and converts."""

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: object = None) -> ValueT: ...

        def __set__(self, instance: object, value: Any) -> None: ...


@dataclass(frozen=True)
class Setting:
    """The declaration of one setting.

    Attributes:
        check: `check(name, value)` returns the value to store, or raises.
        parse: converts the text of a command-line flag to a value.
    """

    default: Any
    help: str
    type: Any
    check: Callable[[str, Any], Any]
    parse: Callable[[str], Any]
    flag: str | None
    is_keyword_only: bool = False

    def validate(self, name: str, value: Any) -> Any:
        return None if value is None and self.default is None else self.check(name, value)

    def describe(self) -> str:
        omits_default = self.default is None or self.default is REQUIRED or self.type is bool
        return self.help if omits_default else f"{self.help} ({self.default})"

    def to_parameter(self, name: str) -> inspect.Parameter:
        annotation = self.type | None if self.default is None else self.type
        parameter = inspect.Parameter
        kind = parameter.KEYWORD_ONLY if self.is_keyword_only else parameter.POSITIONAL_OR_KEYWORD
        return parameter(name, kind, default=self.default, annotation=annotation)


def attribute(value: Any = NO_VALUE, *, init: Literal[False] = False) -> Any:
    """Declare an annotated attribute that is not a constructor argument.

    Args:
        value: its class-level value, if any. Under the name of an inherited setting, it removes
            that setting from the constructor and fixes it at `value`.
        init: read by type checkers, as in `dataclasses.field`.
    """
    return value


def value(
    default: Any,
    help: str,
    check: Callable[[str, Any], Any] = lambda name, value: value,
    *,
    type: Any = object,
    parse: Callable[[str], Any] | None = None,
    flag: str | None = "",
) -> Any:
    """Declare a setting of any type. It has a flag only if `parse` is given.

    After `build`, its value must be a tensor or JSON-serializable.
    """
    return Setting(default, help, type, check, parse or str, flag if parse else None)


def required(help: str, check: Callable[[str, Any], Any], **options: Any) -> Any:
    """Declare a setting without a default. `options` are those of `value`."""
    return value(REQUIRED, help, check, **options)


def integer(
    default: int | None, help: str, minimum: int = 1, maximum: int = 2**62, *, flag: str | None = ""
) -> Any:
    """Declare an integer in [minimum, maximum]."""
    check = partial(checks.validate_integer, minimum=minimum, maximum=maximum)
    return value(default, help, check, type=int, parse=int, flag=flag)


def number(
    default: float | None,
    help: str,
    minimum: float = 0.0,
    maximum: float = float("inf"),
    *,
    flag: str | None = "",
) -> Any:
    """Declare a finite float in [minimum, maximum]."""
    check = partial(checks.validate_number, minimum=minimum, maximum=maximum)
    return value(default, help, check, type=float, parse=float, flag=flag)


def positive(default: float | None, help: str, *, flag: str | None = "") -> Any:
    """Declare a positive float."""
    return value(default, help, checks.validate_positive, type=float, parse=float, flag=flag)


def switch(default: bool | None, help: str, *, flag: str | None = "") -> Any:
    """Declare a boolean. If `default` is True, its flag is `--no-NAME`."""
    return value(default, help, lambda _, enabled: bool(enabled), type=bool, parse=bool, flag=flag)


def choice(default: str | None, help: str, choices: Sequence[str], *, flag: str | None = "") -> Any:
    """Declare a string that must be one of `choices`."""

    def validate_choice(name: str, selected: Any) -> str:
        if selected not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {selected!r}")
        return selected

    help = f"{help}: {', '.join(choices)}"
    return value(default, help, validate_choice, type=str, parse=str, flag=flag)


def parse_integer_list(text: str) -> list[int]:
    """Parse a flag's text, such as "[1000, 128]" or "1000,128"."""
    return [int(part) for part in text.strip("[]() ").replace(",", " ").split()]


def parse_number_list(text: str) -> list[float]:
    """Parse a flag's text, such as "[0.5, 1]" or "0.5,1"."""
    return [float(part) for part in text.strip("[]() ").replace(",", " ").split()]


def dim(default: int | None = 128, minimum: int = 1) -> Any:
    """Declare `dim`, the embedding dimension."""
    flag = "--representation-size --dim"
    return integer(default, "the embedding dimension", minimum, checks.MAX_DIM, flag=flag)


def sparse() -> Any:
    """Declare `sparse`, which selects sparse gradients."""
    return switch(False, "produce sparse gradients, for `SparseAdam` or `LazyAdam`", flag=None)


def features() -> Any:
    """Declare `features`. The matrix is stored in `graph.features`, and the setting stays None."""
    help = "the nodes' features, if the graph has none; a file has lines of `node f1 ... fn`"
    return value(None, help, parse=str, flag="--feature-file")
