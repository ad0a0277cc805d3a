"""What `cluster.py` has a Dask worker do. The worker's cache is the one that its own environment names."""

import math
import uuid

from onnxfit.cache.blobs import Blob
from onnxfit.cache.files import read_chunks
from onnxfit.cache.store import Store

from . import machine, worker

PIECE = 8 << 20
"""Blobs travel in pieces of this size, so that memory does not follow theirs. Dask warns of larger messages."""
TAG = 16
"""A piece is stored behind this many random bytes, so that it is nobody else's blob and can be evicted."""


def system() -> dict[str, str]:
    return {"platform": machine.system()}


def execute(request: worker.Request, cache: str | None) -> tuple[str, worker.Reply]:
    from distributed import get_worker

    return get_worker().address, worker.execute(request, cache)


def lacking(digests: list[str]) -> list[str]:
    with _store() as store:
        return worker.lacking(store, digests)


def receive(data: bytes) -> Blob:
    with _store() as store:
        return store.blobs.put(data)


def receive_piece(data: bytes) -> Blob:
    return receive(uuid.uuid4().bytes + data)


def join(pieces: list[Blob]) -> None:
    with _store() as store:
        store.blobs.put_chunks(chunk for piece in pieces for chunk in read_chunks(store.blobs.path(piece), TAG))
        for piece in pieces:
            store.blobs.evict(piece, unless_claimed_since=math.inf)


def read_piece(digest: str, offset: int) -> bytes:
    with _store() as store, store.blobs.path(Blob(digest)).open("rb") as file:
        file.seek(offset)
        return file.read(PIECE)


def prune(limit_gb: float) -> None:
    with _store() as store:
        store.prune(int(limit_gb * 1e9))


def _store() -> Store:
    return Store(worker.cache_folder(None))
