import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphemb
from graphemb.io.formats.text.integers import parse_integer_columns
from graphemb.storage import sources

FIELD = st.sampled_from(["0", "7", "10", "3000000000", "07", "00", "-1", "+1", "", "0x1", "9" * 19])


@given(st.lists(st.lists(FIELD, min_size=1, max_size=3), max_size=3), st.sampled_from(" \t,"))
def test_fast_path_accepts_only_canonical_decimals(rows, separator):
    rows = [["1", "2"]] * 100 + [row for row in rows if row != [""]]
    columns = parse_integer_columns(
        "\n".join(map(separator.join, rows)), separator.strip() or None, 2
    )
    if all(len(row) == 2 and set(row) <= {"0", "1", "2", "7", "10", "3000000000"} for row in rows):
        assert [[str(u), str(v)] for u, v in zip(*columns, strict=True)] == rows
    else:
        assert columns is None


@pytest.mark.parametrize("other_name", ["07", "oak", "3000000000"])
def test_integer_blocks_merge_with_string_blocks(other_name, read_named_edges, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", 64)
    rows = {
        (str(index), other_name if index == 300 else str(index // 2)): index % 5 + 1
        for index in range(400)
    }
    text = "".join(f"{weight},{v},{u}\n" for (u, v), weight in rows.items())
    assert read_named_edges(f"weight,target,source\n{text}") == rows


def test_error_after_integer_blocks_reports_line_number(write_file, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", 64)
    with pytest.raises(ValueError, match="line 401: 3 fields"):
        graphemb.read_graph(write_file("1 2\n" * 400 + "1 2 3\n"))
