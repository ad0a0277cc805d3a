"""Which overflows of half precision can change an output."""

import onnx_ir as ir
import pytest
from models import parse

from onnxfit.stages.analyze.overflow import LARGEST, Overflows
from onnxfit.stages.samples.records import Ranges

HUGE, LOW, SMALL = (-1e6, 1e6), (-1e9, 5), (-1, 1)


def harmful(nodes, on_overflow="saturates", **bounds):
    """The results of the nodes at which an overflow does harm. Each model starts with h = Mul(x, x)."""
    text = f"g (float[4] x) => (y) <float one = {{1}}, float tiny = {{1e-4}}> {{ h = Mul(x, x) {nodes} }}"
    graph = ir.serde.deserialize_model(parse(text, 21)).graph
    overflows = Overflows(Ranges({"x": SMALL, "y": SMALL} | bounds), LARGEST, on_overflow)
    return [node.outputs[0].name for node in overflows.harmful(list(graph))]


def test_what_is_in_range_does_no_harm():
    assert harmful("y = Neg(h)", h=(-6e4, 6e4), y=(-6e4, 6e4)) == []


def test_an_overflow_that_reaches_an_output_is_named_from_where_it_begins():
    assert harmful("y = Neg(h)", h=HUGE, y=HUGE) == ["h", "y"]
    assert harmful("y = Mul(h, tiny)", h=HUGE, y=(-100, 100)) == ["h"]


@pytest.mark.parametrize("nodes", ["y = Tanh(h)", "y = Sigmoid(h)", "n = Neg(one) y = Clip(h, n, one)"])
def test_a_function_that_saturates_hides_it(nodes):
    assert harmful(nodes, h=HUGE) == []


def test_a_softmax_forgives_only_low_values():
    assert harmful("s = Add(h, x) y = Softmax(s)", h=LOW, s=LOW) == []
    assert harmful("s = Add(h, x) y = Softmax(s)", h=HUGE, s=HUGE) == ["h", "s"]
    assert harmful("s = Neg(h) y = Softmax(s)", h=(-5, 1e9), s=LOW) == []


def test_a_mask_that_is_scaled_down_must_stay_low_enough():
    assert harmful("s = Mul(h, tiny) y = Softmax(s)", h=LOW, s=(-6e4, 1)) == ["h"]


def test_infinity_times_zero_is_harmful_where_an_overflow_gives_infinity():
    nodes, bounds = "a = Abs(x) s = Mul(h, a) y = Softmax(s)", {"h": LOW, "a": (0, 1), "s": LOW}
    assert harmful(nodes, "saturates", **bounds) == []
    assert harmful(nodes, "infinity", **bounds) == ["h"]


def test_every_overflow_is_harmful_where_it_can_give_nan():
    assert harmful("y = Softmax(h)", "nan", h=LOW) == ["h"]
