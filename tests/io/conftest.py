import pytest

import graphemb
from tests.support import get_named_edges


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="edges.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write_content


@pytest.fixture
def read_named_edges(write_file):
    return lambda content, **options: get_named_edges(
        graphemb.read_graph(write_file(content), directed=True, **options)
    )


@pytest.fixture
def format_graph():
    """Formats a graph as sorted tokens: `a-b` for an edge, `a>b=2` for a weighted arc, `c` for an isolated node."""

    def format_edges(graph):
        arcs = get_named_edges(graph)
        tokens = [
            f"{u}{'>' if graph.directed else '-'}{v}" + (f"={weight:g}" if graph.weighted else "")
            for (u, v), weight in arcs.items()
            if graph.directed or graph.names.index(u) <= graph.names.index(v)
        ]
        return " ".join(sorted([*tokens, *set(graph.names).difference(*arcs)]))

    return format_edges
