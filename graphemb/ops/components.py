"""Connected components; see csrc/core/components.h."""

import torch
from torch import Tensor

from graphemb.ops.native import operators


def label_components(offsets: Tensor, targets: Tensor) -> Tensor:
    """Label the weakly connected components by parallel union-find.

    Args:
        offsets, targets: the arcs in CSR form.

    Returns:
        int32 [nodes]: the smallest node of each node's component.
    """
    parents = torch.arange(len(offsets) - 1, dtype=torch.int32, device=offsets.device)
    roots = torch.empty_like(parents)
    operators.label_components(offsets.contiguous(), targets.int().contiguous(), parents, roots)
    return roots
