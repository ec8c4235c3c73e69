"""Input: files, pipes and archives, each opened once, with limits on expansion and line length."""

import gzip
import io
import lzma
import os
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from graphemb.storage.files import COMPRESSORS, PathLike, get_file_descriptor, is_stream

MAX_LINE_LENGTH = 2**24
# Compressed data may expand to the maximum of this byte count and this multiple of its size.
MIN_EXPANSION_LIMIT_BYTES, MAX_EXPANSION_RATIO = 2**26, 100
# Dense matrix files are mostly zeros, so they compress further.
MAX_MATRIX_EXPANSION_RATIO = 500
BLOCK_CHARACTERS = 2**19

_CORRUPTION_ERRORS = EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, zipfile.BadZipFile


class LineTooLongError(ValueError):
    """A line exceeds `MAX_LINE_LENGTH`. The caller adds the path to the message."""


def validate_expansion(path: PathLike, compressed: int, expanded: int, ratio: int) -> None:
    if expanded > max(MIN_EXPANSION_LIMIT_BYTES, ratio * compressed):
        raise ValueError(
            f"{path} expands beyond the limit of {MIN_EXPANSION_LIMIT_BYTES >> 20} MiB and {ratio} "
            "times its size; if it is trusted, unpack it first"
        )


class _CountingReader(io.RawIOBase):
    """Counts the bytes read from `file`, and passes the running total to `on_read`."""

    def __init__(self, file: IO[bytes], on_read: Callable[[int], None] = lambda _: None) -> None:
        self._file, self._on_read, self.count = file, on_read, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(buffer)  # type: ignore[attr-defined]
        self.count += size
        self._on_read(self.count)
        return size


def _open_raw(path: PathLike, stack: ExitStack) -> Any:
    if path == "-":
        return sys.stdin.buffer
    if Path(path).is_socket() and (descriptor := get_file_descriptor(path)) is not None:
        return stack.enter_context(
            os.fdopen(os.dup(descriptor), "rb")
        )  # sockets cannot be reopened
    return stack.enter_context(Path(path).open("rb"))


@contextmanager
def open_input(
    path: PathLike, *, seekable: bool = False, ratio: int = MAX_EXPANSION_RATIO
) -> Iterator[IO[bytes]]:
    """Opens a file or pipe as decompressed bytes. "-" is standard input.

    With `seekable`, an unseekable input is buffered in memory. `ratio` limits decompression.
    """
    try:
        with ExitStack() as stack:
            file = _open_raw(path, stack)
            decompress = COMPRESSORS.get(Path(path).suffix.lower())
            if is_stream(path):  # streams have no suffix, so check the gzip magic number
                file = io.BufferedReader(_CountingReader(file))
                decompress = gzip.open if file.peek(2)[:2] == b"\x1f\x8b" else decompress
            if decompress:
                compressed = _CountingReader(file)
                expanded = _CountingReader(
                    stack.enter_context(decompress(compressed)),
                    lambda count: validate_expansion(path, compressed.count, count, ratio),
                )
                file = io.BufferedReader(expanded, 2**16)
            yield io.BytesIO(file.read()) if seekable and not file.seekable() else file
    except _CORRUPTION_ERRORS as error:
        raise ValueError(f"{path} is damaged or cut short: {error}") from None


def read_text_blocks(
    file: IO[bytes], encoding: str, newline: str | None = None
) -> Generator[str, None, None]:
    """Yields decoded blocks of about `BLOCK_CHARACTERS` that end at line boundaries."""
    text = io.TextIOWrapper(file, encoding, newline=newline)
    try:
        while block := text.read(BLOCK_CHARACTERS):
            line_end = text.readline(MAX_LINE_LENGTH + 1)
            if (
                len(block) - 1 - block.rfind("\n") + len(line_end.removesuffix("\n"))
                > MAX_LINE_LENGTH
            ):
                raise LineTooLongError(
                    f"a line is longer than the limit of {MAX_LINE_LENGTH:,} characters"
                )
            yield block + line_end
    finally:
        if not text.closed:  # a finalized wrapper would close `file`, with a ResourceWarning
            text.detach()


def _is_compressed(path: PathLike) -> bool:
    """Release 0.3 wrote plain safetensors under any suffix. Their JSON starts at byte 8."""
    if Path(path).suffix.lower() not in COMPRESSORS:
        return False
    with Path(path).open("rb") as file:
        return file.read(10)[8:] != b'{"'


@contextmanager
def materialize_file(path: PathLike) -> Iterator[PathLike]:
    """Yields `path`, or an uncompressed temporary copy if it is a pipe or compressed."""
    if not is_stream(path) and not _is_compressed(path):
        yield path
        return
    with open_input(path) as stream, tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        yield copy.name


def open_zip(file: IO[bytes], path: PathLike, ratio: int = MAX_EXPANSION_RATIO) -> zipfile.ZipFile:
    """Opens a zip archive, after checking its declared sizes, which `zipfile` enforces."""
    archive = zipfile.ZipFile(file)
    expanded = sum(member.file_size for member in archive.infolist())
    validate_expansion(path, file.seek(0, io.SEEK_END), expanded, ratio)
    return archive


@contextmanager
def extract_zip(path: PathLike, ratio: int = MAX_EXPANSION_RATIO) -> Iterator[Path]:
    """Extracts a zip archive to a temporary directory, and yields its innermost sole subdirectory.

    Hidden files and macOS metadata are skipped. Errors name `path`, not the temporary directory.
    """
    with (
        open_input(path, seekable=True) as file,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        archive = open_zip(file, path, ratio)
        for member in archive.infolist():
            parts = Path(member.filename).parts
            if not (member.is_dir() or any(p.startswith((".", "__MACOSX")) for p in parts)):
                try:
                    archive.extract(member, temporary_directory)
                except (RuntimeError, NotImplementedError) as error:  # encrypted or unsupported
                    raise ValueError(f"{path} cannot be unpacked: {error}") from None
        directory = Path(temporary_directory)
        while len(entries := list(directory.iterdir())) == 1 and entries[0].is_dir():
            directory = entries[0]
        try:
            yield directory
        except (ValueError, FileNotFoundError) as error:
            error_type = ValueError if isinstance(error, ValueError) else FileNotFoundError
            raise error_type(str(error).replace(temporary_directory, str(path))) from None


@contextmanager
def resolve_single_file(path: PathLike, ratio: int = MAX_EXPANSION_RATIO) -> Iterator[PathLike]:
    """Yields `path`, or the only file in a zip archive, ignoring a README or license."""
    if Path(path).suffix.lower() != ".zip":
        yield path
        return
    with extract_zip(path, ratio) as directory:
        files = sorted(file for file in directory.rglob("*") if file.is_file())
        files = [f for f in files if not f.name.lower().startswith(("readme", "licen"))] or files
        if len(files) != 1:
            is_collection = any(file.name.endswith("_A.txt") for file in files)
            hint = "read_graphs reads a collection" if is_collection else "unpack it and name one"
            preview = ", ".join(file.name for file in files[:8])
            raise ValueError(f"{path} holds {len(files)} files, not one ({preview}); {hint}")
        yield files[0]
