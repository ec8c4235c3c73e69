"""Link prediction on a CSV file: python link_prediction.py [edges.csv]"""

import sys
from pathlib import Path

import networkx as nx

import graphemb
from graphemb.nn import Node2vec

path = Path(sys.argv[1] if len(sys.argv) > 1 else "example-edges.csv")
if len(sys.argv) == 1:
    edges = nx.random_geometric_graph(500, 0.1, seed=0).edges
    path.write_text("source,target\n" + "".join(f"{u},{v}\n" for u, v in edges))

graph = graphemb.read_graph(path)
print(graphemb.evaluate.link_prediction(graph, lambda train_graph: Node2vec(train_graph, dim=64)))
