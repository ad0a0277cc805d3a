"""A cache that several machines share, at any place that fsspec can reach. It is laid out as Bazel's is.

v1/ac/KEY          the digests of a result and of the blobs that it refers to, as a JSON list
v1/cas/DIGEST      bytes by content
v1/notes/NAME      small facts of the machine that pushed, as JSON

Nothing that goes wrong with it is an error. The first trouble is noted, and what cannot be had is a miss.
"""

import functools
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from .blobs import Blob, Blobs
from .transport import Silent, Transport

T = TypeVar("T")
FORMAT = "v1"
PATIENCE = 15.0
"""Seconds of silence after which the remote counts as down."""


class Lost(Exception):
    """A blob that a result names cannot be had. No result that names it is found again, so the work can be redone."""


class Unavailable(Exception):
    """A request has failed, and the reason has been noted."""


class Remote:
    def __init__(self, url: str, blobs: Blobs, pushes: bool) -> None:
        """Raises `ValueError` for a URL that is malformed, or of a kind that fsspec does not have."""
        self._blobs = blobs
        self._pushes = pushes
        self._is_down = False
        self._has_served = False
        self._bad: set[Blob] = set()
        self._uploaded: set[Blob] = set()
        self._transfer_locks: defaultdict[Blob, threading.Lock] = defaultdict(threading.Lock)
        self._trouble: str | None = None
        self._suspicion: str | None = None
        """Why lookups may be missing. It no longer counts once a request has been served."""
        self.push_trouble: str | None = None
        """Why nothing more is pushed. It is still read."""
        try:
            self._transport = Transport(url, PATIENCE)
        except UnicodeDecodeError as error:  # The server speaks another protocol.
            self._give_up(error)
        except (ValueError, TypeError, ImportError) as error:
            raise ValueError(error) from None
        except Exception as error:
            self._give_up(error)

    @property
    def trouble(self) -> str | None:
        """Why results may have been missed, as the end of a sentence about the shared cache."""
        return self._trouble or (None if self._has_served else self._suspicion)

    def get(self, key: str) -> bytes | None:
        """The result under a key, or None. The blobs that it refers to stay at the remote until they are fetched."""
        try:
            if (digests := self._entry(f"ac/{key}")) is None:
                if not (self._pushes or self._suspicion or self._exists):
                    self._suspicion = "is empty or not there"
                return None
            result, *others = map(Blob, digests)
            if self._bad.isdisjoint([result, *others]):
                self.fetch([result])
                return self._blobs.read(result)
        except (ValueError, TypeError):
            self._note_trouble("has a damaged entry")
        except Lost:
            pass
        return None

    def fetch(self, blobs: Iterable[Blob]) -> None:
        for blob in blobs:
            with self._transfer_locks[blob]:
                if not self._blobs.claim(blob) and not self._download(blob):
                    self._bad.add(blob)
                    raise Lost

    def put(self, key: str, blobs: Sequence[Blob]) -> None:
        """Push a result, whose own blob comes first in `blobs`. All are uploaded before the entry that names them."""
        digests = [blob.digest for blob in blobs]
        if not self._may_push or (self._bad.isdisjoint(blobs) and self._entry(f"ac/{key}") == digests):
            return
        with suppress(Unavailable):
            for blob in blobs:
                self._upload(blob)
            self._write(f"ac/{key}", json.dumps(digests).encode())

    def note(self, name: str, own: Any = None) -> Any:
        """Read the note of that name. If this machine has its `own` value, push and return that instead."""
        if not own:
            return self._entry(f"notes/{name}")
        with suppress(Unavailable):
            if self._may_push and self._entry(f"notes/{name}") != own:
                self._write(f"notes/{name}", json.dumps(own).encode())
        return own

    @property
    def _may_push(self) -> bool:
        return self._pushes and not self.push_trouble and not self._is_down

    @functools.cached_property
    def _exists(self) -> bool:
        """Whether the remote's folder exists. One that is not mounted would look like one that lacks every key."""
        with suppress(Unavailable, FileNotFoundError):
            return self._read(Transport.exists, "")
        return False

    def _entry(self, name: str) -> Any:
        try:
            text = self._read(Transport.read, name)
            self._has_served = True
            return json.loads(text)
        except (ValueError, RecursionError):
            self._note_trouble("has a damaged entry")
        except (FileNotFoundError, Unavailable):
            pass
        return None

    def _download(self, blob: Blob) -> bool:
        with self._blobs.temporary_folder() as folder:
            copy = folder / "download"
            try:
                self._read(functools.partial(Transport.download, to=copy), f"cas/{blob.digest}")
            except FileNotFoundError:
                self._note_trouble("lacks a blob")
                return False
            except Unavailable:
                return False
            if not copy.is_file() or self._blobs.put_file(copy) != blob:  # Other bytes go under their own digest.
                self._note_trouble("has a damaged blob")
                return False
        return True

    def _upload(self, blob: Blob) -> None:
        name = f"cas/{blob.digest}"
        path = self._blobs.path(blob)
        with self._transfer_locks[blob]:
            if blob in self._uploaded or not path.exists():  # A blob that is not here came from the remote.
                return
            if self._bad or self._size(name) != path.stat().st_size:  # Where one was damaged, others may be.
                self._write(name, path)
            self._uploaded.add(blob)

    def _size(self, name: str) -> int | None:
        try:
            return self._read(Transport.size, name)
        except FileNotFoundError:
            return None

    def _read(self, request: Callable[[Transport, str], T], name: str) -> T:
        """Raises `FileNotFoundError` for a file that is missing or forbidden, and `Unavailable` if it is down."""
        if self._is_down:
            raise Unavailable
        try:
            return request(self._transport, f"{FORMAT}/{name}")
        except FileNotFoundError:
            raise
        except PermissionError as error:  # S3's answer for a missing key, to those who may not list the bucket.
            self._suspicion = f"refused every request ({error})"
            raise FileNotFoundError(name) from None
        except Exception as error:  # Each kind of store has classes of its own.
            self._give_up(error)
            raise Unavailable from None

    def _write(self, name: str, content: Path | bytes) -> None:
        if not self._may_push:
            raise Unavailable
        try:
            self._transport.write(f"{FORMAT}/{name}", content, is_repair=bool(self._trouble))
        except Silent as error:
            self._give_up(error)
            raise Unavailable from None
        except Exception as error:
            self.push_trouble = f"cannot be written ({_describe(error)})"
            raise Unavailable from None
        self._has_served = True

    def _give_up(self, error: Exception) -> None:
        """Mark the remote as down, so that it gets no more requests."""
        self._is_down = True
        if isinstance(error, Silent):
            self._note_trouble(f"gave no answer within {PATIENCE:g} s")
        else:
            self._note_trouble(f"failed ({_describe(error)})")

    def _note_trouble(self, trouble: str) -> None:
        self._trouble = self._trouble or trouble


def _describe(error: Exception) -> str:
    return str(error) or type(error).__name__
