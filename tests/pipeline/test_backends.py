"""A back end has only the quirks that it states."""

import numpy as np
import onnx
import pytest
from command import onnxfit
from halves import data, scaled
from models import saved

from onnxfit.conf.backends import BACKENDS
from onnxfit.stages.providers.records import Target

QUOTIENT = "g (float[1,4,16] x) => (y) <float k = {30000}> { a = Abs(x) d = Add(a, k) y = Div(x, d) }"
NORM = "q = Mul(h, h) m = ReduceMean(q, last) e = Add(m, eps) r = Sqrt(e) y = Div(h, r)"


def test_the_options_of_one_vendors_chip_mean_nothing_to_another():
    options = BACKENDS["qnn"].usual_options("npu")
    assert Target("qnn", "npu", options).chip.name == "x_elite"
    assert Target("openvino", "npu", options).chip is None


@pytest.mark.parametrize("model", [QUOTIENT, scaled(NORM, 3e-3)], ids=["large divisor", "small epsilon"])
def test_qnns_limits_in_half_precision_are_its_own(model):
    def kinds(*target):
        causes = onnxfit("analyze", saved(model), *target, "--data", data()).analysis["causes"]
        return {cause["kind"] for cause in causes if cause["level"] == "UNSUPPORTED"}

    assert kinds("ep=qnn") == {"half_precision"}
    assert kinds("ep=coreml") == kinds("ep=openvino", "device=npu") == set()


def test_only_qnn_dictates_the_range_of_a_sigmoid():
    def scale_of_the_result(provider):
        words = ["build", model, f"ep={provider}", "quantize=w8a8", "--data", data(count=8), "--no-verify"]
        graph = onnx.load(onnxfit(*words).job["output"]["path"]).graph
        (scale,) = (each for each in graph.initializer if each.name == graph.node[-1].input[1])
        return onnx.numpy_helper.to_array(scale)

    model = saved(scaled("y = Sigmoid(h)", 0.01))  # Its results are all near 0.5.
    assert scale_of_the_result("qnn") == np.float32(1 / 256)
    assert scale_of_the_result("cpu") == pytest.approx(0.5 / 255, rel=0.05)
