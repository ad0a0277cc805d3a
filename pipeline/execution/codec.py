"""Records as JSON, for keys, for the cache and for other processes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from onnxfit.cache.blobs import Blob
from onnxfit.stages.model.records import File


class Encoded(NamedTuple):
    json: bytes
    blobs: list[Blob]
    """The blobs that the value refers to."""
    files: list[File]


def encode(value: object) -> Encoded:
    blobs: dict[Blob, None] = {}
    files = []

    def refer(item: object) -> str:
        if isinstance(item, Blob):
            blobs[item] = None
        elif isinstance(item, File):
            files.append(item)
        else:
            raise TypeError(f"a {type(item).__name__} cannot pass between stages")
        return item.digest

    return Encoded(msgspec.json.encode(value, enc_hook=refer), list(blobs), files)


def decode(json: bytes, kind: Any, locate: Callable[[str], Path] | None = None) -> Any:
    """`locate` gives the path of a `File` from its digest. Only arguments have files, never results."""

    def resolve(kind: type, digest: str) -> Blob | File:
        return File(locate(digest), digest, "") if kind is File and locate else Blob(digest)

    return msgspec.json.decode(json, type=kind, dec_hook=resolve)
