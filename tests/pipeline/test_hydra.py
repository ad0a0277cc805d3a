"""Configs as Hydra's users write them, and zoo files."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from command import console, onnxfit
from models import EXAMPLE, saved

RELU = "g (float[n,2] x) => (float[n,2] y) { y = Relu(x) }"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def composed(*words):
    result = console("build", *words, "--cfg", "job")
    assert result.status == 0, result.stderr
    return [*yaml.safe_load_all(result.stdout)]


@pytest.fixture
def tree():
    write(
        {
            "conf/base.yaml": "defaults: [{optim: portable}, _self_]\nverify: {trials: 5, seed: 1}\n",
            "conf/config.yaml": """
defaults: [base, {ep: qnn}, {override hydra/job_logging: disabled}, _self_]
paths: {root: models}
size: 4
model: ${paths.root}/m.onnx
output: out/${optim.preset}.onnx
shapes: {n: "${size}"}
verify: {seed: 2}
hydra: {run: {dir: .}, sweeper: {params: {optim: "default,max", +shapes.n: "range(1,3)"}}}
""",
            "conf/experiment/fast.yaml": "# @package _global_\n"
            "defaults: [{override /ep: cpu}, {override /quantize: w8a8}]\nverify: {seed: 3}\n",
        }
    )


@pytest.mark.parametrize(
    "named", [["-c", "conf/config.yaml"], ["--config-path", "conf", "--config-name", "config"], ["-cp", "conf"]]
)
def test_defaults_helpers_and_the_output(tree, named):
    Path("models").mkdir()
    saved(RELU, "models/m.onnx")
    (config,) = composed(*named)
    assert (config["ep"]["name"], config["optim"]["preset"], config["shapes"]) == ("qnn", "portable", {"n": 4})
    assert (config["verify"]["trials"], config["verify"]["seed"]) == (5, 2)
    assert Path(onnxfit("build", *named, "--no-verify").job["output"]["path"]) == Path("out/portable.onnx")
    assert onnxfit("build", *named, "--no-verify", "-o", "other.onnx").job["output"]["path"] == "other.onnx"
    assert onnxfit("rebuild", "out/portable.onnx.lock.json", "-o", "again.onnx").job["files"] == ["again.onnx"]


def test_an_experiment_beats_the_file_and_the_command_line_beats_that(tree):
    (config,) = composed("-cp", "conf", "+experiment=fast")
    assert (config["ep"]["name"], config["quantize"]["scheme"], config["verify"]["seed"]) == ("cpu", "w8a8", 3)
    (config,) = composed("-cp", "conf", "+experiment=fast", "ep=cuda", "verify.seed=9", "size=7", "paths.root=x")
    assert (config["ep"]["name"], config["verify"]["seed"]) == ("cuda", 9)
    assert (config["shapes"], config["model"]) == ({"n": 7}, "x/m.onnx")
    assert "did you mean fast?" in console("build", "-cp", "conf", "+experiment=fat").stderr


def test_the_sweepers_params(tree):
    points = composed("-cp", "conf", "--multirun")
    assert [(each["optim"]["preset"], each["shapes"]["n"]) for each in points] == [
        (preset, size) for preset in ("default", "max") for size in (1, 2)
    ]
    assert len(composed("-cp", "conf", "--multirun", "optim=max")) == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("verfy: {seed: 1}", "did you mean verify.seed?"),
        ("root: x\nmodel: ${root}\nouput: y", "did you mean output?"),
        ("defaults: [absent]", "Could not load 'absent'"),
        ("model: ${nowhere}", "nowhere"),
        ("models: [{model: a.onnx, shaps: {n: 1}}]", "shaps.n: no such key"),
        ("models: [{model: a.onnx, cache: {dir: x}}]", "cannot differ"),
        ("models: a.onnx", "it must be a list"),
        ("a: &a [*a]", "nested 20 deep"),
    ],
)
def test_a_mistake_in_a_file_is_named(text, cause):
    write({"c.yaml": text})
    result = console("analyze", "-c", "c.yaml")
    assert result.status == 2 and cause in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("folder", ["2026_12", "1.10", "1e3", "007", "2026-12-01", "true", r"\\server\share\cache"])
def test_a_path_stays_as_it_was_typed(folder):
    write({"c.yaml": f"cache:\n  dir: {folder}\n"})
    assert composed(f"cache.dir={folder}")[0]["cache"]["dir"] == composed("-c", "c.yaml")[0]["cache"]["dir"] == folder
    assert [each["model"] for each in composed("--multirun", f"model={folder},b")] == [folder, "b"]


@pytest.mark.slow
def test_a_zoo_file_gives_each_model_its_own_keys():
    saved(RELU, "a.onnx"), saved(RELU.replace("Relu", "Erf"), "b.onnx")
    entries = [
        "a.onnx",
        {"model": "a.onnx", "shapes": {"n": 2}, "ep": "cpu", "output": "two.onnx"},
        {"model": "b.onnx", "optim": {"expand_erf": False}},
    ]
    write({"zoo.yaml": yaml.safe_dump({"ep": "qnn", "shapes": {"n": 1}, "output": "out", "models": entries})})
    result = onnxfit("build", "-c", "zoo.yaml", "--no-verify")
    paths, analyses = zip(*((Path(job["output"]["path"]), *job["analysis"]) for job in result.jobs), strict=True)
    assert paths == (Path("out/a.fit.onnx"), Path("two.onnx"), Path("out/b.fit.onnx"))
    assert [(each["ep"], each["lint"]["passed"]) for each in analyses] == [("qnn", True), ("cpu", True), ("qnn", False)]
    assert result.ran.count("scan") == 2
    assert {job["analysis"][0]["ep"] for job in onnxfit("analyze", "-c", "zoo.yaml", "ep=cuda").jobs} == {"cuda"}
    assert onnxfit("analyze", "b.onnx", "-c", "zoo.yaml").analysis["optimization_config"] == {"expand_erf": True}

    onnxfit("build", "-c", "zoo.yaml", "--no-verify", "--multirun", "optim=default,portable", "-o", "swept")
    assert [each["shapes"] for each in composed("-c", "swept/sweep.best.yaml")] == [{"n": 1}, {"n": 2}, {"n": 1}]


@pytest.mark.skipif(sys.platform == "win32", reason="the workflow is for a Linux runner")
@pytest.mark.slow
def test_the_examples_workflow_runs_as_written():
    Path("examples").symlink_to(EXAMPLE.parent)
    steps = yaml.safe_load(EXAMPLE.with_name("workflow.yml").read_text())["jobs"]["onnxfit"]["steps"]
    env = os.environ | {"GITHUB_STEP_SUMMARY": "summary", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for step in steps[-2:]:
        subprocess.run(step["run"], shell=True, check=True, env=env)
    assert "2 of 2 passed" in Path("summary").read_text()
