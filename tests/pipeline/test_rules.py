import itertools
import json
from dataclasses import replace
from pathlib import Path

import pytest
from command import console, onnxfit
from models import saved

from onnxfit.stages.providers import books
from onnxfit.stages.providers.condense import condense
from onnxfit.stages.providers.coverage import PairwiseCoverage
from onnxfit.stages.providers.differences import differences
from onnxfit.stages.providers.records import Answer, Observation

ANOTHER_CHIP = ("ep=qnn", "ep.soc_model=62", "ep.htp_arch=73")  # QNN knows it, and we have no rules for it.


def outcome(rules, **features):
    return next((rule.outcome for rule in rules if rule.matches(features)), "unknown")


def test_condensing_finds_the_few_rules_behind_many_answers():
    def compiler(rank, dtype):
        if rank == "6":
            return Answer("refuses", "Too many dimensions.")
        return Answer("refuses") if (rank, dtype) == ("5", "int32") else Answer("takes")

    grid = itertools.product("3456", ("float", "int32", "bool"), ("first", "last"))
    rules = condense([Observation({"rank": r, "type": t, "axis": a}, compiler(r, t)) for r, t, a in grid])
    assert [(rule.when, rule.reason) for rule in rules[:-1]] == [
        ({"rank": ["6"]}, "Too many dimensions."),
        ({"rank": ["5"], "type": ["int32"]}, ""),
    ]
    assert outcome(rules, rank="5", type="bool", axis="last") == "takes"
    assert outcome(rules, rank="4", type="double", axis="last") == "unknown"


def test_contradictory_answers_are_never_a_pass():
    seen = [
        Observation({"rank": rank}, Answer(said)) for rank, said in (("1", "takes"), ("2", "takes"), ("2", "refuses"))
    ]
    assert [outcome(condense(seen), rank=rank) for rank in "12"] == ["takes", "unknown"]


def test_wrong_results_are_told_apart_from_right_ones_and_are_never_outvoted():
    def compiler(mode, size):
        return Answer("miscomputes", "Other values.") if mode == "edge" and size != "1" else Answer("takes")

    grid = itertools.product(("edge", "reflect", "constant"), "123", ("float", "int32"))
    seen = [Observation({"mode": m, "rank": r, "type": t}, compiler(m, r)) for m, r, t in grid]
    assert [(rule.outcome, rule.when) for rule in condense(seen)[:-1]] == [
        ("miscomputes", {"mode": ["edge"], "rank": ["2", "3"]})
    ]
    at_one_size = Observation(seen[-1].features, Answer("miscomputes"))
    assert outcome(condense([*seen, at_one_size, seen[-1]]), **seen[-1].features) == "miscomputes"


def test_a_probe_runs_the_node():
    text = 'g (float[1,3,4,4] x) => (y) <int64[8] p = {0,0,1,1,0,0,1,1}> { y = Pad<mode="MODE">(x, p) }'
    for mode, level in (("edge", "UNSUPPORTED"), ("reflect", "SUPPORTED")):
        (node,) = onnxfit("analyze", saved(text.replace("MODE", mode)), *ANOTHER_CHIP).analysis["nodes"]
        assert (node["level"], node["source"]) == (level, "probe")


def test_a_probe_may_have_a_constant_that_is_no_number():
    model = saved('g (string[2] x) => (y) <string[1] s = {"cat"}> { y = Equal(x, s) }', opset=19)
    (node,) = onnxfit("analyze", model, *ANOTHER_CHIP).analysis["nodes"]
    assert (node["level"], node["source"]) == ("PARTIAL", "probe")


def test_a_chip_differs_only_where_the_same_probe_has_another_answer():
    def seen(*outcomes):
        return [Observation({"rank": str(rank)}, Answer(each)) for rank, each in enumerate(outcomes)]

    usual = seen("takes", "takes", "refuses", "miscomputes")
    assert differences(None, usual, usual) == []
    rules = differences(None, seen("takes", "fails", "refuses", "takes"), usual)
    assert [(rule.outcome, rule.when) for rule in rules] == [("fails", {"rank": ["1"]}), ("takes", {"rank": ["3"]})]


@pytest.mark.slow
def test_each_chip_has_its_own_book():
    onnxfit("rules", "generate", "Erf", "ep=qnn", "-o", "mine")
    usual = Path("mine/qnn-npu.json").read_bytes()
    (made,) = onnxfit("rules", "generate", "Acos", *ANOTHER_CHIP, "-o", "mine").job["files"]
    assert Path(made).name == "qnn-npu-62-73.json" and Path("mine/qnn-npu.json").read_bytes() == usual
    model = saved("g (float[4] x) => (y) { y = Acos(x) }")
    assert onnxfit("analyze", model, *ANOTHER_CHIP, "analyze.rules=mine").analysis["nodes"][0]["source"] == "measured"


@pytest.mark.slow
def test_generating_some_keeps_the_others_whatever_their_basis_and_format():
    Path("mine").mkdir()
    old = replace(books.read(Path(__file__).parent.parent / "formats/1/rules/qnn-npu.json"), basis="an older compiler")
    Path("mine/qnn-npu.json").write_text(books.dumps(old))
    assert onnxfit("rules", "generate", "Erf", "ep=qnn", "-o", "mine").status == 0
    new = books.read(Path("mine/qnn-npu.json"))
    assert new.rules | {"Erf": old.rules["Erf"]} == old.rules and new.basis.startswith("an older compiler; Erf: ")
    assert new.format == 2 and new.rules["MaxPool"][-1].when["overhang"] == ["any"]
    model = saved("g (float[1,4,8,8] x) => (y) { y = MaxPool<kernel_shape=[3,3]>(x) }")
    assert onnxfit("analyze", model, "ep=qnn", "analyze.rules=mine").status == 0


@pytest.mark.slow
def test_generating_gives_the_shipped_rules_and_resumes():
    words = ("rules", "generate", "Erf", "com.microsoft.Gelu", "pattern:dynamic_quantization", "ep=qnn", "-o", "mine")
    assert onnxfit(*words).ran.count("survey") == 3
    made, shipped = books.read(Path("mine/qnn-npu.json")), books.read(books.SHIPPED / "qnn-npu.json")
    assert all(made.rules[subject] == shipped.rules[subject] for subject in words[2:5])
    assert "onnxruntime-qnn" in made.basis and made.options == {"soc_model": "60", "htp_arch": "73"}
    assert onnxfit(*words, "Acos").ran == ["survey", "condense"]


def test_the_cpu_is_measured_by_the_same_grid():
    assert onnxfit("rules", "generate", "Tanh", "ep=cpu").status == 0
    rules = json.loads(Path("rules/cpu-cpu.json").read_text())["rules"]["Tanh"]
    assert rules[0] == {"outcome": "refuses", "when": {"in0.type": ["bfloat16"]}}


def test_show():
    shown = console("rules", "show", "transpose", "ep=qnn").stdout
    assert "rank is 6 or 7" in shown and "onnxruntime-qnn" in shown
    assert "documented" in console("rules", "show", "ep=cuda").stdout
    assert "did you mean Transpose?" in console("rules", "show", "Transposed", "ep=qnn").stderr
    assert (
        onnxfit("rules", "show", "Erf", "ep=qnn").document["rules"]["qnn/npu"]["rules"]["Erf"][0]["outcome"]
        == "refuses"
    )


def test_a_sample_makes_a_similar_node_unknown_and_the_plug_in_then_answers():
    text = """g (uint16[2,4] a) => (uint16[4,2] y) <float s = {0.001}, uint16 z = {0}> {
        d = DequantizeLinear(a, s, z) [moved] e = Einsum<equation="ij->ji">(d) y = QuantizeLinear(e, s, z) }"""
    rules = books.read(books.SHIPPED / "qnn-npu-36-69.json").rules["Einsum"]
    assert (rules[0].outcome, rules[0].when) == ("unknown", {"in0.type": ["quantized uint16"]})
    analysis = onnxfit("analyze", saved(text, opset=21), "--chip", "8_gen1").analysis
    (moved,) = (node for node in analysis["nodes"] if node["name"] == "moved")
    assert (analysis["source"], moved["source"], moved["level"]) == ("sampled", "probe", "PARTIAL")


def test_pairwise_coverage_asks_for_new_pairs_and_gives_up_a_value_that_never_works():
    coverage = PairwiseCoverage()
    for a, b, c in ("000", "011", "101", "110"):
        assert coverage.lacks({"a": a, "b": b, "c": c}, is_distinct=False)
        coverage.add({"a": a, "b": b, "c": c}, is_taken=True)
    assert not coverage.lacks({"a": "1", "b": "1", "c": "1"}, is_distinct=False)
    for b, c in ("00", "01", "10", "11"):
        assert coverage.lacks({"a": "bad", "b": b, "c": c}, is_distinct=False)
        coverage.add({"a": "bad", "b": b, "c": c}, is_taken=False)
    assert not coverage.lacks({"c": "1", "b": "1", "a": "bad"}, is_distinct=False)
    assert coverage.lacks({"a": "1", "b": "1"}, is_distinct=False)
    assert coverage.lacks({"a": "bad", "b": "new"}, is_distinct=False)


def test_the_chip_with_no_floats_takes_a_quantized_hardswish():
    text = """g (uint8[1,4,8,8] a) => (uint8[1,4,8,8] y) <float s = {0.05}, uint8 z = {128}> {
        d = DequantizeLinear(a, s, z) e = HardSwish(d) y = QuantizeLinear(e, s, z) }"""
    words = ["analyze", saved(text, opset=21), "--chip", "qcs6490"]
    by_rules = onnxfit(*words)
    assert (by_rules.status, by_rules.analysis["source"]) == (0, "measured")
    assert onnxfit(*words, "--compile").analysis["disagreements"] == []
