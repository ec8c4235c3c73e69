"""`graphemb demo`: embeds and scores a generated graph."""

import graphemb
from graphemb import evaluate
from graphemb.cli.options import outputs, training
from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import FlagGroup

_GROUP_COUNT, _GROUP_SIZE = 8, 250


def declare_flags() -> list[FlagGroup]:
    return [training.RUNTIME_FLAGS]


def run_command(options: Options) -> None:
    import networkx as nx

    graph = graphemb.as_graph(
        nx.planted_partition_graph(_GROUP_COUNT, _GROUP_SIZE, p_in=0.032, p_out=0.003, seed=0)
    )
    print(
        f"graphemb.embed on a generated graph with {_GROUP_COUNT} planted groups: "
        f"{graph.describe()}"
    )
    vectors = graphemb.embed(graph, **options.select("seed", "device"))
    labels = [node // _GROUP_SIZE for node in range(graph.num_nodes)]
    outputs.print_scores(evaluate.node_classification(vectors, labels), options)
    neighbors = ", ".join(name for name, _ in vectors.most_similar("0", topn=5))
    print(f"nearest to node 0, whose group is nodes 0 to {_GROUP_SIZE - 1}: {neighbors}")
