"""Saving and loading models. The format is in docs/formats.md."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphemb.data.collection import GraphCollection
from graphemb.data.graph import Graph
from graphemb.modules.registry import get_method_class, get_method_name
from graphemb.ops.device import resolve_device
from graphemb.storage import archive, migrations
from graphemb.storage.files import PathLike
from graphemb.train import History
from graphemb.train.context import default_torch_state
from graphemb.train.generators import RunGenerators


def _to_json_value(label: Any) -> Any:
    return label if isinstance(label, str) else np.asarray(label).tolist()


def split_settings(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the JSON-serializable settings, and those that are tensors."""
    tensors = {key: value for key, value in settings.items() if isinstance(value, Tensor)}
    return {key: value for key, value in settings.items() if key not in tensors}, tensors


def save_model(model: Any, path: PathLike) -> None:
    """Write the source, settings, extras and parameters of an `EmbeddingModule` to `path`."""
    settings, setting_tensors = split_settings(model.settings)
    header = {
        "method": get_method_name(type(model)),
        "settings": settings,
        "trained": model.is_trained,
        "history": model.history.get_entries(),
    }
    if isinstance(model.source, GraphCollection):
        labels = model.source.labels
        header["labels"] = labels and [_to_json_value(label) for label in labels]
    tensors = archive.add_prefix("source", model.source.to_tensors())
    tensors |= archive.add_prefix("setting", setting_tensors)
    tensors |= archive.add_prefix("extra", model.get_extras())
    tensors |= archive.add_prefix("state", model.state_dict())
    archive.write(path, "model", header, tensors)


@default_torch_state()
def load(path: PathLike, device: str | torch.device = "cpu", cls: Any = None) -> Any:
    """Load a model that `model.save` wrote on any device.

    Args:
        path: the model file.
        device: the device of the result.
        cls: the class to construct; required for a class that is not registered.

    Raises:
        ValueError: if the file is corrupt, is not a model, or has a newer format version.

    >>> model = graphemb.nn.LINE(nx.path_graph(4)).fit(progress=False)
    >>> model.save("line.model")
    >>> load("line.model").vectors == model.vectors
    True
    """
    device = resolve_device(device)
    header, tensors = archive.read(path, "model")
    if cls is None and header["method"] is None:
        raise ValueError(f"{path} holds an unregistered method; pass its class as cls=")
    # A file without a checksum may be corrupt. With `cls`, an error may come from that class.
    is_unverified = header["version"] < archive.FIRST_VERSION_WITH_CHECKSUM and cls is None
    with archive.report_damage(path, "model") if is_unverified else nullcontext():
        model = _build_model(cls or get_method_class(header["method"]), header, tensors)
    return model.to(device)


def _build_model(cls: Any, header: dict[str, Any], tensors: dict[str, Tensor]) -> Any:
    source: Any = archive.select_prefix("source", tensors)
    if "labels" in header:
        source = GraphCollection.from_tensors(source, header["labels"])
    else:
        source = Graph.from_tensors(source)
    settings = migrations.migrate_model_settings(header) | archive.select_prefix("setting", tensors)
    with RunGenerators(0, torch.device("cpu")):
        model = cls(source, **settings)
    state = archive.select_prefix("state", tensors)
    if header["trained"]:
        dtype = next((t.dtype for t in state.values() if t.is_floating_point()), torch.float32)
        model.to(dtype).load_state_dict(state)
    model.set_extras(archive.select_prefix("extra", tensors))
    model.history = History(header["history"])
    return model
