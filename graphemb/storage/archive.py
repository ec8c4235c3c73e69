"""The container of saved graphs, models and checkpoints: safetensors with a JSON header.

docs/formats.md describes each kind.
"""

import hashlib
import json
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from graphemb.ops.memory import empty
from graphemb.storage import migrations
from graphemb.storage.files import PathLike, reserve_output_path
from graphemb.storage.sources import materialize_file

VERSION = 3
FIRST_VERSION_WITH_CHECKSUM = 3
_CHUNK_BYTES = 2**22
# safetensors rejects metadata beyond 100 MB, so a longer header is stored as a tensor.
_MAX_HEADER_BYTES = 2**20


def add_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{key}": tensor for key, tensor in tensors.items()}


def select_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        key.removeprefix(f"{prefix}."): tensor
        for key, tensor in tensors.items()
        if key.startswith(f"{prefix}.")
    }


def _to_cpu(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu().contiguous()


def _copy_tensor(tensor: Tensor) -> Tensor:
    return empty(tensor.shape, tensor.dtype, tensor.device).copy_(tensor)


def compute_digest(tensors: Mapping[str, Tensor]) -> str:
    """Returns the SHA-256 of the keys, shapes and bytes of the `tensors` that affect training."""
    hasher = hashlib.sha256()
    for key, tensor in sorted(tensors.items()):
        if key.endswith("names.kinds") or "excluded_pairs." in key:  # neither affects training
            continue
        hasher.update(f"{key}{list(tensor.shape)}".encode())
        hasher.update(_to_cpu(tensor).numpy().reshape(-1).data)
    return hasher.hexdigest()


def _compute_checksum(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> int:
    """The CRC-32 of the header, each tensor's key, type and shape, and the CRC-32 of each chunk."""
    layouts, chunks = [], []
    for key, tensor in sorted(tensors.items()):
        layouts.append([key, str(tensor.dtype), list(tensor.shape)])
        if tensor.numel():
            chunks += tensor.reshape(-1).view(torch.uint8).split(_CHUNK_BYTES)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # zlib releases the GIL
        checksums = list(pool.map(zlib.crc32, [chunk.numpy().data for chunk in chunks]))
    return zlib.crc32(json.dumps([header, layouts, checksums]).encode())


def write(path: PathLike, kind: str, header: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Writes `header` and `tensors` to `path` as a file of `kind`, with a checksum."""
    tensors = {key: _to_cpu(tensor) for key, tensor in tensors.items()}
    if len(encoded := json.dumps(header)) > _MAX_HEADER_BYTES:
        tensors["header"] = torch.frombuffer(bytearray(encoded, "ascii"), dtype=torch.uint8)
        header = {}
    header = {"kind": kind, "version": VERSION, **header}
    header["checksum"] = _compute_checksum(header, tensors)
    with reserve_output_path(path) as temporary_path:
        try:
            save_file(tensors, temporary_path, {"graphemb": json.dumps(header)})
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


@contextmanager
def report_damage(path: PathLike, kind: str) -> Iterator[None]:
    """Converts the errors that malformed content causes into a ValueError that names the file."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (SafetensorError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} is not a graphemb {kind}, or is truncated or damaged ({cause})"
        ) from error


def read(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Returns the header and tensors of a file of `kind`, after verifying its checksum.

    Tensors are copied, since reading a memory-mapped file after truncation raises SIGBUS. The
    exception is `state.*`, which the caller copies into a module's parameters.
    """
    with report_damage(path, kind), materialize_file(path) as local_path:
        Path(local_path).open("rb").close()  # raises the standard OSError for a missing file
        with safe_open(local_path, "pt") as file, torch.device("cpu"):
            header = json.loads((file.metadata() or {})["graphemb"])
            tensors = {key: file.get_tensor(key) for key in list(file.keys())}
        stored_kind, is_newer = header["kind"], header["version"] > VERSION
    if stored_kind != kind:
        raise ValueError(f"{path} holds a graphemb {stored_kind}, not a {kind}")
    if is_newer:
        raise ValueError(
            f"{path} has format version {header['version']}, and this graphemb reads up to "
            f"{VERSION}; upgrade graphemb"
        )
    with report_damage(path, kind):
        if "checksum" not in header and header["version"] < FIRST_VERSION_WITH_CHECKSUM:
            migrations.validate_keys(header, tensors)
        elif header.pop("checksum") != _compute_checksum(header, tensors):
            raise ValueError("its content does not match its checksum")
    if "header" in tensors:
        header |= json.loads(tensors.pop("header").numpy().tobytes())
    return header, {k: t if k.startswith("state.") else _copy_tensor(t) for k, t in tensors.items()}
