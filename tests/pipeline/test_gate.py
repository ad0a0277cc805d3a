"""A gate that ratchets, and what CI systems are given."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from command import console, onnxfit
from models import parse, saved

RELEASED = Path(__file__).parent.parent / "formats/1"


def model(*op_types, path="model.onnx"):
    nodes = " ".join(f"[n{at}] t{at + 1} = {op_type}(t{at})" for at, op_type in enumerate(op_types))
    return saved(f"g (float[4] t0) => (float[4] t{len(op_types)}) {{ {nodes} }}", path)


def gated(*words):
    result = onnxfit(*words, "ep=qnn")
    return result.status, "; ".join(finding for job in result.jobs for finding in job["gate"]["findings"])


def test_only_what_is_worse_fails_and_it_is_named():
    assert console("analyze", model("Tanh", "Erf", "Tanh"), "ep=qnn", "--output", "base.json").status == 1
    for same_or_better in (("Tanh", "Erf", "Tanh"), ("Tanh", "Sin", "Erf", "Tanh"), ("Tanh",)):
        assert gated("analyze", model(*same_or_better), "--baseline", "base.json") == (0, "")
    status, said = gated("analyze", model("Tanh", "Erf", "Tanh", "Erf", "Tanh"), "--baseline", "base.json")
    assert status == 1 and "1 more Erf off the provider than in the baseline: n3" in said and "from 2 to 3" in said
    assert "more Acosh" in console("analyze", model("Tanh", "Acosh"), "ep=qnn", "--baseline", "base.json").stdout


def test_a_zoo_in_another_checkout_and_a_new_model():
    Path("old/zoo").mkdir(parents=True)
    model("Erf", "Tanh", path="old/zoo/a.onnx"), model("Tanh", path="old/zoo/b.onnx")
    console("analyze", Path("old/zoo").absolute(), "ep=qnn", "--output", "base.json")
    Path("old/zoo").rename("zoo")
    Path("base.json").write_text(Path("base.json").read_text(), encoding="utf-16")  # As PowerShell redirects.
    assert gated("analyze", "zoo", "--baseline", "base.json") == (0, "")
    shutil.copy("zoo/a.onnx", "zoo/c.onnx")
    status, said = gated("analyze", "zoo", "--baseline", "base.json")
    assert status == 1 and said.count("not in the baseline") == 1


def test_a_report_of_the_first_release_is_a_baseline():
    words = ("analyze", RELEASED / "falls_back.onnxtxt", "--baseline", RELEASED / "reports/analyze.json")
    assert gated(*words) == (0, "")


def test_a_budget():
    two = model("Erf", "Tanh", "Erf")
    assert gated("analyze", two, "gate.max_fallback=2") == (0, "")
    assert gated("analyze", two, "gate.max_fallback=1") == (
        1,
        "on qnn/npu, nodes on the CPU or unknown: 2, where 1 may be: Erf",
    )


@pytest.mark.parametrize("more", [[], ["--no-analyze"]])
def test_a_strict_build_writes_nothing_that_falls_back(more):
    words = ("build", model("Tanh", "Erf"), "--disable-expand-erf", "--no-verify", *more)
    assert gated(*words, "--strict")[0] == 1 and not Path("model.fit.onnx").exists()
    assert gated(*words, "gate.max_fallback=1")[0] == 0 and Path("model.fit.onnx").exists()


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"schema_version": 1, "jobs": []}', '{"schema_version": 2}'])
def test_what_is_no_baseline_is_refused(content):
    Path("base.json").write_text(content)
    result = console("analyze", model("Tanh"), "ep=qnn", "--baseline", "base.json")
    assert result.status == 2 and "base.json: " in result.stderr


def test_junit_and_markdown():
    name, as_xml, as_markdown = ("<b>|\x01*", r"<b>|\x01*", r"\<b\>\|\\x01\*")
    if os.name == "nt":  # Its file names can have none of those.
        name, as_xml, as_markdown = ("[b]&\x7f", r"[b]&\x7f", r"\[b\]\&\\x7f")
    Path("zoo").mkdir()
    model("Tanh", path="zoo/fits.onnx")
    odd = parse("g (float[4] x) => (float[4] y) { a = Tanh(x) y = Erf(a) }")
    saved(odd, f"zoo/{name}.onnx")
    Path("zoo/broken.onnx").write_bytes(b"\xff")
    assert console("analyze", "zoo", "ep=qnn", "--junit", "j.xml", "--markdown", "m.md").status == 2
    (suite,) = ElementTree.parse("j.xml").getroot()
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert {case.get("name"): case[0].tag for case in suite} == {
        as_xml: "failure",
        "broken": "error",
        "fits": "system-out",
    }
    assert "Erf: 1 node; fix: --enable-expand-erf" in suite[0][0].text
    text = Path("m.md").read_text()
    assert "1 of 3 passed" in text and f"| {as_markdown} | **failed** | Partial Support on qnn/npu" in text
