"""The entry point: parse, dispatch, and turn whatever happens into an exit status."""

import atexit
import gc
import io
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

from onnxfit.stages.errors import explain, printable

from ..execution import signals

INTERRUPTED, READER_LEFT = 130, 141
"""The exit statuses that a shell reports for SIGINT and SIGPIPE. Neither run has shown that all is well."""


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows would give a pipe its old code page.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    try:
        with _without_collecting():
            from . import commands, parser

        arguments = parser.parse(argv)
        status = commands.dispatch(arguments) if arguments else 0
        sys.stdout.flush()  # A reader that has left may show only now.
        return status
    except KeyboardInterrupt:
        _leave_at_once()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return READER_LEFT
    except Exception as error:
        from ..config.masking import secrets_in_words
        from ..credentials import mask_error

        failure = explain(error)
        mask_error(failure, secrets_in_words(argv))
        if failure.__cause__ and {"-v", "--verbose"} & set(argv):
            traceback.print_exception(failure.__cause__)
        print(f"error: {printable(str(failure))}", file=sys.stderr)
        if "--json" in argv:
            from ..report.envelope import failed

            print(failed(failure))
        return failure.exit_code


@contextmanager
def _without_collecting() -> Iterator[None]:
    """For imports. They and graphs make millions of objects that all stay alive, so collections only cost time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # They are now in the oldest generation, which is seldom looked at.
        gc.set_threshold(100_000, 20, 50)
        gc.enable()
        atexit.register(gc.freeze)


def _leave_at_once() -> NoReturn:
    """Exit without waiting for threads. One that is in the middle of a stage cannot be stopped."""
    signals.prepare_to_exit()
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()
    print("interrupted; what was finished is in the cache", file=sys.stderr, flush=True)
    os._exit(INTERRUPTED)
