"""Files at any place that fsspec can reach: read with a time limit, and written so that no reader sees half of one.

A call raises `FileNotFoundError` for a missing file, `PermissionError` for a refusal and `Silent` for a time-out.
Any other exception is of the store's own classes.
"""

import ftplib
import posixpath
import re
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from .files import read_chunks

T = TypeVar("T")
BLOCK = 5 << 20
"""An upload is sent in blocks of this size, which is the least that S3 takes."""
SLOWEST_UPLOAD = 20_000
"""Bytes a second. No store reports progress within a block, so each block gets the time that it takes at this rate."""
SOCKET_TIMEOUT = 2 * BLOCK / SLOWEST_UPLOAD
"""In place of the clients' own, which run out while a slow block is still in the system's buffers."""
DISCONNECTED = (ConnectionError, EOFError, ftplib.error_temp)
CACHING_LAYERS = re.compile(r"^((simplecache|filecache|blockcache|cached)(://)?::)+")
"""In a chained URL these are skipped. We keep what we fetch anyway, and they would hide progress and new entries."""


class Silent(Exception):
    """The store has shown no sign of life for too long."""


class Watchdog:
    """Runs one request in a thread that can be left behind, since a mounted folder has no time limit of its own."""

    def __init__(self, patience: float, growing: Path | None = None) -> None:
        """`growing` is the file that a download writes. Each change of its size is a sign of life."""
        self._patience = patience
        self._growing = growing
        self._size = 0
        self.reset()

    def reset(self, extra_seconds: float = 0) -> None:
        self._deadline = time.monotonic() + self._patience + extra_seconds

    def run(self, request: Callable[[], T]) -> T:
        answer = Future[T]()

        def work() -> None:
            try:
                answer.set_result(request())
            except Exception as error:
                answer.set_exception(error)

        self.reset()
        threading.Thread(target=work, daemon=True).start()
        while not wait([answer], self._patience / 10).done:
            self._watch_download()
            if time.monotonic() > self._deadline:
                raise Silent
        return answer.result()

    def _watch_download(self) -> None:
        size = self._growing.stat().st_size if self._growing and self._growing.exists() else 0
        if size != self._size:
            self._size = size
            self.reset()


class Transport:
    def __init__(self, url: str, patience: float) -> None:
        """Connects, if the store has connections. `patience` is the seconds of silence that end a request."""
        self._url = CACHING_LAYERS.sub("", url)
        self._patience = patience
        self._is_silent = False
        self._folders: set[str] = set()
        self._files, root = Watchdog(patience).run(lambda: _connect(self._url))

        protocol = self._files.protocol
        self._protocols = {protocol} if isinstance(protocol, str) else set(protocol)
        # The stores that fsspec reaches asynchronously are object stores: no folders, and a file appears whole.
        self._is_object_store = self._files.async_impl
        # The others, but for a local folder, have one connection that takes one request at a time.
        self._has_connection = not self._is_object_store and "file" not in self._protocols
        self._turn = threading.Lock() if self._has_connection else nullcontext()
        mark = query = ""
        if "http" in self._protocols:
            root, mark, query = root.partition("?")
        self._root = root.rstrip("/")
        self._query = mark + query

    def exists(self, name: str) -> bool:
        return bool(self._ask(lambda: self._files.exists(self._path(name))))

    def size(self, name: str) -> int:
        return int(self._ask(lambda: self._files.size(self._path(name))))

    def read(self, name: str) -> bytes:
        return bytes(self._ask(lambda: self._files.cat_file(self._path(name))))

    def download(self, name: str, to: Path) -> None:
        # Left to itself, s3fs holds ten parts of 50 MB in memory, and writes nothing until it has them all.
        options = {"max_concurrency": 1} if "s3" in self._protocols else {}
        watchdog = Watchdog(self._patience, growing=to)
        self._ask(lambda: self._files.get_file(self._path(name), str(to), **options), watchdog)

    def write(self, name: str, content: Path | bytes, is_repair: bool) -> None:
        """Write a file. Unless it is a repair, one that another run has written meanwhile may be kept instead."""
        path = self._path(name)
        watchdog = Watchdog(self._patience)
        if self._is_object_store:
            self._ask(lambda: self._send(path, content, watchdog), watchdog)
        else:
            self._ask(lambda: self._send_and_rename(path, content, is_repair, watchdog), watchdog)

    def _send(self, path: str, content: Path | bytes, watchdog: Watchdog) -> None:
        file = self._files.open(path, "wb", block_size=BLOCK)
        sent = 0
        try:
            for chunk in read_chunks(content) if isinstance(content, Path) else [content]:
                sent += len(chunk)
                watchdog.reset(min(sent, BLOCK) / SLOWEST_UPLOAD)
                file.write(chunk)
            watchdog.reset(min(sent, BLOCK) / SLOWEST_UPLOAD)
            file.close()
        except Exception:
            _abandon(file)
            raise
        watchdog.reset()

    def _send_and_rename(self, path: str, content: Path | bytes, is_repair: bool, watchdog: Watchdog) -> None:
        folder = posixpath.dirname(path)
        if folder not in self._folders:
            self._files.makedirs(folder, exist_ok=True)
            self._folders.add(folder)
        partial = f"{folder}/.{uuid.uuid4().hex}.partial"
        try:
            self._send(partial, content, watchdog)
            self._rename(partial, path, is_repair)
        except Exception:
            with suppress(Exception):
                self._files.rm_file(partial)
            raise

    def _rename(self, partial: str, path: str, is_repair: bool) -> None:
        # fsspec would copy a local file on Windows, if its new name is taken.
        rename = _replace if "file" in self._protocols else self._files.mv
        try:
            rename(partial, path)
        except Exception:  # Some servers rename nothing over a file, and Windows nothing over one that is being read.
            self._files.invalidate_cache()
            if not self._files.exists(path):
                raise
            if is_repair or self._files.size(path) != self._files.size(partial):
                self._files.rm_file(path)
                rename(partial, path)
            else:
                self._files.rm_file(partial)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}{self._query}"

    def _ask(self, request: Callable[[], T], watchdog: Watchdog | None = None) -> T:
        with self._turn:
            if self._is_silent:  # The request that was left behind may still be using the connection.
                raise Silent
            try:
                return (watchdog or Watchdog(self._patience)).run(lambda: self._reconnecting(request))
            except Silent:
                self._is_silent = True
                raise
            except Exception as error:
                if getattr(error, "status", None) == 403:  # Over HTTP.
                    raise PermissionError("403 Forbidden") from error
                raise

    def _reconnecting(self, request: Callable[[], T]) -> T:
        """Make a request, and retry it once on a new connection. A server closes one that idled during a long stage."""
        try:
            return request()
        except DISCONNECTED:
            if not self._has_connection:
                raise
        self._files, _ = _connect(self._url)
        return request()


def _connect(url: str) -> tuple[Any, str]:
    import fsspec

    if url.startswith("ftp://"):
        from . import ftp

        return ftp.connect(url, SOCKET_TIMEOUT)
    # aiohttp would end any download after five minutes.
    options = {"timeout": None} if url.startswith(("http://", "https://")) else {}
    files, root = fsspec.url_to_fs(url, skip_instance_cache=True, **options)
    if "s3" in files.protocol:
        files.read_timeout = SOCKET_TIMEOUT
    return files, root


def _abandon(file: Any) -> None:
    """Give up a failed upload. Closing fsspec's buffered file, as its finalizer does, would publish the part sent."""
    from fsspec.spec import AbstractBufferedFile

    with suppress(Exception):
        if isinstance(file, AbstractBufferedFile):
            file.closed = True
            file.discard()
        else:
            file.close()


def _replace(source: str, target: str) -> None:
    Path(source).replace(target)
