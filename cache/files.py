"""Hashing and recognising plain files, and hidden names to write them under."""

import glob
import itertools
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from blake3 import blake3

CHUNK = 1 << 20
Bytes = bytes | memoryview
UNFINISHED: set[Path] = set()
"""What this process is writing, for it to remove if it must leave at once."""
_serial_numbers = itertools.count()


def digest(chunks: Iterable[Bytes]) -> str:
    hasher = blake3()
    for chunk in chunks:
        hasher.update(chunk)
    return hasher.hexdigest()


def read_chunks(path: Path, offset: int = 0, length: int | None = None) -> Iterator[bytes]:
    """A file, or a span of it, in pieces small enough that memory does not follow its size."""
    with path.open("rb", buffering=0) as file:
        left = os.fstat(file.fileno()).st_size - offset if length is None else length
        file.seek(offset)
        while left > 0:
            if not (chunk := file.read(min(left, CHUNK))):
                raise OSError(f"{path} was cut short while it was being read")
            left -= len(chunk)
            yield chunk


def change_time_ns(path: Path | str) -> int:
    """When the file's data or metadata last changed. Unlike the modification time, `os.utime` cannot put it back."""
    if sys.platform == "win32":
        from . import windows

        return windows.change_time_ns(path)
    return os.stat(path).st_ctime_ns  # noqa: PTH116


def stamp(path: Path | str) -> str:
    """A text that changes whenever the file does."""
    status = os.stat(path)  # noqa: PTH116
    changed = change_time_ns(path) if sys.platform == "win32" else status.st_ctime_ns
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{changed}"


def remove(path: Path) -> None:
    """Remove a file or a folder, and ignore any failure."""
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def hidden_name(path: Path, suffix: str) -> Path:
    """A new hidden name beside `path`. It holds this process's id, which tells when the file has been abandoned."""
    return path.with_name(f"{_hidden_prefix(path)}{os.getpid()}.{next(_serial_numbers)}.{suffix}")


def remove_abandoned(path: Path, suffix: str) -> None:
    """Remove the files that processes which were killed have left under hidden names for `path`."""
    for hidden in path.parent.glob(f"{glob.escape(_hidden_prefix(path))}*.*.{suffix}"):
        import psutil

        writer = hidden.name.split(".")[-3]
        if writer.isdecimal() and not psutil.pid_exists(int(writer)):
            remove(hidden)


def _hidden_prefix(path: Path) -> str:
    return f".{path.name[:50]}."  # The whole name might leave no room for the rest.


@contextmanager
def partial_file(path: Path) -> Iterator[Path]:
    """A hidden name beside `path` to write under. Whatever still has that name afterwards is removed."""
    remove_abandoned(path, "partial")
    partial = hidden_name(path, "partial")
    UNFINISHED.add(partial)
    try:
        yield partial
    finally:
        remove(partial)
        UNFINISHED.discard(partial)


@contextmanager
def blaming(path: Path, instead_of: Path | None = None) -> Iterator[None]:
    """Put `path` in an OSError that names no file, as a failed write does. The user must know which disk is full."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(instead_of)):
            error.filename = str(path)
        raise
