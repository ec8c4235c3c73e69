import multiprocessing
import threading
import time

import networkx as nx
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from graphemb import nn
from graphemb.data.names import Names
from graphemb.ops import device as devices
from graphemb.ops import native
from graphemb.ops.color_refinement import count_triangles, hash_pairs, refine_colors
from graphemb.ops.components import label_components
from graphemb.ops.dense import compute_top_k_dots, multiply_dense
from graphemb.ops.product import multiply
from graphemb.ops.training import Step
from graphemb.sampling import random_walk
from graphemb.sampling.metapaths import MetapathWalker
from graphemb.search.topk import search_top_k
from graphemb.train import LazyAdam, Span
from tests.support import NO_PROGRESS, make_random_graph, make_small_model

FUSED_METHODS = [nn.Node2vec, nn.DeepWalk, nn.LINE]


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls.append(
            (operator, [arg.clone() if torch.is_tensor(arg) else arg for arg in args])
        )
        return operator(*args, **(kwargs or {}))


@pytest.mark.slow
def test_every_operator_passes_opcheck(device):
    with OperatorRecorder() as recorder:
        graph = make_random_graph(12, 0.4, weighted=True).to(device)
        for cls in FUSED_METHODS:
            model = make_small_model(cls, graph, sparse=True)
            model.loss(model.make_batch(Span(0, 5, 0))).backward()
            LazyAdam(model.parameters()).step()
            model.sgd_step(model.make_batch(Span(0, 5, 0), fused=True), Step(1, 0.01, 0.01))
        nn.AnonymousWalkHistogram(4, 10)([graph])
        typed = graph.replace(names=Names.from_types({"a": range(5), "b": range(7)}))
        MetapathWalker(typed, [["a", "b"]]).sample_walks(graph.degrees, 3, 0)
        colors = hash_pairs(graph.degrees, count_triangles(graph.offsets, graph.targets))
        refine_colors(graph.offsets, graph.targets, None, colors)
        multiply(graph.offsets, graph.targets, graph.weights, graph.features)
        label_components(graph.offsets, graph.targets)
        compute_top_k_dots(torch.rand(3, 4), torch.rand(5, 4), 2, (graph.offsets[:1].cpu(),) * 2)
        multiply_dense(torch.rand(3, 4), torch.rand(4, 5), torch.empty(2, 3, 5))
        if device.type == "cuda":
            rows = torch.randn(2000, 4, device=device)
            search_top_k(rows[:64], rows, 1, lambda indices: (indices, indices))
    calls = {
        operator: args for operator, args in recorder.calls if operator.namespace == "graphemb"
    }
    cuda_only = {"compute_group_maxima", "compute_group_scores"} if device.type == "cpu" else set()
    expected = set(native._OPERATORS) - cuda_only
    assert {operator.name().split("::")[1] for operator in calls} == expected
    for operator, args in calls.items():
        torch.library.opcheck(operator, tuple(args))


@pytest.mark.slow
@pytest.mark.parametrize("cls", [*FUSED_METHODS, nn.SDNE, nn.GraphFactorization])
def test_the_loss_compiles(cls, device):
    model = make_small_model(cls).fit(device=device, epochs=1, **NO_PROGRESS)
    batch = next(iter(model.loader(8)))
    backend = "inductor" if cls is nn.Node2vec else "aot_eager"
    losses = [
        model.loss(batch),
        torch.compile(model.loss, backend=backend, fullgraph=cls in FUSED_METHODS)(batch),
    ]
    results = [(loss, torch.autograd.grad(loss, list(model.parameters()))) for loss in losses]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "make_model",
    [
        *(
            lambda cls=cls: make_small_model(cls, make_random_graph(9, 0.4, weighted=True))
            for cls in FUSED_METHODS
        ),
        lambda: nn.AWE([nx.path_graph(4)] * 3, dim=4, length=4),
        lambda: nn.AWE([nx.path_graph(4)] * 3, dim=4, length=4, num_candidates=3),
    ],
)
def test_step_needs_no_host_transfer_or_synchronization(make_model):
    """Meta tensors have no values, so any transfer or synchronization raises."""
    model = make_model().to("meta")
    with OperatorRecorder() as recorder:
        model.loss(model.make_batch(Span(0, 5, 0))).backward()
        if model.can_fuse():
            assert model.sgd_step(
                model.make_batch(Span(0, 5, 0), True), Step(999, 0.1, 0.1)
            ).is_meta
    tensors = [arg for _, args in recorder.calls for arg in args if torch.is_tensor(arg)]
    assert all(tensor.is_meta or tensor.ndim == 0 for tensor in tensors)


def test_operators_reject_invalid_tensors():
    tables, starts = (
        make_random_graph(5, 0.5).get_sampling_tables(),
        torch.zeros(3, dtype=torch.int64),
    )
    for walks, error, message in [
        (torch.empty(3, 4, dtype=torch.int64, device="meta"), RuntimeError, "cpu and meta"),
        (
            torch.empty(4, 4, dtype=torch.int64),
            ValueError,
            r"`walks` must have shape \[3, 4\], got \[4, 4\]",
        ),
        (torch.empty(4, 3, dtype=torch.int64).T, ValueError, "`walks` must be contiguous"),
        (torch.empty(3, 4), TypeError, "incompatible function arguments"),
    ]:
        with pytest.raises(error, match=message):
            native.operators.draw_random_walks(*tables, starts, 1.0, 1.0, 0, walks)


def test_kernels_run_on_the_current_stream(device):
    if device.type != "cuda":
        pytest.skip("only CUDA has streams")
    graph, starts = make_random_graph(50, 0.2).to(device), torch.arange(50, device=device)
    expected = random_walk(graph, starts, 30, q=2, seed=0)
    with torch.cuda.stream(torch.cuda.Stream()):
        delayed_starts, walks = torch.zeros_like(starts), torch.empty_like(expected)
        torch.cuda._sleep(200_000_000)
        delayed_starts.copy_(starts)
        native.operators.draw_random_walks(
            *graph.get_sampling_tables(), delayed_starts, 1.0, 2.0, 0, walks
        )
        assert torch.equal(walks, expected)


@pytest.mark.skipif(not devices.get_cuda_unavailable_reason(), reason="CUDA works here")
def test_unavailable_cuda_error_has_installation_hint():
    with pytest.raises(RuntimeError, match="install|driver"):
        make_small_model(nn.LINE).fit(device="cuda")
    with pytest.raises(RuntimeError, match="install|driver"):
        make_small_model(nn.SDNE).to("cuda")
    assert devices.resolve_device("auto").type == "cpu"


def test_kernels_release_the_gil():
    model = nn.Node2vec(make_random_graph(50, 0.3))
    batch, snapshots = model.make_batch(Span(0, 4000, 0), fused=True), []
    weight, initial_weight = model.context.weight.detach(), model.context.weight.detach().clone()
    worker = threading.Thread(target=model.sgd_step, args=(batch, Step(1, 0.01, 0.01)))
    worker.start()
    while worker.is_alive():
        snapshots.append(weight.clone())
        time.sleep(0.001)
    assert any(
        not torch.equal(snapshot, initial_weight) and not torch.equal(snapshot, weight)
        for snapshot in snapshots
    )


@pytest.mark.slow
def test_tables_with_more_than_int32_entries_are_addressed():
    """The pages are never touched, apart from a few rows."""
    import mmap

    from graphemb.ops.training import Target, make_edge_samples, run_sgd

    rows, dim = 2**25 + 8, 128
    try:
        mapping = mmap.mmap(-1, 4 * rows * dim, mmap.MAP_PRIVATE)
    except OSError:
        pytest.skip("this system does not reserve 17 GB of address space")
    table = torch.frombuffer(mapping, dtype=torch.float32).view(rows, dim)
    table[-8:] = 0.01
    ids = torch.arange(rows - 8, rows, dtype=torch.int32)
    samples = make_edge_samples(ids[:2, None], ids[None, 2:], 5)
    run_sgd(Step(1, 0.1, 0.1), Target(table), Target(table), samples)
    assert (table[-7] > 0.01).all() and (table[-6:] < 0.01).all() and not table[:8].any()


def _fill_walks(graph, starts, walks):
    native.operators.draw_random_walks(*graph.get_sampling_tables(), starts, 1.0, 1.0, 0, walks)


def test_a_forked_child_runs_kernels_on_several_threads(set_thread_count):
    set_thread_count(2)
    graph, starts = make_random_graph(50, 0.2), torch.arange(5000) % 50
    expected, walks = torch.zeros(2, 5000, 4, dtype=torch.int64).share_memory_()
    _fill_walks(graph, starts, expected)
    child = multiprocessing.get_context("fork").Process(
        target=_fill_walks, args=(graph, starts, walks), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0 and walks.equal(expected) and expected.any()
