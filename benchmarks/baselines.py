"""Baseline implementations of the methods in plain PyTorch, NumPy or SciPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from scipy.sparse.linalg import eigsh
from torch import Tensor

from graphemb import Graph
from graphemb.sampling.anonymous import build_completion_table


def sample_torch_walks(graph: Graph, starts: Tensor, length: int) -> Tensor:
    """Uniform walks, vectorized over the walks. A walk repeats a node without out-arcs."""
    degrees, columns = graph.degrees, [starts]
    for _ in range(length - 1):
        current, degree = columns[-1], degrees[columns[-1]]
        neighbor_indices = (torch.rand(len(current), device=current.device) * degree).long()
        arcs = (graph.offsets[current] + neighbor_indices).clamp_(max=graph.num_arcs - 1)
        columns.append(torch.where(degree > 0, graph.targets[arcs], current))
    return torch.stack(columns, 1)


def compute_torch_histogram(graphs: Any, length: int, samples: int) -> list[Any]:
    """Sample, label, rank and count anonymous walks, in cache-sized batches of graphs."""
    table, pattern_counts = build_completion_table(length, graphs.device), []
    batch_size = max(1, (2**22 if graphs.device.type == "cuda" else 2**17) // samples)
    for batch in torch.arange(len(graphs), device=graphs.device).split(batch_size):
        graph_ids = batch.repeat_interleave(samples)
        local_indices = (
            torch.rand(len(graph_ids), device=graph_ids.device) * graphs.sizes[graph_ids]
        ).long()
        walks = sample_torch_walks(
            graphs.union, graphs.offsets[graph_ids] + local_indices, length
        ).T.contiguous()
        labels = [torch.zeros_like(graph_ids)]
        label_counts = torch.ones_like(graph_ids)
        ranks = graph_ids << 34
        for position in range(1, length):
            label = label_counts
            for earlier in range(position):
                label = torch.where(walks[earlier] == walks[position], labels[earlier], label)
            ranks += label * table[position][label_counts]
            label_counts = label_counts + (label == label_counts)
            labels.append(label)
        pattern_counts.append(ranks.unique(return_counts=True))
    return pattern_counts


def prepare_pyg_step(
    graph: Graph, walk: Callable[[Tensor], Tensor], negatives: int
) -> Callable[[], None]:
    """One step of PyG's Node2Vec recipe on 128 walks: unfolded windows, one table, SparseAdam."""
    device, context_size = graph.device, 11
    table = torch.nn.Embedding(graph.num_nodes, 128, sparse=True, device=device)
    optimizer = torch.optim.SparseAdam(table.parameters(), lr=0.01)

    def compute_scores(walks: Tensor) -> Tensor:
        windows = walks.unfold(1, context_size, 1).reshape(-1, context_size)
        return (table(windows[:, :1]) * table(windows[:, 1:])).sum(-1)

    def run_step() -> None:
        starts = torch.randint(graph.num_nodes, (128,), device=device)
        walks = walk(starts)
        noise = torch.randint(graph.num_nodes, (128 * negatives, walks.shape[1]), device=device)
        noise[:, 0] = starts.repeat(negatives)
        optimizer.zero_grad()
        (
            F.softplus(-compute_scores(walks)).mean() + F.softplus(compute_scores(noise)).mean()
        ).backward()
        optimizer.step()

    return run_step


def prepare_line_step(graph: Graph, dim: int, batch_size: int) -> Callable[[], None]:
    """One step of second-order LINE on `batch_size` edges, with sparse SGD."""
    edge_index, noise = graph.to_edge_index(), graph.strengths.pow(0.75).cumsum(0)
    tables = [
        torch.nn.Embedding(graph.num_nodes, dim, sparse=True, device=graph.device) for _ in range(2)
    ]
    optimizer = torch.optim.SGD([table.weight for table in tables], lr=1e-3)
    signs = torch.tensor([-1.0, 1, 1, 1, 1, 1], device=graph.device)

    def run_step() -> None:
        sources, targets = edge_index[
            :, torch.randint(edge_index.shape[1], (batch_size,), device=graph.device)
        ]
        negatives = torch.searchsorted(noise, noise[-1] * noise.new_empty(batch_size, 5).uniform_())
        compute_scores = (
            tables[1](torch.cat([targets[:, None], negatives], 1)) @ tables[0](sources)[..., None]
        )
        optimizer.zero_grad()
        F.softplus(signs * compute_scores[..., 0]).sum().backward()
        optimizer.step()

    return run_step


def prepare_dense_sdne_step(graph: Graph, dim: int) -> Callable[[], None]:
    """One step of SDNE on 200 dense rows, with an explicit weight matrix B and fused Adam."""
    node_count, matrix, device = graph.num_nodes, graph.to_scipy(), graph.device
    widths = [node_count, 1000, dim, 1000, node_count]
    layers = [torch.nn.Linear(widths[i], widths[i + 1], device=device) for i in range(4)]
    optimizer = torch.optim.Adam([p for layer in layers for p in layer.parameters()], fused=True)

    def run_step() -> None:
        batch: Any = np.random.default_rng().permutation(node_count)[:200]
        rows = torch.from_numpy(matrix[batch].toarray()).to(device)
        vectors = layers[1](F.leaky_relu(layers[0](rows)))
        output = layers[3](F.leaky_relu(layers[2](vectors)))
        second_order = ((output - rows) * torch.where(rows != 0, 5.0, 1.0)).square().sum()
        first_order = (rows[:, batch] * (vectors[:, None] - vectors).square().sum(-1)).sum()
        weights = [layer.weight for layer in layers]
        penalty = sum(1e-5 * w.abs().sum() + 1e-4 * w.square().sum() for w in weights)
        optimizer.zero_grad()
        (second_order + 1e-6 * first_order + penalty).backward()
        optimizer.step()

    return run_step


def prepare_factorization_step(
    graph: Graph, start: Tensor, weight_decay: float, lr: float
) -> Callable[[], float]:
    """One full-batch Adam step on the edge list; it returns the loss before the step."""
    edge_index, weights = graph.to_edge_index(), graph.arc_weights
    is_unique_edge = (edge_index[0] <= edge_index[1]) | graph.directed
    edge_index = edge_index[:, is_unique_edge]
    weights = weights[is_unique_edge]
    vectors = start.detach().clone().requires_grad_()
    optimizer = torch.optim.Adam([vectors], lr=lr, fused=True)

    def run_step() -> float:
        dots = (F.embedding(edge_index[0], vectors) * F.embedding(edge_index[1], vectors)).sum(1)
        loss = (weights - dots).square().sum() + weight_decay * vectors.square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return run_step


def compute_scipy_eigenmaps(graph: Graph, dim: int) -> np.ndarray:
    """ARPACK on the normalized adjacency, with graphemb's precision and tolerance."""
    matrix = graph.to_scipy()
    scale = sp.diags_array(1 / np.sqrt(np.maximum(matrix.sum(1), 1e-30)))
    return scale @ eigsh(scale @ matrix @ scale, dim + 1, which="LA", tol=1e-5)[1][:, -2::-1]


def compute_dense_tadw(graph: Graph, dim: int, lamb: float = 0.2) -> np.ndarray:
    """TADW with an explicit M, a full SVD of the features, and closed-form updates of U and H."""
    adjacency, features = graph.to_scipy().toarray(), np.asarray(graph.features)
    transitions = adjacency / np.maximum(adjacency.sum(1, keepdims=True), 1e-30)
    target = (transitions + transitions @ transitions) / 2
    text = np.linalg.svd(features, full_matrices=False).U[:, :200]
    right = np.random.default_rng(0).standard_normal((dim // 2, text.shape[1]), np.float32) / 14
    ridge = lamb / 2 * np.eye(dim // 2, dtype=np.float32)
    for _ in range(20):
        text_factor = text @ right.T
        left = np.linalg.solve(text_factor.T @ text_factor + ridge, (target @ text_factor).T)
        right = np.linalg.solve(left @ left.T + ridge, left @ target @ text)
    factors = [left.T, text @ right.T]
    return np.hstack(
        [
            factor / np.maximum(np.linalg.norm(factor, axis=1, keepdims=True), 1e-30)
            for factor in factors
        ]
    )
