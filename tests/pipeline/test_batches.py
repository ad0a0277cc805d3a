"""Sweeps and zoos."""

import csv
import shutil
from pathlib import Path

import pytest
from command import console, onnxfit
from models import EXAMPLE, saved

ERF = "g (float[2] x) => (float[2] y) { a = Relu(x) e = Erf(a) y = Tanh(e) }"
DYNAMIC = "g (float[n] x) => (float[n] y) { y = Relu(x) }"
SWITCHES = ("additive_attention_mask", "gathernd_to_gather", "conv_bn_fusion", "pad_fusion")
SWEEP = [
    "ep=qnn",
    "--no-verify",
    "--max-optim-iterations=0",
    "--multirun",
    *(f"optim.{key}=false,true" for key in SWITCHES),
]


def zoo():
    Path("zoo/deep").mkdir(parents=True)
    saved(ERF, "zoo/erf.onnx")
    saved(DYNAMIC, "zoo/one.onnx")
    saved(DYNAMIC.replace("Relu", "Neg"), "zoo/deep/one.ONNX")
    Path("zoo/broken.onnx").write_bytes(b"not a model")
    Path("zoo/._erf.onnx").write_bytes(b"\0")
    return "zoo"


@pytest.mark.slow
def test_a_sweep_shares_its_work_and_a_repeat_computes_nothing():
    result = onnxfit("build", EXAMPLE, *SWEEP)
    assert len(result.jobs) == 16 and len({job["output"]["digest"] for job in result.jobs}) == 4
    assert [result.ran.count(stage) for stage in ("scan", "load", "weights", "prepare", "resolve")] == [1, 1, 1, 1, 4]
    assert onnxfit("cache", "info").document["cache"]["bytes"] < 3 * EXAMPLE.stat().st_size
    assert not list(Path().glob("*.onnx"))
    assert onnxfit("build", EXAMPLE, *SWEEP).ran == []


def test_a_sweep_ends_in_a_ranking_and_its_best_point_is_a_config_file():
    shown = console("build", EXAMPLE, *SWEEP, "-o", "out").stdout
    rows = list(csv.DictReader(Path("out/sweep.csv").read_text().splitlines()))
    assert [row["partitions"] for row in rows[::4]] == ["1", "2", "4", "5"]
    assert [row["same_as"] for row in rows[:5]] == ["", "1", "1", "1", ""] and "same as 1" in shown
    assert len(list(Path("out").glob("transformer.*.fit.onnx"))) == 16
    again = onnxfit("build", EXAMPLE, "-c", "out/sweep.best.yaml")
    assert again.analysis["partitions"] == 1 and again.ran == []


def test_hydras_grammar_over_any_key():
    saved(ERF, "a.onnx"), saved(DYNAMIC, "b.onnx")
    jobs = onnxfit("analyze", "-m", "model=a.onnx,b.onnx", "ep=glob(c*)", "+shapes.n=range(1,3)").jobs
    assert len(jobs) == 12 and {job["analysis"][0]["ep"] for job in jobs} == {"coreml", "cpu", "cuda"}
    assert jobs[0]["overrides"] == ["model=a.onnx", "ep=coreml", "+shapes.n=1"]


def test_latency_is_measured_only_on_request():
    model = saved(ERF)
    assert onnxfit("optimize", model).job["latency"] is None
    assert " ms" in console("optimize", model, "--time", "--multirun", "optim=default,max").stdout


def test_a_zoo_runs_to_its_end_and_ranks_the_fix_that_frees_most_models():
    result = onnxfit("analyze", zoo(), "ep=qnn")
    assert result.status == 2
    assert [(Path(job["model"]).name, job["exit_code"]) for job in result.jobs] == [
        ("broken.onnx", 2),
        ("one.ONNX", 1),
        ("erf.onnx", 1),
        ("one.onnx", 1),
    ]
    causes = console("analyze", "zoo", "ep=qnn").stdout.partition("frees")[2].splitlines()
    assert "--enable-expand-erf" in causes[2] and "Dynamic input" in causes[3]


def test_a_pin_may_be_meant_for_only_some_models_of_a_zoo():
    result = onnxfit("build", zoo(), "ep=qnn", "+shapes.n=4", "-o", "out")
    assert [job["exit_code"] for job in result.jobs] == [2, 0, 0, 0]
    assert {path.as_posix() for path in Path("out").rglob("*.onnx")} == {
        "out/erf.fit.onnx",
        "out/one.fit.onnx",
        "out/deep/one.fit.onnx",
    }


def test_models_of_one_name_do_not_overwrite_each_other():
    for folder, text in (("a", ERF), ("b", DYNAMIC)):
        Path(folder).mkdir()
        saved(text, f"{folder}/model.onnx")
    jobs = onnxfit("optimize", "a/model.onnx", "b/model.onnx", "-o", "out").jobs
    assert len({job["output"]["path"] for job in jobs}) == 2


def test_a_name_is_never_a_formula_in_the_csv():
    shutil.copy(saved(ERF), "=cmd().onnx")
    console("analyze", "model.onnx", "=cmd().onnx", "ep=cpu", "--csv", "table.csv")
    assert "'=cmd().onnx" in Path("table.csv").read_text()
