"""Reusable child processes with a time limit. `serve.py` is the other end."""

import atexit
import functools
import json
import os
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import OnnxfitError, one_line

FILES = ("serve.py",)
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
# Such a failure is about the machine at this moment, not about the model, so it must not become a result.
OUT_OF_RESOURCES = (
    *("bad_alloc", "MemoryError", "Failed to allocate memory", "Cannot allocate memory", "pthread_create failed"),
    *("bad allocation", "No space left on device", "Too many open files"),
    "Protobuf serialization failed",  # All that ONNX Runtime says when the disk fills up as it saves.
)
KILLED = {-1, -2, -9, -15}
"""The exit statuses of a process that another has ended."""


class Refused(OnnxfitError):
    """The function raised. That is an answer about its arguments, and a stage may make a result of it."""


class Crashed(OnnxfitError):
    """The child died or ran out of time. That is no answer, and must not reach the cache."""


class Late(Crashed):
    """It ran out of time."""


class Exhausted(Crashed):
    """It lacked memory or another resource, or something else ended it."""


class Died(Crashed):
    """It died by itself, of a fault in native code."""


class Child:
    def __init__(self, python: str, module: str) -> None:
        command = [python, str(Path(__file__).with_name("serve.py")), module]
        needs_wine = sys.platform != "win32" and python.lower().endswith(".exe")
        self._process = subprocess.Popen(
            ["wine", *command] if needs_wine else command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | NO_TELEMETRY,
            cwd="/" if needs_wine else None,  # Our paths name no drive, and Wine maps this folder to one.
        )
        self._last_words = b""
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                # On Windows, ONNX Runtime writes wide characters.
                self._last_words = line.replace(b"\0", b"").strip() or self._last_words

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Mapping[str, object], timeout: float) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        self._last_words = b""
        is_late = threading.Event()

        def give_up() -> None:
            is_late.set()
            self._process.kill()

        alarm = threading.Timer(min(timeout, threading.TIMEOUT_MAX), give_up)
        alarm.daemon = True
        alarm.start()
        try:
            with suppress(OSError):  # A dead child shows below, as no reply.
                self._process.stdin.write(json.dumps(request, default=os.fspath).encode() + b"\n")
                self._process.stdin.flush()
            line = self._process.stdout.readline()
            status = None if line.endswith(b"\n") else self._process.wait()
        finally:
            alarm.cancel()
        alarm.join()  # Or it might still kill the child, in the middle of another's call.
        if is_late.is_set():
            raise Late(f"no answer from a child process within {timeout:g} s; the key `timeout` sets that limit")
        if status is None:
            return dict(json.loads(line))
        self._listener.join(timeout=1)  # A process that the child started may hold the pipe open.
        last_words = self._last_words.decode(errors="replace")
        how = f" ({signal.strsignal(-status)})" if status < 0 else ""
        is_outside_cause = status in KILLED or any(sign in last_words for sign in OUT_OF_RESOURCES)
        kind = Exhausted if is_outside_cause else Died
        raise kind(one_line(f"a child process died with status {status}{how}. {last_words}"))

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()


_everyone: set[Child] = set()
_idle: defaultdict[tuple[str, str], list[Child]] = defaultdict(list)


@functools.cache
def _starter(pid: int) -> ThreadPoolExecutor:
    """The thread that starts children. On Linux a child dies with that thread, so it lasts as long as this process."""
    return ThreadPoolExecutor(1)


def _start(python: str, module: str) -> Child:
    try:
        child = _starter(os.getpid()).submit(Child, python, module).result()
    except OSError as error:
        raise Crashed(f"cannot start {error.filename or python}: {error.strerror}") from error
    _everyone.add(child)
    return child


def warm_up(python: str, module: str) -> None:
    """Start the first child ahead of need, so that its imports overlap the caller's."""
    if not _everyone:
        _idle[python, module].append(_start(python, module))


def call(python: str, function: str, arguments: Mapping[str, object], timeout: float, alone: bool = False) -> Any:
    """Call `module:name` with JSON arguments, in an idle child or else a new one. With `alone`, in a single-use one."""
    module = function.partition(":")[0]
    idle = [] if alone else _idle[python, module]
    try:
        child = idle.pop()
        while not child.alive:
            _everyone.discard(child)
            child = idle.pop()
    except IndexError:
        child = _start(python, module)
    try:
        reply = child.ask({"function": function, "arguments": arguments}, timeout)
    except BaseException:
        _dismiss(child)
        raise
    if alone:
        _dismiss(child)
    else:
        idle.append(child)
    if "trouble" in reply:
        raise Exhausted(one_line(reply["trouble"]))
    if "error" in reply:
        kind = Exhausted if any(sign in reply["error"] for sign in OUT_OF_RESOURCES) else Refused
        raise kind(one_line(reply["error"], limit=1000))
    return reply["result"]


def _dismiss(child: Child) -> None:
    child.stop()
    _everyone.discard(child)


@atexit.register
def stop_all() -> None:
    _idle.clear()
    while _everyone:
        _everyone.pop().stop()
