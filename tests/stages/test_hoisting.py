"""Weights that are dequantized once give what they give when each run dequantizes them."""

import numpy as np
import onnx
import pytest
import simulator
from models import parse, saved

from onnxfit.stages.analyze.lowering import uses_half
from onnxfit.stages.model import graphs
from onnxfit.stages.samples import hoisting
from onnxfit.stages.samples.running import run

LAYERS = """g (float[2,64] x) => (float[2,64] y, float[64,64] shown) {
    first = DequantizeLinear<axis=1>(bytes, scales) second = Cast<to=1>(halves)
    shown = DequantizeLinear<axis=0>(bytes, scales) h = MatMul(x, first) y = MatMul(h, second) }"""


def layers():
    random, model = np.random.default_rng(0), parse(LAYERS, 21)
    weights = {
        "bytes": random.integers(-127, 128, (64, 64), np.int8),
        "scales": np.float32(random.uniform(0.01, 0.02, 64)),
        "halves": np.float16(random.standard_normal((64, 64))),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def split_form(workspace):
    return graphs.read_proto(workspace, graphs.store_proto(workspace, layers()).graph)


@pytest.mark.parametrize("count", [1, 3, 4])
def test_each_sample_gets_its_own_outputs_bit_for_bit(workspace, count):
    feeds = [{"x": np.float32(np.random.default_rng(seed).standard_normal((2, 64)))} for seed in range(count)]
    results = run(workspace, split_form(workspace), feeds, "disable")
    for feed, result in zip(feeds, results, strict=True):
        expected = simulator.on_cpu(saved(layers()), feed)
        assert all(map(np.array_equal, expected, result.values()))


def test_an_output_stays_and_memory_is_bounded(workspace, monkeypatch):
    def hoisted():
        return [value.name for value in hoisting.hoist_weights(split_form(workspace)).graph.output]

    assert hoisted() == ["first", "second"]
    monkeypatch.setattr(hoisting, "MAX_HOISTED_BYTES", 64 * 64 * 4)
    assert hoisted() == ["first"]


def test_a_weight_that_is_only_stored_in_half_precision_needs_no_widening():
    model = layers()
    assert not uses_half(model)
    model.graph.node.append(onnx.helper.make_node("Abs", ["halves"], ["sizes"]))
    assert uses_half(model)
