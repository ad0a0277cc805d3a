"""Hashing, recognising and safely replacing plain files."""

import glob
import os
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from blake3 import blake3

CHUNK = 1 << 20
Bytes = bytes | memoryview
UNFINISHED: set[Path] = set()
"""What this process is writing, for it to remove if it must leave at once."""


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
    """A file or a folder that is of no use any more, if it can be removed."""
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def partial_file(path: Path) -> Iterator[Path]:
    """A hidden name beside `path` to write under. Whatever still has that name afterwards is removed.

    So is what killed processes were writing in place of the same `path`.
    """
    prefix = f".{path.name[:50]}."
    for abandoned in path.parent.glob(f"{glob.escape(prefix)}*.*.partial"):
        import psutil

        writer = abandoned.name.split(".")[-3]
        if writer.isdecimal() and not psutil.pid_exists(int(writer)):
            remove(abandoned)
    UNFINISHED.add(partial := path.with_name(f"{prefix}{os.getpid()}.{threading.get_ident()}.partial"))
    try:
        yield partial
    finally:
        remove(partial)
        UNFINISHED.discard(partial)


@contextmanager
def blaming(path: Path, instead_of: Path | None = None) -> Iterator[None]:
    """A failed write names no file, and the user must know which disk is full."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(instead_of)):
            error.filename = str(path)
        raise


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for writing, so that it is at all times either its old self or wholly the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with partial_file(path) as partial, blaming(path, instead_of=partial):
        with partial.open("wb") as file:
            yield file
        partial.replace(path)


@contextmanager
def set_aside(path: Path) -> Iterator[None]:
    """Take a file out of the way, and put it back if the block fails. Windows refuses, if another has it open."""
    with partial_file(path.with_name(f"old.{path.name}")) as aside:
        with suppress(FileNotFoundError):
            path.rename(aside)
        try:
            yield
        except BaseException:
            with suppress(FileNotFoundError):
                aside.replace(path)
            raise
