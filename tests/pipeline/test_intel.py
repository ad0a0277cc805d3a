"""Intel's NPU: its rules, which need nothing installed, and its real compiler, which needs Windows or Wine."""

import importlib.util
import os
import sys
from pathlib import Path

import onnx
import pytest
from command import console, onnxfit
from halves import data, scaled
from mishaps import assert_refused
from models import EXAMPLE, saved

COMPILER = [f"ep.python={os.environ['WINDOWS_PYTHON']}"] if "WINDOWS_PYTHON" in os.environ else []
IS_HERE = sys.platform == "win32" and importlib.util.find_spec("onnxruntime_ep_openvino")
needs_the_compiler = pytest.mark.skipif(not (COMPILER or IS_HERE), reason="WINDOWS_PYTHON names no Python under Wine")

NPU = ("ep=openvino", "device=npu")
LINEAR = "a = MatMul(h, up) y = Relu(a)"
DETERMINANT = "g (float[2,2,2] x) => (float[2] y) { [a] a = Relu(x) [b] b = Det(a) [c] y = Relu(b) }"
EQUAL_BYTES = "g (int8[2,8] a, int8[2,8] b) => (bool[2,8] y) { [equal] y = Equal(a, b) }"
EMPTY = "g (float[0,8] x) => (float[0,8] y) { [relu] y = Relu(x) }"

WEIGHTS = ", ".join(str(number % 7) for number in range(16))
CURABLE = {
    "a pool with no clear window": """g (float[1,3,2,2] x) => (float[1,3,2,2] y) {
        y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x) }""",
    "a short table": f"""g (int64[1,4] i) => (float[1,4,8] y) <uint8[2,8] t = {{{WEIGHTS}}}, float s = {{0.1}}> {{
        q = Gather(t, i) y = DequantizeLinear(q, s) }}""",
    "an RMSNorm": f"""g (float[1,4,2,8] x) => (float[1,4,2,8] y) <float[2,8] w = {{{WEIGHTS}}}> {{
        y = RMSNormalization<axis=2>(x, w) }}""",
}


def test_the_rules_are_measured_and_need_no_plug_in():
    result = onnxfit("analyze", saved(DETERMINANT), *NPU)
    assert (result.analysis["source"], result.analysis["chip"], result.analysis["partitions"]) == (
        "measured",
        "lunar_lake",
        2,
    )
    assert result.levels == {"a": "SUPPORTED", "b": "PARTIAL", "c": "SUPPORTED"}
    assert onnxfit("analyze", saved(EQUAL_BYTES), *NPU).levels == {"equal": "UNSUPPORTED"}


@pytest.mark.parametrize("name", CURABLE)
def test_what_it_does_not_take_is_rewritten(name):
    model = saved(CURABLE[name], opset=23)
    for more in [[], *([[*COMPILER, "--compile"]] if COMPILER or IS_HERE else [])]:
        assert onnxfit("analyze", model, *NPU, *more).status == 1
        result = onnxfit("build", model, *NPU, *more, "--no-estimate")
        assert result.analysis["lint"]["passed"] and result.job["verification"]["passed"]


def test_a_chip_implies_its_provider_and_device():
    for words in (["--chip", "lunar_lake"], ["ep=intel", "ep.chip=lunar_lake"]):
        analysis = onnxfit("analyze", saved(DETERMINANT), *words).analysis
        assert (analysis["ep"], analysis["device"], analysis["chip"]) == ("openvino", "npu", "lunar_lake")


@pytest.mark.parametrize(
    "words", [["ep=qnn", "ep.chip=lunar_lake"], [*NPU, "ep.chip=x_elite"], ["device=cpu", "ep=ov", "ep.chip=nova_lake"]]
)
def test_a_chip_of_another_target_is_refused(words):
    assert_refused(console("analyze", saved(DETERMINANT), *words), "names no chip of")


def test_one_vendors_chip_leaves_the_other_its_usual_one():
    analyses = onnxfit("analyze", saved(DETERMINANT), "ep=all", "device=npu", "ep.chip=8_gen3").job["analysis"]
    assert {each["chip"] for each in analyses} == {"8_gen3", "lunar_lake", None}


def test_a_build_says_that_only_the_cpu_has_run_it():
    job = onnxfit("build", saved(scaled(LINEAR, 1)), *NPU).job
    assert job["exit_code"] == 0 and job["verification"]["passed"]
    assert "only the CPU and the range check" in job["verification"]["device_skipped"]


@needs_the_compiler
def test_a_build_ends_in_one_partition_with_a_context():
    result = onnxfit("build", EXAMPLE, *NPU, *COMPILER, "--context", "-o", "out.onnx")
    assert (result.status, result.analysis["source"], result.analysis["partitions"]) == (0, "compiled", 1)
    assert [node.op_type for node in onnx.load("out_ctx.onnx").graph.node] == ["EPContext"]
    context, estimate = result.job["context"], result.job["estimate"]
    assert context["chip"] == "lunar_lake" and context["needs"].startswith("OpenVINO 20")
    assert context["unchecked"] and context["bytes"] == next(Path().glob("*.bin")).stat().st_size
    assert estimate["ms"] > 0 and not estimate["calibrated"]
    assert onnxfit("analyze", "out_ctx.onnx", *NPU).status == 0
    assert [*onnxfit("analyze", "out_ctx.onnx", "ep.chip=panther_lake", *COMPILER).levels.values()] == ["UNKNOWN"]


@needs_the_compiler
@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["w8a8", "w8a16", "w4a16"])
def test_the_compiler_takes_what_is_quantized_for_it(scheme):
    words = ["--data", data(), f"quantize={scheme}", "verify.min_snr_db=10"]
    result = onnxfit("build", saved(scaled(LINEAR, 1)), *NPU, *COMPILER, *words)
    assert (result.status, result.analysis["source"], result.analysis["partitions"]) == (0, "compiled", 1)
    assert not result.job["quantization"]["left_float"]


@needs_the_compiler
@pytest.mark.slow
def test_the_compiler_agrees_with_the_rules_and_says_how_far_to_trust_its_time():
    words = ["analyze", saved(DETERMINANT), *NPU, *COMPILER, "--compile", "--estimate"]
    assert onnxfit(*words).analysis["disagreements"] == []
    assert "not compared with any device" in " ".join(console(*words).stdout.split())


@needs_the_compiler
@pytest.mark.slow
def test_a_crash_of_the_compiler_is_an_answer():
    Path("rules").mkdir()
    book = '{"format": 2, "provider": "openvino", "devices": ["npu"], "source": "measured", "basis": "", "rules": {}}'
    Path("rules/openvino-npu.json").write_text(book)
    for how in ("--run-unknown-op", "--compile"):
        result = onnxfit("analyze", saved(EMPTY), *NPU, *COMPILER, "analyze.rules=rules", how)
        assert (result.status, result.levels) == (1, {"relu": "UNSUPPORTED"})
        assert result.analysis["causes"][0]["reason"] == "The compiler crashes."


@needs_the_compiler
@pytest.mark.slow
def test_a_device_check_that_was_asked_for_is_not_passed_by_a_compile():
    result = onnxfit("build", saved(scaled(LINEAR, 1)), *NPU, *COMPILER, "--on-device")
    assert result.status == 1 and "has no simulator" in result.job["error"]
