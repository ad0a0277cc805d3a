import gc
import os
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import psutil
import pytest
from mishaps import assert_ended

from onnxfit.stages.runtime import children
from onnxfit.stages.runtime.values import encode

TRICKS = """
import faulthandler, os, pathlib, re

def pid():
    print("a compiler's chatter", flush=True)
    return os.getpid()

def fail(message):
    raise ValueError(message)

def crash():
    faulthandler._sigsegv()

def complain():
    os.write(2, "it broke\\n".encode("utf-16-le"))
    os._exit(7)

def read(path):
    return pathlib.Path(path).read_text()

def hang(started=None):
    if started:
        print(os.getpid(), file=open(started, "w"), flush=True)
    re.match("(a+)+$", "a" * 99 + "b")  # Like a compiler, it holds the interpreter.
"""


@pytest.fixture(autouse=True)
def tricks(tmp_path, monkeypatch):
    (tmp_path / "tricks.py").write_text(TRICKS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    yield
    children.stop_all()


def call(name, timeout=60, **arguments):
    return children.call(sys.executable, f"tricks:{name}", arguments, timeout)


def test_a_child_is_reused_even_after_a_refusal_and_by_another_thread():
    pids = []
    (thread := threading.Thread(target=lambda: pids.append(call("pid")))).start()
    thread.join()
    with pytest.raises(children.Refused, match=r"^two lines$"):
        call("fail", message="two\nlines")
    assert pids == [call("pid")] != [os.getpid()]


@pytest.mark.parametrize(("name", "timeout", "cause"), [("crash", 60, "died"), ("hang", 0.2, "within 0.2 s")])
def test_a_crash_or_a_hang_ends_that_child_alone(name, timeout, cause):
    first = call("pid")
    with pytest.raises(children.Crashed, match=cause) as raised:
        call(name, timeout)
    assert isinstance(raised.value, children.Died) == (name == "crash")
    assert not psutil.pid_exists(first)
    assert call("pid") != first


def test_last_words_in_wide_characters_are_read():
    with pytest.raises(children.Died, match=r"status 7\. it broke$"):
        call("complain")


def test_trouble_with_the_machine_is_no_answer():
    with pytest.raises(children.Crashed, match="bad_alloc"):
        call("fail", message="std::bad_alloc")
    with pytest.raises(children.Crashed, match="gone"):
        call("read", path="gone")


def test_a_python_that_is_not_there_is_named():
    with pytest.raises(children.Crashed, match="cannot start no-such-python"):
        children.call("no-such-python", "tricks:pid", {}, 60)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it ends when the native call does")
def test_a_busy_child_dies_with_its_parent():
    os.mkfifo("started")
    code = "call(sys.executable, 'tricks:hang', {'started': 'started'}, 60)"
    parent = subprocess.Popen([sys.executable, "-c", f"import sys; from {children.__name__} import call; {code}"])
    with open("started") as started:  # noqa: PTH123
        child = psutil.Process(int(started.readline()))
    parent.send_signal(signal.SIGKILL)
    parent.wait()
    assert_ended([child])


def test_encoding_a_sample_keeps_none_of_its_arrays():
    array = np.zeros(8)
    alive = weakref.ref(array)
    gc.disable()
    try:
        encode({"x": [array]})
        del array
        assert alive() is None
    finally:
        gc.enable()
