import itertools
import json
from pathlib import Path

from command import console, onnxfit

from onnxfit.stages.providers import books
from onnxfit.stages.providers.condense import condense
from onnxfit.stages.providers.records import Answer, Observation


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


def test_generating_gives_the_shipped_rules_and_resumes():
    words = ("rules", "generate", "Erf", "com.microsoft.Gelu", "pattern:dynamic_quantization", "ep=qnn", "-o", "mine")
    assert onnxfit(*words).ran.count("survey") == 3
    made, shipped = books.read(Path("mine/qnn-npu.json")), books.read(books.SHIPPED / "qnn-npu.json")
    assert all(made.rules[subject] == shipped.rules[subject] for subject in words[2:5])
    assert "onnxruntime-qnn" in made.basis and made.options == {"soc_model": "60", "htp_arch": "73"}
    assert onnxfit(*words, "Acos").ran == ["survey"]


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
