"""Counts the transfers and synchronizations that operations would cause on a CUDA device."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import torch

import graphemb

_PACKAGE_DIRECTORY = str(Path(graphemb.__file__).parent)

# These return a Python scalar.
_SCALAR_READS = {"_local_scalar_dense", "item", "is_nonzero", "equal", "allclose"}
# The output size of these depends on the input values, so the host reads it before allocating.
_DYNAMIC_SHAPES = {
    *("nonzero", "nonzero_numpy", "argwhere", "masked_select", "bincount", "isin", "mode"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"),
    *("_coalesce", "_sparse_sum", "_sparse_sparse_matmul", "sparse_mask", "nanmedian"),
}
# The host reads a solver status or validates values.
_ERROR_CHECKS = {
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "_linalg_eigvals", "linalg_eig"),
    *("linalg_eigh", "linalg_eigvalsh", "linalg_svd", "linalg_svdvals", "linalg_cholesky"),
    *("linalg_inv", "linalg_solve", "linalg_lu_factor", "linalg_lstsq", "linalg_pinv"),
    *("linalg_matrix_exp", "linalg_matrix_rank", "cholesky_solve", "cholesky_inverse"),
}
_INDEX_WRITES = {"index_put", "index_put_", "_index_put_impl_"}
INDEXING_OPERATORS = {"index", *_INDEX_WRITES}


@dataclass
class DeviceCounters:
    """Transferred bytes and synchronizations.

    Attributes:
        waits: one entry for each synchronization, with the operation and the line that caused it.
    """

    bytes_to_host: int = 0
    bytes_to_device: int = 0
    waits: list[str] = field(default_factory=list)

    @property
    def wait_count(self):
        return len(self.waits)

    def reset(self):
        self.bytes_to_host, self.bytes_to_device, self.waits = 0, 0, []

    def record_wait(self, operation):
        frame = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
            frame = frame.f_back
        if frame:
            path = Path(frame.f_code.co_filename).relative_to(_PACKAGE_DIRECTORY)
            operation = f"{operation} at {path}:{frame.f_lineno}"
        self.waits.append(operation)

    def record_copy(self, byte_count, *, to_device, is_async=False):
        if to_device:
            self.bytes_to_device += byte_count
        else:
            self.bytes_to_host += byte_count
        if byte_count and not is_async:
            self.record_wait("copy to the device" if to_device else "copy to the host")

    def record_operator(self, func, args, kwargs, is_on_device):
        """Records an ATen operator that has an input for which `is_on_device` is true."""
        name = func.overloadpacket.__name__
        arguments = dict(zip((a.name for a in func._schema.arguments), args, strict=False)) | kwargs
        if name in _SCALAR_READS:
            self.bytes_to_host += args[0].element_size()
            self.record_wait(name)
        elif name in INDEXING_OPERATORS:
            self._record_indexing(name, arguments, is_on_device)
        elif _is_synchronizing(name, arguments, is_on_device):
            self.record_wait(name)

    def _record_indexing(self, name, arguments, is_on_device):
        indices = [index for index in arguments["indices"] if index is not None]
        values = arguments.get("values")
        has_host_scalar = values is not None and not is_on_device(values)
        is_one_mask = [index.dtype for index in indices] == [torch.bool]
        is_masked_fill = has_host_scalar and is_one_mask and not arguments.get("accumulate")
        for index in indices:
            if not is_on_device(index):
                self.record_copy(index.nbytes, to_device=True)
            elif index.dtype == torch.bool and not is_masked_fill:
                self.record_wait(f"{name} with a boolean mask")
        if has_host_scalar and not is_masked_fill:
            self.record_copy(values.nbytes, to_device=True)


def _is_synchronizing(name, arguments, is_on_device):
    if name in _DYNAMIC_SHAPES or name in _ERROR_CHECKS or arguments.get("check_errors"):
        return True
    tensors = {key: value for key, value in arguments.items() if isinstance(value, torch.Tensor)}
    is_uncoalesced = any(t.is_sparse and not t.is_coalesced() for t in tensors.values())
    match name.removesuffix("_"):
        case "repeat_interleave":
            return "repeats" in tensors and arguments.get("output_size") is None
        case "_to_sparse" | "_to_sparse_csr" | "_to_sparse_csc" | "to_sparse" | "to_sparse_csr":
            return tensors["self"].layout == torch.strided or is_uncoalesced
        case "coalesce" | "mm" | "addmm" | "_sparse_addmm" | "_sparse_mm":
            return is_uncoalesced
        case "index_select":
            return tensors["self"].is_sparse
        case "masked_fill" | "index_fill":
            return "value" in tensors and is_on_device(tensors["value"])
        case "normal":
            return "std" in tensors
        case "histc":
            return arguments.get("min", 0) == arguments.get("max", 0)
        case "segment_reduce":
            return "lengths" in tensors and not arguments.get("unsafe")
        case "where":
            return len(arguments) == 1
    return False
