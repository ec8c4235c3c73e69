"""The column options of an edge table, and inference of each column's role."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphemb.data.names import validate_type_name
from graphemb.io.schema import heuristics, keywords
from graphemb.io.spelling import format_boolean_options, format_fields_preview, format_option

_DIRECTIONS = {"directed", "undirected", "mutual"}


class Columns(NamedTuple):
    source: int
    target: int
    weight: int | None = None
    # Gephi's column, which says of each edge whether it is directed.
    direction: int | None = None
    # Whether only its position says that the weight is one.
    is_weight_assumed: bool = False


@dataclass(frozen=True)
class ColumnChoice:
    """The options of `read_graph` and `as_graph`. A column is a name or a position."""

    source: str | int | None = None
    target: str | int | None = None
    weight: Any = None
    weighted: bool | None = None
    types: Any = None
    repeats: str | None = None
    negative: str | None = None

    def __post_init__(self) -> None:
        for name, allowed in (("repeats", ("merge", "count")), ("negative", ("refuse", "drop"))):
            if (value := getattr(self, name)) not in (None, *allowed):
                choices = " or ".join(format_option(name, word) for word in allowed)
                raise ValueError(f"use {choices}, not {value!r}")
        if self.repeats == "count" and self.weight is not None:
            counting = format_option("repeats", "count")
            raise ValueError(
                f"{counting} makes the weights, so {format_option('weight')} does not apply"
            )
        if self.types is not None and self.types is not False:
            is_several = isinstance(self.types, list | tuple)
            types = tuple(map(validate_type_name, self.types if is_several else [self.types]))
            if len(types) not in (1, 2):
                raise ValueError(
                    f"{format_option('types')} takes one type for each end, not {types}"
                )
            object.__setattr__(self, "types", (types[0], types[-1]))

    @property
    def given(self) -> dict[str, str | int]:
        roles = {"source": self.source, "target": self.target, "weight": self.weight}
        return {role: wanted for role, wanted in roles.items() if wanted is not None}

    @property
    def reads_weights(self) -> bool:
        return self.negative == "drop" or not (self.weighted is False or self.repeats == "count")

    def by_position(self, width: int, first: int = 0) -> Columns:
        """`source target [weight]`, from the column `first` on, unless others were given."""
        if self.given:
            roles = {"source": first, "target": first + 1} | self.given
            numbered = [str(at) for at in range(width)]
            found = _distinct_columns(numbered, roles)
            weight = found.get("weight") if self.reads_weights else None
            return Columns(found["source"], found["target"], weight)
        weight = first + 2 if width > first + 2 and self.reads_weights else None
        return Columns(first, first + 1, weight, is_weight_assumed=not self.weighted)

    def among(
        self, titles: Sequence[str], sample: heuristics.Sample, warnings: list[str]
    ) -> Columns:
        """By their titles. `sample` holds the first rows, as text."""
        titled = [at for at, title in enumerate(titles) if not keywords.is_index(title)]
        if not self.given and [titles[at] for at in titled] in (["0", "1"], ["0", "1", "2"]):
            return self.by_position(titled[-1] + 1, titled[0])
        found: dict[str, Any] = _distinct_columns(titles, self.given)
        vocabularies = {"source": keywords.SOURCE_WORDS, "target": keywords.TARGET_WORDS}
        for role, vocabulary in (vocabularies | {"weight": keywords.WEIGHT_WORDS}).items():
            if role not in found:
                found[role] = keywords.guess_column(titles, vocabulary, found.values())
        free = [at for at in titled if at not in found.values()]
        directions = [at for at in free if _gives_directions(titles[at], sample, at)]
        free = [at for at in free if at not in directions]
        if missing := [role for role in vocabularies if found[role] is None]:
            found |= dict(zip(missing, self._ends(titles, sample, free, missing), strict=True))
        free = [at for at in free if at not in found.values()]
        timeless = [at for at in free if not keywords.is_time(titles[at])]
        if found["weight"] is None and self.weighted and timeless and self.reads_weights:
            free.remove(timeless[0])
            found["weight"] = timeless[0]
        if free:
            could_weigh = found["weight"] is None and timeless and self.reads_weights
            hint = f" ({format_option('weight')} picks one)" if could_weigh else ""
            warnings.append(
                f"columns not used: {format_fields_preview([titles[at] for at in free])}{hint}"
            )
        weight = found["weight"] if self.reads_weights else None
        return Columns(found["source"], found["target"], weight, next(iter(directions), None))

    def _ends(
        self, titles: Sequence[str], sample: heuristics.Sample, free: list[int], missing: list[str]
    ) -> list[int]:
        """The columns for the `missing` ends, if the titles or the values leave no others."""
        alike = defaultdict(list)
        for at in free:
            alike[_pair_of(titles[at])].append(at)
        pairs = [group for group in alike.values() if len(group) == 2]
        possible = [
            at
            for at in free
            if not keywords.is_time(titles[at])
            and not keywords.is_named(titles[at], keywords.RELATION_WORDS)
        ]
        candidates = [
            free,
            [at for at in free if keywords.is_named(titles[at], keywords.NODE_WORDS)],
            pairs[0] if len(pairs) == 1 else [],
            possible,
            possible[:2] if len(possible) == 3 and self._ends_in_weight(sample, possible) else [],
        ]
        for ends in candidates:
            if len(ends) == len(missing):
                return ends
        raise ValueError(
            f"it is unclear which of the columns {format_fields_preview(list(titles))} are the "
            f"ends of an edge; name them with {format_option('source')} and "
            f"{format_option('target')}"
        )

    def _ends_in_weight(self, sample: heuristics.Sample, three: list[int]) -> bool:
        """Whether the last of three columns holds amounts, where the others hold ids."""
        first, second, last = (heuristics.column(sample, at) for at in three)
        if not last or not heuristics.are_numbers(last):
            return False
        has_fractions = any(heuristics.to_float(cell) % 1 for cell in last)
        follows_words = not (heuristics.are_numbers(first) or heuristics.are_numbers(second))
        return bool(self.weighted) or has_fractions or follows_words


def _distinct_columns(titles: Sequence[str], wanted: dict[str, str | int]) -> dict[str, int]:
    found = {role: keywords.find_column(titles, column, role) for role, column in wanted.items()}
    for first, second in combinations(found, 2):
        if found[first] == found[second]:
            raise ValueError(
                f"the {first} and the {second} would both be the column {titles[found[first]]}; "
                f"choose two with {format_option(first)} and {format_option(second)}"
            )
    return found


def _pair_of(title: str) -> str:
    """The same for two titles that differ only in telling the ends of an edge apart."""
    letters = {letter: pair for pair in ("ab", "uv", "ij", "xy") for letter in pair}
    roles = keywords.SOURCE_WORDS | keywords.TARGET_WORDS
    if (found := keywords.words(title)) & roles and not keywords.is_time(title):
        return " ".join([*sorted(found - roles), "*"])
    return letters.get(title.lower(), keywords.stem(title))


def _gives_directions(title: str, sample: heuristics.Sample, at: int) -> bool:
    values = {cell.lower() for cell in heuristics.column(sample, at) if cell}
    return (
        keywords.is_named(title, {"type", "direction"}) and bool(values) and values <= _DIRECTIONS
    )


def validate_not_timestamps(weights: np.ndarray) -> None:
    if heuristics.are_times(weights):
        raise ValueError(
            f"the third column looks like times, such as {weights[0]:.0f}; "
            f"say whether it holds weights with {format_boolean_options('weighted')}"
        )


def are_undirected(directions: pa.Array) -> np.ndarray:
    return pc.not_equal(pc.utf8_lower(directions), "directed").to_numpy(zero_copy_only=False)
