"""What each release offered still works, and what it wrote still opens.

tests/formats has a folder for each release that changed a format or the public surface. Never edit a file there.
"""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml
from command import console, onnxfit
from surface import surface

from onnxfit.config import lock

FORMATS = Path(__file__).parent / "formats"
RELEASES = sorted(FORMATS.iterdir())
REMOVED = ("--inputs", "verify.inputs", "kept", "caveat", "requantizes")
"""Each has its upgrade step in CHANGELOG.md, as has each of the next."""
OTHER_DEFAULTS = {'key quantize.ranges = "minmax"': "quantize.ranges=minmax"}
OTHER_BYTES = {
    ("1", "out.onnx.lock.json"): "the second release gave other bytes for it already",
    ("2", "built.onnx.lock.json"): "its ranges give a Clip a fault of the compiler's, which is now repaired",
}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, "release"))
    return request.param.name


def fields(value, path=""):
    """Each place in a JSON document that has a value, with the value's type."""
    if isinstance(value, dict):
        return {field for key, item in value.items() for field in fields(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {field for item in value for field in fields(item, f"{path}[]")}
    return {(path, "present"), (path, "present" if value is None else type(value).__name__)}


def test_every_name_argument_flag_and_key_is_still_there(release):
    missing = set(Path("surface.txt").read_text().splitlines()) - set(surface()) - OTHER_DEFAULTS.keys()
    assert {line for line in missing if not line.removesuffix(" = null").endswith(REMOVED)} == set()


def test_what_was_removed_has_an_upgrade_step():
    changelog = (Path(__file__).parent.parent / "CHANGELOG.md").read_text(encoding="utf-8")
    assert all(f"{name}`" in changelog for name in (*REMOVED, *OTHER_DEFAULTS.values()))


@pytest.mark.slow
def test_every_command_ends_as_it_did_and_reports_all_that_it_did(release):
    for name, command in json.loads(Path("commands.json").read_text()).items():
        then, now = json.loads(Path(f"reports/{name}.json").read_text()), onnxfit(*command.split()).document
        assert [job["exit_code"] for job in now["jobs"]] == [job["exit_code"] for job in then["jobs"]], name
        assert now["schema_version"] == then["schema_version"]
        paths = {path for path, _ in fields(now)}
        lost = {field for field in fields(then) - fields(now) if ".when." not in field[0]}  # Rules are data.
        lost = {(path, kind) for path, kind in lost if not path.endswith(REMOVED)}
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


def with_todays_names(text):
    text = text.replace('"shifts"', '"smoothing_exponents"')
    text = text.replace('"balanced"', '"floors": {}, "equalizing_exponents": {}, "wide": [], "smoothed_peaks"')
    return text.replace('"calibration"', '"solving": null, "calibration"')


def test_its_locks_are_read_whole(release):
    for path in Path().glob("*.lock.json"):
        stored, locked = json.loads(with_todays_names(path.read_text())), lock.read(path)
        expected = {"prefill": stored["prefill"], "decode": stored} if "prefill" in stored else {"model": stored}
        expected = stored.get("components", expected)
        assert locked.components.keys() == expected.keys()
        for name, component in json.loads(json.dumps(asdict(locked)))["components"].items():
            assert component == {field: expected[name].get(field) for field in component}


def test_its_locks_give_the_same_bytes_unless_a_pass_has_changed(release):
    for path in list(Path().glob("*.lock.json")):
        result = console("rebuild", path, "-o", f"{path.stem}/again.onnx")
        if (release, path.name) in OTHER_BYTES:
            assert result.status == 1 and "the model was" in result.stderr and "onnxfit's stages was" in result.stderr
        else:
            assert result.status == 0, result.stderr
        assert any(Path(path.stem).glob("*.onnx")) == (result.status == 0)


def test_a_config_may_still_name_its_data_by_the_old_key():
    Path("old.yaml").write_text("verify: {inputs: samples.npz, trials: 2}")
    config = yaml.safe_load(console("build", "-c", "old.yaml", "--cfg", "job").stdout)
    assert (config["data"]["path"], config["verify"]["trials"]) == ("samples.npz", 2)
