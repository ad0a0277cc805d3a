"""The bytes of a model's files, as parts that can be streamed from the store. Nothing here imports onnx."""

from onnxfit.cache.blobs import Blob, Blobs

from . import wire
from .records import BINARY, Model

PROTOBUF_LIMIT = 2**31 - 1
ALIGNMENT = 4096
"""ONNX recommends page-aligned offsets, so that a runtime can map a data file."""


def inline(blobs: Blobs, model: Model) -> wire.Parts:
    return wire.splice(blobs.read(model.graph), lambda location: wire.inline(_span(blobs, location)))


def with_data_file(blobs: Blobs, model: Model, name: str) -> tuple[wire.Parts, wire.Parts]:
    """The model's file, and the data file that it calls `name`. Equal weights are written once."""
    data: wire.Parts = []
    offsets: dict[str, int] = {}
    size = 0

    def refer(location: str) -> wire.Parts:
        nonlocal size
        span = _span(blobs, location)
        if location not in offsets:
            padding = bytes(-size % ALIGNMENT)
            data.extend([padding, span])
            offsets[location] = size + len(padding)
            size = offsets[location] + span.length
        return wire.reference(name, offsets[location], span.length)

    return wire.splice(blobs.read(model.graph), refer), data


def binaries(blobs: Blobs, model: Model) -> dict[str, wire.Parts]:
    """A model's compiled contexts, by the file names that the model uses for them."""
    return {f"{blob.digest}{BINARY}": [_span(blobs, blob.digest)] for blob in model.binaries}


def _span(blobs: Blobs, location: str) -> wire.Span:
    path = blobs.path(Blob(location))
    return wire.Span(path, 0, path.stat().st_size)
