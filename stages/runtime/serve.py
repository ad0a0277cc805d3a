"""The child's loop: read a JSON request from each line of input, call the function it names, write the reply.

It runs as a script, perhaps under a provider's own Python, where onnxfit is not installed.
"""

import ctypes
import importlib
import json
import os
import queue
import signal
import sys
import threading
import types
from pathlib import Path
from typing import Any

PR_SET_PDEATHSIG = 1
SEM_NOGPFAULTERRORBOX = 2


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    libc: Any = ctypes.CDLL(None) if sys.platform == "linux" else None
    if libc:  # `listen` cannot run while native code holds the interpreter, as a compiler does.
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if sys.platform == "win32":  # Or a crash waits for someone to close a dialog.
        ctypes.windll.kernel32.SetErrorMode(SEM_NOGPFAULTERRORBOX)
    incoming, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Compilers print to standard output.
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for line in incoming:
            requests.put(line)
        os._exit(0)  # The parent is gone, so nobody wants the call in progress.

    threading.Thread(target=listen, daemon=True).start()
    sys.modules["runtime"] = package = types.ModuleType("runtime")  # This folder, under a name that needs no onnxfit.
    package.__path__ = [str(Path(__file__).parent)]
    importlib.import_module(sys.argv[1])
    while True:
        request = json.loads(requests.get())
        module, name = request["function"].split(":")
        function = getattr(importlib.import_module(module), name)
        try:
            reply = {"result": function(**request["arguments"])}
        except Exception as error:
            is_the_machines = isinstance(error, MemoryError) or getattr(error, "errno", None)
            reply = {"trouble" if is_the_machines else "error": str(error) or type(error).__name__}
        print(json.dumps(reply), file=replies, flush=True)
        if hasattr(libc, "malloc_trim"):  # glibc keeps what was freed, which may be gigabytes in an idle child.
            libc.malloc_trim(0)


if __name__ == "__main__":
    main()
