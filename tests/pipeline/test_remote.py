"""A cache that machines share: in a folder, and on a real S3 server."""

import json
import os
import shutil
import socket
import venv
from pathlib import Path

import onnx
import pytest
import s3fs
from command import console, onnxfit
from mishaps import contents, weighted
from moto.server import ThreadedMotoServer

from onnxfit.cache import remote


@pytest.fixture(params=["folder", "s3"])
def shared(request, s3):
    if request.param == "folder":
        yield "cache.remote=shared"
        return
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    s3(server.get_host_and_port()[1])
    s3fs.S3FileSystem().mkdir("team")
    yield "cache.remote=s3://team/onnxfit"
    server.stop()


def blobs(cache):
    return sorted(path.stat().st_size for path in Path(cache, "v1/blobs").iterdir())


@pytest.mark.slow
def test_a_second_machine_computes_nothing_and_fetches_only_what_it_needs(shared):
    words = ("ep=cpu", shared)
    first = onnxfit("build", weighted(size=1500), *words, "cache.push=true", "-o", "one/m.onnx", "cache.dir=first")
    assert first.status == 0 and not first.job["notes"]
    shutil.move("model.onnx", "moved.onnx")
    second = onnxfit("build", "moved.onnx", *words, "-o", "two/m.onnx", "cache.dir=second")
    assert second.ran == ["digest"] and Path("one/m.onnx").read_bytes() == Path("two/m.onnx").read_bytes()
    assert len(blobs("second")) < len(blobs("first"))
    unwritten = onnxfit("build", "moved.onnx", *words, "--multirun", "cache.dir=third")
    assert unwritten.ran == ["digest"] and blobs("third")[-1] < 100_000


def test_it_is_read_only_unless_told_and_a_warm_cache_can_fill_it():
    words = ("analyze", weighted(), "ep=qnn", "cache.remote=shared")
    assert "empty or not there" in onnxfit(*words).job["notes"][0] and not Path("shared").exists()
    assert onnxfit(*words, "cache.push=true").ran == []
    assert onnxfit(*words, "cache.dir=second").ran == ["digest"]
    named = {digest for entry in Path("shared/v1/ac").iterdir() for digest in json.loads(entry.read_text())}
    assert named == {path.name for path in Path("shared/v1/cas").iterdir()}


@pytest.mark.slow
def test_a_machine_without_the_provider_uses_anothers_probes_and_device_check():
    (builder := venv.EnvBuilder()).create("bare")
    python = os.path.relpath(builder.ensure_directories("bare").env_exe)
    words = ("build", weighted(), "ep=qnn", "ep.soc_model=62", "cache.remote=shared")
    first = onnxfit(*words, "cache.push=true")
    assert {"probe", "device_outputs"} <= set(first.ran)
    without = (*words, f"ep.python={Path(python).as_posix()}", "cache.dir=second")
    second = onnxfit(*without)
    assert second.ran == ["digest"] and second.job["verification"] == first.job["verification"]
    assert "shared cache lacks" in onnxfit(*without, "verify.seed=1").job["verification"]["device_skipped"]
    assert onnxfit(*without, "--compile").status == 3


@pytest.mark.parametrize("harm", ["weight", "lost weight", "results", "entries"])
@pytest.mark.slow
def test_damage_is_a_miss_and_one_note_and_a_push_mends_it(harm):
    words = ("build", weighted(), "ep=cpu", "cache.remote=shared", "-o")
    onnxfit(*words, "one/m.onnx", "cache.push=true")
    files = Path("shared/v1", "ac" if harm == "entries" else "cas").iterdir()
    _, kept = onnx.load("model.onnx").graph.initializer  # The other is folded, and so never fetched.
    for path in [path for path in files if "weight" not in harm or path.read_bytes() == kept.raw_data]:
        path.unlink() if "lost" in harm else path.write_bytes(path.read_bytes()[::-1])
    second = onnxfit(*words, "two/m.onnx", "cache.dir=second", "cache.push=true")
    assert second.status == 0 and contents("one") == contents("two") and "weights" in second.ran
    assert [note.startswith("The shared cache") for note in second.job["notes"]] == [True]
    third = onnxfit(*words, "three/m.onnx", "cache.dir=third")
    assert third.ran == ["digest"] and not third.job["notes"]


@pytest.mark.parametrize("listens", [False, True], ids=["down", "slow"])
def test_a_server_that_is_down_or_slow_is_one_note(s3, monkeypatch, listens):
    monkeypatch.setattr(remote, "PATIENCE", 1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        listens and silent.listen()
        s3(silent.getsockname()[1])
        result = console("analyze", weighted(), "ep=cpu", "cache.remote=s3://team/x", "cache.push=true")
    assert (result.status, result.stderr, result.stdout.count("The shared cache")) == (0, "", 1)


def test_what_names_no_remote_is_refused():
    for word in ("cache.remote=nowhere://x", "cache.push=true"):
        assert console("analyze", weighted(), word).status == 2
