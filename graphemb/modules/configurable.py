"""A module whose constructor is generated from its declared settings."""

import dataclasses
import inspect
import sys
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, dataclass_transform

import torch

from graphemb.modules.setting import NO_VALUE, REQUIRED, Setting, attribute, required
from graphemb.train.context import default_torch_state

_POSITIONAL = inspect.Parameter.POSITIONAL_OR_KEYWORD


def _get_keyword_only_names(cls: type) -> list[str]:
    """Return the names that `cls` annotates after `_: KW_ONLY`, without resolving their types."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        names = list(get_annotations(cls, format=Format.FORWARDREF))
    else:
        names = list(inspect.get_annotations(cls))
    return names[names.index("_") :] if "_" in names else []


def _collect_settings(cls: type) -> dict[str, Setting]:
    """Return the settings of `cls` in signature order. Any other attribute removes a setting."""
    declared: dict[str, Setting] = {}
    for base in reversed(cls.__mro__):
        if "declared" not in vars(base) and base is not cls:
            continue
        keyword_only_names = _get_keyword_only_names(base)
        for name, value in vars(base).items():
            if isinstance(value, Setting):
                is_keyword_only = name in keyword_only_names
                declared[name] = dataclasses.replace(value, is_keyword_only=is_keyword_only)
            else:
                declared.pop(name, None)
    order = {name: (s.is_keyword_only, s.default is not REQUIRED) for name, s in declared.items()}
    return {name: declared[name] for name in sorted(order, key=order.__getitem__)}


def _add_constructor(cls: Any) -> None:
    """Add a forwarding `__init__` whose signature `help` and `inspect` can read."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super(cls, self).__init__(*args, **kwargs)

    parameters = inspect.Parameter("self", _POSITIONAL), *cls._get_signature().parameters.values()
    vars(__init__)["__signature__"] = inspect.Signature(parameters, return_annotation=None)
    __init__.__module__, __init__.__qualname__ = cls.__module__, f"{cls.__qualname__}.__init__"
    cls.__init__ = __init__


@dataclass_transform(eq_default=False, field_specifiers=(attribute, required))
class Configurable(torch.nn.Module):
    """A module whose settings are validated by the constructor, and then read-only attributes.

    Settings are annotated fields, so type checkers derive the constructor's signature as they do
    for a dataclass. In a class that declares none, the keyword arguments that it passes to
    `super().__init__` become its settings.

    >>> class Scaled(Configurable):
    ...     factor: float = graphemb.nn.setting.number(2.0, "the multiplier", maximum=10)
    >>> Scaled(3).factor, dict(Scaled().settings)
    (3.0, {'factor': 2.0})
    """

    declared: ClassVar[dict[str, Setting]] = {}
    # The name of the constructor argument that precedes the settings, if any.
    SOURCE: ClassVar[str | None] = None

    _setting_names: tuple[str, ...] = ()
    _is_building = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in [name for name, value in vars(cls).items() if value is NO_VALUE]:
            delattr(cls, name)
        inherited, cls.declared = cls.declared, _collect_settings(cls)
        if cls.declared != inherited and "__init__" not in vars(cls):
            _add_constructor(cls)
        if cls.declared:
            lines = (f"    {name}: {setting.describe()}" for name, setting in cls.declared.items())
            cls.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__ or ""), "", "Settings:", *lines])

    @classmethod
    def _get_signature(cls) -> inspect.Signature:
        source = [inspect.Parameter(cls.SOURCE, _POSITIONAL)] if cls.SOURCE else []
        settings = [setting.to_parameter(name) for name, setting in cls.declared.items()]
        variadic = [inspect.Parameter("settings", inspect.Parameter.VAR_KEYWORD)]
        return inspect.Signature(source + (settings or variadic))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        try:
            arguments = self._get_signature().bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}(): {error}") from None
        source = arguments.pop(self.SOURCE) if self.SOURCE else None
        arguments = arguments if self.declared else arguments.get("settings", {})
        self._explicit_settings = {name for name, value in arguments.items() if value is not None}
        self._configure(source, arguments)

    def _configure(self, source: Any, arguments: dict[str, Any]) -> None:
        values = {name: setting.default for name, setting in self.declared.items()} | arguments
        self._setting_names, self._is_building = tuple(values), True
        self.resolve_settings(**values)
        with default_torch_state():
            self._build_from_source(source)
        self._is_building = False

    def _build_from_source(self, source: Any) -> None:
        self.build()

    def build(self) -> None:
        """Validate combinations of settings, and create the parameters and samplers."""

    def resolve_settings(self, **values: Any) -> None:
        """Replace settings with the values derived from the input. Only `build` may call this.

        Raises:
            AttributeError: if the constructor has returned.
        """
        for name, value in values.items():
            if not self._is_building:
                raise self._make_frozen_error(name)
            setting = self.declared.get(name)
            vars(self)[name] = setting.validate(name, value) if setting else value

    @property
    def settings(self) -> Mapping[str, Any]:
        """A read-only mapping from each setting's name to its resolved value."""
        return MappingProxyType({name: vars(self)[name] for name in self._setting_names})

    def _make_frozen_error(self, name: str) -> AttributeError:
        return AttributeError(f"the setting {name} is frozen; create a new {type(self).__name__}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._setting_names:
            raise self._make_frozen_error(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in self._setting_names:
            raise self._make_frozen_error(name)
        super().__delattr__(name)

    def extra_repr(self) -> str:
        plain = {k: v for k, v in self.settings.items() if not isinstance(v, torch.Tensor | dict)}
        return ", ".join(f"{name}={value}" for name, value in plain.items() if value is not None)
