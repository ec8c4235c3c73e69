"""SDNE in your own loop, with the three loss terms computed separately."""

import networkx as nx
import torch

from graphemb.nn import SDNE

device = "cuda" if torch.cuda.is_available() else "cpu"
model = SDNE(nx.les_miserables_graph(), encoder_layer_list=[64, 16], beta=5.0).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
loader = model.loader(batch_size=32)

for epoch in range(60):
    for batch in loader:
        second_order, first_order, penalty = model.loss_terms(batch)
        optimizer.zero_grad()
        (second_order + model.alpha * first_order + penalty).backward()
        optimizer.step()
    if epoch % 20 == 0:
        print(f"epoch {epoch}: second order {second_order:.0f}, first order {first_order:.0f}")

print("near Valjean:", model.vectors.most_similar("Valjean", topn=3))
print("a new node:", model.encode([{"Valjean": 3.0, "Cosette": 1.0}]).shape)
