"""Baselines for the sparse-matrix methods: plain torch, and other packages' implementations.

Each `prepare_` function does the setup, and returns a job whose result is the vectors in row order.
"""

import typing
import warnings
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp
import scipy.special
import torch
import torch.nn.functional as F
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import aslinearoperator, lobpcg
from torch import Tensor

from benchmarks import peer_jobs
from benchmarks.graphs import UnavailableError
from benchmarks.measure import Job
from benchmarks.peer_process import PeerJob
from benchmarks.peers import import_peer, prepare_cleora
from graphemb import Graph, nn

DIM = 128
_MAX_DENSE_NODES = 12_000
_MAX_FULL_SVD_NODES = 3000


def to_torch_csr(graph: Graph, values: Tensor | None = None) -> Tensor:
    values = graph.arc_weights.contiguous() if values is None else values
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")
        arrays = graph.offsets.int(), graph.targets, values
        return torch.sparse_csr_tensor(*arrays, (graph.num_nodes,) * 2)


def _compute_degrees(graph: Graph) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted degrees, and those of each arc's source and target."""
    if graph.directed:
        raise UnavailableError("the sparse baselines take undirected graphs")
    degrees = graph.strengths.float().clamp(min=1e-12)
    return degrees, degrees.repeat_interleave(graph.degrees), degrees[graph.targets]


def _orthonormalize(block: Tensor) -> Tensor:
    """Cholesky QR, which is several times faster than Householder QR."""
    gram = (block.T @ block).double()
    gram.diagonal().mul_(1 + 1e-6)
    return block @ torch.linalg.cholesky(gram, upper=True).inverse().float()


def _compute_left_factor(block: Tensor) -> Tensor:
    eigenvalues, axes = torch.linalg.eigh((block.T @ block).double())
    return block @ (axes[:, -DIM:] / eigenvalues[-DIM:].clamp(min=1e-9) ** 0.25).float()


def prepare_torch_prone(graph: Graph) -> Job:
    def run() -> Tensor:
        degrees, sources, targets = _compute_degrees(graph)
        weights, node_count = graph.arc_weights, graph.num_nodes
        noise = torch.bincount(graph.targets, weights / sources, node_count) ** 0.75
        noise /= noise.sum()
        matrix = to_torch_csr(graph, (weights / sources / noise[graph.targets]).log())
        transposed = to_torch_csr(
            graph, (weights / targets / noise.repeat_interleave(graph.degrees)).log()
        )
        block = torch.randn(node_count, DIM + 10, device=graph.device)
        for _ in range(5):
            block = transposed @ _orthonormalize(matrix @ block)
        start = F.normalize(_compute_left_factor(matrix @ _orthonormalize(block)))
        edges, inverse = to_torch_csr(graph), 1 / (degrees[:, None] + 1)

        def apply_step(block: Tensor) -> Tensor:
            shifted = block
            for _ in range(2):
                shifted = 0.8 * shifted - torch.addmm(shifted, edges, shifted).mul_(inverse)
            return shifted / 2 - block

        terms, filtered = [start, apply_step(start)], (1 - scipy.special.iv(0, 0.5)) * start
        for order in range(1, 10):
            filtered.sub_(terms[1], alpha=2 * (-1) ** order * scipy.special.iv(order, 0.5))
            terms = [terms[1], 2 * apply_step(terms[1]) - terms[0]] if order < 9 else []
        return F.normalize(_compute_left_factor(torch.addmm(filtered, edges, filtered)))

    return run


def prepare_torch_netmf(graph: Graph) -> Job:
    def run() -> Tensor:
        degrees, sources, targets = _compute_degrees(graph)
        matrix = to_torch_csr(graph, graph.arc_weights / (sources * targets).sqrt())
        block = torch.randn(graph.num_nodes, 286, device=graph.device)
        for step in range(1, 31):
            block = torch.addmm(block, matrix, block, beta=0.6)
            block = block if step % 3 else _orthonormalize(block)
        values, axes = torch.linalg.eigh((block.T @ (matrix @ block)).double())
        gains = (values[-256:, None] ** torch.arange(1, 11).to(values)).mean(1).float()
        factor = block @ axes[:, -256:].float() * (degrees.sum() / degrees).sqrt()[:, None]
        contexts = factor[torch.randperm(len(factor))[:2048]] * gains
        return F.normalize(_compute_left_factor((factor @ contexts.T).clamp_(min=0).log1p_()))

    return run


def prepare_torch_fastrp(graph: Graph) -> Job:
    def run() -> Tensor:
        degrees, sources, _ = _compute_degrees(graph)
        transition_matrix = to_torch_csr(graph, graph.arc_weights / sources)
        block = torch.randn(graph.num_nodes, DIM, device=graph.device) * degrees[:, None] ** -0.25
        total = torch.zeros_like(block)
        for weight in (0, 0, 1, 6):
            block = transition_matrix @ block
            total = total.add_(F.normalize(block), alpha=weight) if weight else total
        return total

    return run


def _require_max_nodes(graph: Graph, node_count: int, peer: str) -> None:
    if graph.num_nodes > node_count:
        raise UnavailableError(f"{peer} is run on at most {node_count:,} nodes")


def prepare_dense_hope(graph: Graph) -> Job:
    _require_max_nodes(graph, _MAX_DENSE_NODES, "the dense formula")

    def run() -> Tensor:
        weights = to_torch_csr(graph).to_dense()
        weights *= -0.5 / torch.svd_lowrank(weights, 8)[1][0]
        weights.diagonal().add_(1)
        katz = weights.inverse()
        katz.diagonal().sub_(1)
        left, singular_values, right = torch.svd_lowrank(katz, DIM // 2 + 10, 4)
        return torch.cat(
            [(side * singular_values.sqrt())[:, : DIM // 2] for side in (left, right)], 1
        )

    return run


def prepare_dense_grarep(graph: Graph) -> Job:
    """The powers are dense, but each is computed by a sparse product, which is much faster."""
    _require_max_nodes(graph, _MAX_DENSE_NODES, "the dense formula")

    def run() -> Tensor:
        transition_matrix = to_torch_csr(graph, graph.arc_weights / _compute_degrees(graph)[1])
        power, parts = transition_matrix.to_dense(), []
        for step in range(4):
            power = transition_matrix @ power if step else power
            ratios = (power / power.mean(0).clamp(min=1e-30)).clamp_(min=1).log_()
            left, singular_values, _ = torch.svd_lowrank(ratios, DIM // 4 + 10)
            parts.append((left * singular_values.sqrt())[:, : DIM // 4])
        return F.normalize(torch.cat(parts, 1))

    return run


def prepare_scipy_lle(graph: Graph) -> Job:
    """Preconditioned LOBPCG in float32, given the null space and graphemb's tolerance."""
    _require_max_nodes(graph, _MAX_DENSE_NODES, "LOBPCG")
    transition_matrix = (
        sp.diags_array(1 / _compute_degrees(graph)[0].cpu().numpy()) @ graph.to_scipy()
    )
    factor = sp.csr_array(sp.eye_array(graph.num_nodes, dtype=np.float32) - transition_matrix)
    count, components = connected_components(factor)
    null = np.eye(count, dtype=np.float32)[components]
    model = nn.LLE(graph, DIM).fit(progress=False)
    tolerance = model.tolerance * float(model.singular_values[-1]) ** 2
    matrix = aslinearoperator(factor.T.tocsr()) @ aslinearoperator(factor)
    jacobi = sp.diags_array(1 / np.maximum(factor.power(2).sum(0), 1e-6))

    def run() -> np.ndarray:
        start = np.random.default_rng(0).standard_normal((graph.num_nodes, DIM), np.float32)
        with warnings.catch_warnings():
            warnings.simplefilter(
                "ignore"
            )  # stopping before the tolerance only favors the baseline
            solution = lobpcg(matrix, start, None, jacobi, null, tolerance, 100, largest=False)
        return solution[1]

    return run


def prepare_nodevectors_prone(graph: Graph) -> Job:
    return PeerJob(peer_jobs.prepare_nodevectors_prone, graph.to_scipy(), DIM)


def prepare_pycleora_projection(graph: Graph) -> Job:
    """Cleora is FastRP with only the last step's weight."""
    return prepare_cleora(graph, DIM, num_iterations=4, whiten=False)


def prepare_pycleora_netmf(graph: Graph) -> Job:
    _require_max_nodes(graph, _MAX_FULL_SVD_NODES, "pycleora's NetMF")
    return prepare_cleora(graph, DIM, netmf=True, window_size=10)


def prepare_karateclub_netmf(graph: Graph) -> Job:
    _require_max_nodes(graph, _MAX_FULL_SVD_NODES, "karateclub's NetMF")
    return PeerJob(peer_jobs.prepare_karateclub_netmf, graph.to_scipy(), DIM)


def _evaluate_type_hint(hint: Any, namespace: dict[str, Any] | None = None) -> Any:
    holder = SimpleNamespace(__annotations__={"value": hint})
    return typing.get_type_hints(holder, namespace)["value"]


def prepare_pyg_gcn(graph: Graph, rows: Tensor, classes: Tensor) -> Job:
    """Cached sparse convolutions, with dropout on nonzero features. The job predicts classes."""
    convolution = import_peer("torch_geometric.nn").GCNConv
    # PyG 2.8.1 calls the private `typing._eval_type` without an argument that Python 3.15 requires.
    import_peer("torch_geometric.inspector").eval_type = _evaluate_type_hint
    features: Any = graph.features
    edges = graph.to_edge_index()

    def run() -> Tensor:
        entries = F.normalize(features.to_dense()).to_sparse_coo()
        sizes = (features.shape[1], 16), (16, int(classes.max()) + 1)
        first, second = (convolution(*size, cached=True).to(graph.device) for size in sizes)
        groups = [
            {"params": first.parameters(), "weight_decay": 5e-4},
            {"params": second.parameters()},
        ]
        optimizer = torch.optim.Adam(groups, lr=0.01)

        def compute_logits(training: bool) -> Tensor:
            values = F.dropout(entries.values(), 0.5, training)
            inputs = torch.sparse_coo_tensor(
                entries.indices(), values, entries.shape, is_coalesced=True, check_invariants=False
            )
            return second(F.dropout(first(inputs, edges).relu(), 0.5, training), edges)

        for _ in range(200):
            optimizer.zero_grad()
            F.cross_entropy(compute_logits(True)[rows], classes).backward()
            optimizer.step()
        return compute_logits(False).argmax(1)

    return run
