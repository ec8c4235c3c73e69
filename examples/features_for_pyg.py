"""node2vec vectors as the input of a PyG model, for a graph whose nodes have no features."""

import networkx as nx
import torch
from torch_geometric.nn import MLP
from torch_geometric.utils import from_networkx

from graphemb.nn import Node2vec

data = from_networkx(nx.planted_partition_graph(4, 100, 0.08, 0.005, seed=0))
data.x = Node2vec(data, dim=32).fit().vectors.tensor.cpu()  # rows keep PyG's numbering
is_train = torch.arange(data.num_nodes) % 10 == 0

network = MLP([32, 32, 4])
optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
for _ in range(50):
    logits = network(data.x)
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(logits[is_train], data.block[is_train]).backward()
    optimizer.step()
print(f"test accuracy {(logits.argmax(1) == data.block)[~is_train].float().mean():.3f}")
