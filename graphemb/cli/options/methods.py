"""The flags of each method, generated from its declared settings."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from graphemb import nn
from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import Flag, FlagGroup, make_flag
from graphemb.modules.setting import REQUIRED, Setting

DEFAULT_NODE_METHOD = "node2vec"
DIM_FLAG = make_flag("--representation-size --dim", int, "the embedding dimension (128)", "dim")
EFFORT_FLAG = make_flag("--effort", str.lower, "fast or best (fast)")


def _format_list(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def get_flag_settings(cls: Any) -> dict[str, Setting]:
    """Return the settings of `cls` that have a flag, by name."""
    return {name: setting for name, setting in cls.declared.items() if setting.flag is not None}


def make_setting_flag(name: str, settings: Mapping[str, Setting]) -> Flag:
    """Return the flag of the setting `name`, from its declarations by method name."""
    spellings, methods_by_help = [], defaultdict(list)
    for method, setting in settings.items():
        is_negated = setting.type is bool and setting.default
        default_spelling = f"--{'no-' if is_negated else ''}{name.replace('_', '-')}"
        spellings += (setting.flag or default_spelling).split()
        help_text = f"do not {setting.help}" if is_negated else setting.describe()
        methods_by_help[help_text].append(method)
    common_help, *other_helps = sorted(methods_by_help, key=lambda key: -len(methods_by_help[key]))
    exceptions = [f"{_format_list(methods_by_help[text])}: {text}" for text in other_helps]
    parsers = {setting.parse for setting in settings.values()}
    # If the methods declare different types, `parse_settings` parses the value for the chosen one.
    parser = parsers.pop() if len(parsers) == 1 else str
    return make_flag(
        " ".join(dict.fromkeys(spellings)),
        not is_negated if parser is bool else parser,
        "; ".join([common_help, *exceptions]).replace("%", "%%"),
        name,
    )


def add_setting_groups(
    groups: list[FlagGroup], methods: Mapping[str, Any] = nn.NODE_METHODS
) -> list[FlagGroup]:
    """Return `groups`, followed by one group for each set of `methods` that share settings."""
    command_dests = {dest for group in groups for dest in group.dests}
    declarations: dict[str, dict[str, Setting]] = defaultdict(dict)
    for method, cls in methods.items():
        for name, setting in get_flag_settings(cls).items():
            if name not in command_dests:
                declarations[name][method] = setting
    flags_by_title = defaultdict(list)
    for name, settings in declarations.items():
        title = "all methods" if len(settings) == len(methods) else _format_list(list(settings))
        flags_by_title[title].append(make_setting_flag(name, settings))
    return groups + [FlagGroup(title, flags) for title, flags in flags_by_title.items()]


def parse_settings(options: Options, cls: Any) -> dict[str, Any]:
    """Return the constructor arguments of `cls`. --feature-file is read with the graph instead."""
    settings = {}
    for name, setting in get_flag_settings(cls).items():
        if name in options or setting.default is REQUIRED:
            value = options.get_required(name)
            settings[name] = setting.parse(value) if isinstance(value, str) else value
    settings.pop("features", None)
    return settings


def make_node_method_flag(name: str, help_prefix: str) -> Flag:
    choices = ", ".join(nn.NODE_METHODS)
    return make_flag(name, str.lower, f"{help_prefix}{choices} ({DEFAULT_NODE_METHOD})")
