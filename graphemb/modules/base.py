"""The base class of all embedding modules."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.collection import GraphCollection
from graphemb.data.embedding import Embedding
from graphemb.data.graph import Graph
from graphemb.data.names import Names
from graphemb.io import as_graph
from graphemb.modules import serialization, setting, tracking
from graphemb.modules.configurable import Configurable
from graphemb.ops.device import resolve_device
from graphemb.storage import archive
from graphemb.storage.files import PathLike
from graphemb.storage.vectors import write_vectors
from graphemb.train import History, Task, Trainer, distributed
from graphemb.train.context import default_torch_state

_NAMES_DIGEST_KEY = "names_digest"
_CPU_BLOCK_VALUES = 2**21
# Each block may synchronize with a GPU, so their number there is independent of the graph's size.
_GPU_BLOCK_COUNT = 4


def _clone_inference_tensors(graph: Graph) -> Graph:
    """Autograd cannot save weights or features that were created in inference mode."""
    if not any(isinstance(t, Tensor) and t.is_inference() for t in vars(graph).values()):
        return graph
    cloned = copy.copy(graph)
    vars(cloned).update({k: t.clone() for k, t in vars(graph).items() if isinstance(t, Tensor)})
    return cloned


def _resolve_if_device(argument: Any) -> Any:
    """`resolve_device` selects each rank's own GPU, and explains why CUDA is unavailable."""
    return resolve_device(argument) if isinstance(argument, str | torch.device) else argument


class EmbeddingModule(Configurable):
    """A module that gives one vector for each name.

    A subclass declares its settings, and defines `build`, `initialize`, `embed` and `run_solver`.
    Alternatively it declares none, passes a `Graph` and its settings to `super().__init__`, and
    ends its constructor with `reset_parameters()`, as in the example of `TrainableModule`.

    Attributes:
        graph: the input graph, on the module's device.
        dim: the embedding dimension.
        history: the losses of the last `fit`.
        purpose: "classify" if cosines measure similarity; "links" if dot products rank edges.
        halves: whether a vector is a source embedding followed by a target embedding.
        isolated_mask: bool, [len(names)], the rows whose vectors are zero for lack of data; None
            if there are none.
    """

    SOURCE = "graph"

    graph: setting.Converted[Graph]
    purpose: str | None = setting.attribute("classify")
    halves: bool | None = setting.attribute(None)
    isolated_mask: Tensor | None = setting.attribute(None)

    _is_trained = False
    # False once the user has added a layer, whose values reinitialization would overwrite.
    _can_reinitialize = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Not a field, which would fix its position in the signatures of all subclasses.
        self.dim: int
        super().__init__(*args, **kwargs)

    def _build_from_source(self, source: Any) -> None:
        self.history = History()
        if not self.declared:
            self.graph = source
            return
        self.read_source(source)
        self.graph = _clone_inference_tensors(self.graph)
        self.build()
        self._set_isolated_mask(self.find_isolated_rows())
        self.reset_parameters()

    def read_source(self, graph: Any) -> None:
        """Set `self.graph` from the constructor's first argument."""
        self.graph = as_graph(graph, features=self.settings.get("features"))
        if "features" in self.declared:
            self.resolve_settings(features=None)

    def initialize(self) -> None:
        """Initialize the parameters in place, from torch's generator."""
        raise NotImplementedError

    def embed(self, rows: Tensor | None) -> Tensor:
        """Return [len(rows), dim] for valid row indices on the device; all rows for None."""
        raise NotImplementedError

    def run_solver(self, task: Task) -> None:
        """Compute the parameters directly. `fit` calls this unless the module trains on batches."""
        raise NotImplementedError

    def find_isolated_rows(self) -> Tensor | None:
        """Return a mask of the nodes without edges; None with features, or if rows are graphs."""
        has_features = "features" in self.declared and self.graph.features is not None
        if has_features or self.source is not self.graph:
            return None
        return ~self.graph.non_isolated_mask

    def _set_isolated_mask(self, mask: Tensor | None) -> None:
        self.isolated_mask = mask if mask is not None and mask.any() else None

    @property
    def source(self) -> Graph | GraphCollection:
        """The constructor's first argument, after conversion."""
        return self.graph

    @property
    def names(self) -> Names:
        """The name of each row."""
        return self.source.names

    def extra_repr(self) -> str:
        return f"{self.source!r}, {super().extra_repr()}"

    # Vectors

    def forward(self, nodes: Any = None) -> Tensor:
        """Return differentiable vectors: [*nodes.shape, dim], or [len(names), dim] for None.

        Raises:
            ValueError: if `nodes` has a row index that is out of range.
        """
        if nodes is None:
            return self._embed_masked(None)
        rows = checks.validate_row_indices("nodes", nodes, len(self.names)).to(self.device)
        return self._embed_masked(rows.reshape(-1)).reshape(*rows.shape, self.dim)

    def _embed_masked(self, rows: Tensor | None) -> Tensor:
        vectors = self.embed(rows)
        if self.isolated_mask is None:
            return vectors
        mask = self.isolated_mask if rows is None else self.isolated_mask[rows]
        return vectors.masked_fill(mask[:, None], 0)

    def _compute_output_rows(self, begin: int, end: int) -> Tensor:
        if not self.is_trained:
            raise RuntimeError(f"this {type(self).__name__} is untrained: call fit() first")
        modes = {module: module.training for module in self.modules()}
        try:
            with (
                default_torch_state(self),
                torch.no_grad(),
                torch.autocast(self.device.type, enabled=False),
            ):
                is_all = end - begin == len(self.names)
                rows = None if is_all else torch.arange(begin, end, device=self.device)
                return self.eval()._embed_masked(rows)
        finally:
            for module, training in modes.items():
                module.training = training

    def _get_vector_attributes(self) -> dict[str, Any]:
        """Return the keyword arguments for the `Embedding` of `vectors`."""
        return {"purpose": self.purpose, "halves": self.halves}

    @property
    def vectors(self) -> Embedding:
        """A read-only copy of the current vectors, by name.

        Each access recomputes them, since torch does not record every write to a parameter. For
        repeated lookups, assign the result to a variable.

        Raises:
            RuntimeError: if the module is untrained.
        """
        row_count, block_size = len(self.names), max(1, _CPU_BLOCK_VALUES // self.dim)
        if self.device.type == "cuda":
            block_size = max(1, math.ceil(row_count / _GPU_BLOCK_COUNT))
        byte_count = 4 * row_count * self.dim
        checks.require_memory(byte_count, self.device, "the vectors", "use save_embeddings")
        with default_torch_state():
            matrix = torch.empty(row_count, self.dim, device=self.device)
        for begin in range(0, row_count, block_size):
            end = min(row_count, begin + block_size)
            matrix[begin:end] = self._compute_output_rows(begin, end)
        return Embedding(self.names, matrix, **self._get_vector_attributes())

    # Training state

    def fit(self, **trainer_options: Any) -> Self:
        """Train with `Trainer(**trainer_options)`, and return the module."""
        return Trainer(**trainer_options).fit(self)

    def extend(
        self, graph: Any, freeze: bool = True, *, add: bool = False, drop: bool = False
    ) -> Self:
        """Return a warm-started module for a changed graph. Only a `TableModule` supports this."""
        raise TypeError(f"{type(self).__name__} has no warm start; fit a new one on the graph")

    @property
    def wrapped_model(self) -> EmbeddingModule:
        """The module that the trainer optimizes: this one, unless it wraps another."""
        return self

    @property
    def is_trained(self) -> bool:
        """Whether `fit`, `load_state_dict`, an optimizer or a write has changed the parameters."""
        self._is_trained = self._is_trained or any(map(tracking.has_changed, self.parameters()))
        return self._is_trained

    def reset_parameters(self) -> None:
        """Reinitialize the parameters, and mark the module as untrained."""
        with torch.no_grad():
            self.initialize()
        self._set_trained(is_trained=False)
        self._can_reinitialize = True

    def reinitialize_if_untrained(self) -> None:
        """Call `reset_parameters`, unless any parameter was changed or added by the user."""
        if self._has_only_initial_parameters() and not self.is_trained:
            self.reset_parameters()

    def finish_training(self, history: History) -> None:
        """Store `history`, and mark the module as trained. `fit` calls this last."""
        self.history = history
        self._set_trained(is_trained=True)

    def _has_only_initial_parameters(self) -> bool:
        return self._can_reinitialize and all(map(tracking.has_fingerprint, self.parameters()))

    def _set_trained(self, is_trained: bool) -> None:
        self._is_trained = is_trained
        if not is_trained:
            for parameter in self.parameters():
                tracking.store_fingerprint(parameter)

    # Devices

    @property
    def device(self) -> torch.device:
        return self.graph.device

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """As `torch.nn.Module.to`. The graph and the samplers move too, and keep their dtypes."""
        kwargs = {name: _resolve_if_device(value) for name, value in kwargs.items()}
        return super().to(*map(_resolve_if_device, args), **kwargs)

    def cuda(self, device: int | torch.device | None = None) -> Self:
        return self.to(resolve_device("cuda" if device is None else device))

    @torch.inference_mode(False)
    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        # Every attribute with a `to` method moves. They are not buffers, because
        # DistributedDataParallel would broadcast those at each step.
        device = fn(torch.empty(0, dtype=torch.int32, device=self.device)).device
        if device != self.device:
            byte_count = sum(parameter.nbytes for parameter in self.parameters())
            hint = "lower dim or use device='cpu'"
            checks.require_memory(byte_count, device, "the parameters", hint)
            movable = {k: v for k, v in vars(self).items() if callable(getattr(v, "to", None))}
            vars(self).update({key: value.to(device) for key, value in movable.items()})
        is_trained, self._can_reinitialize = self.is_trained, self._has_only_initial_parameters()
        super()._apply(fn, recurse)
        self._set_trained(is_trained)
        return self

    # Serialization

    def save(self, path: PathLike) -> None:
        """Write the settings, graph and parameters for `graphemb.load`. Only rank 0 writes."""
        if distributed.get_rank_and_world_size()[0] == 0:
            serialization.save_model(self, path)

    def save_embeddings(self, path: PathLike, format: str | None = None) -> None:
        """As `vectors.save`, but in blocks of rows, to limit memory. Only rank 0 writes."""
        if distributed.get_rank_and_world_size()[0] == 0:
            attributes = self._get_vector_attributes()
            attributes.pop("training_names", None)  # files do not store them
            compute_rows = self._compute_output_rows
            write_vectors(path, self.names, self.dim, compute_rows, format, **attributes)

    def get_extras(self) -> dict[str, Tensor]:
        """Return the state to save besides the source, the settings and `state_dict()`."""
        return {} if self.isolated_mask is None else {"blank": self.isolated_mask}

    def set_extras(self, extras: dict[str, Tensor]) -> None:
        """Restore the state that `get_extras` returned."""
        self._set_isolated_mask(extras.get("blank"))

    def get_identity(self) -> dict[str, Any]:
        """Return the method, settings and data digests that a checkpoint must match."""
        json_settings, tensor_settings = serialization.split_settings(self.settings)
        digests = {
            "graph": archive.compute_digest(self.source.to_tensors()),
            "data": archive.compute_digest(tensor_settings),
        }
        return {"method": type(self).__name__, **digests, **json_settings}

    @cached_property
    def _names_digest(self) -> bytes:
        node_names = archive.add_prefix("nodes", self.graph.names.to_tensors())
        tensors = self.names.to_tensors() | node_names
        digest = archive.compute_digest({k: t for k, t in tensors.items() if "kinds" not in k})
        return bytes.fromhex(digest)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        digest = torch.tensor(list(self._names_digest), dtype=torch.uint8, device=self.device)
        destination[prefix + _NAMES_DIGEST_KEY] = digest

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        digest = state_dict.pop(prefix + _NAMES_DIGEST_KEY, None)
        if digest is not None and not digest.is_meta and digest.tolist() != [*self._names_digest]:
            raise ValueError(
                "state_dict is for other nodes, or for these in another order; use `extend` to "
                f"match nodes by name, or remove the key {_NAMES_DIGEST_KEY!r} to match by index"
            )
        super()._load_from_state_dict(state_dict, prefix, *args)
        if any(prefix + name in state_dict for name, _ in self.named_parameters()):
            self._set_trained(is_trained=True)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {
            "_is_trained": self.is_trained,
            "_can_reinitialize": self._has_only_initial_parameters(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._set_trained(self._is_trained)
