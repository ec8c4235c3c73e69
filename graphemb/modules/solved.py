"""The base class of the methods that are solved directly."""

import torch
from torch import Tensor

from graphemb.modules import setting
from graphemb.modules.base import EmbeddingModule
from graphemb.modules.table import require_table_memory
from graphemb.train import Task


class SolvedModule(EmbeddingModule):
    """A method whose `compute` returns all vectors at once. They are stored in `weight`.

    >>> class Degrees(SolvedModule):
    ...     def compute(self, task): return self.graph.degrees[:, None].expand(-1, self.dim)
    >>> Degrees(nx.path_graph(3), dim=1).fit(progress=False)().T
    tensor([[1., 2., 1.]])
    """

    dim: int = setting.dim()

    def compute(self, task: Task) -> Tensor:
        """Return [num_nodes, dim] on the graph's device. `task.seed` seeds torch's random draws."""
        raise NotImplementedError

    def build(self) -> None:
        require_table_memory(1, self.graph.num_nodes, self.dim, self.device)
        self.weight = self.allocate_result(self.graph.num_nodes, self.dim)

    def allocate_result(self, *shape: int) -> torch.nn.Parameter:
        """Allocate, in `build`, a saved parameter without gradient for `compute` to fill."""
        return torch.nn.Parameter(torch.empty(shape, device=self.device), requires_grad=False)

    def initialize(self) -> None:
        for parameter in self.parameters():
            parameter.zero_()

    def embed(self, rows: Tensor | None) -> Tensor:
        return self.weight.clone() if rows is None else self.weight[rows]

    def run_solver(self, task: Task) -> None:
        with torch.no_grad():
            self.weight.copy_(self.compute(task))
