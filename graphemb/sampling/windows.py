"""Conversion between walks and their sliding windows, in the row order that PyG uses."""

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

# For each result of `unfold_windows`: its walk count, and its version counter at creation.
_layouts = WeakTensorKeyDictionary()


def unfold_windows(walks: Tensor, window_size: int) -> Tensor:
    """Return a copy of all windows: row `j * len(walks) + i` is `walks[i, j : j + window_size]`.

    >>> unfold_windows(torch.tensor([[0, 1, 2], [5, 6, 7]]), 2).tolist()
    [[0, 1], [5, 6], [1, 2], [6, 7]]
    """
    view = walks.unfold(1, window_size, 1).transpose(0, 1)
    windows = view.clone(memory_format=torch.contiguous_format).view(-1, window_size)
    if not windows.is_inference():
        _layouts[windows] = len(walks), windows._version
    return windows


def fold_windows(windows: Tensor) -> Tensor:
    """Return walks whose windows are exactly the rows of `windows`.

    An unmodified result of `unfold_windows` gives the original walks. In any other tensor, each row
    is taken as a walk with one window.
    """
    if torch.compiler.is_compiling() or windows not in _layouts:
        return windows
    walk_count, version = _layouts[windows]
    if windows._version != version:
        return windows
    by_offset = windows.view(-1, walk_count, windows.shape[1])
    # Writes through NumPy bypass the version counter. On a GPU this comparison would synchronize.
    if windows.is_cpu and not torch.equal(by_offset[1:, :, :-1], by_offset[:-1, :, 1:]):
        return windows
    return torch.cat([by_offset[:-1, :, 0].T, by_offset[-1]], 1)
