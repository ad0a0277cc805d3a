"""The digest of a user's file."""

import time

from onnxfit.cache import files

from ..workspace import Workspace
from .records import File

CLOCK_TICK = 0.02
"""File times move in steps no longer than this."""


def digest(workspace: Workspace, file: File) -> str:
    """Hash a file. The task's key is the file's stamp, so a file is read again only after it has changed."""
    # A write in the same tick as the last one would leave the stamp as it is, so let that tick end first.
    rest_of_tick = files.change_time_ns(file.path) / 1e9 + CLOCK_TICK - time.time()
    time.sleep(min(CLOCK_TICK, max(0.0, rest_of_tick)))
    return files.digest(files.read_chunks(file.path))
