"""node2vec with the interface and the objective of `torch_geometric.nn.Node2Vec`."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader

from graphemb import checks, seeds
from graphemb.data.graph import Graph
from graphemb.io import as_graph
from graphemb.sampling.walks import draw_walks
from graphemb.sampling.windows import fold_windows, unfold_windows

# Scores come from a [windows, walk length] product, so longer walks are scored in segments.
_MAX_SEGMENT_WINDOWS = 96

# DataLoader options that have no effect on sampling in the calling process.
_WORKER_OPTIONS = {
    "in_order",
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "pin_memory",
    "pin_memory_device",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
}


def _build_graph(edge_index: Any, num_nodes: int | None) -> Graph:
    """As in PyG, each column of a tensor is an arc, and repeating it raises its probability."""
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        return as_graph(edge_index, num_nodes=num_nodes)
    if edge_index.ndim != 2 or len(edge_index) != 2:
        raise ValueError(f"edge_index must have shape [2, num_edges], got {list(edge_index.shape)}")
    graph = as_graph(edge_index, num_nodes=num_nodes, directed=True)
    if graph.num_arcs == edge_index.shape[1]:
        return graph
    return as_graph(edge_index, num_nodes=num_nodes, directed=True, repeats="count")


class _WindowScores(torch.autograd.Function):
    """For [n, length, dim] vectors, the dot products of each window's first vector with the rest.

    The backward pass is one batched product, where autograd would allocate three gradients.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(vectors: Tensor, window_size: int) -> Tensor:
        length = vectors.shape[1]
        with torch.autocast(vectors.device.type, enabled=False):
            products = vectors[:, : length - window_size + 1] @ vectors.mT
        # Row i of the result is products[:, i, i + 1 : i + window_size].
        return products.flatten(1)[:, 1:].unfold(1, window_size - 1, length + 1).clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, int], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx: Any, score_gradient: Tensor) -> tuple[Tensor, None]:
        (vectors,) = ctx.saved_tensors
        count, length, _ = vectors.shape
        # Padding each row to length + 1 and reading rows of length shifts row i right by i.
        window_count, pair_count = score_gradient.shape[1:]
        padded = F.pad(score_gradient, (1, length - pair_count, 0, length - window_count))
        upper = padded.flatten(1)[:, : length * length].view(count, length, length)
        return (upper + upper.mT) @ vectors, None


class Node2Vec(torch.nn.Module):
    """A drop-in replacement for `torch_geometric.nn.Node2Vec` that does not require PyG.

    Each window of `context_size` consecutive nodes of a walk pairs its first node u with each other
    node v. Negative windows hold uniformly random nodes. With s = sigmoid(z_u . z_v) from one table
    z, the loss is

        -mean_positive log(s + EPS) - mean_negative log(1 - s + EPS).

    Walks are sampled on the device of the module. For `fit()`, saving and node names, use
    `Node2vec`.

    Args:
        edge_index: [2, num_edges] directed arcs. Also a `Graph`, a path or any other input of
            `as_graph`, whose edge weights the walks follow.
        embedding_dim: the size of each vector.
        walk_length: nodes in a walk, the start included.
        context_size: nodes in a window, from 2 to `walk_length`.
        walks_per_node: walks from each node of a batch.
        p: the return parameter; a higher value makes a step back less likely.
        q: the in-out parameter; a higher value keeps a walk closer to its previous node.
        num_negative_samples: negative walks for each positive walk.
        num_nodes: by default the largest index in `edge_index` plus 1.
        sparse: whether the gradient is sparse, as `torch.optim.SparseAdam` requires.

    >>> edge_index = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    >>> model = Node2Vec(edge_index, embedding_dim=16, walk_length=5, context_size=3)
    >>> for pos_rw, neg_rw in model.loader(batch_size=2, shuffle=True):
    ...     model.loss(pos_rw, neg_rw).backward()
    >>> model().shape
    torch.Size([3, 16])
    """

    def __init__(
        self,
        edge_index: Any,
        embedding_dim: int,
        walk_length: int,
        context_size: int,
        walks_per_node: int = 1,
        p: float = 1.0,
        q: float = 1.0,
        num_negative_samples: int = 1,
        num_nodes: int | None = None,
        sparse: bool = False,
    ) -> None:
        super().__init__()
        self.embedding_dim = checks.validate_integer(
            "embedding_dim", embedding_dim, 1, checks.MAX_DIM
        )
        # As in PyG, the attribute counts steps, and the argument counts nodes.
        self.walk_length = (
            checks.validate_integer("walk_length", walk_length, 2, checks.MAX_WALK_LENGTH) - 1
        )
        self.context_size = checks.validate_integer("context_size", context_size, 2, walk_length)
        self.walks_per_node = checks.validate_integer("walks_per_node", walks_per_node)
        self.p, self.q = checks.validate_positive("p", p), checks.validate_positive("q", q)
        self.num_negative_samples = checks.validate_integer(
            "num_negative_samples", num_negative_samples
        )
        self.EPS = 1e-15
        self.graph = _build_graph(edge_index, num_nodes)
        self.num_nodes = self.graph.num_nodes
        table_bytes, device = 4 * self.num_nodes * self.embedding_dim, torch.get_default_device()
        checks.require_memory(table_bytes, device, "the embedding table", "lower embedding_dim")
        self.embedding = torch.nn.Embedding(self.num_nodes, self.embedding_dim, sparse=sparse)

    def reset_parameters(self) -> None:
        """Reinitialize the table from the standard normal distribution."""
        self.embedding.reset_parameters()

    def forward(self, batch: Tensor | None = None) -> Tensor:
        """The vectors of the node indices in `batch`; by default, of all nodes."""
        return self.embedding.weight if batch is None else self.embedding.weight[batch]

    def loader(self, **kwargs: Any) -> DataLoader[Any]:
        """A `DataLoader` over the nodes that yields `(pos_rw, neg_rw)` on the module's device.

        It samples in the calling process, so `num_workers`, `pin_memory` and the related options
        are accepted and have no effect.
        """
        options = {key: value for key, value in kwargs.items() if key not in _WORKER_OPTIONS}
        nodes: Any = range(self.num_nodes)
        return DataLoader(nodes, collate_fn=self.sample, **options)

    def pos_sample(self, batch: Sequence[int] | Tensor) -> Tensor:
        """The windows of random walks from `batch`: int64, [window count, context_size].

        A walk that reaches a node without outgoing arcs stays at that node.
        """
        starts = self._prepare_starts(batch).repeat(self.walks_per_node)
        if self.graph.device != starts.device:
            self.graph = self.graph.to(starts.device)
        length, seed = self.walk_length + 1, seeds.resolve_seed(None)
        walks = draw_walks(self.graph, starts, length, self.p, self.q, seed)
        is_padding = walks < 0
        last_nodes = walks.gather(1, (length - 1 - is_padding.sum(1, keepdim=True)).clamp_(min=0))
        return unfold_windows(torch.where(is_padding, last_nodes, walks), self.context_size)

    def neg_sample(self, batch: Sequence[int] | Tensor) -> Tensor:
        """As `pos_sample`, for sequences that start at `batch` and continue uniformly at random."""
        starts = self._prepare_starts(batch).repeat(self.walks_per_node * self.num_negative_samples)
        noise = torch.randint(self.num_nodes, (len(starts), self.walk_length), device=starts.device)
        return unfold_windows(torch.cat([starts[:, None], noise], 1), self.context_size)

    def sample(self, batch: Sequence[int] | Tensor) -> tuple[Tensor, Tensor]:
        """`pos_sample` and `neg_sample` of the node indices in `batch`."""
        starts = self._prepare_starts(batch)
        return self.pos_sample(starts), self.neg_sample(starts)

    def loss(self, pos_rw: Tensor, neg_rw: Tensor) -> Tensor:
        """The loss of positive and negative windows, each [window count, window size]."""
        for name, windows in (("pos_rw", pos_rw), ("neg_rw", neg_rw)):
            if windows.ndim != 2 or len(windows) < 1 or windows.shape[1] < 2:
                raise ValueError(
                    f"{name} must have shape [at least 1, at least 2], got {list(windows.shape)}"
                )
        walks = [fold_windows(pos_rw), fold_windows(neg_rw)]
        window_sizes = pos_rw.shape[1], neg_rw.shape[1]
        if walks[0].shape[1] == walks[1].shape[1] and window_sizes[0] == window_sizes[1]:
            # One lookup gives one gradient for the table, instead of two that must be added.
            scores = self._compute_scores(torch.cat(walks), window_sizes[0])
            positive, negative = scores.split([len(walks[0]), len(walks[1])])
        else:
            positive, negative = map(self._compute_scores, walks, window_sizes)
        positive_loss = -torch.log(positive.sigmoid() + self.EPS).mean()
        return positive_loss - torch.log(1 - negative.sigmoid() + self.EPS).mean()

    def test(
        self,
        train_z: Tensor,
        train_y: Tensor,
        test_z: Tensor,
        test_y: Tensor,
        solver: str = "lbfgs",
        *args: Any,
        **kwargs: Any,
    ) -> float:
        """The test accuracy of scikit-learn's `LogisticRegression`, given the other arguments."""
        from sklearn.linear_model import LogisticRegression

        arrays = [tensor.detach().cpu().numpy() for tensor in (train_z, train_y, test_z, test_y)]
        classifier = LogisticRegression(*args, solver=solver, **kwargs).fit(*arrays[:2])
        return float(classifier.score(*arrays[2:]))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.num_nodes}, {self.embedding_dim})"

    def _prepare_starts(self, batch: Sequence[int] | Tensor) -> Tensor:
        """`batch` as int64 on the module's device, without a device synchronization.

        Indices that are already on a GPU are left to the bounds check of the embedding lookup.
        """
        device = self.embedding.weight.device
        if not isinstance(batch, Tensor) or batch.is_cpu or batch.is_floating_point():
            batch = checks.validate_row_indices("batch", batch, self.num_nodes)
        if batch.ndim != 1:
            raise ValueError(f"batch must be a vector, got shape {list(batch.shape)}")
        if batch.is_cpu and device.type == "cuda":
            batch = batch.pin_memory()
        return batch.to(device, torch.int64, non_blocking=device.type == "cuda")

    def _compute_scores(self, walks: Tensor, window_size: int) -> Tensor:
        """[walk count, windows per walk, window_size - 1] dot products, in float32 or wider.

        Each position of a walk is looked up once, not once for each window that contains it.
        """
        segment_length = _MAX_SEGMENT_WINDOWS + window_size - 1
        scores = []
        for begin in range(0, walks.shape[1] - window_size + 1, _MAX_SEGMENT_WINDOWS):
            vectors = self.embedding(walks[:, begin : begin + segment_length])
            scores.append(_WindowScores.apply(vectors, window_size))
        return torch.cat(scores, 1).to(torch.promote_types(scores[0].dtype, torch.float32))
