"""Labeled graphs for the tests of whole-graph methods."""

import random

import networkx as nx


def make_labeled_graph(seed, nodes=None, directed=False, atoms="CNO", bonds="-="):
    """Create a random graph with a few self-loops. Empty `atoms` or `bonds` omit those labels."""
    generator = random.Random(seed)
    nodes = generator.randrange(12) if nodes is None else nodes
    graph = nx.gnp_random_graph(nodes, generator.uniform(0.1, 0.5), seed, directed)
    graph.add_edges_from((node, node) for node in range(nodes) if generator.random() < 0.05)
    for node in graph if atoms else ():
        graph.nodes[node]["label"] = generator.choice(atoms)
    for edge in graph.edges if bonds else ():
        graph.edges[edge]["label"] = generator.choice(bonds)
    return graph


def shuffle_nodes(graph, seed=0):
    """Copy `graph` with its nodes and edges in a random order."""
    generator, shuffled = random.Random(seed), type(graph)()
    shuffled.add_nodes_from(generator.sample(list(graph.nodes(data=True)), len(graph)))
    shuffled.add_edges_from(generator.sample(list(graph.edges(data=True)), len(graph.edges)))
    return shuffled
