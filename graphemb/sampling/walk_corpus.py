"""Validation and statistics of user-supplied walks."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from graphemb import checks
from graphemb.data.graph import Graph
from graphemb.linalg.rows import SparseRows


def as_walks(walks: Any, graph: Graph) -> Tensor:
    """Return int32 [count, length] padded with -1, from a matrix or lists of names or indices."""
    if not isinstance(walks, Tensor | np.ndarray):
        walk_lists = [list(walk) for walk in walks]
        tokens: Any = [node for walk in walk_lists for node in walk]
        if any(isinstance(node, str) for node in tokens):
            names, tokens = tokens, graph.names.find(tokens)
            if (tokens < 0).any():
                raise ValueError(f"walks names {names[tokens.argmin()]!r}, which is not a node")
        lengths = torch.tensor([0, *map(len, walk_lists)])
        is_token = torch.arange(int(lengths.max())) < lengths[1:, None]
        node_indices = checks.validate_row_indices(
            "walks", tokens, graph.num_nodes, minimum=-1
        ).long()
        walks = torch.full(is_token.shape, -1).masked_scatter_(is_token, node_indices)
    walks = checks.validate_row_indices("walks", walks, graph.num_nodes, minimum=-1)
    if walks.ndim != 2 or walks.numel() == 0 or walks.shape[1] > checks.MAX_WALK_LENGTH:
        raise ValueError(
            f"walks must be [count, length], 1 <= length <= {checks.MAX_WALK_LENGTH}; "
            f"got shape {list(walks.shape)}"
        )
    if ((walks[:, :-1] < 0) & (walks[:, 1:] >= 0)).any():
        raise ValueError("in walks, -1 may only pad the end of a walk")
    return walks.to(graph.device, torch.int32).contiguous()


def find_absent_nodes(walks: Tensor, num_nodes: int) -> Tensor:
    """Return the mask of the nodes that no walk visits."""
    return torch.bincount(walks.view(-1) + 1, minlength=num_nodes + 1)[1:] == 0


def count_transitions(walks: Tensor, num_nodes: int) -> SparseRows:
    """Return the sparse matrix of the step counts from each node to each other node."""
    keys = (walks[:, :-1].long() * num_nodes + walks[:, 1:])[walks[:, 1:] >= 0]
    keys, counts = keys.unique(return_counts=True)
    degrees = torch.bincount(keys // num_nodes, minlength=num_nodes)
    return SparseRows(F.pad(degrees.cumsum(0), (1, 0)), (keys % num_nodes).int(), counts.float())
