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
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from .blobs import Blob, Blobs
from .files import read_chunks

T = TypeVar("T")
FORMAT = "v1"
PIECE = 8 << 20
PATIENCE = 15.0
"""Seconds for one request, which moves a piece at most."""


class Lost(Exception):
    """A blob that a result names cannot be had. No result that names it is found again, so the work can be redone."""


class Down(Exception):
    """The remote has failed, and is asked nothing more."""


class Remote:
    def __init__(self, url: str, blobs: Blobs, pushes: bool) -> None:
        """Raises `ValueError` or `ImportError` for a kind of URL that fsspec does not have."""
        import fsspec

        self._files, root = fsspec.url_to_fs(url)
        self._root, self._blobs, self._pushes = f"{root.rstrip('/')}/{FORMAT}", blobs, pushes
        self._is_down, self._bad, self._there = False, set[Blob](), set[Blob]()
        self._moving: defaultdict[Blob, threading.Lock] = defaultdict(threading.Lock)
        self.trouble: str | None = None

    def get(self, key: str) -> bytes | None:
        """A result. The blobs that it refers to stay there until they are fetched."""
        try:
            if (digests := self._entry(f"ac/{key}")) is None:
                self._note(None if self._is_there else "is empty or not there")
                return None
            result, *others = map(Blob, digests)
            if self._bad.isdisjoint([result, *others]):
                self.fetch([result])
                return self._blobs.read(result)
        except (ValueError, TypeError):
            self._note("has a damaged entry")
        except Lost:
            pass
        return None

    def fetch(self, blobs: Iterable[Blob]) -> None:
        for blob in blobs:
            with self._moving[blob]:
                if not self._blobs.claim(blob) and not self._download(blob):
                    self._bad.add(blob)
                    raise Lost

    def put(self, key: str, blobs: Sequence[Blob]) -> None:
        """The result's own blob comes first. All go up before the entry that names them."""
        digests = [blob.digest for blob in blobs]
        if not self._pushes or (self._bad.isdisjoint(blobs) and self._entry(f"ac/{key}") == digests):
            return
        with suppress(Down):
            for blob in blobs:
                self._upload(blob)
            self._write(f"ac/{key}", [json.dumps(digests).encode()])

    def note(self, name: str, own: Any = None) -> Any:
        """What a machine has noted under this name. If this one has its `own` to say, that is pushed instead."""
        if not own:
            return self._entry(f"notes/{name}")
        with suppress(Down):
            if self._pushes and self._entry(f"notes/{name}") != own:
                self._write(f"notes/{name}", [json.dumps(own).encode()])
        return own

    @functools.cached_property
    def _is_there(self) -> bool:
        """A folder that is not mounted looks like one that lacks every key."""
        with suppress(Down, FileNotFoundError):
            return self._pushes or bool(self._ask(self._files.exists, self._root))
        return False

    def _entry(self, name: str) -> Any:
        try:
            return json.loads(self._ask(self._files.cat_file, f"{self._root}/{name}"))
        except (ValueError, RecursionError):
            self._note("has a damaged entry")
        except (FileNotFoundError, Down):
            pass
        return None

    def _download(self, blob: Blob) -> bool:
        def pieces() -> Iterator[bytes]:
            file = self._ask(lambda: self._files.open(f"{self._root}/cas/{blob.digest}", cache_type="none"))
            with file:
                while piece := self._ask(file.read, PIECE):
                    yield piece

        try:
            if self._blobs.put_chunks(pieces()) == blob:  # Other bytes go under their own digest.
                return True
            self._note("has a damaged blob")
        except FileNotFoundError:
            self._note("lacks a blob")
        except Down:
            pass
        return False

    def _upload(self, blob: Blob) -> None:
        name, path = f"cas/{blob.digest}", self._blobs.path(blob)
        with self._moving[blob]:
            if blob in self._there or not path.exists():  # Then it is of a result that came from there.
                return
            if self._bad or self._size(name) != path.stat().st_size:  # Where one was damaged, others may be.
                self._write(name, read_chunks(path))
            self._there.add(blob)

    def _size(self, name: str) -> int | None:
        try:
            return int(self._ask(self._files.size, f"{self._root}/{name}"))
        except FileNotFoundError:
            return None

    def _write(self, name: str, chunks: Iterable[bytes]) -> None:
        """A file that is cut short has the wrong size or does not parse, so the next push mends it."""
        path = f"{self._root}/{name}"
        try:
            if "file" in self._files.protocol:
                self._ask(self._files.makedirs, str(Path(path).parent), True)
            file = self._ask(lambda: self._files.open(path, "wb", block_size=PIECE))
            for chunk in chunks:
                self._ask(file.write, chunk)
            self._ask(file.close)
        except FileNotFoundError as error:  # As for a bucket that does not exist.
            raise self._failed(f"cannot be written ({error})") from None

    def _ask(self, function: Callable[..., T], *arguments: object) -> T:
        """In a thread that can be left behind, since a mounted folder has no time limit of its own."""
        if self._is_down:
            raise Down
        answer = Future[T]()

        def work() -> None:
            try:
                answer.set_result(function(*arguments))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        try:
            return answer.result(PATIENCE)
        except FileNotFoundError:
            raise
        except TimeoutError:
            raise self._failed(f"gave no answer within {PATIENCE:g} s") from None
        except Exception as error:  # Each kind of store has classes of its own.
            raise self._failed(f"failed ({error})") from None

    def _failed(self, how: str) -> Down:
        self._is_down = True
        self._note(how)
        return Down()

    def _note(self, trouble: str | None) -> None:
        self.trouble = self.trouble or trouble
