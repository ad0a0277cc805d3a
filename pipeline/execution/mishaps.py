"""Failures that are the cache's, and not the job's: its folder is deleted, or its disk is full.

They are recognised by their messages, since most come from another process.
"""

import re

from onnxfit.cache.store import FORMAT, Store
from onnxfit.stages import errors

LOST = "a blob went missing while it was in use"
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
    if is_in_cache or message == LOST:
        return Mishap(f"the cache was deleted or damaged during the run: {message}")
    return failure
