"""A real `dask scheduler` and two `dask worker` processes on loopback, each with its own folder and cache."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from command import console, onnxfit, spawn
from distributed import Client
from mishaps import assert_ended, assert_refused, contents, symlink, until, weighted, zoo

from onnxfit.config import fields
from onnxfit.execution.remote import PIECE
from onnxfit.flows import run

pytestmark = pytest.mark.slow
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@dataclass
class Machine:
    folder: Path
    process: psutil.Popen

    def blobs(self):
        return {path.name: path.stat().st_size for path in self.folder.glob("cache/v1/blobs/*")}

    def is_busy(self):
        return any(self.folder.glob("cache/v1/leases/*/*/model.onnx"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    machines = []

    def start(*words):
        folder = tmp_path_factory.mktemp("machine")
        env = os.environ | {"ONNXFIT_CACHE": str(folder / "cache"), "TMPDIR": str(folder)}
        command = [sys.executable, "-m", "dask", *words, *LOOPBACK]
        machines.append(Machine(folder, psutil.Popen(command, cwd=folder, env=env, stderr=subprocess.DEVNULL)))
        return folder

    try:
        file = start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json") / "scheduler.json"
        until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        for _ in range(2):
            start("worker", address, "--nthreads", "1", "--no-nanny")
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield f"executor.address={address}", *machines[1:]
    finally:
        for machine in machines:
            machine.process.poll() is None and machine.process.kill()
            machine.process.wait()


def test_large_weights_travel_both_ways_in_pieces(cluster):
    address, *workers = cluster
    weighted(size=1500)
    assert onnxfit("build", "model.onnx", "ep=cpu", "-o", "here/m.onnx", "cache.dir=here.cache").status == 0
    result = onnxfit("build", "model.onnx", "ep=cpu", "-o", "there/m.onnx", address)
    assert (result.status, result.stderr) == (0, "")
    assert contents("there") == contents("here")
    large = {name: size for worker in workers for name, size in worker.blobs().items() if size > 1 << 19}
    assert list(large.values()) == [4 * 1500**2] * 3 and PIECE < 4 * 1500**2

    rebuilt = onnxfit("rebuild", "there/m.onnx.lock.json", "-o", "again.onnx", address, "cache.dir=empty")
    assert rebuilt.status == 0 and "ort_graph" in rebuilt.ran


def test_a_blob_goes_from_worker_to_worker_and_tasks_have_our_names(cluster):
    address, *workers = cluster
    with run.start(fields.typed_config(dict([address.split("=")]))) as running:
        executor, blob = running.executor, running.cached.store.blobs.put(os.urandom(PIECE + 1))
        first, second = executor._live()
        executor._send([blob.digest], first)
        running.cached.store.blobs.path(blob).write_bytes(bytes(PIECE + 1))  # Ours is of no use now.
        executor._send([blob.digest], second)
        assert all(worker.blobs()[blob.digest] == PIECE + 1 for worker in workers)
        assert onnxfit("optimize", weighted(), address).status == 0
        shown = executor._client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.task_prefixes])
    assert {"ort_graph", "outputs", "verify", "transfer"} <= set(shown)


def test_a_fault_in_a_side_file_is_told_under_its_own_name(cluster):
    Path("tags.json").write_text("{")
    words = ("analyze", weighted(), "ep=cpu", "--htp-metadata", Path("tags.json").absolute())
    assert_refused(there := console(*words, cluster[0]), "tags.json")
    assert there.stderr == console(*words).stderr


def test_probes_and_compiles_go_to_the_worker_that_has_the_provider(cluster):
    address, _, lab = cluster
    symlink(lab.folder / "vendor", sys.prefix)
    python = f"ep.python={Path('vendor', Path(sys.executable).relative_to(sys.prefix))}"  # Only that worker has it.
    # No rules are known for another chip, so every node is probed.
    words = ("analyze", weighted(), "ep=qnn", "ep.soc_model=62", "--compile")
    result = onnxfit(*words, python, address)
    assert {"probe", "compile"} <= set(result.ran), result.stderr
    assert result.analysis["partitions"] == 1 and "compiled" in {node["source"] for node in result.analysis["nodes"]}
    assert_refused(console(*words[:3], "--compile", "ep.python=nobody/has/this", address), "is not installed", status=3)


def test_a_worker_is_killed_in_the_middle_of_a_batch(cluster):
    """It comes last, since it leaves one worker."""
    address, victim, _ = cluster
    zoo(8)
    words = ("build", "zoo", "ep=cpu", "-o", "out")
    expected = onnxfit(*words, "cache.dir=here").jobs
    files = contents(Path("out").rename("expected"))
    with Path("report.json").open("w") as report:
        process = subprocess.Popen([sys.executable, "-m", "onnxfit", *words, address, "--json"], stdout=report)
    until(lambda: victim.is_busy() or process.poll() is not None)
    assert process.poll() is None
    family = victim.process.children(recursive=True)
    victim.process.kill()
    assert process.wait(120) == 2
    jobs = json.loads(Path("report.json").read_text())["jobs"]
    assert [{**job, "overrides": None} for job in jobs] == [{**job, "overrides": None} for job in expected]
    assert contents("out") == files
    assert_ended(family)


def test_an_unreachable_scheduler_is_one_line():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        process = spawn("analyze", weighted(), "ep=cpu", f"executor.address={address}")
        stderr = process.communicate(timeout=60)[1]
    assert (process.returncode, len(stderr.splitlines())) == (3, 1), stderr
    assert f"no Dask scheduler answers at {address}" in stderr


def test_an_address_without_a_port_is_refused():
    assert_refused(console("analyze", weighted(), "executor.address=127.0.0.1"), "tcp://HOST:PORT")
