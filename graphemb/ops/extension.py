"""The compiled extension. It is imported dynamically, because it has no type stubs."""

from importlib import import_module
from typing import Any

_C: Any = import_module("graphemb._C")
