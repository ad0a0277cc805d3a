"""Writing files for the user: whole or not at all, and never over one that a job reads."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from blake3 import blake3

from onnxfit.cache import files
from onnxfit.cache.store import Store
from onnxfit.stages.errors import BadInput
from onnxfit.stages.model import save, wire
from onnxfit.stages.model.records import BINARY, Model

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
        if (target := real(path)).is_dir():
            raise BadInput(f"{path} is a folder, so a file of that name cannot be written")
        if target.exists() and not target.is_file():
            raise BadInput(f"{path} is not a plain file; choose another name to write to")
        if target.exists() and _identity(target) in self._inputs:
            raise BadInput(f"{path} is an input of this command; choose another name to write to")
        return path

    def write(self, path: Path, data: str | bytes) -> str:
        data = data.encode(errors="surrogateescape") if isinstance(data, str) else data
        if not (self.permit(path).exists() and path.stat().st_size == len(data) and path.read_bytes() == data):
            with files.replacing(path) as file:
                file.write(data)
        return str(path)

    def layout(self, model: Model, path: Path, external: bool, data_name: str | None = None) -> Layout:
        blobs = self._store.fetch(model.graph, *model.weights, *model.binaries)
        beside, graph = save.binaries(blobs, model), save.inline(blobs, model)
        if (model.weights and external) or sum(map(len, graph)) > save.PROTOBUF_LIMIT:
            name = data_name or f"{path.name}.data"
            graph, beside[name] = save.with_data_file(blobs, model, name)
        named = {path.with_name(name): parts for name, parts in beside.items()} | {path: graph}
        return Layout(model, path, {self.permit(each): parts for each, parts in named.items()})

    def save(self, *layouts: Layout) -> dict[Path, str]:
        """All or none. Returns the digest of each file. A file that is as we last wrote it is left alone."""
        parts = {path: own for layout in layouts for path, own in layout.files.items()}
        contents = {path: layout.content for layout in layouts for path in layout.files}
        digests, ours = {path: self._known_digest(path, contents[path]) for path in parts}, {}
        with ExitStack() as old, ExitStack() as commit:  # No file is replaced until all are written.
            for path in [path for path in reversed(parts) if not digests[path]]:
                hasher, file = blake3(), commit.enter_context(files.replacing(path))
                for chunk in wire.chunks(parts[path]):
                    hasher.update(chunk)
                    file.write(chunk)
                file.flush()
                digests[path], ours[path] = hasher.hexdigest(), _identity(Path(file.name))
            # Two files cannot be replaced at once, and the old model would load the new weights without a word.
            for path in ours if sum(path.suffix != BINARY for path in ours) > 1 else ():
                old.enter_context(files.set_aside(path))
        for path, identity in ours.items():
            with suppress(OSError):  # The output is there, even if the cache has no room to note it.
                note = {"stamp": files.stamp(path), "content": contents[path], "digest": digests[path]}
                if _identity(path) == identity:  # Or another process has replaced it already.
                    self._store.index.set(f"output:{real(path).as_uri()}", note)
        return digests

    def _known_digest(self, path: Path, content: list[str]) -> str:
        note = self._store.index.get(f"output:{real(path).as_uri()}") if path.exists() else None
        return note["digest"] if note and (note["stamp"], note["content"]) == (files.stamp(path), content) else ""


def real(path: Path) -> Path:
    """Where a path leads once its missing folders are made, as `new/../model.onnx` does."""
    return Path(os.path.realpath(path))  # `resolve` raises on a loop of links.


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
