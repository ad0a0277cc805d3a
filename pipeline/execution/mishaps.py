"""Failures that are the cache's, and not the job's: its folder is deleted, or its disk is full.

They are recognised by their messages, since most come from another process.
"""

import re
import shutil

from onnxfit.cache.store import FORMAT, Store
from onnxfit.stages import errors

LOST = "a blob went missing while it was in use"
LITTLE_ROOM = 64 << 20
FULL = re.compile("No space left|not enough space|disk is full|quota exceeded|Protobuf serialization failed")


class Mishap(errors.OnnxfitError):
    def mend(self, store: Store) -> bool:
        """Repair the store, and return whether the job is worth another try."""
        try:
            store.mend()
            return not FULL.search(str(self)) or store.make_room()
        except OSError:
            return False


def explain(store: Store, error: Exception) -> errors.OnnxfitError:
    failure = errors.explain(error)
    message = str(failure)
    is_in_cache = str(store.root / FORMAT) in message
    is_of_an_output = isinstance(error, OSError) and not is_in_cache
    if FULL.search(message) and not is_of_an_output:
        return Mishap(f"the cache's disk is full: {message}")
    if "(Bus error)" in message and _is_nearly_full(store):  # On a full tmpfs, even reading a sparse file ends so.
        return Mishap(f"the cache's disk is full: {message}")
    if is_in_cache or message == LOST:
        return Mishap(f"the cache was deleted or damaged during the run: {message}")
    return failure


def _is_nearly_full(store: Store) -> bool:
    """Nearly, since the temporary files of the task that failed are gone."""
    return store.root.exists() and shutil.disk_usage(store.root).free < LITTLE_ROOM
