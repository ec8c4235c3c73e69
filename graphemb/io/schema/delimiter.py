"""Infers the field delimiter of a text file."""

import re

from graphemb.io.schema.heuristics import is_number

# Titles and the header are looked for among this many rows.
PREAMBLE_ROWS = 12
_QUOTED = re.compile(r'"[^"]*"')


def choose_delimiter(lines: list[str]) -> str | None:
    """None stands for runs of spaces and tabs."""
    lines = [_QUOTED.sub("q", line.strip()) for line in lines]
    parted = [line for line in lines if re.search(r"[\s;,|]|::", line)]
    body = parted[min(PREAMBLE_ROWS, len(parted) // 2) :]
    if body and all(re.match(r"\d+::\d+::|[^\s;,|]+$", line) for line in body):
        return "::"
    for delimiter in "\t;,|":
        count = sum(delimiter in line for line in body)
        if 2 * count <= len(body):
            continue
        words = [line.split() for line in body]
        if delimiter == "\t":
            tabbed = [line for line in parted if "\t" in line and " " in line]
            all_numbers = all(is_number(word) for line in tabbed + body for word in line.split())
            has_gaps = any("\t\t" in line for line in body)
            widths = {len(line) for line in words}
            is_aligned = has_gaps and len(widths) == 1 and len({s.count("\t") for s in body}) > 1
            is_mixed = count < len(body) and len(widths) == 1
            return None if (all_numbers and not has_gaps) or is_aligned or is_mixed else "\t"
        # In `a b 1,5` the comma is a decimal one.
        if delimiter == "," and all(len(w) > 2 and w[0][-1] != "," for w in words):
            heads = (word for line in words for word in line[:2])
            if all(is_number(w[-1]) for w in words) and not any("," in word for word in heads):
                return None
        return delimiter
    return None
