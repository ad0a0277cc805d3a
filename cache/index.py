"""A table from text keys to small JSON values, on diskcache, that treats all damage as a miss."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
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
NOT_DAMAGE = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN}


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


class Table(diskcache.Cache):  # type: ignore[misc]
    def __init__(self, folder: Path) -> None:
        # Nothing is mapped into memory, as a write-ahead log would be: a file cut short under a map kills the process.
        # And nothing waits for the disk, since damage from a power cut is only a miss.
        sqlite = {"sqlite_mmap_size": 0, "sqlite_journal_mode": "truncate", "sqlite_synchronous": 0}
        try:
            super().__init__(folder, disk=TextDisk, eviction_policy="none", cull_limit=0, **sqlite)
        except BaseException:
            self.close()
            raise

    def drop_tag_index(self) -> None:
        """Do nothing. There is no tag index, and this step of opening would not wait for another process's write."""


class Index:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._table: Table | None = None
        # Creating the table is not safe between processes, and neither is replacing a damaged one.
        self._creation = FileLock(folder.with_suffix(".lock"))
        # diskcache connects once for each thread that uses it, and only that thread can disconnect.
        self._thread = ThreadPoolExecutor(1)

    def get(self, key: str) -> Any:
        """The value, or None if there is none or it is damaged."""
        return self.get_all([key])[0]

    def get_all(self, keys: Iterable[str]) -> list[Any]:
        keys = list(keys)
        rows = self._use(lambda table: [str(table.get(key, "", retry=True)).partition(" ") for key in keys])
        return [
            json.loads(text) if given == _checksum(key, text) else None
            for key, (given, _, text) in zip(keys, rows, strict=True)
        ]

    def set(self, key: str, value: object) -> None:
        self.set_all({key: value})

    def set_all(self, values: Mapping[str, object]) -> None:
        def write(table: Table) -> None:
            with table.transact(retry=True):
                for key, value in values.items():
                    text = json.dumps(value)
                    table.set(key, f"{_checksum(key, text)} {text}")

        self._use(write)

    def delete(self, key: str) -> None:
        self._use(lambda table: table.delete(key, retry=True))

    def keys(self, prefix: str) -> list[str]:
        return self._use(lambda table: [key for key in table.iterkeys() if key.startswith(prefix)])

    def size(self) -> int:
        return self._use(lambda table: int(table.volume()))

    def close(self) -> None:
        self._thread.submit(self._disconnect)
        self._thread.shutdown()

    def _use(self, operation: Callable[[Table], T]) -> T:
        try:
            return self._thread.submit(self._run_with_repair, operation).result()
        except DAMAGE as error:
            raise OSError(f"cannot use the cache index in {self._folder}: {error}") from error

    def _run_with_repair(self, operation: Callable[[Table], T]) -> T:
        if self._table is not None:
            with suppress(*DAMAGE):
                return operation(self._table)
        with self._creation.acquire(poll_interval=POLL):
            try:  # Another process may have replaced the file already.
                return operation(self._connect())
            except DAMAGE as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF in NOT_DAMAGE:
                    raise
            self._disconnect()
            for file in self._folder.glob("cache.db*"):
                file.unlink(missing_ok=True)
            return operation(self._connect())

    def _connect(self) -> Table:
        self._disconnect()
        self._table = Table(self._folder)
        return self._table

    def _disconnect(self) -> None:
        if self._table is not None:
            self._table.close()
        self._table = None


def _checksum(key: str, text: str) -> str:
    return digest([key.encode(), text.encode()])[:16]
