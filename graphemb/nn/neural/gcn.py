"""The graph convolutional network."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor

from graphemb import checks, seeds
from graphemb.linalg.adjacency import add_self_loops, scale_rows_and_columns
from graphemb.linalg.blocks import compute_column_means
from graphemb.linalg.dense import differentiable_matmul_tall
from graphemb.linalg.product import sparse_matmul
from graphemb.linalg.rows import SparseRows
from graphemb.modules import setting
from graphemb.modules.matrices import (
    clip_dominant_features,
    clip_outlier_weights,
    compute_frobenius_norm,
    drop_unused_columns,
)
from graphemb.modules.registry import register
from graphemb.modules.table import require_table_memory
from graphemb.nn.neural.labeled import LabeledModule
from graphemb.train import Batch, Span, TrainingDefaults

_DEFAULT_WIDTH = 16
# The hidden layer's dropout rises from zero at this width to `dropout` at the default width.
_MAX_WIDTH_WITHOUT_DROPOUT = 4
_CLASS_DIRECTION_NORM = 3.0


@dataclass(frozen=True)
class LabelBatch(Batch):
    """A batch of labeled nodes.

    Attributes:
        indices: int64, indices into `GCN.labelled`.
        span: seeds the dropout masks.
    """

    indices: Tensor
    span: Span


def _compute_class_directions(width: int, class_count: int) -> Tensor:
    """[width, class_count]: distinct directions in the nonnegative orthant, minus their mean."""
    units, classes = torch.arange(width)[:, None], torch.arange(class_count)
    if class_count <= width:
        directions = (units % class_count == classes).float()
    else:
        # Evenly spaced along the quarter circles from each axis to the next.
        distances = (classes * (width - 1) / (class_count - 1) - units).abs().clamp(max=1)
        directions = (distances * math.pi / 2).cos() if width > 1 else classes[None] / class_count
    return _CLASS_DIRECTION_NORM * (directions - directions.mean(1, keepdim=True))


@register("gcn")
class GCN(LabeledModule):
    """A two-layer graph convolutional network, trained on the labeled nodes.

        softmax(A relu(A X W1) W2)

    From Kipf and Welling, "Semi-Supervised Classification with Graph Convolutional Networks", ICLR
    2017. A is W + I, scaled by degree^-1/2 on both sides. X is the feature matrix times one
    scalar, or the identity if there are no features. The vectors are the hidden layer.

    Args:
        graph: a `Graph`, a path, or any other input of `as_graph`.

    >>> model = GCN(nx.barbell_graph(4, 0), {"0": "left", "7": "right"}).fit(progress=False)
    >>> model.predict()["1"], model.predict()["6"], model.logits().shape
    ('left', 'right', torch.Size([8, 2]))
    """

    hidden: setting.Derived[int] = setting.integer(
        None, "the width of the hidden layer (16)", maximum=checks.MAX_DIM
    )
    dropout: float = setting.number(
        0.5, "the fraction of each layer's input to drop in training", maximum=0.99
    )
    weight_decay: setting.Derived[float] = setting.number(
        None, "the penalty on W1 (5e-4, and less beyond 300 labels)"
    )
    _: KW_ONLY
    dim: setting.Derived[int] = setting.integer(
        None, "the same as hidden", maximum=checks.MAX_DIM, flag="--representation-size --dim"
    )
    features: Any = setting.features()
    clip_outliers: bool = setting.switch(
        True, "bound outlying edge weights and feature values", flag=None
    )
    compact_features: bool = setting.switch(
        True, "drop empty sparse columns if they are the majority of over 4096", flag=None
    )

    def build(self) -> None:
        super().build()
        if None not in (self.hidden, self.dim) and self.hidden != self.dim:
            raise ValueError(f"dim is {self.dim} but hidden is {self.hidden}; give only one")
        width = self.hidden or self.dim or _DEFAULT_WIDTH
        self.resolve_settings(hidden=width, dim=width)
        if self.weight_decay is None:
            self.resolve_settings(weight_decay=5e-4 * min(1, 300 / len(self.labelled)))
        graph, node_count = self.graph, self.graph.num_nodes
        features = graph.features
        if features is not None and self.compact_features:
            features = drop_unused_columns(features)
        inputs = node_count if features is None else features.shape[1]
        require_table_memory(4, node_count + inputs, width + len(self.classes), self.device)
        if self.clip_outliers:
            graph = clip_outlier_weights(graph)
            features = None if features is None else clip_dominant_features(features)
        with_self_loops = add_self_loops(graph.adjacency)
        scale = 1 / with_self_loops.compute_row_sums().sqrt()
        self._convolution = scale_rows_and_columns(with_self_loops, scale, scale)
        self._convolution_transpose = (
            self._convolution.transpose(node_count).compact() if graph.directed else None
        )
        self._prepare_features(features)
        self.W1, self.W2 = (
            torch.nn.Parameter(torch.empty(shape, device=self.device))
            for shape in ((inputs, width), (width, len(self.classes)))
        )

    def _prepare_features(self, features: Tensor | None) -> None:
        """Compute the input scale, and store `features` if it is mostly zeros or was clipped."""
        self._sparse_features: SparseRows | None = None
        self._clipped_features: Tensor | None = None
        self._input_scale = 1.0
        if features is None:
            return
        self._input_scale = math.sqrt(len(features)) / (compute_frobenius_norm(features) or 1)
        if features.is_sparse or 5 * torch.count_nonzero(features) < features.numel():
            self._sparse_features = inputs = SparseRows.from_matrix(features)
            # The transpose stores each entry's index, so that it can use the same dropout mask.
            indices = torch.arange(len(inputs.columns), device=self.device)
            transpose = inputs._replace(values=indices).transpose(features.shape[1])
            self._sparse_features_transpose = transpose._replace(columns=transpose.columns.int())
        elif features is not self.graph.features:
            self._clipped_features = features

    def _get_dense_features(self) -> Tensor | None:
        return self.graph.features if self._clipped_features is None else self._clipped_features

    def _compute_input_means(self) -> Tensor:
        """The column means of X, up to a positive factor."""
        if self._sparse_features is not None:
            transpose = self._sparse_features_transpose
            return transpose._replace(
                values=self._sparse_features.values[transpose.values]
            ).compute_row_sums()
        if (features := self._get_dense_features()) is None:
            return torch.ones(len(self.W1), device=self.device)
        return compute_column_means(features, features.new_ones(len(features)))

    def initialize(self) -> None:
        for weights in (self.W1, self.W2):
            weights.copy_(torch.nn.init.xavier_uniform_(torch.empty(weights.shape)))
        if self.hidden >= _DEFAULT_WIDTH:
            return
        # A narrow layer needs every unit. Each starts active on the mean input, and each class
        # starts with its own direction, so that no class is left without a unit.
        self.W1.abs_().mul_(torch.where(self._compute_input_means() < 0, -1, 1)[:, None])
        self.W2.copy_(_compute_class_directions(*self.W2.shape))

    def _apply_dropout(self, values: Tensor, span: Span | None, purpose: str) -> Tensor:
        rate = self.dropout
        if purpose == "hidden":
            ramp = self.hidden - _MAX_WIDTH_WITHOUT_DROPOUT
            rate *= min(1, ramp / (_DEFAULT_WIDTH - _MAX_WIDTH_WITHOUT_DROPOUT))
        if span is None or rate <= 0:
            return values
        uniforms = span.sample_uniform(values.numel(), purpose, self.device).view(values.shape)
        return values * uniforms.ge_(rate).div_(1 - rate).to(values.dtype)

    def _convolve(self, block: Tensor) -> Tensor:
        return sparse_matmul(
            self._convolution, block, self._convolution_transpose or self._convolution
        )

    def _compute_hidden(self, span: Span | None) -> Tensor:
        features = self._get_dense_features()
        if features is None:
            projected = self.W1 * self._apply_dropout(
                torch.ones_like(self.W1[:, :1]), span, "inputs"
            )
        elif self._sparse_features is None:
            inputs = self._apply_dropout(features.to(self.W1), span, "inputs")
            projected = differentiable_matmul_tall(inputs, self.W1 * self._input_scale)
        else:
            values = self._apply_dropout(
                self._sparse_features.values * self._input_scale, span, "inputs"
            )
            transpose = self._sparse_features_transpose._replace(
                values=values.index_select(0, self._sparse_features_transpose.values)
            )
            projected = sparse_matmul(
                self._sparse_features._replace(values=values), self.W1, transpose
            )
        return self._convolve(projected).relu()

    def _compute_logits(self, span: Span | None) -> Tensor:
        hidden = self._apply_dropout(self._compute_hidden(span), span, "hidden")
        return self._convolve(differentiable_matmul_tall(hidden, self.W2))

    def embed(self, rows: Tensor | None) -> Tensor:
        return self._compute_hidden(None) if rows is None else self._compute_hidden(None)[rows]

    def logits(self) -> Tensor:
        """Return [num_nodes, len(classes)], for a custom loss. Dropout applies in training mode."""
        return self._compute_logits(Span(0, 1, seeds.resolve_seed(None)) if self.training else None)

    def predict(self) -> dict[str, Any]:
        """Return the most probable label of each node, by name.

        Raises:
            RuntimeError: if the module is untrained.
        """
        if not self.is_trained:
            raise RuntimeError("this GCN is untrained: call fit() first")
        with torch.no_grad():
            class_indices = self._compute_logits(None).argmax(1).tolist()
        return {
            name: self.classes[index] for name, index in zip(self.names, class_indices, strict=True)
        }

    def get_epoch_size(self) -> int:
        return len(self.labelled)

    def get_training_defaults(self, fused: bool) -> TrainingDefaults:
        return TrainingDefaults(200, len(self.labelled), 0.02)

    def make_batch(self, span: Span, fused: bool = False) -> LabelBatch:
        return LabelBatch(span.sample_indices(len(self.labelled), self.device).long(), span)

    def loss(self, batch: LabelBatch) -> Tensor:
        """Return the mean cross-entropy, plus weight_decay / 2 * |W1|^2.

        A node with several labels has a uniform target distribution over them.
        """
        logits = self._compute_logits(batch.span if self.training else None)[
            self.labelled[batch.indices]
        ]
        targets = self.targets[batch.indices].to(logits.dtype)
        error = torch.nn.functional.cross_entropy(logits, targets / targets.sum(1, keepdim=True))
        return error + self.weight_decay / 2 * self.W1.square().sum()
