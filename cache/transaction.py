"""Replacing several files together: all of them, or none.

Each new file is first written under a hidden name. Then the old files are renamed to hidden backups, last one first,
and the new ones are renamed into place in order. If a rename fails, those before it are undone.

So old and new files never stand side by side, and a file is there only if those before it are, even after SIGKILL.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from . import files

BACKUP = "old"
_renaming = threading.RLock()
"""Held from a commit's first rename to its last. It is reentrant, since a signal handler takes it too."""


class Transaction:
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._partials: dict[Path, Path] = {}

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        """Open the new version of `path` for writing. Open a file after those that it refers to."""
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = self._cleanup.enter_context(files.partial_file(path))
        self._partials[path] = partial
        with files.blaming(path, instead_of=partial), partial.open("wb") as file:
            yield file

    def commit(self) -> None:
        # Python raises KeyboardInterrupt only in the main thread, so in another nothing cuts the renames short.
        with ThreadPoolExecutor(1) as thread:
            try:
                thread.submit(self._rename_all).result()
            finally:
                wait_for_renames()

    def _rename_all(self) -> None:
        paths = list(self._partials)
        backups = []
        with _renaming:
            with ExitStack() as undo:
                if len(paths) > 1:  # One file is replaced by one rename.
                    backups = [_back_up(path, undo) for path in reversed(paths)]
                for path, partial in self._partials.items():
                    with files.blaming(path, instead_of=partial):
                        partial.replace(path)
                    undo.callback(files.remove, path)
                undo.pop_all()
            for backup in backups:
                files.remove(backup)
        for path in paths:
            files.remove_abandoned(path, BACKUP)


@contextmanager
def transaction() -> Iterator[Transaction]:
    """The files that the block opens are put in place when it ends, unless it fails."""
    with ExitStack() as cleanup:
        pending = Transaction(cleanup)
        yield pending
        pending.commit()


def wait_for_renames() -> None:
    with _renaming:
        pass


def prepare_to_exit() -> None:
    """Let a commit that is under way finish, block all later ones, and remove the files that are half written."""
    _renaming.acquire()
    for partial in list(files.UNFINISHED):
        files.remove(partial)


def _back_up(path: Path, undo: ExitStack) -> Path:
    """Rename a file, if there is one, to a hidden name. Windows refuses if another program has it open."""
    backup = files.hidden_name(path, BACKUP)
    try:
        path.rename(backup)
    except FileNotFoundError:
        return backup
    undo.callback(_restore, backup, path)
    return backup


def _restore(backup: Path, path: Path) -> None:
    try:
        backup.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror}; its old version is kept as {backup}", str(path)) from error
