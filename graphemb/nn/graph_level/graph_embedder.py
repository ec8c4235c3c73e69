"""Whole-graph embedding by a Nystrom approximation of a combined graph kernel."""

import logging
from dataclasses import KW_ONLY
from typing import Any

import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.collection import GraphCollection
from graphemb.data.embedding import Embedding
from graphemb.data.graph import Graph
from graphemb.io import as_graphs
from graphemb.linalg.blocks import normalize_rows
from graphemb.linalg.precision import full_precision
from graphemb.modules import setting
from graphemb.modules.registry import register
from graphemb.modules.solved import SolvedModule
from graphemb.modules.table import require_table_memory
from graphemb.nn.graph_level.base import GraphLevelModule
from graphemb.nn.graph_level.landmark_kernel import (
    GraphDescriptors,
    LandmarkKernel,
    estimate_kernel_memory,
)
from graphemb.nn.graph_level.nystrom import RIDGE, compute_cholesky_basis, compute_eigen_basis
from graphemb.train import Task
from graphemb.train.context import default_torch_state

logger = logging.getLogger("graphemb")

_MAX_LANDMARKS = 2**13
_MAX_KERNEL_ENTRIES = 2**27
_MAX_EMBEDDING_ENTRIES = 2**28
_RESIDUAL_COLUMNS = 128
# At unit norm, scikit-learn's default regularization would be too strong for these vectors.
_VECTOR_NORM = 4.0


@register("graph-embedder", of_nodes=False)
class GraphEmbedder(SolvedModule, GraphLevelModule):
    """Graph vectors whose cosines approximate a graph kernel: the model behind `embed_graphs`.

    The kernel is a weighted mean of the Weisfeiler-Lehman optimal assignment kernel (Kriege et al.
    2016) and of Cauchy kernels on structural statistics and node attributes. Each graph is compared
    with landmarks sampled from `graphs`, and embedded by the Nystrom method. See
    docs/whole-graphs.md.

    Args:
        graphs: a `GraphCollection`, or any input of `as_graphs`.

    Attributes:
        weight: [len(graphs), dim], the vectors, of L2 norm 4.
        landmarks: [num_landmarks], the landmarks' indices in `graphs`.
        basis: [num_landmarks, min(num_landmarks, dim)], which maps kernel rows to coordinates.

    Raises:
        MemoryError: if the estimated peak memory exceeds the available memory.

    >>> model = GraphEmbedder([nx.path_graph(5), nx.wheel_graph(5)]).fit(progress=False)
    >>> model.save("graphs.model")
    >>> later = graphemb.load("graphs.model").infer([nx.wheel_graph(6)])
    >>> int((model.vectors.matrix @ later["0"]).argmax())
    1
    """

    graph: setting.Converted[Graph] = setting.attribute()
    dim: setting.Derived[int] = setting.dim(None)
    _: KW_ONLY
    num_landmarks: setting.Derived[int] = setting.integer(
        None, "the number of landmark graphs (up to 8,192)", maximum=2**15
    )
    clip_outliers: bool = setting.switch(True, "bound outlying attributes and weights", flag=None)

    _kernel: LandmarkKernel | None = setting.attribute(None)

    def build(self) -> None:
        graph_count = len(self.graphs)
        landmark_count = min(graph_count, self.num_landmarks or _MAX_LANDMARKS)
        if self.dim is None:
            max_dim = (
                landmark_count + _RESIDUAL_COLUMNS
                if landmark_count == graph_count
                else landmark_count
            )
            self.resolve_settings(dim=min(max_dim, max(256, _MAX_EMBEDDING_ENTRIES // graph_count)))
        if self.num_landmarks is None:
            budgeted_count = min(
                landmark_count, max(4 * self.dim, _MAX_KERNEL_ENTRIES // graph_count)
            )
            # Below 2 * dim landmarks, an eigendecomposition gains too little over using dim of
            # them.
            landmark_count = (
                budgeted_count if budgeted_count >= 2 * self.dim else min(landmark_count, self.dim)
            )
        self.resolve_settings(num_landmarks=landmark_count)
        require_table_memory(1, graph_count, self.dim, self.device)
        self._require_memory(
            4 * (graph_count * self.dim + landmark_count * min(landmark_count, self.dim))
        )
        self.weight = self.allocate_result(graph_count, self.dim)
        self.basis = self.allocate_result(landmark_count, min(landmark_count, self.dim))
        rows = torch.empty(landmark_count, dtype=torch.int64, device=self.device)
        self.landmarks = torch.nn.Parameter(rows, requires_grad=False)

    def _require_memory(self, parameter_bytes: int = 0) -> None:
        graphs, landmark_count = self.graphs, self.num_landmarks
        required_bytes = estimate_kernel_memory(graphs, landmark_count, landmark_count)
        if landmark_count < len(graphs):  # the other graphs are embedded in blocks
            overhead = self._get_graph_overhead()
            graph_size = (graphs.union.num_nodes + graphs.union.num_arcs) / len(graphs)
            block_length = min(len(graphs), self._get_block_size() / (graph_size + 1 + overhead))
            block_bytes = estimate_kernel_memory(graphs, max(1, int(block_length)), landmark_count)
            required_bytes = max(
                required_bytes, estimate_kernel_memory(graphs, landmark_count, 0) + block_bytes
            )
        purpose = f"{len(graphs):,} graphs with {landmark_count:,} landmarks"
        hint = "lower dim, or the num_landmarks of nn.GraphEmbedder"
        checks.require_memory(parameter_bytes + required_bytes, self.device, purpose, hint)

    def _get_block_size(self) -> int:
        return 2**19 if self.device.type == "cpu" else 2**22

    def _get_graph_overhead(self) -> int:
        """Return the block size that one graph's kernel and coordinate rows are equivalent to."""
        return max(self.dim, self.num_landmarks) // 16

    @property
    def kernel(self) -> LandmarkKernel:
        """The kernel against the landmarks. It is rebuilt on demand, and not saved."""
        if self._kernel is None:
            self._kernel = LandmarkKernel(
                self.graphs.select_graphs(self.landmarks.data), self.clip_outliers
            )
        return self._kernel

    def _set_trained(self, is_trained: bool) -> None:
        super()._set_trained(is_trained)
        self._kernel = None

    @property
    def recipe(self) -> str:
        """A description of the kernel and its dimensions."""
        annotations = self.graphs.list_annotations()
        labels = " and ".join(name for name in annotations if name.endswith("labels"))
        parts = [f"Weisfeiler-Lehman colours from {labels or 'degrees'}", "shape profiles"]
        parts += [name for name in annotations if name.endswith("attributes")]
        return f"{', '.join(parts)}; {self.num_landmarks:,} landmarks, {self.dim:,} columns"

    @torch.no_grad()
    @full_precision()
    def run_solver(self, task: Task) -> None:
        self._require_memory()  # the module may have moved since it was built
        logger.info("recipe: %s", self.recipe)
        # Shuffle even if all graphs are landmarks: a triangular basis would leak the input order.
        order = torch.randperm(len(self.graphs), device="cpu")[: self.num_landmarks]
        self.landmarks.copy_(order)
        self._kernel = None
        similarity = self.kernel(self.kernel.landmarks)
        # Map duplicate graphs to one representative, so that their vectors are bit-identical.
        representatives = (
            (similarity >= similarity.diagonal()[:, None] - 1e-5).view(torch.uint8).argmax(1)
        )
        if self.dim < self.num_landmarks:
            basis, coordinates = compute_eigen_basis(similarity, self.dim)
        else:
            basis, coordinates = compute_cholesky_basis(similarity)
        self.basis.copy_(basis)
        if self.num_landmarks == len(self.graphs):
            rows = representatives[self.landmarks.argsort()]
            self.weight[:, : basis.shape[1]] = normalize_rows(coordinates).mul_(_VECTOR_NORM)[rows]
            self.weight[:, basis.shape[1] :] = 0
        else:
            del similarity, basis, coordinates
            self._write_embeddings(self.weight, self.graphs, task)

    def _append_residual_columns(
        self, coordinates: Tensor, descriptors: GraphDescriptors
    ) -> Tensor:
        """Fill the remaining columns with the norm outside the landmarks' span, and normalize.

        Without that residual, new graphs would be too similar to the landmarks and to each other.
        """
        if residual_width := self.dim - coordinates.shape[1]:
            residual_norms = (
                (1 - 2 * RIDGE - coordinates.square().sum(1, keepdim=True)).relu_().sqrt_()
            )
            sketch = self.kernel.color_kernel.compute_count_sketch(
                descriptors.colors, len(coordinates), residual_width
            )
            coordinates = torch.cat([coordinates, normalize_rows(sketch).mul_(residual_norms)], 1)
        return normalize_rows(coordinates).mul_(_VECTOR_NORM)

    def _write_embeddings(
        self, matrix: Tensor, graphs: GraphCollection, task: Task | None = None
    ) -> None:
        """Embed `graphs` block by block into `matrix`, [len(graphs), dim]."""
        for start, block in graphs.iter_blocks(self._get_block_size(), self._get_graph_overhead()):
            descriptors = self.kernel.compute_descriptors(block)
            coordinates = self.kernel(descriptors) @ self.basis.float()
            matrix[start : start + len(block)] = self._append_residual_columns(
                coordinates, descriptors
            )
            if task:
                task.report((start + len(block)) / len(graphs))

    @torch.no_grad()
    @full_precision()
    def infer(self, graphs: Any) -> Embedding:
        """Embed new graphs in the same space. Each vector depends only on its own graph.

        Args:
            graphs: any input of `as_graphs`. Labels and attributes that the fitted graphs lacked
                are ignored, with a logged warning.

        Returns:
            An `Embedding` [len(graphs), dim].

        Raises:
            RuntimeError: if the model is not trained.
            ValueError: if the number of node attributes differs from the fitted graphs'.
        """
        graphs = self.prepare_inference_graphs(graphs, self.graphs.attribute_keys)
        annotations, fitted_annotations = graphs.list_annotations(), self.graphs.list_annotations()
        if unused := [name for name in annotations if name not in fitted_annotations]:
            logger.warning("%s are ignored: the model was fitted without", " and ".join(unused))
            options: dict[str, Any] = {name.replace(" ", "_"): False for name in unused}
            graphs = as_graphs(graphs, **options)
        if graphs.union.num_arcs and (
            missing := [name for name in fitted_annotations if name not in annotations]
        ):
            logger.warning("the graphs lack the %s of the fitted ones", " and ".join(missing))
        require_table_memory(1, len(graphs), self.dim, self.device)
        with default_torch_state():
            matrix = torch.empty(len(graphs), self.dim, dtype=torch.float32, device=self.device)
            self._write_embeddings(matrix, graphs)
        return Embedding(graphs.names, matrix, self.recipe)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kernel": None}
