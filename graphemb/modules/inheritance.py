"""Copying a subclass's additional layers to the module that `extend` builds."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from graphemb.modules.table import Table


def inherit_layers(
    new: torch.nn.Module, old: torch.nn.Module, old_indices: Tensor, old_count: int
) -> None:
    """Copy the parameters and persistent buffers of `old` to `new`, except those of `Table`s.

    A parameter with a row for each node is reindexed. A buffer of that kind is left as built.

    Args:
        old_indices: for each node of `new`, its index in `old`, or -1.
        old_count: the number of nodes of `old`.
    """
    for name, layer in old.named_children():
        if type(getattr(new, name, None)) is not type(layer) or (
            layer._modules.keys() != getattr(new, name)._modules.keys()
        ):
            setattr(new, name, copy.deepcopy(layer).float())
        elif not isinstance(layer, Table):
            inherit_layers(getattr(new, name), layer, old_indices, old_count)

    def has_node_rows(built: Tensor | None, trained: Tensor) -> bool:
        # With an unchanged node count, a linear layer of that width is a coincidence.
        if built is None or (old_count == len(old_indices) and isinstance(old, torch.nn.Linear)):
            return False
        trailing_shape = trained.shape[1:]
        return (trained.shape, built.shape) == (
            (old_count, *trailing_shape),
            (len(old_indices), *trailing_shape),
        )

    for name, parameter in old.named_parameters(recurse=False):
        built = getattr(new, name, None)
        if built is not None and has_node_rows(built, parameter):
            built[old_indices >= 0] = parameter[old_indices[old_indices >= 0]].to(built)
        elif built is not None and built.shape == parameter.shape:
            built.copy_(parameter)
        else:
            setattr(new, name, torch.nn.Parameter(parameter.to(torch.float32, copy=True)))
        getattr(new, name).requires_grad_(parameter.requires_grad)
    for name, buffer in old.named_buffers(recurse=False):
        built, is_persistent = getattr(new, name, None), name not in old._non_persistent_buffers_set
        if built is None:
            new.register_buffer(name, buffer.clone(), is_persistent)
        elif is_persistent and built.shape == buffer.shape and not has_node_rows(built, buffer):
            setattr(new, name, buffer.to(built, copy=True))


@contextmanager
def freeze_layers(model: torch.nn.Module, frozen_nodes: Tensor) -> Iterator[None]:
    """Keep the layers of `inherit_layers` constant, except for rows outside `frozen_nodes`."""
    with ExitStack() as stack:
        for layer in (layer for layer in model.modules() if not isinstance(layer, Table)):
            for parameter in (p for p in layer.parameters(recurse=False) if p.requires_grad):
                if parameter.shape[:1] == frozen_nodes.shape:
                    mask = ~frozen_nodes.view(-1, *[1] * (parameter.ndim - 1))
                    stack.enter_context(parameter.register_hook(lambda g, mask=mask: g * mask))
                else:
                    stack.callback(parameter.requires_grad_(False).requires_grad_, True)
            # Restore buffers afterwards, such as a batch norm's running statistics.
            for name, buffer in list(layer.named_buffers(recurse=False)):
                setattr(layer, name, buffer.clone())
                stack.callback(setattr, layer, name, buffer)
        yield
