"""Plain files named by the digest of their bytes.

The index notes two things of each: its stamp when it was last known to be whole, so that damage is
noticed without reading the file, and when it was last claimed. Eviction spares whatever was claimed
since the oldest running process began, so a claimed blob stays for as long as its claimant runs.
"""

import re
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from blake3 import blake3
from filelock import FileLock

from .files import Bytes, blaming, digest, read_chunks, remove, stamp
from .index import Index
from .leases import POLL, Lease

DIGEST = re.compile("[0-9a-f]{64}")


class Blob:
    """A reference to stored bytes. Not a dataclass, so that an encoder's hook sees each one."""

    __slots__ = ("digest",)

    def __init__(self, digest: str) -> None:
        if not DIGEST.fullmatch(digest):
            raise ValueError(f"not a digest: {digest!r}")
        self.digest = digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blob) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Blob({self.digest[:12]})"


class Blobs:
    def __init__(self, folder: Path, index: Index, lease: Lease) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.lease = lease
        self._index = index
        self._lock = FileLock(folder.with_suffix(".lock"))
        self._claimed: dict[Blob, str] = {}

    @contextmanager
    def temporary_folder(self) -> Iterator[Path]:
        """A folder for temporary files. If this process is killed, the next to open the store removes it."""
        with (
            tempfile.TemporaryDirectory(dir=self.lease.scratch(), ignore_cleanup_errors=True) as folder,
            blaming(self.folder),
        ):
            yield Path(folder)

    def path(self, blob: Blob) -> Path:
        return self.folder / blob.digest

    def read(self, blob: Blob) -> bytes:
        return self.path(blob).read_bytes()

    def put(self, data: Bytes) -> Blob:
        blob = Blob(digest([data]))
        return blob if self.claim(blob) else self.put_chunks([data])

    def put_chunks(self, chunks: Iterable[Bytes]) -> Blob:
        hasher = blake3()
        partial = self.lease.scratch() / uuid.uuid4().hex  # A folder of its own would take longer than most blobs do.
        try:
            with blaming(self.folder):
                with partial.open("wb") as file:
                    for chunk in chunks:
                        hasher.update(chunk)
                        file.write(chunk)
                return self._move_in(partial, Blob(hasher.hexdigest()))
        finally:
            remove(partial)

    def put_file(self, path: Path) -> Blob:
        """Move a file from a `temporary_folder` into the store."""
        return self._move_in(path, Blob(digest(read_chunks(path))))

    def _move_in(self, path: Path, blob: Blob) -> Blob:
        with self._lock.acquire(poll_interval=POLL):
            if not self.claim(blob):
                self._note({blob: stamp(path.replace(self.path(blob)))})
        return blob

    def claim(self, *blobs: Blob) -> bool:
        """Whether the blobs are here and whole. If so, they are safe from eviction while this process runs."""
        with suppress(FileNotFoundError):
            new = [blob for blob in blobs if self._stamp(blob) != self._claimed.get(blob)]
            if not new:
                return True
            with self._lock.acquire(poll_interval=POLL):
                stamps = {blob: self._stamp(blob) for blob in new}
                notes = dict(zip(stamps, self._index.get_all(f"blob:{blob.digest}" for blob in stamps), strict=True))
                if all((note and note["stamp"] == stamps[blob]) or self.is_whole(blob) for blob, note in notes.items()):
                    self._note(stamps)
                    return True
        return False

    def is_claimed_here(self, blob: Blob) -> bool:
        return blob in self._claimed

    def is_whole(self, blob: Blob) -> bool:
        return digest(read_chunks(self.path(blob))) == blob.digest

    def last_claimed(self, blob: Blob) -> float:
        note = self._index.get(f"blob:{blob.digest}")
        return float(note["claimed"]) if note else self.noted_since()

    def noted_since(self) -> float:
        """When the index began to note claims. Earlier notes are lost, so any blob may have been claimed until then."""
        since = self._index.get("blob:since")
        if since is None:
            since = time.time()
            self._index.set("blob:since", since)
        return float(since)

    def evict(self, blob: Blob, unless_claimed_since: float) -> bool:
        with self._lock.acquire(poll_interval=POLL):
            if self.last_claimed(blob) >= unless_claimed_since:
                return False
            self.path(blob).unlink(missing_ok=True)
            self._index.delete(f"blob:{blob.digest}")
            self._claimed.pop(blob, None)
            return True

    def sizes(self) -> Iterator[tuple[Blob, int]]:
        for path in self.folder.iterdir():
            if DIGEST.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    yield Blob(path.name), path.stat().st_size

    def _stamp(self, blob: Blob) -> str:
        return stamp(f"{self.folder}/{blob.digest}")  # This is called thousands of times, and Path is too slow.

    def _note(self, whole_at: dict[Blob, str]) -> None:
        now = time.time()
        self._index.set_all({f"blob:{blob.digest}": {"stamp": at, "claimed": now} for blob, at in whole_at.items()})
        self._claimed |= whole_at
