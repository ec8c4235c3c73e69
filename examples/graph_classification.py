"""Graph classification: train on small-world and random graphs, then classify new graphs."""

import networkx as nx
from sklearn.linear_model import LogisticRegression

import graphemb
from graphemb.nn import GraphEmbedder


def generate_graphs(seeds: range) -> graphemb.GraphCollection:
    small_world_graphs = [nx.watts_strogatz_graph(20, 4, 0.2, seed=seed) for seed in seeds]
    random_graphs = [nx.gnm_random_graph(20, 40, seed=seed) for seed in seeds]
    labels = ["small world"] * len(seeds) + ["random"] * len(seeds)
    return graphemb.as_graphs(small_world_graphs + random_graphs, labels)


graphs, new_graphs = generate_graphs(range(30)), generate_graphs(range(30, 40))
vectors = graphemb.embed_graphs(graphs)
print(vectors.recipe)
print(graphemb.evaluate.graph_classification(vectors, graphs, kernel="cosine"))

model = GraphEmbedder(graphs).fit()
classifier = LogisticRegression().fit(model.vectors.matrix, graphs.labels)
model.save("graphs.model")
new_vectors = graphemb.load("graphs.model").infer(new_graphs)
print("accuracy on new graphs:", classifier.score(new_vectors.matrix, new_graphs.labels))
