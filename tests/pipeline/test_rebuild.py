import json
import os
import shutil
from pathlib import Path

import pytest
from command import console, onnxfit, spawn
from mishaps import assert_refused, contents, weighted

from onnxfit.conf import rewrites

FORMATS = Path(__file__).parents[1] / "formats"
LOCK = Path("project/out/m.onnx.lock.json")


def built(*words, data=None):
    weighted("project/model.onnx", data=data)
    assert onnxfit("build", "project/model.onnx", "ep=cpu", "-o", "project/out/m.onnx", *words).status == 0
    return {name: data for name, data in contents("project/out").items() if not name.endswith(".json")}


def edit(change):
    change(lock := json.loads(LOCK.read_text()))
    LOCK.write_text(json.dumps(lock))


@pytest.mark.parametrize(("executor", "external"), [("sync", False), ("threads", True), ("processes", True)])
def test_the_same_bytes_from_an_empty_cache_in_another_folder(executor, external, monkeypatch):
    files = built(f"save.external_data={external}", data="w.bin" if external else None)
    Path("project").rename("moved")
    monkeypatch.chdir("moved/out")
    result = onnxfit(
        "rebuild", LOCK.name, "-o", "again/m.onnx", "cache.dir=empty", f"executor={executor}", "executor.workers=1"
    )
    assert "ort_graph" in result.ran
    assert contents("again") == files and len(files) == 1 + external


@pytest.mark.slow
def test_the_users_own_rules_are_found_from_another_process_and_folder():
    Path("project").mkdir()
    shutil.copy(Path(rewrites.__file__).with_name("default.json"), "project/rules.json")
    files = built("optim.rules=project/rules.json")
    Path("project").rename("moved")
    words = ("rebuild", f"out/{LOCK.name}", "-o", "again/m.onnx", "cache.dir=empty")
    assert spawn(*words, cwd="moved", env=os.environ | {"PYTHONHASHSEED": "7"}).communicate()[1] == ""
    assert contents("moved/again") == files
    Path("moved/rules.json").write_text("{}")
    assert_refused(console("rebuild", f"moved/out/{LOCK.name}"), "the rewrite rules was", status=1)


@pytest.mark.parametrize(("data", "cause"), [(None, "the model was"), ("w.bin", "w.bin was")])
def test_another_input_is_named(data, cause):
    built(data=data)
    Path("project/w.bin").unlink(missing_ok=True)
    weighted("project/model.onnx", seed=1, data=data)
    assert_refused(console("rebuild", LOCK, "-o", "again.onnx"), f"the input differs from the lock's: {cause}", 1)
    assert not Path("again.onnx").exists()


def test_another_output_is_told_with_the_versions_that_differ():
    built()
    edit(lambda lock: lock["versions"].update(onnxruntime="1.0.0"))
    assert "although onnxruntime was 1.0.0" in onnxfit("rebuild", LOCK).job["notes"][-1]
    edit(lambda lock: lock["output"].update(digest="0" * 64))
    assert_refused(console("rebuild", LOCK, "-o", "again.onnx"), "Versions that differ: onnxruntime was 1.0.0", 1)
    assert not Path("again.onnx").exists()


def test_a_model_that_has_moved_is_named_after_the_lock():
    files = built()
    Path("project/model.onnx").rename("elsewhere.onnx")
    assert_refused(console("rebuild", LOCK), "no longer at")
    assert onnxfit("rebuild", LOCK, "elsewhere.onnx", "-o", "again/m.onnx").status == 0
    assert contents("again") == files


def test_a_rebuild_under_another_name_spares_newer_weights():
    built("--external-data")
    old = shutil.copy(LOCK, "project/out/old.lock.json")
    newer = built("--external-data", "--disable-constant-folding")
    assert_refused(console("rebuild", old, "-o", "project/out/old.onnx"), "another model's weights")
    assert newer.items() <= contents("project/out").items()


def test_a_lock_chooses_neither_the_cache_nor_what_is_written():
    built("--external-data")
    edit(lambda lock: lock["config"].update({"cache": {"dir": "theirs"}, "cache.dir": "theirs"}))
    assert onnxfit("rebuild", LOCK).status == 0
    assert not Path("theirs").exists()
    edit(lambda lock: lock["output"].update(data_files={"../notes.txt": "0" * 64}))
    assert_refused(console("rebuild", LOCK), "not a lock file")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "not a lock"), ("[]", "not a lock"), ("{}", "not a lock"), ('{"lock_version": 99}', "newer")],
)
def test_what_is_no_lock_is_refused(text, cause):
    Path("m.lock.json").write_text(text)
    assert_refused(console("rebuild", "m.lock.json"), cause)


@pytest.mark.parametrize("folder", sorted(FORMATS.iterdir()), ids=lambda folder: folder.name)
def test_the_files_of_every_release_still_open_even_as_windows_saves_them(folder):
    """Add a folder for each new format, and never edit one."""
    shutil.copytree(folder, "old")
    for path in map(Path, ("old/out.onnx.lock.json", "old/config.yaml")):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    rebuilt = onnxfit("rebuild", "old/out.onnx.lock.json")
    if folder.name == "1":  # A pass has changed since.
        assert rebuilt.status == 1 and "the model was 6cd9b98c9f80c8d0 and is" in rebuilt.stderr
    else:
        assert rebuilt.status == 0, rebuilt.stderr
    assert rebuilt.job["output"]["nodes"] == 1
    assert onnxfit("build", "old/model.onnxtxt", "-c", "old/config.yaml").job["output"] == {
        **rebuilt.job["output"],
        "path": "model.fit.onnx",
    }
