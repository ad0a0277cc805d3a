"""Who has a store open. A lease is a locked file, and a folder of the same name for temporary files.

The system drops a lock when its process dies, so what a killed process left is known for certain, even by
a process in another container.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from .files import remove

POLL = 0.002
"""Seconds between tries for a lock. These are held for less than a millisecond."""


class Lease:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._scratch = folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        self._lock = FileLock(self._scratch.with_suffix(".lock"), thread_local=False)
        self.renew()

    @property
    def began(self) -> float:
        return _began(self._scratch)

    def renew(self) -> None:
        """Take the lease if its lock file is missing, as at first or after the folder has been deleted."""
        with self.others():
            if not self._scratch.with_suffix(".lock").exists():
                self._lock.release()
                self._folder.mkdir(parents=True, exist_ok=True)
                self._lock.acquire()

    def scratch(self) -> Path:
        """This lease's folder. It is made on first use, so that a cache on a full disk can be opened and cleared."""
        self._scratch.mkdir(exist_ok=True)
        return self._scratch

    def release(self) -> None:
        self._lock.release()
        _remove(self._scratch)

    @contextmanager
    def others(self) -> Iterator[list[float]]:
        """When each other live lease began. The dead ones are removed, and no new one begins meanwhile."""
        with FileLock(self._folder.with_suffix(".lock")).acquire(poll_interval=POLL):
            began = []
            for scratch in {path.with_suffix("") for path in self._folder.glob("[0-9]*-*")} - {self._scratch}:
                try:
                    with FileLock(scratch.with_suffix(".lock"), blocking=False):
                        pass
                    _remove(scratch)
                except (Timeout, PermissionError):
                    began.append(_began(scratch))
            yield began


def _began(scratch: Path) -> float:
    return int(scratch.name.partition("-")[0]) / 1e9


def _remove(scratch: Path) -> None:
    remove(scratch)
    remove(scratch.with_suffix(".lock"))
