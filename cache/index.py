"""A table from text keys to small JSON values, on diskcache, that treats all damage as a miss."""

import json
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import diskcache
from filelock import FileLock

from .files import digest
from .leases import POLL

T = TypeVar("T")

# SQLite reports most damage itself; the rest reaches diskcache as rows and settings that make no sense.
DAMAGE = (sqlite3.DatabaseError, ValueError, TypeError, KeyError, AttributeError, MemoryError)
# A damaged header can make SQLite call a file read-only. One that really is cannot be removed either.
SQLITE_DISK_ERRORS = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN}


class TextDisk(diskcache.Disk):  # type: ignore[misc]
    """Keeps every value as text in its row. The stock class unpickles, opens and deletes whatever a row names."""

    def get(self, key: object, raw: bool) -> str:
        return str(key)

    def store(self, value: str, read: bool, key: object = None) -> tuple[int, int, None, str]:
        return 0, diskcache.core.MODE_RAW, None, value

    def fetch(self, mode: int, filename: str | None, value: object, read: bool) -> str:
        return value if isinstance(value, str) else ""

    def remove(self, file_path: str) -> None:
        """No row has a file."""


class Index:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._table: diskcache.Cache | None = None
        # Creating the table is not safe between processes, and neither is replacing a damaged one.
        self._creation = FileLock(folder.with_suffix(".lock"))

    def get(self, key: str) -> Any:
        """The value, or None if there is none or it is damaged."""
        checksum, _, text = self._use(lambda table: str(table.get(key, "", retry=True))).partition(" ")
        return json.loads(text) if checksum == _checksum(key, text) else None

    def set(self, key: str, value: object) -> None:
        text = json.dumps(value)
        self._use(lambda table: table.set(key, f"{_checksum(key, text)} {text}", retry=True))

    def delete(self, key: str) -> None:
        self._use(lambda table: table.delete(key, retry=True))

    def keys(self, prefix: str) -> list[str]:
        return self._use(lambda table: [key for key in table.iterkeys() if key.startswith(prefix)])

    def close(self) -> None:
        if self._table is not None:
            self._table.close()

    def _use(self, operation: Callable[[diskcache.Cache], T], may_renew: bool = True) -> T:
        table = self._table
        try:
            return operation(table := self._open())
        except DAMAGE as error:
            if not may_renew or getattr(error, "sqlite_errorcode", 0) & 0xFF in SQLITE_DISK_ERRORS:
                raise OSError(f"cannot use the cache index in {self._folder}: {error}") from error
        with self._creation.acquire(poll_interval=POLL):
            if self._table is table:  # Or another thread has renewed it.
                self.close()
                self._table = None
                for file in self._folder.glob("cache.db*"):
                    file.unlink(missing_ok=True)
            return self._use(operation, may_renew=False)

    def _open(self) -> diskcache.Cache:
        if self._table is None:
            with self._creation.acquire(poll_interval=POLL):
                if self._table is None:
                    # No memory map: a file that is cut short under one kills the process.
                    self._table = diskcache.Cache(
                        self._folder, disk=TextDisk, eviction_policy="none", cull_limit=0, sqlite_mmap_size=0
                    )
        return self._table


def _checksum(key: str, text: str) -> str:
    return digest([key.encode(), text.encode()])[:16]
