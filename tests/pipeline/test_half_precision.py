"""The range check and its repairs. No build here asks the device; the simulator judges them afterwards."""

from pathlib import Path

import numpy as np
import pytest
from command import console, onnxfit
from halves import NORMS, RMS, STREAM, data, masked, on_npu, scaled
from models import CASES, parse, saved

PRODUCT_RMS = RMS.replace("Pow(h, two)", "Mul(h, h)")


def build(model, *words):
    return onnxfit("build", saved(model, opset=21), "ep=qnn", "--no-on-device", "-o", "out.onnx", *words)


def repairs(result):
    return set(result.job["output"]["capabilities"]) - {"constant-folding"}


@pytest.mark.parametrize(
    ("nodes", "gain", "repair"),
    [
        *((nodes, 2000, "scale-before-squaring") for nodes in NORMS.values()),
        (STREAM, 300, "scale-residual-stream"),
    ],
    ids=[*NORMS, "stream"],
)
def test_a_build_repairs_what_overflows(nodes, gain, repair):
    result = build(scaled(nodes, gain))
    assert result.status == 0 and repair in repairs(result) and result.job["verification"]["passed"]
    assert result.job["before"]["causes"][0]["kind"] == "half_precision" and not result.analysis["causes"]
    assert result.job["output"]["portable"]
    partitions, on_cpu, snr = on_npu("model.onnx", "out.onnx", data())
    assert (partitions, on_cpu) == (1, []) and snr > 50


@pytest.mark.parametrize(("nodes", "gain"), [(RMS, 2000), (STREAM, 600)], ids=["norm", "stream"])
def test_those_models_are_wrong_as_they_stand(nodes, gain):
    assert on_npu(model := saved(scaled(nodes, gain)), model, data())[2] < 20


def test_without_the_repair_the_build_fails_and_names_the_node():
    result = build(scaled(RMS, 2000), "--disable-scale-before-squaring")
    (cause,) = result.analysis["causes"]
    assert result.status == 1 and "square (Pow) reaches" in result.job["error"] and not Path("out.onnx").exists()
    assert (cause["kind"], cause["level"], cause["examples"][0]) == ("half_precision", "UNSUPPORTED", "square")
    assert 1e7 < cause["value"] < 1e8 and cause["fix"] == ["--enable-scale-before-squaring"]


def test_what_cannot_be_repaired_is_no_pass():
    result = build(scaled("[huge] y = Mul(h, h)", 2000))
    assert result.status == 1 and "huge (Mul) reaches" in result.job["error"] and not repairs(result)


def test_an_epsilon_that_is_lost_is_repaired():
    result = build(scaled(RMS, 1e-3))
    assert "epsilon" in result.job["before"]["causes"][0]["current"] and "scale-before-squaring" in repairs(result)
    assert on_npu("model.onnx", "out.onnx", data())[2] > 50


@pytest.mark.parametrize(
    "model",
    [
        scaled(PRODUCT_RMS, 3),
        scaled(STREAM, 3),
        scaled("y = LayerNormalization(h, w, b)", 2000),
        masked(-3.4e38).replace("mask", "keep"),
    ],
    ids=["norm", "stream", "fused", "mask"],
)
def test_what_is_right_is_left_alone(model):
    result = build(model)
    assert (result.status, repairs(result), result.analysis["causes"]) == (0, set(), [])


def test_a_norm_that_is_in_range_loses_only_its_pow():
    """A Pow is wrong for -0, which other inputs may hold."""
    result = build(scaled(RMS, 3))
    assert (result.status, repairs(result), result.analysis["causes"]) == (0, {"avoid-compiler-faults"}, [])


def test_a_row_that_is_all_masked_keeps_its_even_weights():
    mask = np.broadcast_to(np.float32([1, 1, 0, 0])[:, None], (3, 1, 4, 4))
    result = build(masked(-3.4e38), "--data", inputs := data(shape=(1, 4, 4), mask=mask))
    assert result.status == 0 and repairs(result) == {"finite-attention-mask"}
    assert on_npu("model.onnx", "out.onnx", inputs)[2] > 50


ATTENTION = "g (float[1,1,4,4] x, float[1,1,4,4] mask) => (float[1,1,4,4] y) { y = Attention(x, x, x, mask) }"


def test_a_row_of_infinities_gives_zeros_in_attention():
    mask = np.broadcast_to(np.float32([0, 0, -np.inf, -np.inf])[:, None], (3, 1, 1, 4, 4))
    result = build(parse(ATTENTION, 23), "--data", inputs := data(shape=(1, 1, 4, 4), mask=mask))
    assert result.status == 0 and on_npu("model.onnx", "out.onnx", inputs)[2] > 50


def test_and_so_it_does_behind_a_guard():
    result = onnxfit("build", CASES / "isnan_guard_needed.onnxtxt", "ep=qnn")
    assert result.status == 0 and repairs(result) == {"finite-attention-mask"}
    assert result.job["verification"]["device"]["snr_db"] > 50


def test_analyze_measures_what_is_at_risk_without_being_asked():
    result = onnxfit("analyze", saved(scaled(RMS, 2000)), "ep=qnn")
    assert result.status == 1 and result.levels["square"] == "UNSUPPORTED"
    harmless = onnxfit("analyze", saved(masked(-3.4e38).replace("mask", "keep")), "ep=qnn")
    assert harmless.status == 0 and "ranges" in harmless.ran and not harmless.analysis["causes"]


def test_analyze_runs_nothing_where_nothing_is_at_risk():
    result = onnxfit("analyze", saved(scaled(STREAM, 3)), "ep=qnn")
    assert result.status == 0 and not {"weights", "ranges"} & set(result.ran)


@pytest.mark.parametrize(
    ("model", "words"), [(scaled(PRODUCT_RMS, 2000), "norm may overflow"), (masked(-3.4e38), "-3.4e+38")]
)
def test_with_the_ranges_off_analyze_warns_and_runs_nothing(model, words):
    command = ["analyze", saved(model), "ep=qnn", "analyze.ranges=false"]
    result = onnxfit(*command)
    (cause,) = result.analysis["causes"]
    assert (result.status, cause["kind"], cause["level"]) == (0, "half_precision", "SUPPORTED")
    assert not {"weights", "ranges"} & set(result.ran) and words in console(*command).stdout


def test_with_data_analyze_measures():
    result = onnxfit("analyze", saved(scaled(RMS, 2000)), "ep=qnn", "--data", data())
    assert result.status == 1 and result.levels["square"] == "UNSUPPORTED" and result.levels["gain"] == "SUPPORTED"
    assert result.analysis["optimization_config"] == {"scale_before_squaring": True}
    assert not onnxfit("analyze", saved(scaled(PRODUCT_RMS, 3)), "ep=qnn", "--data", "data.npz").analysis["causes"]


def test_the_data_shows_what_seeded_inputs_do_not():
    np.savez("large.npz", x=np.full((1, 4, 16), 900, np.float32))
    assert repairs(build(scaled(RMS, 1), "--data", "large.npz")) == {"scale-before-squaring"}


def test_a_provider_that_computes_in_float_has_no_such_findings():
    result = onnxfit("build", saved(scaled(RMS, 2000)), "ep=cpu")
    assert (result.status, repairs(result)) == (0, set()) and "ranges" not in result.ran
