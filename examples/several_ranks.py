"""The same program on one process or many: torchrun --nproc-per-node=2 several_ranks.py"""

import networkx as nx

from graphemb.nn import Node2vec

graph = nx.planted_partition_graph(4, 250, 0.04, 0.002, seed=0)
model = Node2vec(graph, dim=64).fit(checkpoint="example.checkpoint")
model.save_embeddings("example-vectors.txt")  # only rank 0 writes
