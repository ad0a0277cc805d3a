"""Whatever befalls a run, it leaves no half-written output, and the next one gives the bytes of a clean one."""

import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from command import console, onnxfit, spawn
from mishaps import assert_ended, assert_refused, contents, endless, until, weighted
from models import EXAMPLE

from onnxfit.cache.store import Store
from onnxfit.execution.executors import Executor

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the fault is made with Linux's means")
BUILD = ("build", "model.onnx", "ep=cpu", "--external-data", "-o", "out/m.onnx")


@pytest.fixture
def clean(monkeypatch):
    """What a build writes when nothing goes wrong."""
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("tmp").absolute()))
    weighted(size=128)
    assert onnxfit(*BUILD, "cache.dir=clean").status == 0
    files = contents("out")
    shutil.rmtree("out")
    return files


def assert_recovers(clean, *words):
    result = onnxfit(*BUILD, *words)
    assert result.status == 0, result.stderr
    assert result.job["verification"]["passed"]
    assert contents("out") == clean
    return result


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.slow
@on_linux
def test_sigkill_at_any_moment(clean):
    def start():
        """A fork has its imports behind it, so that the kill falls into the work."""
        (process := multiprocessing.get_context("fork").Process(target=lambda: console(*BUILD))).start()
        return process

    dice, killed = random.Random(0), 0
    for _ in range(50):
        shutil.rmtree("out", ignore_errors=True)
        # Part of the cache goes each time, so that kills fall into every stage and into the saving.
        share = dice.choice([0, 0.05, 0.2, 1])
        for blob in sorted(Path("cache").glob("v1/blobs/*")):
            if dice.random() < share:
                blob.unlink()
        process, steps, seen = start(), dice.randint(1, 4 + int(30 * share)), None
        while steps and process.is_alive():
            now = [
                sorted(map(str, Path().glob(files))) for files in ("cache/v1/blobs/*", "cache/v1/leases/*/*", "out/*")
            ]
            steps, seen = steps - (now != seen), now
            time.sleep(0.0005)
        family = psutil.Process(process.pid).children(recursive=True) if process.is_alive() else []
        process.kill()
        process.join()
        killed += process.exitcode == -signal.SIGKILL
        assert_ended(family)
        left = {name: data for name, data in contents("out").items() if not name.startswith(".")}
        assert left.items() <= clean.items()
        assert "m.onnx" not in left or "m.onnx.data" in left
        assert_recovers(clean)
        assert not [*Path("cache/v1/leases").iterdir(), *Path("tmp").iterdir()]
    assert killed > 25


@contextmanager
def small_disk(path, size):
    Path(path).mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path], capture_output=True).returncode:
        pytest.skip("it takes the right to mount a file system")
    try:
        yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", path], check=True)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


@on_linux
@pytest.mark.slow
def test_a_cache_that_fills_its_disk_at_any_point(clean):
    failures = 0
    with small_disk("cache", "8m") as remount:
        for kilobytes in range(4, 1500, 100):
            shutil.rmtree("cache/v1", ignore_errors=True)
            shutil.rmtree("out", ignore_errors=True)
            remount(f"size={kilobytes}k")
            result = console(*BUILD)
            if result.status:
                assert (result.status, result.stderr.count("error: ")) == (3, 1), result.stderr
                assert "internal" not in result.stderr
                failures += 1
            assert contents("out") == ({} if result.status else clean)
            remount("size=8m")
            assert_recovers(clean)
    assert failures > 2


@on_linux
def test_a_cache_on_a_full_disk_can_be_cleared(clean):
    with small_disk("cache", "4m"):
        assert_recovers(clean)
        with pytest.raises(OSError, match="No space"):
            Path("cache/filler").write_bytes(bytes(4 << 20))
        assert onnxfit("cache", "clear").document["cache"]["bytes"] == 0


@on_linux
def test_a_full_disk_leaves_the_old_output(clean):
    with small_disk("out", "200k") as remount:
        assert onnxfit("build", weighted("old.onnx", size=128, seed=1), *BUILD[2:]).status == 0
        old = contents("out")
        assert_refused(console(*BUILD), "m.onnx.data: No space left on device", status=3)
        assert contents("out") == old
        remount("size=1m")
        assert_recovers(clean)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.slow
@on_linux
def test_a_quantizing_and_compiling_build_survives_kills_and_a_full_disk():
    def killed_in(stage):
        def run_and_die(self, task, arguments, run=Executor.run):
            if task.stage.name == stage:
                threading.Timer(0.002, os.kill, (os.getpid(), signal.SIGKILL)).start()
            return run(self, task, arguments)

        Executor.run = run_and_die
        console(*words, "executor=sync")

    np.savez("samples.npz", x=np.random.default_rng(0).random((8, 1, 256), np.float32))
    words = ("build", weighted(size=256), "ep=qnn", "quantize=w8a16", "--data=samples.npz", "--context", "-oout/m.onnx")
    assert console(*words, "cache.dir=clean").status == 0
    clean = contents("out")
    shutil.rmtree("out")
    for stage in ("data", "ranges", "calibrate", "solve", "emit", "device_outputs", "context"):
        (process := multiprocessing.get_context("fork").Process(target=killed_in, args=[stage])).start()
        process.join()
        assert (process.exitcode, contents("out")) == (-signal.SIGKILL, {}), stage
    with small_disk("out", f"{sum(map(len, clean.values())) * 3 // 4}") as remount:
        assert_refused(console(*words), "No space left on device", status=3)
        assert contents("out") == {}
        remount("size=4m")
        assert console(*words).status == 0
        assert contents("out") == clean


@on_linux
@pytest.mark.slow
def test_a_limit_on_file_size_is_a_full_disk_too(clean):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    words = ("build", weighted("large.onnx", size=400), "ep=cpu", "-o", "out/m.onnx")
    stderr = (process := spawn(*words, preexec_fn=limit)).communicate()[1]
    assert (process.returncode, len(stderr.splitlines()), contents("out")) == (3, 1, {}), stderr


@on_linux
def test_a_read_only_cache_is_a_warning(clean):
    with small_disk("cache", "4m") as remount:
        assert_recovers(clean)
        shutil.rmtree("out")
        remount("ro")
        assert "cannot be written (Read-only file system)" in assert_recovers(clean).stderr
        assert_refused(console("cache", "clear"), "Read-only", status=3)


def overwrite(path):
    before = path.stat()
    path.write_bytes(random.Random(0).randbytes(before.st_size or 9))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [Path.unlink, halve, pytest.param(overwrite, marks=on_linux)])
@pytest.mark.slow
def test_any_cache_file_may_be_damaged(clean, damage):
    for name in sorted(contents("clean")):
        shutil.rmtree("out", ignore_errors=True)
        if Path("clean", name).exists():
            damage(Path("clean", name))
        assert_recovers(clean, "cache.dir=clean")


@pytest.mark.parametrize("stage", ["weights", "ort_graph", "outputs", "summary"])
@pytest.mark.parametrize("folder", [pytest.param("cache", marks=on_linux), "cache/v1/blobs"])
@pytest.mark.slow
def test_a_cache_that_is_deleted_during_a_run_is_filled_again(clean, monkeypatch, stage, folder):
    def run_after_deleting(self, task, arguments, run=Executor.run):
        if task.stage.name == stage and times and times.pop():
            shutil.rmtree(folder)
        return run(self, task, arguments)

    monkeypatch.setattr(Executor, "run", run_after_deleting)
    times = [True] * 3 if stage == "ort_graph" else []
    if times:
        assert_refused(console(*BUILD, "executor=sync"), "the cache was deleted", status=3)
    times = [True]
    assert_recovers(clean, "executor=sync")
    assert not times


@on_linux
def test_a_disk_that_fills_during_a_run_is_relieved_of_old_results(clean):
    with small_disk("cache", "2m"):
        with Store(Path("cache")) as store:
            for number in range(17):
                store.blobs.put(bytes([number]) * 100_000)
        assert_recovers(clean)


@on_linux
def test_room_is_made_on_a_disk_too_full_for_the_index():
    with small_disk("cache", "2m"):
        with Store(Path("cache")) as store:
            old = [store.blobs.put(bytes([number]) * 100_000) for number in range(8)]
        shutil.rmtree("cache/v1/index")
        Path("cache/v1/index").mkdir()
        with Store(Path("cache")) as store:
            with pytest.raises(OSError, match="No space"):
                Path("cache/filler").write_bytes(bytes(2 << 20))
            assert store.make_room()
            assert sum(map(store.blobs.claim, old)) == 4


@pytest.mark.slow
def test_four_commands_share_a_new_cache_while_it_is_pruned_and_cleared(clean):
    processes = [spawn(*BUILD[:-1], f"out{number % 3}/m.onnx") for number in range(4)]
    until(Path("cache/v1/blobs").exists)
    while any(process.poll() is None for process in processes):
        for action in (Store.clear, Store.verify, lambda store: store.prune(0)):
            with Store(Path("cache")) as store:
                action(store)
            time.sleep(0.05)
    assert [(process.returncode, process.communicate()[1]) for process in processes] == [(0, "")] * 4
    assert [contents(f"out{number}") for number in range(3)] == [clean] * 3


def endless_runs():
    """The copies of the endless model that have been handed to a child."""
    with suppress(OSError):
        return {path for path in Path("cache").glob("v1/leases/*/*/model.onnx") if b"Loop" in path.read_bytes()}
    return set()


def has_run(stage):
    with Store(Path("cache")) as store:
        return store.index.get(f"history:{stage}")


@pytest.mark.parametrize("executor", ["sync", "threads", "processes", "distributed"])
@pytest.mark.slow
@on_linux
def test_ctrl_c_stops_everything(executor):
    process = spawn("verify", endless(), "endless.onnx", f"executor={executor}", "executor.workers=1", process_group=0)
    try:
        until(lambda: process.poll() is not None or (endless_runs() and has_run("inputs")))
        family = until(lambda: psutil.Process(process.pid).children(recursive=True))
        sockets = [each for one in [psutil.Process(process.pid), *family] for each in one.net_connections()]
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
        stderr = process.communicate(timeout=20)[1]
    finally:
        process.kill()
    assert_ended(family)
    assert (process.returncode, stderr) == (130, "interrupted; what was finished is in the cache\n")
    assert {each.laddr.ip for each in sockets} == ({"127.0.0.1"} if executor == "distributed" else set())
    assert not has_run("outputs")


SIGNALLED = """
import os, signal, sys, time
from onnxfit.cli.main import main

def before_rename(event, arguments):
    if event == "os.rename" and os.path.basename(arguments[1]) == "m.onnx":
        for _ in range(2):  # An impatient user, and a slow disk.
            os.kill(os.getpid(), getattr(signal, sys.argv[1]))
            time.sleep(0.5)

sys.addaudithook(before_rename)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize("executor", ["sync", "threads"])
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", -signal.SIGTERM)])
@pytest.mark.slow
@on_linux
def test_a_signal_during_a_slow_rename_leaves_one_whole_build(clean, executor, name, status):
    assert console("build", weighted("old.onnx", size=128, seed=1), *BUILD[2:]).status == 0
    old = contents("out")
    command = [sys.executable, "-c", SIGNALLED, name, *BUILD, f"executor={executor}"]
    assert subprocess.run(command, capture_output=True).returncode == status
    assert contents("out") in (old, clean)


FAILING = """
import sys
from onnxfit.cli.main import main

def before_rename(event, arguments):
    if event == "os.rename" and str(arguments[0]).endswith(".partial") and str(arguments[1]).endswith(sys.argv[1]):
        raise OSError(5, "Input/output error")

sys.addaudithook(before_rename)
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize(
    ("failing", "words"),
    [("m.onnx.lock.json", BUILD), ("m.onnx", ("rebuild", "new/m.onnx.lock.json", "-o", "out/m.onnx"))],
    ids=["build", "rebuild"],
)
@pytest.mark.slow
def test_a_failing_last_rename_leaves_the_old_build(clean, failing, words):
    assert console(*BUILD[:-1], "new/m.onnx").status == 0
    assert console("build", weighted("old.onnx", size=128, seed=1), *BUILD[2:]).status == 0
    old = contents("out")
    result = subprocess.run([sys.executable, "-c", FAILING, failing, *words], capture_output=True, text=True)
    assert result.returncode == 3 and result.stderr.endswith(f"{failing}: Input/output error\n")
    assert contents("out") == old


@pytest.mark.parametrize("executor", ["threads", "processes"])
@pytest.mark.slow
def test_a_hang_fails_its_job_alone_and_is_not_cached(executor):
    weighted("zoo/good.onnx"), endless("zoo/endless.onnx")
    assert onnxfit("optimize", "zoo/good.onnx", f"executor={executor}").status == 0
    hung, good = onnxfit("optimize", "zoo", "timeout=1", f"executor={executor}").jobs
    assert (hung["exit_code"], good["exit_code"]) == (3, 0)
    assert "`timeout`" in hung["error"] and "the Loop that gives 'y' never ends" in hung["error"]
    assert "outputs" in onnxfit("optimize", "zoo", "timeout=0.2", f"executor={executor}").ran


@pytest.mark.slow
def test_a_hang_holds_up_no_other_job():
    endless("zoo/a.onnx")
    shutil.copy(EXAMPLE, "zoo/b.onnx")  # It takes long enough for the other to hang.
    process = spawn("build", "zoo", "ep=cpu", "executor.workers=3", "-o", "out")
    try:
        until(Path("out/b.fit.onnx.lock.json").exists)
        family = until(lambda: endless_runs() and psutil.Process(process.pid).children())
    finally:
        process.kill()
    assert_ended(family)


@on_linux
@pytest.mark.slow
def test_a_native_crash_fails_its_job_alone_and_is_not_cached():
    endless("zoo/a.onnx"), weighted("zoo/b.onnx")
    assert onnxfit("optimize", "zoo/a.onnx", "--no-verify").status == 0
    process, crashed = spawn("optimize", "zoo", "executor=sync"), set()
    try:
        while process.poll() is None:
            runs = endless_runs() - crashed
            time.sleep(0.2)
            for child in psutil.Process(process.pid).children() if runs & endless_runs() else ():
                crashed |= runs
                child.send_signal(signal.SIGSEGV)
        stderr = process.communicate()[1]
    finally:
        process.kill()
    assert process.returncode == 3
    assert len(stderr.splitlines()) == 1 and "a.onnx" in stderr and "Segmentation fault" in stderr
    assert onnxfit("optimize", "zoo/b.onnx").ran == []
    assert "`timeout`" in onnxfit("optimize", "zoo/a.onnx", "timeout=0.2").job["error"]
