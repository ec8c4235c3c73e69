"""PyG's node2vec training loop, with one import changed. It runs without PyG."""

import networkx as nx
import torch

from graphemb.nn import Node2Vec  # in place of: from torch_geometric.nn import Node2Vec

network = nx.planted_partition_graph(4, 100, 0.08, 0.005, seed=0)
edge_index = torch.tensor(list(network.to_directed().edges)).T
labels = torch.arange(400) // 100
train_mask = torch.arange(400) % 10 == 0

device = "cuda" if torch.cuda.is_available() else "cpu"
model = Node2Vec(
    edge_index, embedding_dim=16, walk_length=20, context_size=10, walks_per_node=4, sparse=True
).to(device)
loader = model.loader(batch_size=64, shuffle=True)
optimizer = torch.optim.SparseAdam(list(model.parameters()), lr=0.05)

for _ in range(10):
    for pos_rw, neg_rw in loader:
        optimizer.zero_grad()
        model.loss(pos_rw.to(device), neg_rw.to(device)).backward()
        optimizer.step()

z = model()
accuracy = model.test(z[train_mask], labels[train_mask], z[~train_mask], labels[~train_mask])
print(f"test accuracy {accuracy:.3f}")
