import pytest
import torch

from graphemb.ops.color_refinement import count_triangles, hash_pairs, refine_colors
from tests.support import make_graph_from_dense, make_random_graph, to_dense_adjacency

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("has_edge_labels", [False, True])
@pytest.mark.sanitized
def test_colors_are_equal_iff_neighborhoods_are_equal(has_edge_labels, device, cpu_kernels):
    graph = make_random_graph(400, 0.005, directed=True)
    colors, labels = torch.randint(3, (400,)), torch.randint(2, (graph.num_arcs,))
    arguments = graph.offsets, graph.targets, labels if has_edge_labels else None, colors
    with cpu_kernels():
        cpu_colors = refine_colors(*arguments).tolist()
    assert (
        refine_colors(
            *(argument if argument is None else argument.to(device) for argument in arguments)
        ).tolist()
        == cpu_colors
    )
    arc_labels = labels if has_edge_labels else torch.zeros_like(labels)
    arcs = list(zip(arc_labels.tolist(), colors[graph.targets].tolist(), strict=True))
    offsets = graph.offsets.tolist()
    keys = [
        (color, *sorted(arcs[offsets[node] : offsets[node + 1]]))
        for node, color in enumerate(colors.tolist())
    ]
    assert (
        len(set(keys)) == len(set(cpu_colors)) == len(set(zip(keys, cpu_colors, strict=True))) < 400
    )


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.sanitized
def test_triangle_counts_match_matrix_formula(directed, device):
    matrix = to_dense_adjacency(make_random_graph(120, 0.05, directed=directed))
    matrix[7, ::2] = matrix[::2, 7] = matrix[3, 3] = matrix[7, 7] = 1
    graph = make_graph_from_dense(matrix, directed).to(device)
    matrix.fill_diagonal_(0)
    expected = (matrix @ matrix * matrix).sum(1)
    assert count_triangles(graph.offsets, graph.targets).tolist() == expected.tolist()


@pytest.mark.sanitized
def test_ordered_pairs_have_distinct_hashes(device):
    first, second = torch.cartesian_prod(*[torch.arange(-50, 50, device=device)] * 2).T
    assert len(hash_pairs(first, second).unique()) == 100**2
