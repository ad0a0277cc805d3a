"""Writing files for the user: whole or not at all, and never over one that a job reads."""

import errno
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from blake3 import blake3

from onnxfit.cache import files
from onnxfit.cache.store import Store
from onnxfit.cache.transaction import Transaction, transaction
from onnxfit.stages.errors import BadInput
from onnxfit.stages.model import save, wire
from onnxfit.stages.model.records import BINARY, Model

from ..credentials import mask_urls
from ..execution import closure


@dataclass(frozen=True)
class Layout:
    model: Model
    path: Path
    files: dict[Path, wire.Parts]
    """The model's own comes last, so that it never refers to one that is not yet there."""

    @property
    def data_file(self) -> Path | None:
        return next((each for each in self.files if each != self.path and each.suffix != BINARY), None)

    @property
    def content(self) -> list[str]:
        """All that decides their bytes."""
        return [closure.digest(save.__name__), self.model.graph.digest, *(path.name for path in self.files)]


@dataclass(frozen=True)
class LockFile:
    path: Path
    text_for: Callable[[Mapping[Path, str]], str]
    """Makes its text from the digests of the files that are saved with it."""


class Outputs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._inputs: set[tuple[int, int]] = set()

    def protect(self, paths: Iterable[str | Path | None]) -> None:
        self._inputs |= {_identity(Path(path)) for path in paths if path and os.path.exists(path)}  # noqa: PTH110

    def reserve(self, paths: Iterable[Path]) -> None:
        """Before any work: all that a run may write, of which no two may be one file."""
        names = Counter(os.path.normcase(real(path)) for path in paths)
        for name in (name for name, count in names.items() if count > 1):
            raise BadInput(f"{name} would be written twice, as two different things; choose another name for one")

    def permit(self, path: Path) -> Path:
        if (shown := mask_urls(str(path))) != str(path):
            raise BadInput(f"{shown} is a URL, and onnxfit writes only to files")
        try:
            status = real(path).stat()
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise
            return path  # There is no such file, or writing it will say what is wrong.
        if stat.S_ISDIR(status.st_mode):
            raise BadInput(f"{path} is a folder, so a file of that name cannot be written")
        if not stat.S_ISREG(status.st_mode):
            raise BadInput(f"{path} is not a plain file; choose another name to write to")
        if (status.st_dev, status.st_ino) in self._inputs:
            raise BadInput(f"{path} is an input of this command; choose another name to write to")
        return path

    def write(self, path: Path, data: str | bytes) -> str:
        self.permit(path)
        with transaction() as pending:
            _write_if_different(pending, path, data)
        return str(path)

    def layout(self, model: Model, path: Path, external: bool, data_name: str | None = None) -> Layout:
        blobs = self._store.fetch(model.graph, *model.weights, *model.binaries)
        beside, graph = save.binaries(blobs, model), save.inline(blobs, model)
        if (model.weights and external) or sum(map(len, graph)) > save.PROTOBUF_LIMIT:
            name = data_name or f"{path.name}.data"
            graph, beside[name] = save.with_data_file(blobs, model, name)
        named = {path.with_name(name): parts for name, parts in beside.items()} | {path: graph}
        return Layout(model, path, {self.permit(each): parts for each, parts in named.items()})

    def save(self, *layouts: Layout, lock: LockFile | None = None) -> None:
        """Write the models' files and their lock, all or none. A file that is as we last wrote it is left alone."""
        parts = {path: file for layout in layouts for path, file in layout.files.items()}
        contents = {path: layout.content for layout in layouts for path in layout.files}
        digests = {path: self._known_digest(path, contents[path]) for path in parts}
        outdated = [path for path in parts if not digests[path]]
        identities = {}
        if lock:
            self.permit(lock.path)
        with transaction() as pending:
            for path in outdated:
                with pending.open(path) as file:
                    digests[path] = _copy(parts[path], file)
                identities[path] = _identity(Path(file.name))
            if lock:
                _write_if_different(pending, lock.path, lock.text_for(digests))
        for path, identity in identities.items():
            with suppress(OSError):  # The output is there, even if the cache has no room to note it.
                note = {"stamp": files.stamp(path), "content": contents[path], "digest": digests[path]}
                if _identity(path) == identity:  # Or another process has replaced it already.
                    self._store.index.set(f"output:{real(path).as_uri()}", note)

    def _known_digest(self, path: Path, content: list[str]) -> str:
        """The digest of a file that still holds this content as we wrote it. Empty for any other."""
        try:
            stamp = files.stamp(path)
        except OSError:
            return ""
        note = self._store.index.get(f"output:{real(path).as_uri()}")
        return note["digest"] if note and (note["stamp"], note["content"]) == (stamp, content) else ""


def _copy(parts: wire.Parts, file: BinaryIO) -> str:
    """Write the parts to a file, and return their digest."""
    hasher = blake3()
    for chunk in wire.chunks(parts):
        hasher.update(chunk)
        file.write(chunk)
    return hasher.hexdigest()


def _write_if_different(pending: Transaction, path: Path, data: str | bytes) -> None:
    data = data.encode(errors="surrogateescape") if isinstance(data, str) else data
    with suppress(OSError):
        if path.stat().st_size == len(data) and path.read_bytes() == data:
            return
    with pending.open(path) as file:
        file.write(data)


def real(path: Path) -> Path:
    """Where a path leads once its missing folders are made, as `new/../model.onnx` does."""
    return Path(os.path.realpath(path))  # `resolve` raises on a loop of links.


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
