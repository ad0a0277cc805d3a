"""Calling a function from a file of the user's: a metric, or a loader of samples."""

import runpy
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from ..errors import BadInput, one_line
from ..model.records import File

_redirecting = threading.RLock()


def function_in(file: File, name: str, key: str) -> Callable[..., Any]:
    """`key` is the setting that names it, for messages."""
    with running_users_code(key):
        function = runpy.run_path(str(file.path), run_name=file.path.stem).get(name)
    if not callable(function):
        raise BadInput(f"{key}: {file.path.name} has no function {name}")

    def call(*arguments: object) -> Any:
        with running_users_code(key):
            return function(*arguments)

    return call


@contextmanager
def running_users_code(key: str) -> Iterator[None]:
    """What it raises is bad input. What it prints goes to standard error, since standard output may be a report."""
    with _redirecting, redirect_stdout(sys.stderr):
        try:
            yield
        except BadInput:
            raise
        except (Exception, SystemExit) as error:
            raise BadInput(f"{key}: your code raised {type(error).__name__}: {one_line(error, 200)}") from error
