"""A whole method in one file, for test_new_method.py."""

import torch

from graphemb.modules import setting
from graphemb.modules.table import Table
from graphemb.modules.table_module import TableModule
from graphemb.train import TrainingDefaults


class PairwiseLogistic(TableModule):
    """A logistic loss on the dot products of edges and of random pairs."""

    dim: int = setting.dim(16)
    negative_weight: float = setting.positive(
        1.0, "the weight of the negative pairs", flag="--repulsion"
    )

    def build(self):
        self.table = Table(self.graph.num_nodes, self.dim, self.device)

    def initialize(self):
        self.table.fill_uniform(0.1)

    def embed(self, rows):
        return self.table.get_rows(rows).clone()

    def get_epoch_size(self):
        return self.graph.num_arcs

    def get_training_defaults(self, fused):
        return TrainingDefaults(epochs=20, batch_size=512, lr=0.05)

    def make_batch(self, span, fused=False):
        return self.graph.to_edge_index()[:, span.sample_indices(self.graph.num_arcs, self.device)]

    def loss(self, arcs):
        sources, targets = self.table(arcs)
        positive_scores, negative_scores = (
            (sources * targets).sum(1),
            (sources * targets.roll(1, 0)).sum(1),
        )
        softplus = torch.nn.functional.softplus
        return (
            softplus(-positive_scores) + self.negative_weight * softplus(negative_scores)
        ).mean()
