"""What each release offered still works, and what it wrote still opens.

tests/formats has a folder for each release that changed a format or the public surface. Never edit one.
"""

import json
import re
import shutil
from pathlib import Path

import pytest
from command import console, onnxfit
from surface import surface

from onnxfit.config.fields import typed_config
from onnxfit.flows import run

FORMATS = Path(__file__).parent / "formats"
RELEASES = sorted(FORMATS.iterdir())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, "release"))


def fields(value, path=""):
    """Each place in a JSON document that has a value, with the value's type."""
    if isinstance(value, dict):
        return {field for key, item in value.items() for field in fields(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {field for item in value for field in fields(item, f"{path}[]")}
    return {(path, "present"), (path, "present" if value is None else type(value).__name__)}


def test_every_name_argument_flag_and_key_is_still_there(release):
    assert set(Path("surface.txt").read_text().splitlines()) - set(surface()) == set()


@pytest.mark.slow
def test_every_command_ends_as_it_did_and_reports_all_that_it_did(release):
    for name, command in json.loads(Path("commands.json").read_text()).items():
        then, now = json.loads(Path(f"reports/{name}.json").read_text()), onnxfit(*command.split()).document
        assert [job["exit_code"] for job in now["jobs"]] == [job["exit_code"] for job in then["jobs"]], name
        assert now["schema_version"] == then["schema_version"]
        paths = {path for path, _ in fields(now)}
        lost = {field for field in fields(then) - fields(now) if ".when." not in field[0]}  # Rules are data.
        # What was null may have been given a value with fields of its own.
        assert {(p, kind) for p, kind in lost if not any(other.startswith(f"{p}.") for other in paths)} == set(), name
    then, now = (Path(folder, "sweep.csv").read_text().splitlines()[0] for folder in (".", "made"))
    assert now.startswith(then)


def test_its_rules_and_configs_are_still_read(release):
    model = "falls_back.onnxtxt"
    assert onnxfit("analyze", model, "ep=qnn", "analyze.rules=rules").levels["erf"] == "PARTIAL"
    changes = onnxfit("optimize", model, "optim.rules=rewrite_rules.json").job["pipes"][-1]["changes"]
    assert changes == {"tanh-sigmoid": 1, "linear-gemm": 1}
    assert onnxfit("build", model, "-c", "sweep.best.yaml").analysis["lint"]["passed"]
    assert onnxfit("partition", model, "--validate", "subgraph_partition.json").status == 0


def test_its_locks_give_the_same_bytes_or_say_what_differs(release):
    for lock in list(Path().glob("*.lock.json")):
        result = console("rebuild", lock, "-o", f"{lock.stem}/again.onnx")
        if result.status:
            assert re.search("the output differs from the lock's: the (model|context) was", result.stderr)
            is_elsewhere = "the context was" in result.stderr and "the compiler's platform was" in result.stderr
            assert "onnxfit's stages was" in result.stderr or is_elsewhere
        assert any(Path(lock.stem).glob("*.onnx")) == (result.status == 0)


def test_its_cache_opens_whole_and_takes_new_results(release):
    before = onnxfit("cache", "verify", "cache.dir=cache").document["cache"]
    assert before["results"] > 10 and before["removed"] == 0
    assert onnxfit("analyze", "falls_back.onnxtxt", "ep=qnn", "cache.dir=cache").levels["erf"] == "PARTIAL"
    after = onnxfit("cache", "verify", "cache.dir=cache").document["cache"]
    assert after["results"] > before["results"] and after["removed"] == 0


@pytest.mark.parametrize("folder", sorted(FORMATS.glob("*/shared")), ids=lambda folder: folder.parent.name)
def test_its_shared_cache_gives_every_result(folder):
    keys = [path.name for path in folder.glob("v1/ac/*")]
    with run.start(typed_config({"cache.remote": str(folder)})) as running:
        assert len(keys) > 10 and all(running.cached.store.get(key, is_shared=True) for key in keys)
