"""Output: atomic replacement of regular files, and direct writes to streams."""

import bz2
import fcntl
import gzip
import io
import lzma
import os
import secrets
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

type PathLike = str | os.PathLike[str]

COMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def get_uncompressed_name(path: PathLike) -> Path:
    """Returns the file name without a compression suffix: `edges.CSV` for `data/edges.CSV.gz`."""
    path = Path(path)
    return Path(path.stem if path.suffix.lower() in COMPRESSORS else path.name)


def get_format_suffix(path: PathLike) -> str:
    """Returns the lowercase suffix of `path`, ignoring a compression suffix."""
    return get_uncompressed_name(path).suffix.lower()


def get_file_descriptor(path: PathLike) -> int | None:
    """Returns the descriptor that `path` refers to, such as 1 for /dev/stdout, or None."""
    link = Path(path).absolute()
    for _ in range(40):
        if link.name.isdecimal() and link.parent.resolve() == Path("/dev/fd").resolve():
            return int(link.name)
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def is_stream(path: PathLike) -> bool:
    """Whether `path` is "-", a pipe, a device or an open descriptor."""
    if path == "-" or get_file_descriptor(path) is not None:
        return True
    return Path(path).exists() and not (Path(path).is_file() or Path(path).is_dir())


def is_standard_output(path: PathLike) -> bool:
    return path == "-" or get_file_descriptor(path) == 1


def is_standard_input(path: PathLike) -> bool:
    return path == "-" or get_file_descriptor(path) == 0


def would_overwrite(output: PathLike, other: PathLike) -> bool:
    """Whether `output` is the file `other` by any name or link, or is in the directory `other`."""
    target = Path("/dev/stdout" if output == "-" else output)
    protected = Path("/dev/stdin" if other == "-" else other)
    if target.exists() and not target.is_file():  # pipes and terminals have no stored content
        return False
    if target.resolve().is_relative_to(protected.resolve()):
        return True
    paths = protected.iterdir() if protected.is_dir() else [protected]
    return target.exists() and any(path.exists() and target.samefile(path) for path in paths)


def _make_temporary_name(target: Path, token: str) -> str:
    return f".{zlib.crc32(os.fsencode(target.name)):08x}.{token}.partial"


def _open_lock_file(directory: Path) -> IO[bytes]:
    """Opens the file that a writer keeps locked. The OS releases the lock if the writer exits."""
    return (directory / directory.name).open("ab")


def remove_abandoned_writes(path: PathLike) -> None:
    """Removes the staging directories of processes that were killed while writing `path`."""
    target = Path(path).resolve()
    for directory in target.parent.glob(_make_temporary_name(target, "*")):
        if not directory.is_symlink():
            with suppress(OSError), _open_lock_file(directory) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(directory)


@contextmanager
def _create_staging_directory(path: PathLike) -> Iterator[Path]:
    """Yields a locked directory next to `path`, for the new file and any temporary files."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a directory")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is read-only")
    remove_abandoned_writes(target)
    with ExitStack() as stack:
        is_locked = False
        while not is_locked:  # another process may remove it before it is locked
            directory = target.with_name(_make_temporary_name(target, secrets.token_hex(4)))
            try:
                directory.mkdir()
            except OSError as error:
                raise type(error)(f"cannot write {path}: {error.strerror}") from None
            stack.callback(shutil.rmtree, directory, ignore_errors=True)
            with suppress(FileNotFoundError):
                lock = stack.enter_context(_open_lock_file(directory))
                with suppress(OSError):  # without lock support, cleanup is skipped too
                    fcntl.flock(lock, fcntl.LOCK_EX)
                is_locked = os.fstat(lock.fileno()).st_nlink > 0
        yield directory


def validate_writable(path: PathLike) -> None:
    """Raises the OSError that writing `path` would raise, without modifying it."""
    if not is_stream(path):
        with _create_staging_directory(path):
            pass
    elif path != "-" and get_file_descriptor(path) is None and not os.access(path, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is read-only")
    elif get_file_descriptor(path) is not None and not Path(path).exists():
        raise FileNotFoundError(f"cannot write {path}: it is not open")


class _UnseekableWriter(io.RawIOBase):
    """Hides `seek`, which succeeds but has no effect on writes in append mode."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._stream.write(data)


@contextmanager
def _open_stream(path: PathLike) -> Iterator[IO[bytes]]:
    sys.stdout.flush()
    with ExitStack() as stack:
        if path == "-":
            stream = sys.stdout.buffer
            stack.callback(stream.flush)
        elif (descriptor := get_file_descriptor(path)) is not None:
            # Opening /dev/stdout by its name would empty the file that the shell appends to.
            stream = stack.enter_context(os.fdopen(os.dup(descriptor), "wb"))
        else:
            stream = stack.enter_context(Path(path).open("wb"))
        yield stack.enter_context(io.BufferedWriter(_UnseekableWriter(stream)))


@contextmanager
def replace_atomically(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` if, and only if, the block succeeds."""
    target = Path(path).resolve()
    with _create_staging_directory(path) as directory:
        temporary_path = directory / target.name
        temporary_path.touch()
        mode = (target if target.exists() else temporary_path).stat().st_mode
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.chmod(mode)
        temporary_path.replace(target)


@contextmanager
def open_output(path: PathLike) -> Iterator[IO[bytes]]:
    """Opens `path` for writing, compressed according to its suffix. "-" is standard output."""
    with ExitStack() as stack:
        if is_stream(path):
            file = stack.enter_context(_open_stream(path))
        else:
            file = stack.enter_context(stack.enter_context(replace_atomically(path)).open("wb"))
        compress = COMPRESSORS.get(Path(path).suffix.lower())
        if compress:  # gzip files claim to be seekable, but cannot seek backwards while writing
            compressed = stack.enter_context(compress(file, "wb"))
            file = stack.enter_context(io.BufferedWriter(_UnseekableWriter(compressed)))
        yield file


@contextmanager
def reserve_output_path(path: PathLike) -> Iterator[Path]:
    """Like `open_output`, but yields a temporary path, for libraries that take a file name."""
    if not is_stream(path) and Path(path).suffix.lower() not in COMPRESSORS:
        with replace_atomically(path) as temporary_path:
            yield temporary_path
        return
    with tempfile.TemporaryDirectory() as directory:
        yield (temporary_path := Path(directory) / Path(path).name)
        with temporary_path.open("rb") as content, open_output(path) as file:
            shutil.copyfileobj(content, file)
