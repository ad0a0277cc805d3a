"""Writing files for the user: whole or not at all, and never over one that a job reads."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from blake3 import blake3

from onnxfit.cache import files
from onnxfit.cache.store import Store
from onnxfit.stages.errors import BadInput
from onnxfit.stages.model import save, wire
from onnxfit.stages.model.records import Model

from ..execution import closure


class Outputs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._inputs: set[tuple[int, int]] = set()

    def protect(self, paths: Iterable[str | Path | None]) -> None:
        self._inputs |= {_identity(Path(path)) for path in paths if path and os.path.exists(path)}  # noqa: PTH110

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

    def layout(self, model: Model, path: Path, external: bool, data_name: str | None = None) -> dict[Path, wire.Parts]:
        """The files of a model, the data file first so that the model never refers to one that is not yet there."""
        whole = save.inline(self._store.blobs, model)
        if not (model.weights and external) and sum(map(len, whole)) <= save.PROTOBUF_LIMIT:
            return {self.permit(path): whole}
        data_path = path.with_name(data_name or f"{path.name}.data")
        graph, data = save.with_data_file(self._store.blobs, model, data_path.name)
        return {self.permit(data_path): data, self.permit(path): graph}

    def save(self, model: Model, layout: dict[Path, wire.Parts]) -> list[str]:
        """Returns the digest of each file. A file that is as we last wrote it is left alone."""
        content = [closure.digest(save.__name__), model.graph.digest, *(path.name for path in layout)]
        digests = {path: self._known_digest(path, content) for path in layout}
        *data_files, model_file = layout
        ours = {}
        with ExitStack() as commit:  # No file is replaced until all are written.
            for path in [path for path in reversed(layout) if not digests[path]]:
                hasher, file = blake3(), commit.enter_context(files.replacing(path))
                for chunk in wire.chunks(layout[path]):
                    hasher.update(chunk)
                    file.write(chunk)
                file.flush()
                digests[path], ours[path] = hasher.hexdigest(), _identity(Path(file.name))
            # Two files cannot be replaced at once, and the old model would load the new weights without a word.
            if model_file in ours and ours.keys() & data_files:
                model_file.unlink(missing_ok=True)
        for path, identity in ours.items():
            with suppress(OSError):  # The output is there, even if the cache has no room to note it.
                note = {"stamp": files.stamp(path), "content": content, "digest": digests[path]}
                if _identity(path) == identity:  # Or another process has replaced it already.
                    self._store.index.set(f"output:{real(path).as_uri()}", note)
        return list(digests.values())

    def _known_digest(self, path: Path, content: list[str]) -> str:
        note = self._store.index.get(f"output:{real(path).as_uri()}") if path.exists() else None
        return note["digest"] if note and (note["stamp"], note["content"]) == (files.stamp(path), content) else ""


def real(path: Path) -> Path:
    """Where a path leads once its missing folders are made, as `new/../model.onnx` does."""
    return Path(os.path.realpath(path))  # `resolve` raises on a loop of links.


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
