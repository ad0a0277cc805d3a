"""Pinned dimensions and values."""

import shlex
from pathlib import Path

import onnx
import pytest
from command import console, onnxfit
from models import saved

from onnxfit import analyze_onnx

PLUS_ONE = Path(__file__).parent.parent / "build_cases/decoder_past_plus_one.onnxtxt"
SUM = """g (float[past,4] old, float[seq,4] new, float["past + seq",4] gain) => (float["past + seq",4] y) {
    both = Concat<axis = 0>(old, new)  y = Mul(both, gain) }"""
BRANCH = """g (float[1,64] x, int64 sr) => (float[1,64] y) <int64 high = {16000}> {
    is_high = Equal(sr, high)
    y = If(is_high) <then_branch = a () => (float[1,64] p) { p = Tanh(x) },
                     else_branch = b () => (float[1,64] q) { q = Erf(x) }> }"""
TOTAL = SUM.replace('"past + seq"', "total")
FIXED_WIDTH = "g (float[batch,length] x) => (y) <int64[3] s = {1,16,16}> { r = Reshape(x, s) y = Tanh(r) }"


def test_a_sum_follows_from_its_parts():
    assert onnxfit("build", saved(SUM), "ep=qnn", "+shapes.past=3", "+shapes.seq=2", "-o", "out.onnx").status == 0
    assert onnx.load("out.onnx").graph.input[2].type.tensor_type.shape.dim[0].dim_value == 5


@pytest.mark.parametrize(
    ("model", "pins", "cause"),
    [
        (SUM, ["past=3", "seq=2", "past + seq=4"], "past=3, seq=2 make 'past + seq' 5, and not 4"),
        (TOTAL, ["past=3", "seq=2", "total=4"], "past=3, seq=2, total=4 contradict the model"),
        (FIXED_WIDTH, ["batch=1", "length=128"], "the Reshape that gives r would read [1,128]"),
        (PLUS_ONE.read_text(), ["batch=1", "seq=4", "past=4", "past + 1=5"], "contradict the model"),
    ],
    ids=["formula", "graph", "reshape", "mask"],
)
def test_pins_that_contradict_are_refused(model, pins, cause):
    result = console("build", saved(model), "ep=qnn", *(f"--shape={each}" for each in pins), "-o", "out.onnx")
    assert result.status == 2 and cause in result.stderr and not Path("out.onnx").exists()


def test_a_formula_that_the_exporter_got_wrong_gives_way():
    pins = (f"--shape={each}" for each in ("batch=1", "seq=4", "past=0", "past + 1=4"))
    result = onnxfit("build", PLUS_ONE, "ep=qnn", *pins)
    assert result.status == 0 and result.job["verification"]["device"]["passed"]


@pytest.mark.parametrize("model", [SUM, TOTAL, FIXED_WIDTH, BRANCH, PLUS_ONE.read_text()], ids=range(5))
def test_the_suggested_pins_work_as_printed(model):
    lines = console("analyze", saved(model), "ep=qnn").stdout.splitlines()
    (line,) = [each for each in lines if "onnxfit build" in each]
    result = onnxfit(*shlex.split(line)[1:])
    assert result.analysis["lint"]["passed"] and result.job["verification"]["device"]["passed"]


def test_a_value_becomes_a_constant_and_its_branch_folds():
    assert onnxfit("build", saved(BRANCH), "ep=qnn", "--value", "sr=16000", "-o", "out.onnx").status == 0
    graph = onnx.load("out.onnx").graph
    assert ([each.name for each in graph.input], [each.op_type for each in graph.node]) == (["x"], ["Tanh"])
    assert analyze_onnx("model.onnx", chip="8_gen2", values={"sr": 16000}).is_fully_supported()


@pytest.mark.parametrize(
    ("word", "cause"),
    [("rs=1", "no input of that name"), ("sr=0.5", "cannot hold 0.5"), ("x=[1,2]", "does not fill its shape [1,64]")],
)
def test_a_value_that_does_not_fit_is_refused(word, cause):
    result = console("analyze", saved(BRANCH), "ep=qnn", f"+values.{word}")
    assert result.status == 2 and cause in result.stderr


STATEFUL = """g (float[?,?] x, float[2,?,4] state) => (y) <int64[1] axis = {1}, float[4,1,200] w = {WEIGHTS}> {
    audio = Unsqueeze(x, axis)  c = Conv<auto_pad = "VALID">(audio, w)  frame = ReduceMean<axes = [2], keepdims = 0>(c)
    rows = Unsqueeze(frame, axis)  y = Concat<axis = 0>(state, rows) }""".replace("WEIGHTS", ", ".join(["1"] * 800))


def test_suggested_sizes_have_run():
    (cause,) = onnxfit("analyze", saved(STATEFUL), "ep=qnn").analysis["causes"]
    assert cause["fix"] == ["+shapes.x=[1,224]", "+shapes.state=[2,1,4]"]


def test_sizes_that_cannot_be_found_are_left_to_the_user():
    model = saved("g (float[n] x) => (y) <int64 at = {5000}> { t = Tanh(x) y = Gather(t, at) }")
    result = onnxfit("analyze", model, "ep=qnn")
    assert result.analysis["causes"][0]["fix"] == ["+shapes.n=SIZE"]
    assert "SIZE is yours to choose" in console("analyze", model, "ep=qnn").stdout
