"""Ending a run on a signal, without leaving a save half done."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from onnxfit.cache import transaction

TERMINATING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
"""By default these end the process at once. Ctrl-C raises KeyboardInterrupt instead."""


@contextmanager
def finishing_saves() -> Iterator[None]:
    """Neither an exception nor a terminating signal leaves the block while files are being renamed into place.

    A signal that the program around us handles or ignores is left to it. Only the main thread can set handlers.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    handled = [number for number in TERMINATING if is_main_thread and signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, _terminate)
    try:
        yield
    finally:
        try:
            transaction.wait_for_renames()
        finally:
            for number in handled:
                signal.signal(number, signal.SIG_DFL)


def prepare_to_exit() -> None:
    """Ignore further signals, finish the renames that are under way, and remove what is half written."""
    for number in (signal.SIGINT, *TERMINATING):
        signal.signal(number, signal.SIG_IGN)
    transaction.prepare_to_exit()


def _terminate(number: int, frame: object) -> NoReturn:
    prepare_to_exit()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # The first process of a container outlives a signal that it does not handle.
