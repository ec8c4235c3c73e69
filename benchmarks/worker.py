"""Jobs that run in a separate process or rank. Each prints a JSON list."""

import itertools
import json
import sys
import time
from typing import Any

import numpy as np

import graphemb
from graphemb import nn
from graphemb.ops.device import resolve_device
from graphemb.train import distributed

_MAX_SCORED_NODES = 40_000


def time_node2vec(source: str, num_paths: str, device: str, output: str) -> list[float]:
    """Return the seconds to read `source`, fit, and write `output`."""
    distributed.join_process_group(resolve_device(device))
    timestamps = [time.perf_counter()]
    graph = graphemb.read_graph(source)
    timestamps.append(time.perf_counter())
    model = nn.Node2vec(graph.to(device), num_paths=int(num_paths)).fit(
        device=device, progress=False
    )
    timestamps.append(time.perf_counter())
    if output:
        model.save_embeddings(output)
    timestamps.append(time.perf_counter())
    return [later - earlier for earlier, later in itertools.pairwise(timestamps)]


def time_embed_and_recommend(source: str, purpose: str, dim: str, device: str) -> list[float]:
    """Return the seconds of `embed`, and of `recommend` for 1,000 nodes."""
    graph, embed, recommend = graphemb.read_graph(source), graphemb.embed, graphemb.recommend
    start = time.perf_counter()
    vectors = embed(graph, int(dim), purpose, seed=0, device=device)
    vectors.tensor[0].tolist()  # waits for a GPU
    embed_end = time.perf_counter()
    if purpose == "links":
        recommend(vectors, graph, graph.names[:1000], device=device)
    return [embed_end - start, time.perf_counter() - embed_end]


def score_planted_graph(directory: str, case: str, device: str) -> list[Any]:
    """Return the seconds and the F1 of the method `case` on the graph in `directory`."""
    graph = graphemb.read_graph(f"{directory}/g.graph").to(device)
    labels = np.load(f"{directory}/labels.npy")
    scored_count = min(_MAX_SCORED_NODES, graph.num_nodes // 2)
    # The GCN's training nodes are disjoint from the scored nodes.
    label_arguments = (
        [dict(enumerate(labels[scored_count : 2 * scored_count], scored_count))]
        if case == "gcn"
        else []
    )
    start = time.perf_counter()
    if case.startswith("embed"):
        vectors = graphemb.embed(graph, effort=case.split()[1], seed=0, device=device).tensor
    else:
        model = nn.get_method_class(case)(graph, *label_arguments)
        vectors = model.fit(seed=0, device=device, progress=False).vectors.tensor
    sample = vectors[:scored_count].cpu()
    seconds = time.perf_counter() - start
    result = graphemb.evaluate.node_classification(sample, labels[:scored_count], splits=2)
    return [seconds, f"F1 {result.micro_f1:.3f} / {result.macro_f1:.3f}"]


if __name__ == "__main__":
    jobs: dict[str, Any] = {
        "node2vec": time_node2vec,
        "answers": time_embed_and_recommend,
        "planted": score_planted_graph,
    }
    results = jobs[sys.argv[1]](*sys.argv[2:])
    if distributed.get_rank_and_world_size()[0] == 0:
        print(json.dumps(results))
