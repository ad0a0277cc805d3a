"""A cache folder: results by task key, on top of the blobs and the index.

v1/blobs/DIGEST     bytes by content: results, graphs and weights
v1/index/cache.db   task key -> the result's blob and the blobs that it refers to
v1/leases/TIME-ID   the temporary files of each process that has the store open
"""

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .blobs import Blob, Blobs
from .files import remove
from .index import Index
from .leases import Lease
from .remote import Lost, Remote

FORMAT = "v1"
BLOCK = 4096


@dataclass(frozen=True)
class Usage:
    results: int
    blobs: int
    bytes: int
    disk_bytes: int
    """In whole blocks, and with the index. The size limit is on these."""


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._lease = Lease(root / FORMAT / "leases")
        self.index = Index(root / FORMAT / "index")
        self.blobs = Blobs(root / FORMAT / "blobs", self.index, self._lease)
        self.remote: Remote | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.index.close()
        self._lease.release()

    def get(self, key: str, is_shared: bool = False) -> bytes | None:
        """A task's result, if it and every blob that it refers to are whole, or are left at the remote."""
        blobs = self._blobs_of(f"result:{key}")
        remote = self.remote if is_shared else None
        if not (blobs and self.blobs.claim(*blobs)):
            return remote.get(key) if remote else None
        if remote:
            remote.put(key, blobs)
        return self.blobs.read(blobs[0])

    def put(self, key: str, result: bytes, refers_to: Iterable[Blob] = (), is_shared: bool = False) -> None:
        blobs = [self.blobs.put(result), *refers_to]
        self.index.set_all({f"result:{key}": [blob.digest for blob in blobs], "size": None})
        if self.remote and is_shared:
            self.remote.put(key, blobs)

    def fetch(self, *blobs: Blob) -> Blobs:
        """Download any of the blobs that are not here yet. Raises `Lost` if the remote cannot give one."""
        if self.remote and not self.blobs.claim(*blobs):
            self.remote.fetch(blobs)
        return self.blobs

    def has(self, *blobs: Blob) -> bool:
        """Whether all the blobs are here, once the remote has been asked for those that were not."""
        with suppress(Lost):
            self.fetch(*blobs)
        return self.blobs.claim(*blobs)

    def usage(self) -> Usage:
        sizes = [size for _, size in self.blobs.sizes()]
        results = len(self.index.keys("result:"))
        disk_bytes = sum(map(_on_disk, sizes)) + self.index.size()
        return Usage(results, len(sizes), sum(sizes), disk_bytes)

    def prune(self, limit: int, is_done: bool = True) -> int:
        """Evict the least recently used blobs that no process uses, down to `limit` bytes. Returns the count."""
        self.blobs.noted_since()
        with self._lease.others() as others:
            in_use_since = min([time.time() if is_done else self._lease.began, *others])
        sizes = {blob: _on_disk(size) for blob, size in self.blobs.sizes()}
        excess = sum(sizes.values()) + self.index.size() - limit
        evicted = 0
        for blob in sorted(sizes, key=self.blobs.last_claimed) if excess > 0 else ():
            if excess > 0 and self.blobs.evict(blob, unless_claimed_since=in_use_since):
                excess -= sizes[blob]
                evicted += 1
        if evicted:
            self._drop_dangling_results()
        self.index.set("size", limit + excess)
        return evicted

    def make_room(self) -> bool:
        """Evict about half of the bytes, from a disk so full that the index may not open. Whether any went."""
        sizes = dict(self.blobs.sizes())
        wanted = sum(sizes.values()) // 2
        with self._lease.others() as others:
            # Only the index tells what other processes use.
            unused = [] if others else [blob for blob in sizes if not self.blobs.is_claimed_here(blob)]
            for blob in sorted(unused, key=lambda blob: self.blobs.path(blob).stat().st_mtime):
                if wanted > 0:
                    remove(self.blobs.path(blob))
                    wanted -= sizes[blob]
        return bool(unused) or self.prune(wanted, is_done=False) > 0

    def may_exceed(self, limit: int) -> bool:
        """Whether the cache may be above the limit, by its last recorded size. Listing the blobs could be slow."""
        return bool((self.index.get("size") or math.inf) > limit)

    def mend(self) -> None:
        """Make it usable again, if its folder has been deleted."""
        self._lease.renew()
        self.blobs.folder.mkdir(parents=True, exist_ok=True)

    def clear(self) -> int:
        """Forget every result, and evict every blob that no other process uses. Returns the count of blobs."""
        with self._lease.others() as others:
            unused = [] if others else [blob for blob, _ in self.blobs.sizes()]
            for blob in unused:  # Before the index is touched, which on a full disk cannot even be opened.
                remove(self.blobs.path(blob))
            for key in self.index.keys(""):
                if not (others and key.startswith("blob:")):
                    self.index.delete(key)
        return len(unused) + self.prune(0)

    def verify(self) -> int:
        """Read every blob and evict the damaged ones, with the results that refer to them. Returns their count."""
        damaged = 0
        for blob, _ in self.blobs.sizes():
            with suppress(FileNotFoundError):
                if not self.blobs.is_whole(blob) and self.blobs.evict(blob, unless_claimed_since=math.inf):
                    damaged += 1
        self._drop_dangling_results()
        return damaged

    def _blobs_of(self, entry: str) -> list[Blob]:
        return [Blob(digest) for digest in self.index.get(entry) or ()]

    def _drop_dangling_results(self) -> None:
        for entry in self.index.keys("result:"):
            blobs = self._blobs_of(entry)
            if not blobs or not all(self.blobs.path(blob).exists() for blob in blobs):
                self.index.delete(entry)


def _on_disk(size: int) -> int:
    return math.ceil(size / BLOCK) * BLOCK
