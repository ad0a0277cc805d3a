"""Blocks in half precision among quantized ones."""

import pytest
from command import console, onnxfit
from halves import data, on_npu, scaled
from models import EXAMPLE, saved

OVERFLOWING = """a = MatMul(h, up) r = Relu(a) k = Mul(down, gain) c = MatMul(r, k)
    s = Mul(up, eps) [reader] y = MatMul(c, s)"""
"""Only `c` is beyond half precision, and no repair takes it back."""
SAMPLES = EXAMPLE.with_name("samples.npz")


def overflowing(*words):
    return "build", saved(scaled(OVERFLOWING, 1000)), "ep=qnn", "--data", data(count=16), "-o", "out.onnx", *words


def test_a_mask_in_float_may_be_quantized_for_later_blocks():
    words = ("quantize=w8a16", "+quantize.blocks.layer_0_part1=float", "--no-on-device", "--no-estimate")
    result = onnxfit("build", EXAMPLE, "ep=qnn", *words, "--data", SAMPLES, "-o", "out.onnx")
    assert result.status == 0 and not result.analysis["causes"]
    assert on_npu(EXAMPLE, "out.onnx", SAMPLES)[2] > 40


def test_a_dequantized_value_can_overflow_for_a_block_in_float():
    words = overflowing("quantize=w8a16", "+quantize.blocks.block_part3=float", "--no-on-device", "--no-estimate")
    result = onnxfit(*words, "--allow-unsupported-nodes")
    (cause,) = result.analysis["causes"]
    assert (cause["kind"], cause["level"], cause["examples"]) == ("half_precision", "UNSUPPORTED", ["reader"])
    assert on_npu("model.onnx", "out.onnx", "data.npz")[2] < 10


def test_auto_quantizes_a_block_that_half_precision_breaks():
    result = onnxfit(*overflowing("quantize=auto", "--no-on-device"))
    assert result.status == 0 and result.job["before"]["causes"][0]["level"] == "UNSUPPORTED"
    assert on_npu("model.onnx", "out.onnx", "data.npz")[2] > 20


@pytest.mark.slow
@pytest.mark.parametrize(("objective", "is_advised"), [("speed", False), ("size", True)])
def test_a_search_for_speed_is_advised_unless_it_was_just_made(objective, is_advised):
    words = ("quantize=auto", f"build.objective={objective}", "+quantize.blocks.layer_1_part1=w8a16", "--no-on-device")
    result = console("build", EXAMPLE, "ep=qnn", *words, "--data", SAMPLES, "-o", "out.onnx")
    assert result.status == 0 and "slower than the float model" in result.stdout
    assert ("Try quantize=auto" in result.stdout) == is_advised
