import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from command import onnxfit, spawn
from mishaps import contents, endless, until, weighted, zoo
from models import EXAMPLE

from onnxfit.execution.executors import Executor


def answers(executor):
    result = onnxfit("build", "zoo", "ep=cpu", "-o", "out", f"executor={executor}", f"cache.dir={executor}")
    jobs = [{**job, "overrides": None} for job in result.jobs]
    return result.status, jobs, {task["key"] for task in result.tasks}, contents(Path("out").rename(f"{executor}.out"))


@pytest.mark.slow
def test_every_executor_gives_the_same_answers():
    zoo(8)
    status, jobs, _, files = expected = answers("sync")
    assert (status, [job["exit_code"] for job in jobs], len(files)) == (2, [0, 0, 0, 2] * 2, 12)
    for executor in ("threads", "processes", "distributed"):
        assert answers(executor) == expected, executor


def test_a_cache_made_under_one_executor_serves_the_others():
    zoo(3)
    assert onnxfit("build", "zoo", "ep=cpu", "executor=sync").status == 0
    for executor in ("threads", "processes", "distributed"):
        assert onnxfit("build", "zoo", "ep=cpu", f"executor={executor}").ran == []


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGINT")
@pytest.mark.slow
def test_an_interrupted_batch_resumes():
    zoo(16)
    words = ("optimize", "zoo", "-o", "out")
    process = spawn(*words)
    until(lambda: process.poll() is not None or list(Path("out").glob("*.fit.onnx")))
    process.send_signal(signal.SIGINT)
    process.communicate()
    left = contents("out")
    resumed = onnxfit(*words)
    files = contents(Path("out").rename("resumed"))
    fresh = onnxfit(*words, "cache.dir=fresh")
    assert process.returncode == 130
    assert left.items() <= files.items() and files == contents("out")
    assert resumed.jobs == [{**job, "overrides": []} for job in fresh.jobs]
    assert len(resumed.ran) < len(fresh.ran)


def test_nothing_runs_beside_a_task_that_is_timed(monkeypatch):
    running, company = [], []

    def watched(self, task, arguments, run=Executor.run):
        running.append(task.stage.name)
        company.append([*running])
        try:
            return run(self, task, arguments)
        finally:
            running.remove(task.stage.name)

    monkeypatch.setattr(Executor, "run", watched)
    onnxfit(
        "optimize", EXAMPLE, "--time", "--multirun", "optim=default,portable", "verify.seed=0,1", "executor.workers=4"
    )
    assert {tuple(each) for each in company if "latency" in each} == {("latency",)} and max(map(len, company)) > 1


def hold_back(monkeypatch, stage, until):
    """Make a stage wait for another to begin, and fail if that takes a minute."""
    has_begun = threading.Event()

    def watched(self, task, arguments, run=Executor.run):
        if task.stage.name == until:
            has_begun.set()
        if task.stage.name == stage:
            assert has_begun.wait(60)
        return run(self, task, arguments)

    monkeypatch.setattr(Executor, "run", watched)


def test_the_original_runs_while_it_is_being_optimized(monkeypatch):
    hold_back(monkeypatch, "aggregate", until="outputs")
    result = onnxfit("build", weighted(), "ep=cpu", "executor.workers=3")
    assert result.status == 0 and result.ran.count("outputs") == 2  # The original's, and the result's.


def test_it_is_calibrated_while_the_float_model_is_being_verified(monkeypatch):
    hold_back(monkeypatch, "verify", until="calibrate")
    words = ("ep=qnn", "quantize=w8a16", "--data", EXAMPLE.with_name("samples.npz"), "--no-on-device", "--no-estimate")
    result = onnxfit("build", EXAMPLE, *words, "executor.workers=3")
    assert result.status == 0 and "verify" in result.ran and result.ran.count("calibrate") == 1


@pytest.mark.slow
def test_what_is_started_ahead_changes_neither_the_tasks_nor_the_result():
    def built(executor):
        words = ("ep=qnn", "quantize=w8a16", "--data", EXAMPLE.with_name("samples.npz"), "--no-on-device")
        settings = (f"executor={executor}", "executor.workers=2", f"cache.dir={executor}")
        result = onnxfit("build", EXAMPLE, *words, "--no-estimate", *settings)
        return result.job["output"], sorted(task["key"] for task in result.tasks if task["cached"] is False)

    assert built("threads") == built("sync")


@pytest.mark.slow
def test_a_script_needs_no_main_guard():
    call = f"onnxfit.analyze_onnx({str(weighted())!r}, 'cpu', overrides=['executor=distributed'])"
    Path("script.py").write_text(f"import onnxfit\nprint({call}.lint.passed)")
    assert subprocess.run([sys.executable, "script.py"], capture_output=True, text=True).stdout == "True\n"


@pytest.mark.slow
def test_a_terminal_shows_what_is_running_and_how_much_is_left():
    process = spawn(
        "verify", endless(), "endless.onnx", "timeout=2", env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    )
    assert re.search(r"0:00:\d\d\S* outputs( × 2)? \(\d+ tasks done, at least [1-9] left\)", process.communicate()[0])
