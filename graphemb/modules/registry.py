"""The registry of method names, as used in files and on the command line."""

from collections.abc import Callable
from typing import Any

METHODS: dict[str, Any] = {}
NODE_METHODS: dict[str, Any] = {}


def register[ClassT: type](name: str, *, of_nodes: bool = True) -> Callable[[ClassT], ClassT]:
    """Return a class decorator that registers a method.

    Args:
        name: the method's name in model files and for `--method`.
        of_nodes: whether it embeds nodes, rather than whole graphs.

    >>> graphemb.nn.get_method_class("line")  # under @register("line")
    <class 'graphemb.nn.skipgram.line.LINE'>
    """

    def register_class(cls: ClassT) -> ClassT:
        METHODS[name] = cls
        if of_nodes:
            NODE_METHODS[name] = cls
        return cls

    return register_class


def get_method_class(name: str, methods: dict[str, Any] = METHODS) -> Any:
    """Return the class registered under `name` in `methods`, ignoring case.

    Raises:
        ValueError: if there is none.
    """
    if name.lower() not in methods:
        raise ValueError(f"there is no method {name!r}; choose from {', '.join(methods)}")
    return methods[name.lower()]


def get_method_name(cls: type) -> str | None:
    """Return the name of the nearest registered class that `cls` derives from, or None."""
    names = {method: name for name, method in METHODS.items()}
    return next((names[base] for base in cls.__mro__ if base in names), None)
