"""The signature that a type checker derives from the annotations equals the run-time one."""

import ast
import inspect
import textwrap
from functools import cache

import pytest

from graphemb import nn
from graphemb.modules.configurable import Configurable

CLASSES = [
    cls
    for cls in vars(nn).values()
    if isinstance(cls, type) and issubclass(cls, Configurable) and cls.declared
]


@cache
def collect_fields(cls):
    """Return {name: (is_keyword_only, has_default)} by the rules of `dataclass_transform`.

    The value is None for a field that is not a constructor argument.
    """
    fields = {}
    for base in reversed(cls.__mro__[1:]):
        if issubclass(base, Configurable) and base is not Configurable:
            fields |= collect_fields(base)
    is_keyword_only = False
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    for node in definition.body:
        if not isinstance(node, ast.AnnAssign) or "ClassVar" in ast.unparse(node.annotation):
            continue
        function = ast.unparse(node.value.func) if isinstance(node.value, ast.Call) else None
        if ast.unparse(node.annotation) == "KW_ONLY":
            is_keyword_only = True
        elif function == "setting.attribute":
            fields[node.target.id] = None
        else:
            has_default = node.value is not None and function != "setting.required"
            fields[node.target.id] = is_keyword_only, has_default
    return fields


@pytest.mark.parametrize("cls", CLASSES)
def test_static_signature_equals_runtime_signature(cls):
    fields = [(name, *field) for name, field in collect_fields(cls).items() if field is not None]
    expected = [
        (p.name, p.kind is p.KEYWORD_ONLY, p.default is not p.empty)
        for p in inspect.signature(cls).parameters.values()
    ]
    assert sorted(fields, key=lambda field: field[1]) == expected


def test_node2vec_has_four_base_classes():
    bases = [cls for cls in nn.Node2vec.__mro__[1:] if cls.__module__.startswith("graphemb.")]
    assert bases == [nn.TableModule, nn.TrainableModule, nn.EmbeddingModule, Configurable]
