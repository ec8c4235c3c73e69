"""The parsed flags of one invocation."""

import argparse
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from graphemb.cli.options.flags import FlagGroup, FlagScope


class Options(Mapping[str, Any]):
    """A read-only mapping from `dest` to value, of the flags that were given."""

    def __init__(self, args: argparse.Namespace, groups: list[FlagGroup]) -> None:
        self.quiet: bool = args.quiet
        self._flags = [flag for group in groups for flag in group.flags]
        self.declared_dests = {flag.dest for flag in self._flags}
        self._values = {
            dest: value
            for dest, value in vars(args).items()
            if value is not None and dest in self.declared_dests
        }
        self._occurrences: list[tuple[str, Any]] = vars(args).get("occurrences", [])

    def __getitem__(self, dest: str) -> Any:
        return self._values[dest]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def select(self, *dests: str) -> dict[str, Any]:
        """Return those of `dests` that were given, as keyword arguments."""
        return {dest: self[dest] for dest in dests if dest in self}

    def get_all(self, dest: str) -> list[Any]:
        """Return every value of a repeatable flag, in order."""
        values = [value for key, value in self._occurrences if key == dest]
        return values or list(self.select(dest).values())

    def get_required(self, dest: str) -> Any:
        """Return the value of a flag, or raise ValueError unless it has exactly one."""
        if dest not in self:
            raise ValueError(f"{self.get_flag_name(dest)} is required")
        if (count := len(self.get_all(dest))) > 1:
            raise ValueError(f"only one {self.get_flag_name(dest)} can be given here, got {count}")
        return self[dest]

    def group_by_input(self, dests: Iterable[str]) -> list[tuple[str, dict[str, Any]]]:
        """Return each --input with those of `dests` that apply to it.

        A flag applies to the preceding --input. One that occurs as often as --input is matched to
        the inputs in order. One that precedes the first --input applies to all, and so does one
        that occurs only once, after the last, except --types.
        """
        paths = self.get_all("input") or [self.get_required("input")]
        groups: list[dict[str, Any]] = [{} for _ in paths]
        keys = [key for key, _ in self._occurrences]
        for dest in dests:
            # For each occurrence, the number of its input from 1, or 0 for all inputs.
            input_numbers = [keys[:i].count("input") for i, key in enumerate(keys) if key == dest]
            values = self.get_all(dest)
            if len(values) == len(groups):
                input_numbers = list(range(1, len(groups) + 1))
            elif input_numbers == [len(groups)] and dest != "types":
                input_numbers = [0]
            for number, value in zip(input_numbers, values, strict=True):
                for group in [groups[number - 1]] if number else groups:
                    group[dest] = value
        return list(zip(paths, groups, strict=True))

    def get_flag_name(self, dest: str) -> str:
        """Return the flag that sets `dest`; of a pair of switches, the one that was given."""
        value = self.get(dest)
        return next(
            flag.names[0]
            for flag in self._flags
            if flag.dest == dest and flag.argparse_options.get("const", value) == value
        )

    def validate_scope(self, scope: FlagScope) -> None:
        """Raise ValueError if a given flag is outside `scope`, or lacks the flag it requires."""
        rejected, description = self.keys() - scope.dests, scope.description
        missing = set()
        for flag in self._flags:
            if flag.dest in self and flag.requires is not None and flag.requires not in self:
                rejected.add(flag.dest)
                if {flag.dest, flag.requires} <= scope.dests & self.declared_dests:
                    missing.add(self.get_flag_name(flag.requires))
        if missing:
            description += f" without {' and '.join(sorted(missing))}"
        if rejected:
            names = ", ".join(sorted(map(self.get_flag_name, rejected)))
            verb = "does" if len(rejected) == 1 else "do"
            raise ValueError(f"{names} {verb} not apply to {description}")
