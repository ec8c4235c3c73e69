"""Typed walks against uniform ones, and Metapath2vec against PyG's."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch

from benchmarks import graphs, peers
from benchmarks.measure import BenchmarkRunner, Job, Measurement, format_f1_scores
from graphemb import Graph, nn
from graphemb.data.names import Names
from graphemb.sampling import random_walk
from graphemb.sampling.metapaths import MetapathWalker

_METAPATHS = [["paper", "author", "paper"], ["paper", "subject", "paper"]]
_PEER_STEPS, _PEER_WALKS = 10, 128


def _prepare_pyg_steps(graph: Graph) -> Job:
    """PyG's example loop, with graphemb's lengths and negatives, on both metapaths in turn."""
    arcs = graph.to_edge_index()
    rows = {node_type: graph.names.find_rows_of_type(node_type) for node_type in graph.types}
    edges = {}
    for source_type, target_type in itertools.pairwise(_METAPATHS[0] + _METAPATHS[1][1:]):
        endpoint_rows = [
            torch.as_tensor(rows[node_type]).to(arcs) for node_type in (source_type, target_type)
        ]
        typed_arcs = arcs[
            :, torch.isin(arcs[0], endpoint_rows[0]) & torch.isin(arcs[1], endpoint_rows[1])
        ]
        local_indices = [
            torch.searchsorted(*pair) for pair in zip(endpoint_rows, typed_arcs, strict=True)
        ]
        edges[source_type, "to", target_type] = torch.stack(local_indices).cpu()
    model = peers.import_peer("torch_geometric.nn").MetaPath2Vec(
        edges, 128, list(edges), 79, 11, num_negative_samples=5, sparse=True
    )
    optimizer = torch.optim.SparseAdam(list(model.to(graph.device).parameters()), lr=0.01)

    def run_steps() -> None:
        loader = model.loader(batch_size=_PEER_WALKS, shuffle=True)
        for batch in itertools.islice(loader, _PEER_STEPS):
            optimizer.zero_grad()
            model.loss(*(part.to(graph.device) for part in batch)).backward()
            optimizer.step()

    return run_steps


def measure_typed_walks(runner: BenchmarkRunner) -> Iterator[Measurement]:
    for name, graph, _ in runner.load_graphs("blogcatalog 1m"):
        half, count = graph.num_nodes // 2, 2**21 if runner.device.type == "cuda" else 100_000
        names = Names.from_types({"a": range(half), "b": range(graph.num_nodes - half)})
        walker = MetapathWalker(graph.replace(names=names), [["a", "b"]])
        starts = torch.arange(count, device=runner.device) % graph.num_nodes
        uniform = {"uniform walks": partial(random_walk, graph, starts, 80)}
        step_count = int((walker.sample_walks(starts, 80, 0)[:, 1:] >= 0).sum())
        own_job, work_fraction = (
            partial(walker.sample_walks, starts, 80, 0),
            79 * count / step_count,
        )
        yield runner.compare_with_peers(
            f"typed walks, {name}",
            own_job,
            uniform,
            step_count,
            "steps",
            peer_work_fraction=work_fraction,
        )
    if not runner.quick and (loaded := runner.run_or_skip(graphs.load_acm)):
        graph, walks = loaded[0].to(runner.device), 10 * loaded[0].num_nodes

        def fit() -> nn.Metapath2vec:
            return nn.Metapath2vec(graph, _METAPATHS).fit(**runner.fit_options)

        peer_jobs_by_name = {"PyG": runner.run_or_skip(_prepare_pyg_steps, graph)}
        work_fraction = _PEER_STEPS * _PEER_WALKS / walks
        row = runner.compare_with_peers(
            "Metapath2vec, ACM", fit, peer_jobs_by_name, 80 * walks, "tokens", 2, work_fraction
        )
        row.quality = format_f1_scores(fit(), loaded[1], graph, clf_ratio=0.2)
        yield row
