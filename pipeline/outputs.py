"""Writing files for the user: whole or not at all, and never over one that a job reads."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from blake3 import blake3

from onnxfit.cache import files
from onnxfit.cache.store import Store
from onnxfit.stages.errors import BadInput
from onnxfit.stages.model import save, wire
from onnxfit.stages.model.records import Model

from .execution.cached import code_digest


class Outputs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._inputs: set[tuple[int, int]] = set()

    def protect(self, paths: Iterable[str | Path | None]) -> None:
        self._inputs |= {_identity(Path(path)) for path in paths if path and os.path.exists(path)}  # noqa: PTH110

    def permit(self, path: Path) -> Path:
        if path.is_dir():
            raise BadInput(f"{path} is a folder, so a file of that name cannot be written")
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is not a plain file; choose another name to write to")
        if path.exists() and _identity(path) in self._inputs:
            raise BadInput(f"{path} is an input of this command; choose another name to write to")
        return path

    def write(self, path: Path, data: str | bytes) -> str:
        with files.replacing(self.permit(path)) as file:
            file.write(data.encode(errors="surrogateescape") if isinstance(data, str) else data)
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
        content = [code_digest(), model.graph.digest, *(path.name for path in layout)]
        digests = []
        with ExitStack() as commit:  # No file is replaced until all are written.
            for path, parts in reversed(layout.items()):
                known = self._store.index.get(f"output:{files.stamp(path)}") if path.exists() else None
                if known and known["content"] == content:
                    digests.append(known["digest"])
                    continue
                hasher, file = blake3(), commit.enter_context(files.replacing(path))
                for chunk in wire.chunks(parts):
                    hasher.update(chunk)
                    file.write(chunk)
                file.flush()
                digests.append(hasher.hexdigest())
        for path, digest in zip(layout, reversed(digests), strict=True):
            self._store.index.set(f"output:{files.stamp(path)}", {"content": content, "digest": digest})
        return digests[::-1]


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
