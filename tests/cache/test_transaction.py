"""Several files are replaced together or not at all, whatever happens between two renames."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from mishaps import contents

from onnxfit.cache.transaction import transaction

NAMES = ("data", "model", "lock")
OLD = dict.fromkeys(NAMES, b"old")
NEW = dict.fromkeys(NAMES, b"new")
RENAMES = range(1, 2 * len(NAMES) + 1)
with_signals = pytest.mark.skipif(sys.platform == "win32", reason="it takes POSIX signals")

# An audit hook is called just before each rename, and makes something happen at the chosen ones.
SAVE = """
import os, pathlib, signal, sys, time
from onnxfit.cache.transaction import transaction
from onnxfit.execution.signals import finishing_saves

mishap, chosen, renames = sys.argv[1], [int(word) for word in sys.argv[2:]], []

def before_rename(event, arguments):
    if event == "os.rename":
        renames.append(arguments)
        if len(renames) in chosen and mishap == "error":
            raise OSError(5, "Input/output error")
        if len(renames) in chosen:
            os.kill(os.getpid(), getattr(signal, mishap))
            time.sleep(0.05)

sys.addaudithook(before_rename)
signal.signal(signal.SIGINT, signal.default_int_handler)
with finishing_saves(), transaction() as pending:
    for name in ("data", "model", "lock"):
        with pending.open(pathlib.Path("out", name)) as file:
            file.write(b"new")
"""


def save(files):
    with transaction() as pending:
        for name, data in files.items():
            with pending.open(Path("out", name)) as file:
                file.write(data)


def save_with(mishap, *renames):
    return subprocess.run([sys.executable, "-c", SAVE, mishap, *map(str, renames)], capture_output=True, text=True)


@with_signals
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("rename", [1, 3, 5])
def test_a_signal_waits_for_the_renames(name, rename):
    save(OLD)
    assert save_with(name, rename).returncode == -getattr(signal, name)
    assert contents("out") == NEW


@pytest.mark.parametrize("rename", RENAMES)
def test_a_failing_rename_is_undone(rename):
    save(OLD)
    assert "Input/output error" in save_with("error", rename).stderr
    assert contents("out") == OLD


def test_a_failing_rename_leaves_no_new_file_where_there_was_no_old_one():
    assert save_with("error", RENAMES[-1]).returncode
    assert contents("out") == {}


def test_an_old_file_that_cannot_be_put_back_is_kept_and_named():
    save(OLD)
    error = save_with("error", 4, 5).stderr.splitlines()[-1]
    assert list(contents("out").values()) == [b"old"] * 3
    (backup,) = Path("out").glob(".data.*")
    assert str(backup) in error


@with_signals
@pytest.mark.parametrize("rename", RENAMES[1:])
def test_sigkill_mixes_nothing_and_the_next_save_tidies_up(rename):
    save(OLD)
    save_with("SIGKILL", rename)
    left = contents("out")
    visible = {name: left[name] for name in NAMES if name in left}
    assert len(set(visible.values())) <= 1 and tuple(visible) == NAMES[: len(visible)]
    assert list(left.values()).count(b"old") == len(NAMES)
    save(NEW)
    assert contents("out") == NEW


def test_long_names_that_begin_alike_stay_apart():
    files = {"m" * 60 + suffix: suffix.encode() for suffix in (".onnx", ".onnx.data")}
    save(dict.fromkeys(files, b"old"))
    save(files)
    assert contents("out") == files
