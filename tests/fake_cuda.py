"""A fake `cuda:0`, which detects tensors on the wrong device without a GPU.

Values are computed on the CPU. A flag on a tensor's storage marks it as on the GPU, and an
operation raises where CUDA's would. CUDA's kernels, streams and memory are not modeled.

`with fake_cuda_device() as counters:` gives the `DeviceCounters` of transfers and synchronizations.
"""

from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from graphemb.ops import device as devices
from tests.device_counters import INDEXING_OPERATORS, DeviceCounters

GPU = torch.device("cuda", 0)
_DATA_FACTORIES = {"tensor", "as_tensor", "asarray", "new_tensor"}
_SPARSE_FACTORIES = {"sparse_coo_tensor", "sparse_csr_tensor", "sparse_csc_tensor"}
# These validate their arguments with `item` on the CPU only.
_VALIDATED_ON_CPU_ONLY = {"one_hot", "quantile", "nanquantile"}
_PRODUCT_OPERATORS = {"mm", "bmm", "addmm", "addmm_", "mv", "dot"}
_CPU_ONLY_OPERATORS = {"_linear_pointwise", "multiply_dense", "compute_top_k_dots"}


class WrongDeviceError(RuntimeError):
    pass


def _get_storage(tensor):
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        if tensor.layout != torch.strided:
            tensor = tensor._values() if tensor.is_sparse else tensor.detach().values()
        return tensor.untyped_storage()


def _is_on_device(tensor):
    return getattr(_get_storage(tensor), "on_gpu", False)


def _mark_device(tensor, on_gpu):
    _get_storage(tensor).on_gpu = on_gpu
    return tensor


def _move_tensor(tensor, on_gpu, dtype=None):
    return _mark_device(
        tensor.to(dtype or tensor.dtype, copy=_is_on_device(tensor) != on_gpu), on_gpu
    )


def _is_pinned(tensor):
    return getattr(_get_storage(tensor), "is_page_locked", False)


def _mark_pinned(tensor):
    _get_storage(tensor).is_page_locked = True
    return tensor


def _count_bytes(tensor):
    if tensor.layout == torch.strided:
        return tensor.nbytes
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        entries = tensor.detach().to_sparse_coo()
        return entries._indices().nbytes + entries._values().nbytes


def _record_transfer(counters, source, to_gpu, non_blocking=False):
    """A copy from pageable host memory synchronizes even with `non_blocking`."""
    if _is_on_device(source) != to_gpu:
        is_async = non_blocking and (not to_gpu or _is_pinned(source))
        counters.record_copy(_count_bytes(source), to_device=to_gpu, is_async=is_async)


def _collect_tensors(*values):
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += _collect_tensors(*value)
    return tensors


def _validate_operands(name, args, kwargs):
    """A CUDA operator accepts CPU tensors only as scalar inputs and as indices."""
    outputs = [kwargs.get("out"), args[0] if name.endswith("_") else None]
    indices = args[1] if name in INDEXING_OPERATORS else []
    for tensor in _collect_tensors(*args, *kwargs.values()):
        is_scalar_input = tensor.ndim == 0 and not any(tensor is other for other in outputs)
        if not (
            _is_on_device(tensor) or is_scalar_input or any(tensor is index for index in indices)
        ):
            raise WrongDeviceError(f"{name} got a CPU tensor of shape {list(tensor.shape)}")
    if kwargs.get("generator") is not None:
        raise WrongDeviceError(f"{name} got a CPU generator")
    if name in _CPU_ONLY_OPERATORS or (
        name in _PRODUCT_OPERATORS and not args[0].is_floating_point()
    ):
        raise WrongDeviceError(f"CUDA has no {name} for these dtypes")


class _FakeDispatchMode(TorchDispatchMode):
    """Validates each operator's inputs, and propagates the device flag to its outputs."""

    # An operator without inputs allocates on the device of the enclosing call's inputs.
    creates_on_gpu = False

    def __init__(self, counters):
        super().__init__()
        self.counters = counters

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        inputs = _collect_tensors(*args, *kwargs.values())
        on_gpu = any(map(_is_on_device, inputs)) if inputs else self.creates_on_gpu
        with torch._C.DisableTorchFunction():
            if name == "copy_":
                _record_transfer(self.counters, args[1], _is_on_device(args[0]), any(args[2:]))
            if not on_gpu or name in ("copy_", "set_"):
                return func(*args, **kwargs)
            _validate_operands(name, args, kwargs)
            self.counters.record_operator(func, args, kwargs, _is_on_device)
            result = func(*args, **kwargs)
        for tensor in _collect_tensors(result):
            _mark_device(tensor, True)
        return result


class _FakeFunctionMode(TorchFunctionMode):
    """Overrides the device attributes, and turns transfers to CUDA into device flags."""

    def __init__(self, dispatch_mode):
        super().__init__()
        self.dispatch_mode = dispatch_mode

    def _transfer_tensor(self, tensor, to_gpu, dtype=None, non_blocking=False):
        _record_transfer(self.dispatch_mode.counters, tensor, to_gpu, non_blocking)
        return _move_tensor(tensor, to_gpu, dtype)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        on_gpu = any(map(_is_on_device, _collect_tensors(*args, *kwargs.values())))
        if name == "__get__" and on_gpu:
            device_attributes = {"device": GPU, "is_cpu": False, "is_cuda": True}
            return device_attributes.get(getattr(func.__self__, "__name__", ""), func(*args))
        if name in ("numpy", "__array__") and on_gpu:
            raise WrongDeviceError("NumPy cannot read a tensor on the GPU")
        non_blocking = kwargs.get("non_blocking", False)
        if name in ("cpu", "cuda"):
            return self._transfer_tensor(args[0], name == "cuda", None, non_blocking)
        if name == "to" and kwargs.pop("copy", False):
            args = (args[0].clone(), *args[1:])
        if name == "to" and isinstance(other := args[-1], Tensor) and len(args) > 1:
            return self._transfer_tensor(args[0], _is_on_device(other), other.dtype, non_blocking)
        if name == "to" and (target := torch._C._nn._parse_to(*args[1:], **kwargs))[0]:
            return self._transfer_tensor(args[0], target[0].type == "cuda", *target[1:3])
        if name == "__setitem__" and on_gpu and isinstance(args[2], int | float):
            # As for a CUDA tensor, the Python scalar first becomes a host tensor.
            args = (*args[:2], torch.tensor(args[2], dtype=args[0].dtype, device="cpu"))
        if name == "tolist":
            _record_transfer(self.dispatch_mode.counters, args[0], to_gpu=False)
        if name == "is_pinned":
            return _is_pinned(args[0])
        if name == "pin_memory":
            return _mark_pinned(args[0].clone())
        if kwargs.pop("pin_memory", False):
            return _mark_pinned(func(*args, **kwargs))
        has_device = kwargs.get("device") is not None and name != "_parse_to"
        if has_device:
            on_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
        result = self._call_function(func, args, kwargs, on_gpu)
        if name in _DATA_FACTORIES and (has_device or name == "new_tensor"):
            return self._transfer_tensor(result, on_gpu)
        return _move_tensor(result, on_gpu) if has_device and isinstance(result, Tensor) else result

    def _call_function(self, func, args, kwargs, on_gpu):
        dispatch_mode, name = self.dispatch_mode, func.__name__
        previous_state = dispatch_mode.creates_on_gpu, dispatch_mode.counters
        dispatch_mode.creates_on_gpu = on_gpu
        if name in _SPARSE_FACTORIES:
            has_size = "size" in kwargs or len(args) > (2 if "coo" in name else 3)
            if on_gpu and (kwargs.get("check_invariants") or not has_size):
                dispatch_mode.counters.record_wait(name)
            dispatch_mode.counters = DeviceCounters()
        elif name in _VALIDATED_ON_CPU_ONLY and (len(args) > 1 or kwargs):
            dispatch_mode.counters = DeviceCounters()
        try:
            return func(*args, **kwargs)
        finally:
            dispatch_mode.creates_on_gpu, dispatch_mode.counters = previous_state


@contextmanager
def fake_cuda_device():
    if torch.cuda.is_available():
        pytest.skip("the fake device cannot run beside a real GPU")
    counters = DeviceCounters()
    dispatch_mode, generator = _FakeDispatchMode(counters), torch.Generator()
    run_backward = torch.autograd._engine_run_backward

    def backward(*args, **kwargs):
        """Torch leaves the mode while it handles `backward`, but custom gradients need it."""
        with _FakeFunctionMode(dispatch_mode):
            return run_backward(*args, **kwargs)

    def synchronize(*_):
        counters.record_wait("synchronize")

    with (
        mock.patch.multiple(
            devices,
            get_cuda_unavailable_reason=lambda _: None,
            count_resident_warps=lambda _: 8,
            has_tensor_cores=lambda _: False,
        ),
        mock.patch.multiple(
            torch.cuda,
            current_device=lambda: 0,
            current_stream=lambda *_: mock.Mock(synchronize=synchronize),
            synchronize=synchronize,
            mem_get_info=lambda *_: (2**36, 2**36),
            memory_allocated=lambda *_: 0,
            memory_reserved=lambda *_: 0,
            default_generators=[generator],
            get_rng_state=lambda _: generator.get_state(),
            set_rng_state=lambda state, _: generator.set_state(state),
        ),
        mock.patch.object(torch.autograd, "_engine_run_backward", backward),
        dispatch_mode,
        _FakeFunctionMode(dispatch_mode),
    ):
        yield counters
