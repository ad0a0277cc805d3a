"""A fault of the compiler through whole commands. No build here asks the device; the simulator judges afterwards."""

import numpy as np
import onnx
import pytest
import simulator
from command import onnxfit
from fault_examples import EXAMPLES, Example, normal
from models import saved

EDGES = ("QuantizeLinear", "DequantizeLinear")


def built(model, *words):
    return onnxfit("build", saved(model), "ep=qnn", "--no-on-device", "-o", "out.onnx", *words)


def assert_right_with_and_without_the_option(feeds):
    expected = simulator.on_cpu("model.onnx", feeds)
    assert simulator.outcome("out.onnx", feeds, expected, edges_on_npu=True) == "right"
    assert simulator.outcome("out.onnx", feeds, expected) in ("right", "falls back")
    assert set(simulator.on_the_cpu(simulator.session("out.onnx"))) <= set(EDGES)


@pytest.mark.parametrize("name", ["negative zero", "wide padding", "cast and back", "two scales", "own scale"])
def test_analyze_fails_it_and_build_repairs_it(name):
    model, feeds = EXAMPLES[name].made()
    analyzed = onnxfit("analyze", saved(model), "ep=qnn")
    cause = analyzed.analysis["causes"][0]
    assert (analyzed.status, cause["kind"], cause["fix"]) == (1, "wrong_result", ["--enable-avoid-compiler-faults"])
    assert built(model, "--no-verify").status == 0
    assert_right_with_and_without_the_option(feeds)


CONVOLUTIONS = " ".join(f"h{n + 1} = Conv(h{n}, w{n}, b{n})" for n in range(6))
# fmt: off
TO_QUANTIZE = {
    "dilated ConvTranspose": ("w8a16", Example(
        (1, 4, 9, 9), "y = ConvTranspose<dilations=[2,2]>(x, w, b)", {"w": (4, 6, 3, 3), "b": (6,)})),
    "ConvTranspose before an Add": ("w8a16", Example(
        (1, 4, 9, 9), "c = ConvTranspose(x, w) y = Add(c, b)", {"w": (4, 6, 3, 3), "b": normal(6, 1, 1, gain=5)})),
    "MatMul of rank 5": ("w8a16", Example((1, 2, 2, 4, 8), "y = MatMul(x, z)", inputs={"z": normal(1, 2, 2, 8, 4)})),
    "many short biases": ("w8a16", Example(
        (1, 4, 6, 6), f"h0 = Neg(x) {CONVOLUTIONS} y = Neg(h6)",
        {f"w{n}": np.eye(4).reshape(4, 4, 1, 1) * (1 + n / 9) for n in range(6)} | {f"b{n}": (4,) for n in range(6)})),
    "Relu of an input": ("w8a8", Example((4, 1, 96), "y = Relu(x)")),
    "Clip": ("w8a16", Example((8, 16), "p = MatMul(x, w) y = Clip(p, low, high)",
                              {"w": normal(16, 64, gain=0.3), "low": 0.0, "high": 1.0})),
}
# fmt: on


@pytest.mark.parametrize(("scheme", "example"), TO_QUANTIZE.values(), ids=TO_QUANTIZE)
def test_our_quantizer_writes_no_fault(scheme, example):
    model, feeds = example.made()
    random = np.random.default_rng(2)
    np.savez("data.npz", **{name: random.standard_normal((32, *x.shape), np.float32) for name, x in feeds.items()})
    assert built(model, f"quantize={scheme}", "--data", "data.npz").status == 0
    assert_right_with_and_without_the_option(feeds)


POOL = "y = AveragePool<kernel_shape=[5,5,5], dilations=[2,2,2], strides=[3,3,3], ceil_mode=1>(x)"


@pytest.mark.parametrize(
    "example",
    [Example((1, 10, 10, 1), "y = DFT(x, , axis)", {"axis": 2}), Example((1, 1, 32, 32, 32), POOL)],
    ids=["DFT", "AveragePool"],
)
def test_a_fault_that_a_rewrite_brings_in_is_repaired_too(example):
    model, feeds = example.made()
    result = built(model, "--no-verify")
    assert result.status == 0 and "avoid-compiler-faults" in result.job["output"]["capabilities"]
    assert_right_with_and_without_the_option(feeds)


@pytest.mark.parametrize("to", ["UINT8", "INT32", "INT64"])
def test_a_cast_to_any_integers_and_back_is_repaired(to):
    nodes = f"n = Cast<to={onnx.TensorProto.DataType.Value(to)}>(x) f = Cast<to=1>(n) y = Sub(x, f)"
    model, feeds = Example((), nodes, inputs={"x": np.abs(normal(1, 64, gain=3))}).made()
    assert built(model).status == 0
    assert_right_with_and_without_the_option(feeds)


def test_a_group_that_the_rules_call_wrong_is_computed_in_floats():
    model, feeds = Example((1, 8, 64), "y = ReduceL2(x, a)", {"a": [2]}, "uint16").made()
    result = built(model)
    assert result.job["before"]["causes"][0]["current"].startswith("ReduceL2 with") and result.status == 0
    assert_right_with_and_without_the_option(feeds)


def test_a_suppression_that_would_fail_is_left_to_the_cpu():
    text = """g (float[1,3,4] boxes, float[1,1,3] scores) => (int64[2,3] y)
        <int64[1] limit = {3}, float[1] overlap = {0.5}, float[1] least = {0.4}>
        { y = NonMaxSuppression(boxes, scores, limit, overlap, least) }"""
    boxes = np.float32([[[0, 0, 1, 1], [0, 5, 1, 6], [0, 9, 1, 10]]])
    feeds = {"boxes": boxes, "scores": np.float32([[[0.9, 0.3, 0.7]]])}
    assert built(text, "--no-verify").status == 0
    expected = simulator.on_cpu("model.onnx", feeds)
    assert [simulator.outcome(each, feeds, expected) for each in ("model.onnx", "out.onnx")] == ["fails", "falls back"]


# fmt: off
BY_RANGE = {
    "a norm whose result ONNX Runtime renames": Example(
        (), "y = ReduceL2<keepdims=0>(x, a)", {"a": [2]}, "uint16", inputs={"x": normal(4, 7, 2, 3, 8, gain=1000)}),
    "a LogSoftmax of a wide range": Example(
        (), "y = LogSoftmax(x)", inputs={"x": np.where(normal(6, 10) > 0, normal(6, 10), np.float32(-300))}),
}
# fmt: on


@pytest.mark.parametrize("example", BY_RANGE.values(), ids=BY_RANGE)
def test_a_fault_that_only_the_ranges_show_is_repaired(example):
    model, feeds = example.made()
    np.savez("data.npz", x=feeds["x"][None])
    assert built(model, "--data", "data.npz").status == 0
    assert_right_with_and_without_the_option(feeds)
    assert simulator.outcome("model.onnx", feeds, simulator.on_cpu("model.onnx", feeds)) != "right"
