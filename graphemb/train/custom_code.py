"""Detection of user code in a module, which rules out graph capture and needs seeded generators."""

import torch

from graphemb.train.protocol import TorchModule

# The torch layers in the built-in methods. None draws random numbers or synchronizes with a GPU.
_BUILTIN_TORCH_LAYERS = (
    torch.nn.Sequential,
    torch.nn.Linear,
    torch.nn.LeakyReLU,
    torch.nn.Sigmoid,
    torch.nn.Tanh,
)


def _is_builtin_layer(module: torch.nn.Module) -> bool:
    cls = type(module)
    hooks = (value for name, value in vars(module).items() if name.endswith("_hooks"))
    return (
        (cls.__module__.startswith("graphemb.") or cls in _BUILTIN_TORCH_LAYERS)
        and not any(hooks)
        and not any(map(callable, vars(module).values()))
        and not any(
            parameter._backward_hooks or parameter._post_accumulate_grad_hooks
            for parameter in module.parameters(recurse=False)
        )
    )


def has_custom_code(model: TorchModule) -> bool:
    """Return whether training `model` may run user code: a subclass, another layer, or a hook."""
    return not all(map(_is_builtin_layer, model.modules()))
