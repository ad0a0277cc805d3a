"""Hashing, recognising and safely replacing plain files."""

import glob
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
        while left > 0 and (chunk := file.read(min(left, CHUNK))):
            left -= len(chunk)
            yield chunk


def stamp(path: Path) -> str:
    """Changes whenever the file does: a writer can put the size and mtime back, but not the ctime."""
    status = path.stat()
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


@contextmanager
def aside(path: Path) -> Iterator[Path]:
    """A hidden name beside `path` to write under. Whatever still has that name afterwards is removed."""
    partial = path.with_name(f".{path.name[:100]}.{os.getpid()}.{threading.get_ident()}.partial")
    UNFINISHED.add(partial)
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)
        UNFINISHED.discard(partial)


def remove_abandoned(folder: Path, name: str = "") -> None:
    """Remove what killed processes were writing under `aside`, for one file name or for all."""
    for partial in folder.glob(f".{glob.escape(name[:100]) or '*'}.*.*.partial"):
        import psutil

        writer = partial.name.split(".")[-3]
        if writer.isdecimal() and not psutil.pid_exists(int(writer)):
            partial.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for writing, so that it is at all times either its old self or wholly the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(path.parent, path.name)
    with aside(path) as partial:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="surrogateescape"))
