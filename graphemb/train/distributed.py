"""Process groups and collectives, on torch.distributed."""

import atexit
import gc
import os
import time
import weakref
from collections.abc import Sequence
from importlib import import_module

import torch
import torch.distributed as dist
from torch import Tensor


def get_rank_and_world_size() -> tuple[int, int]:
    """Return (0, 1) if there is no process group."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return 0, 1


def _destroy_process_group() -> None:
    """Stop the group's threads, which exit only when its last reference is dropped.

    A thread that frees a tensor during interpreter shutdown requests the GIL, which aborts.
    """
    if dist.is_initialized():
        group = weakref.ref(dist.group.WORLD)
        dist.destroy_process_group()
        gc.collect()
        if group() is not None:
            time.sleep(0.25)  # still referenced, so let the threads take the GIL before shutdown


def select_backend(device_ids: Sequence[bytes]) -> str:
    """Return "nccl" if every rank has its own GPU. `device_ids` has a UUID or b"cpu" for each."""
    return (
        "nccl" if b"cpu" not in device_ids and len(set(device_ids)) == len(device_ids) else "gloo"
    )


def join_process_group(device: torch.device) -> None:
    """Join torchrun's process group, unless there is none or it is already initialized."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or dist.is_initialized():
        return
    # If imported after the group exists, as by torch's optimizers, this module keeps a reference to
    # the group in its default arguments.
    import_module("torch.distributed.nn")
    device_id = "cpu"
    if device.type == "cuda":
        torch.cuda.set_device(device)
        device_id = str(torch.cuda.get_device_properties(device).uuid)
    store, rank, world_size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(f"graphemb/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
    store.set(f"device/{rank}", device_id)
    backend = select_backend([store.get(f"device/{other}") for other in range(world_size)])
    dist.init_process_group(backend, store=store, rank=rank, world_size=world_size)
    atexit.register(_destroy_process_group)


def broadcast_from_first_rank(tensor: Tensor) -> Tensor:
    """Overwrite `tensor` with that of rank 0, and return it."""
    if get_rank_and_world_size()[1] > 1:
        dist.broadcast(tensor, 0)
    return tensor


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Sum `tensor` over all ranks in place, and return it."""
    if get_rank_and_world_size()[1] > 1:
        dist.all_reduce(tensor)
    return tensor
