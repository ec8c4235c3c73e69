"""The base class of the methods that train on minibatches."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from graphemb import checks
from graphemb.modules.base import EmbeddingModule
from graphemb.modules.registry import get_method_name
from graphemb.modules.table import Table
from graphemb.train import Batch, Span, TrainingDefaults
from graphemb.train.loader import make_loader


class TrainableModule(EmbeddingModule):
    """An `EmbeddingModule` that trains on minibatches; it implements `train.protocol.Trainable`.

    >>> from graphemb.train import TrainingDefaults
    >>> class Degrees(TrainableModule):
    ...     def __init__(self, graph):
    ...         super().__init__(graphemb.as_graph(graph), dim=1)
    ...         self.weight = torch.nn.Parameter(torch.empty(self.graph.num_nodes, 1))
    ...         self.reset_parameters()
    ...     def initialize(self): self.weight.zero_()
    ...     def embed(self, rows): return self.weight if rows is None else self.weight[rows]
    ...     def get_epoch_size(self): return self.graph.num_nodes
    ...     def get_training_defaults(self, fused): return TrainingDefaults(100, 2, lr=0.1)
    ...     def make_batch(self, span, fused=False): return span.sample_indices(3, self.device)
    ...     def loss(self, rows): return (self(rows)[:, 0] - self.graph.degrees[rows]).abs().sum()
    >>> Degrees(nx.path_graph(3)).fit(progress=False).vectors.matrix.round().T
    array([[1., 2., 1.]], dtype=float32)
    """

    def get_epoch_size(self) -> int:
        """Return the number of items (walks, edges or nodes) in an epoch."""
        raise NotImplementedError

    def get_training_defaults(self, fused: bool) -> TrainingDefaults:
        """Return the trainer's defaults for the fused kernel, or for autograd."""
        raise NotImplementedError

    def make_batch(self, span: Span, fused: bool = False) -> Any:
        """Return the batch for the items of `span`, as a pure function of `span`."""
        raise NotImplementedError

    def loss(self, batch: Any) -> Tensor:
        """Return the scalar loss of a batch from `loader()`."""
        raise NotImplementedError

    def training_loss(self, batch: Any) -> Tensor:
        """Return what autograd minimizes in `fit`: `loss`, plus any regularizer of `fit` alone."""
        return self.loss(batch)

    def prefers_sparse_gradients(self) -> bool:
        """Return whether a batch uses few enough table rows for sparse gradients to be faster."""
        return True

    def begin_training(self) -> None:
        """Prepare a run. `fit` calls this before it loads a checkpoint."""

    def freeze_inherited_layers(self) -> AbstractContextManager[None]:
        """Return a context that keeps a frozen warm start's inherited layers constant."""
        return nullcontext()

    def forward(self, nodes: Any = None) -> Tensor:
        """Return the vectors of `nodes`; for a `Batch`, its loss, as DDP requires."""
        return self.loss(nodes) if isinstance(nodes, Batch) else super().forward(nodes)

    def loader(
        self,
        batch_size: int | None = None,
        seed: int | None = None,
        shuffle: bool = True,
        **options: Any,
    ) -> DataLoader[Any]:
        """Return a `DataLoader` that samples a new epoch of batches for `loss` on each iteration.

        Under torch.distributed, each rank gets its own shard.

        Args:
            batch_size: items in a batch, on each rank; by default the method's own.
            seed: makes the batches reproducible; by default drawn from torch's generator.
            shuffle: must be True.
            options: passed to `DataLoader`.

        Raises:
            ValueError: if `shuffle` is False, or `num_workers` is set for a module on a GPU.
        """
        if not shuffle:
            raise ValueError("shuffle=False: batches are always shuffled; pass seed= to fix them")
        if options.get("num_workers") and self.device.type != "cpu":
            raise ValueError(
                f"num_workers must be 0, got {options['num_workers']}: "
                "a module on a GPU samples its batches there"
            )
        if batch_size is None:
            batch_size = self.get_training_defaults(fused=False).batch_size
        return make_loader(self, checks.validate_integer("batch_size", batch_size), seed, **options)

    def _find_defining_classes(self, name: str) -> list[Any]:
        """Return the subclasses that define the method `name`, in method resolution order."""
        return [
            cls for cls in type(self).__mro__ if name in vars(cls) and cls is not TrainableModule
        ]

    def _overrides_loss_of(self, base: Any) -> bool:
        return type(self).loss is not base.loss

    @property
    def has_overridden_loss(self) -> bool:
        """Whether a subclass has replaced the method's original `loss`."""
        classes = self._find_defining_classes("loss")
        return bool(classes) and self._overrides_loss_of(classes[-1])

    def can_fuse(self) -> bool:
        """Return whether the module has an `sgd_step` that minimizes its `loss`, and can run."""
        classes = self._find_defining_classes("sgd_step")
        return (
            bool(classes)
            and not self._overrides_loss_of(classes[0])
            and all(p.dtype == torch.float32 and p.requires_grad for p in self.parameters())
        )

    def find_isolated_rows(self) -> Tensor | None:
        # A custom loss may train a node that has no edges.
        return None if self.has_overridden_loss else super().find_isolated_rows()

    @property
    def _method_name(self) -> str | None:
        return get_method_name(type(self))

    def _reconfigure(self, settings: dict[str, Any]) -> None:
        """Rebuild the module in place with changed `settings`."""
        explicit_settings = {name: self.settings[name] for name in self._explicit_settings}
        extras, layers, history = self.get_extras(), dict(self.named_children()), self.history
        parameters = dict(self.named_parameters())
        self._configure(self.source, explicit_settings | settings)
        # A subclass may have replaced layers, and the user's optimizer references the parameters.
        for name, layer in layers.items():
            if not isinstance(layer, Table):
                setattr(self, name, layer)
        for name, rebuilt in list(self.named_parameters()):
            if name in parameters and parameters[name].shape == rebuilt.shape:
                layer_name, _, key = name.rpartition(".")
                setattr(self.get_submodule(layer_name), key, parameters[name])
        self.set_extras(extras)
        self.history = history
