"""Chips, their compiled contexts, and the lines that open a result."""

import html
import json
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from command import console, onnxfit
from halves import data, scaled
from mishaps import assert_refused
from models import saved

from onnxfit.conf.backends.qualcomm import QNN

SMALL = Path(__file__).parent.parent / "build_cases/epcontext_with_separate_binary.onnxtxt"
LINEAR = "a = MatMul(h, up) y = Relu(a)"


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if not path.name.endswith(".json")}


def test_a_context_is_checked_cached_and_the_same_each_time():
    words = ("build", SMALL, "ep=qnn", "--context", "-o")
    result = onnxfit(*words, "a/out.onnx")
    context = result.job["context"]
    assert (Path(context["path"]), context["chip"], context["unchecked"]) == (Path("a/out_ctx.onnx"), "x_elite", None)
    assert (
        context["open_seconds"] > 0 < context["plain_open_seconds"] and result.job["verification"]["device"]["passed"]
    )
    assert [node.op_type for node in onnx.load("a/out_ctx.onnx").graph.node] == ["EPContext"]
    assert onnxfit(*words, "b/out.onnx").ran == []
    assert "context" in onnxfit(*words, "c/out.onnx", "--rebuild").ran
    assert console("rebuild", "a/out.onnx.lock.json", "-o", "d/out.onnx", "cache.dir=other").status == 0
    assert files("a") == files("b") == files("c") == files("d")


def test_a_context_that_was_compiled_on_another_platform_is_named_with_it():
    onnxfit("build", SMALL, "ep=qnn", "--context", "--no-verify", "-o", "out.onnx")
    lock = json.loads((path := Path("out.onnx.lock.json")).read_text())
    lock["versions"]["the compiler's platform"], lock["context"]["digest"] = "another", "0" * 64
    path.write_text(json.dumps(lock))
    result = console("rebuild", path, "-o", "again.onnx")
    assert_refused(result, "the context was 0000", status=1)
    assert f"the compiler's platform was another and is {sys.platform}" in result.stderr


@pytest.mark.slow
def test_a_later_compile_leaves_the_binary_that_an_older_model_names():
    onnxfit("build", SMALL, "ep=qnn", "--context", "-o", "a/out.onnx")
    older = {name: content for name, content in files("a").items() if name.endswith(".bin")}
    onnxfit("build", saved(SMALL.read_text().replace("{2}", "{3}")), "ep=qnn", "--context", "-o", "a/out.onnx")
    assert len(older) == 1 and older.items() < files("a").items() and len([*Path("a").glob("*.bin")]) == 2


@pytest.mark.slow
def test_a_context_is_input_too():
    onnxfit("build", SMALL, "ep=qnn", "--context", "-o", "a/out.onnx")
    for more in ([], ["--compile"]):
        result = onnxfit("analyze", "a/out_ctx.onnx", "ep=qnn", *more)
        assert (result.status, result.analysis["partitions"]) == (0, 1)
    assert [*onnxfit("analyze", "a/out_ctx.onnx", "ep.chip=8_gen3").levels.values()] == ["UNKNOWN"]
    assert [*onnxfit("analyze", "a/out_ctx.onnx", "ep=cuda").levels.values()] == ["UNSUPPORTED"]
    (binary,) = Path("a").glob("*.bin")
    for command in ("build", "optimize"):
        assert onnxfit(command, "a/out_ctx.onnx", "ep=qnn", "-o", f"{command}/out.onnx").status == 0
        assert files(command)[binary.name] == binary.read_bytes()
    assert "compiled context already" in console("build", "a/out_ctx.onnx", "ep=qnn", "--context").stderr
    binary.unlink()
    result = console("build", "a/out_ctx.onnx", "ep=qnn", "-o", "b/out.onnx")
    assert result.status == 2 and f"{binary.name} is missing" in result.stderr and not Path("b").exists()


@pytest.mark.parametrize(
    "words", [["ep=qnn", "--context"], ["ep.chip=8_gen3", "quantize=w8a16", "--data", "data.npz"], ["ep=cpu"]]
)
@pytest.mark.slow
def test_the_report_and_the_page_end_with_python_that_opens_the_result(words):
    data()
    printed = console("build", saved(scaled(LINEAR, 1)), *words, "-o", "it's/out.onnx", "--html", "page.html").stdout
    code = printed.partition("To open it:\n")[2]
    assert html.unescape(re.search("<pre>(.*)</pre>", Path("page.html").read_text("utf-8"), re.DOTALL)[1]) == code
    assert ("offload_graph_io_quantization" in code) == ("--data" in words)
    code += "import numpy\nsession.run(None, {'x': numpy.load('data.npz')['x'][0]})\nprint(session.get_providers()[0])"
    provider = subprocess.check_output([sys.executable, "-c", code], text=True).split()[-1]
    assert provider == ("CPUExecutionProvider" if "ep=cpu" in words else "QNNExecutionProvider")


@pytest.mark.parametrize("chip", QNN.chips, ids=lambda chip: chip.name)
@pytest.mark.slow
def test_a_small_model_builds_for_every_chip(chip):
    more = [] if chip.takes_floats else ["quantize=w8a8"]
    result = onnxfit("build", saved(scaled(LINEAR, 1)), "--chip", chip.name, "--data", data(), "--context", *more)
    assert (result.status, result.analysis["chip"], result.job["context"]["chip"]) == (0, chip.name, chip.name)
    assert result.analysis["lint"]["passed"] and result.job["verification"]["device"]["passed"]
    assert "probe" not in result.ran


def test_a_chip_that_takes_no_floats_says_to_quantize():
    result = onnxfit("analyze", model := saved(scaled(LINEAR, 1)), "ep.chip=qcs6490")
    assert result.status == 1 and "quantize=auto" in result.analysis["causes"][0]["fix"]
    result = console("build", model, "ep.chip=qcs6490", "--context")
    assert result.status == 1 and "no context to write" in result.stderr and not [*Path().glob("*.fit*")]


def test_a_chip_is_named_by_either_number():
    for word, chip in (("ep.htp_arch=75", "8_gen3"), ("ep.soc_model=43", "8_gen2")):
        assert onnxfit("analyze", SMALL, "ep=qnn", word).analysis["chip"] == chip
    for words in (["ep.soc_model=9999"], ["ep.htp_arch=1"], ["ep.chip=8_gen3", "ep.htp_arch=73"]):
        result = console("analyze", SMALL, "ep=qnn", *words)
        assert result.status == 2 and "no such chip; the chips are x_elite" in result.stderr


def test_an_option_reaches_the_compiler_and_the_lock():
    words = ("build", SMALL, "ep=qnn", "--context", "-o")
    onnxfit(*words, "a/out.onnx")
    assert "context" in onnxfit(*words, "b/out.onnx", "+ep.options.vtcm_mb=8").ran
    assert files("a").keys() != files("b").keys() and '"vtcm_mb": "8"' in Path("b/out.onnx.lock.json").read_text()


def test_the_cpu_has_no_context():
    result = console("build", SMALL, "ep=cpu", "--context")
    assert result.status == 2 and "the CPU compiles no context" in result.stderr
