"""The rules for text. docs/files.md repeats this list, and a test holds the two together.

1. Names are text: `7` and `07` are two nodes, and `NA` is one. But a column of whole numbers in
   one float form (`2.0`, `2.0e+00`, or R's `1e+05` among integers) holds integers.
2. The delimiter is spaces, a tab, `,`, `;`, `|` or `::`. Double quotes protect it in a name.
3. A line that opens with `#` or `%` is a comment. Under a header it is data, if it fits the header
   and no space follows the mark.
4. Titles, a lone count and a header are known by their words, or by standing above numbers.
5. Under a header, columns are found by their titles, never by their position among others.
6. Without one, a row is `source target [weight [time]]`, perhaps after a data frame's index, or
   it is `head relation tail`. A time is never a weight.
7. Edges are undirected, unless KONECT's first line or Gephi's `Type` column says otherwise.
8. Both ends are one kind of node, unless KONECT's first line says otherwise.
9. A file that could be meant in two ways is refused, and the error names the option.

formats/text/header.py applies rule 4, columns.py rule 5, and formats/text/file.py rules 2 and 3.
This module has the predicates on sampled data that they share.
"""

import re
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphemb.io.schema.keywords import THING_WORDS, is_named

type Sample = list[list[str]]

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
# From 1980 to 2100 in seconds, and in their thousandths down to nanoseconds.
_EPOCHS = [(3.1e8 * 1000**k, 4.2e9 * 1000**k) for k in range(4)]
# Fewer rows than this can count, or lack gaps, by chance.
MANY_ROWS = 20
# The number of leading rows from which a schema is inferred.
SAMPLE_ROWS = 200


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_count(cell: str) -> bool:
    return cell.isascii() and cell.isdecimal() and len(cell) < 19


def column(rows: Sample, at: int) -> list[str]:
    return [row[at] for row in rows if len(row) > at]


def are_numbers(cells: list[str]) -> bool:
    return all(map(is_number, cells))


def to_float(cell: str) -> float:
    return float(cell.replace(",", "."))


def are_times(values: np.ndarray) -> bool:
    """Since 1970, or as 20240131 with or without the time of day. 0 stands for an unknown one."""
    if (maximum := values.max(initial=0)) < 19700101:
        return False
    values = values[values != 0]
    minimum = values.min()
    for unit in 1, 10**2, 10**4, 10**6:
        if minimum >= 19700101 * unit and maximum < 21000101 * unit:
            months, days = np.divmod(values // unit % 10**4, 100)
            if ((months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)).all():
                return True
    # Amounts are round to a few digits, and times are not.
    is_round = not (values % 10 ** (int(np.log10(maximum)) - 2)).any()
    return not is_round and any(first <= minimum and maximum <= last for first, last in _EPOCHS)


def holds_times(cells: list[str]) -> bool:
    if are_numbers(cells):
        return are_times(np.array([to_float(cell) for cell in cells]))
    return all(re.match(r"\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4}", cell) for cell in cells)


def opens_with_index(rows: Sample) -> bool:
    """`0,a,b` and `1,b,c`: ascending numbers, and then two columns of names."""
    first, second, third = (column(rows, at) for at in range(3))
    if len(third) < len(rows) or are_numbers(second) or are_numbers(third) or holds_times(third):
        return False
    if not all(map(is_count, first)) or any(int(a) >= int(b) for a, b in pairwise(first)):
        return False
    counts_from_zero = first[0] == "0" and int(first[-1]) == len(rows) - 1
    return counts_from_zero or not set(second).isdisjoint(third)


def could_be_index(sources: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> bool:
    """Rows 0, 1, 2, ... of whole numbers, whose second column has repeats, as no path's has."""
    rows = len(sources)
    if rows < MANY_ROWS or sources[0] != 0 or sources[-1] != rows - 1:
        return False
    is_counting = (np.diff(sources) == 1).all() and (weights % 1 == 0).all()
    if not is_counting or (distinct := len(np.unique(targets))) >= 0.9 * rows:
        return False
    # A few values beside many are ratings or lengths, not the other end of the edges.
    return len(np.unique(weights)) > min(10, max(1, distinct / 2))


def has_relation(rows: Sample) -> bool | None:
    """Whether the middle of three columns names relations. None if the third could be a weight."""
    heads, middles, tails = (column(rows, at) for at in range(3))
    if any(map(is_number, middles)) or not set(middles).isdisjoint(heads + tails):
        return False
    if 2 * sum(map(is_number, tails)) < len(tails):
        return not holds_times(tails) and len(rows) > 1
    is_like_ids = all(map(is_count, heads + tails)) and len(set(tails)) > len(set(middles))
    return None if is_like_ids else False


def is_matrix(rows: Sample) -> bool:
    """Whether the rows are a whole adjacency matrix, with or without names."""
    if len(rows) < 3 or len(rows[1]) < 3:
        return False
    names = column(rows[1:], 0)
    is_named = rows[0] in (names, ["", *names]) or (
        rows[0][1:] == names and not is_number(rows[0][0])
    )
    if is_named and len(set(names)) == len(names) < max(map(len, rows[1:])):
        return all(are_numbers([cell for cell in row[1:] if cell]) for row in rows[1:])
    has_titles = not are_numbers(rows[0]) or rows[0] == [str(at) for at in range(len(rows) - 1)]
    body = rows[1:] if has_titles else rows
    if len(body) < 3 or not all(len(row) == len(body) and are_numbers(row) for row in body):
        return False
    values = np.array([[to_float(cell) for cell in row] for row in body])
    diagonal = values.diagonal()
    is_even = (values == values.T).all() and (diagonal == diagonal[0]).all()
    return bool(is_even or not diagonal.any() or np.isin(values, (0, 1)).all())


def counts_the_rest(first: list[str], names: pa.Array, ends: tuple[np.ndarray, ...]) -> bool:
    """Whether the first edge could give the numbers of the nodes and of the other edges."""
    others = len(ends[0]) - 1
    if not all(map(is_count, first)) or others < 2 or int(first[-1]) not in (others, others / 2):
        return False
    if int(first[-1]) != others and not np.array_equal(*np.sort(np.stack(ends)[:, 1:])):
        return False  # only edges that are listed both ways count half
    if len(first) == 3 and first[0] != first[1]:
        return False
    used = names.take(np.unique(np.concatenate([rows[1:] for rows in ends])))
    if not pc.all(pc.match_substring_regex(used, r"^[0-9]{1,18}$")).as_py():
        return len(used) == int(first[0])
    numbers = used.cast(pa.int64()).to_numpy()
    maximum = 2 * len(used) if others < 5 else np.inf
    return bool(max(len(used), numbers.max()) <= int(first[0]) <= maximum)


def whole_numbers(names: pa.Array) -> pa.Array | None:
    """Distinct names as integers' text, if they are whole numbers in one float form."""
    if len(names) == 0 or not is_number(first := names[0].as_py()):
        return None
    if first.endswith(",0"):  # more places could be thousands
        names, first = pc.replace_substring_regex(names, ",0$", ".0"), f"{first[:-2]}.0"
    places = len(first.partition(".")[2].lower().partition("e")[0])
    forms = [r"-?(0|[1-9][0-9]*)|-?[1-9](\.[0-9]*[1-9])?e\+[0-9]{2}"]
    if 0 < places < 40:
        forms.append(rf"-?(0|[1-9][0-9]*)\.0{{{places}}}")
        forms.append(rf"-?[0-9]\.[0-9]{{{places}}}[eE]\+[0-9]{{2,3}}")
    if not any(pc.all(pc.match_substring_regex(names, f"^({form})$")).as_py() for form in forms):
        return None
    values = names.cast(pa.float64()).to_numpy()
    if (np.abs(values) >= 2**53).any() or (values % 1).any():
        return None
    return pa.array(values.astype(np.int64)).cast(pa.large_string())


def konect_kind(first_line: str) -> str | None:
    """sym, asym or bip."""
    match = re.match(r"%[\s,;]*(sym|asym|bip)\b", first_line)
    return match[1] if match else None


def commented_kinds(first_line: str) -> tuple[str, str] | None:
    """The titles in a header such as `# user_id movie_id`, which NumPy writes as a comment."""
    titles = re.findall(r"[^\s,;|#%]+", first_line) if first_line[:1] in "#%" else []
    are_kinds = 2 <= len(titles) <= 4 and all(is_named(title, THING_WORDS) for title in titles[:2])
    return (titles[0], titles[1]) if are_kinds else None
