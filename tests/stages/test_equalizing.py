"""What is done for 8-bit activations: equalizing channels, and clipping by effect."""

import copy

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from models import parse, stored, whole
from rewriting import assert_same, op_types, outputs

from onnxfit.stages.model.editor import Editor
from onnxfit.stages.quantize import params, saturation
from onnxfit.stages.quantize.effects import effects
from onnxfit.stages.quantize.equalize import equalize
from onnxfit.stages.quantize.equalizing import equalizing
from onnxfit.stages.quantize.records import Calibration
from onnxfit.stages.quantize.spans import spans
from onnxfit.stages.runtime.values import encode
from onnxfit.stages.samples.records import Samples

LOUDNESS = np.array([16, 1, 1, 1 / 4, 1, 1 / 8, 1, 1])
IMAGES = "g (float[1,8,24,24] x) => (float[1,8,24,24] y) {{ a = Conv(x, first, bias) {} }}"
TOKENS = (
    "g (float[2,300,8] x) => (float[2,300,8] y) <int64[2] flat = {{600, 8}}, int64[3] back = {{2, 300, 8}}> {{ {} }}"
)
DEPTHWISE = "Conv<group=8, pads=[1,1,1,1]>"
MODELS = {
    "relu": (IMAGES.format(f"r = Relu(a) y = {DEPTHWISE}(r, depthwise)"), []),
    "pool": (IMAGES.format("r = LeakyRelu(a) p = MaxPool<kernel_shape=[1,1]>(r) y = Conv(p, second)"), []),
    "squeeze": (
        IMAGES.format(
            "r = Relu(a) m = GlobalAveragePool(r) e = Conv(m, third) s = Sigmoid(e) t = Mul(s, r) y = Conv(t, second)"
        ),
        [],
    ),
    "hard swish": (IMAGES.format(f"r = HardSwish(a) y = {DEPTHWISE}(r, depthwise)"), ["HardSigmoid", "Mul", "Mul"]),
    "swish": (IMAGES.format(f"s = Sigmoid(a) r = Mul(a, s) y = {DEPTHWISE}(r, depthwise)"), ["Mul"]),
    "skip": (IMAGES.format(f"r = Relu(a) d = {DEPTHWISE}(r, depthwise) y = Add(d, r)"), ["Mul"]),
    "norm": (
        TOKENS.format(
            "n = LayerNormalization(x, gains, bias) f = Reshape(n, flat) g = Gemm(f, matrix) y = Reshape(g, back)"
        ),
        [],
    ),
}


def with_uneven_channels(text):
    """What makes the channels gives them very different sizes, and what reads them makes up for that."""
    model, random = parse(text, 21), np.random.default_rng(0)
    weights = {
        "first": random.normal(0, 0.4, (8, 8, 1, 1)) * LOUDNESS.reshape(8, 1, 1, 1),
        "gains": LOUDNESS,
        "bias": LOUDNESS / 4,
        "depthwise": random.normal(0, 0.3, (8, 1, 3, 3)) / LOUDNESS.reshape(8, 1, 1, 1),
        "second": random.normal(0, 0.3, (8, 8, 1, 1)) / LOUDNESS.reshape(8, 1, 1),
        "third": random.normal(0, 0.3, (8, 8, 1, 1)) / LOUDNESS.reshape(8, 1, 1),
        "matrix": random.normal(0, 0.3, (8, 8)) / LOUDNESS.reshape(8, 1),
    }
    for name in sorted({name for node in model.graph.node for name in node.input} & weights.keys()):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(weights[name]), name))
    return model


def observed(model, feeds):
    """The range of each tensor."""
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    names = [node.output[0] for node in model.graph.node]
    exposed.graph.ClearField("output")
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    tensors = zip(*(outputs(exposed, feed) for feed in feeds), strict=True)
    return {name: (min(np.min(each), 0.0), max(np.max(each), 0.0)) for name, each in zip(names, tensors, strict=True)}


def calibrated(workspace, model, draw=lambda random, shape: random.standard_normal(shape)):
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    feeds = [{"x": np.float32(draw(np.random.default_rng(seed), shape))} for seed in range(4)]
    ranges = {
        name: tuple(map(float, (low, high, 2 * low, 2 * high))) for name, (low, high) in observed(model, feeds).items()
    }
    return Calibration(ranges), Samples(tuple(workspace.blobs.put(encode(each)) for each in feeds)), feeds


@pytest.mark.parametrize("name", MODELS)
def test_weak_channels_are_raised_and_the_outputs_stay(workspace, name):
    text, added = MODELS[name]
    model = with_uneven_channels(text)
    calibration, samples, feeds = calibrated(workspace, model)
    calibration = equalizing(workspace, stored(workspace, copy.deepcopy(model)), calibration, samples)
    exponents, *_ = calibration.equalizing_exponents.values()
    assert exponents[0] == "0" and int(exponents[5]) >= 3

    places = {"all": tuple(range(len(model.graph.node)))}
    result = equalize(workspace, stored(workspace, copy.deepcopy(model)), places, calibration.equalizing_exponents)
    after = whole(workspace, result.model)
    assert_same(model, after, 1e-4)
    assert sorted(op_types(after)) == sorted([each for each in op_types(model) if each != "HardSwish"] + added)
    assert result.places == {"all": tuple(range(len(after.graph.node)))}
    for tensor, bounds in observed(after, feeds).items():
        if not tensor.endswith(("restored", "gate")):  # A gate's input may saturate.
            assert calibration.bounds(tensor, 8) == pytest.approx(bounds, rel=1e-3, abs=1e-3), tensor


@pytest.mark.parametrize(
    "nodes",
    [
        "r = Tanh(a) y = Conv(r, second)",
        "r = Add(a, x) y = Conv(r, second)",
        "r = Conv(a, second) y = Conv(r, second)",
        "y = Relu(a) unused = Conv(y, second)",
        "r = Transpose<perm=[0,1,3,2]>(a) y = Conv(r, second)",
    ],
)
def test_no_span_reaches_past_what_cannot_take_a_factor(nodes):
    model = ir.serde.deserialize_model(with_uneven_channels(IMAGES.format(nodes)))
    Editor(model).infer()
    assert spans(model.graph) == []


def test_even_channels_are_left_alone(workspace):
    model = with_uneven_channels(IMAGES.format("r = Relu(a) y = Conv(r, second)"))
    for tensor in model.graph.initializer:
        even = np.random.default_rng(0).choice([-0.3, 0.3], tensor.dims)
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.float32(even), tensor.name))
    calibration, samples, _ = calibrated(workspace, model)
    assert equalizing(workspace, stored(workspace, copy.deepcopy(model)), calibration, samples) == calibration


def test_an_outlier_is_clipped_only_if_its_readers_make_little_of_it(workspace):
    def with_a_huge_token(random, shape):
        values = random.standard_normal(shape)
        values[0, 0, 0] = 300
        return values

    def best_ratio(nodes):
        model = with_uneven_channels(TOKENS.format(f"n = Neg(x) {nodes}"))
        calibration, samples, _ = calibrated(workspace, model, with_a_huge_token)
        effect = effects(workspace, stored(workspace, copy.deepcopy(model)), calibration, (0,), samples, ()).get("n")
        return effect.at(1)[0] if effect else 1

    assert best_ratio("y = LayerNormalization(n, gains)") < 0.1
    assert best_ratio("y = Abs(n)") == 1


@pytest.mark.parametrize("nodes", ["y = HardSwish(x)", "g = HardSigmoid<alpha=0.16666667>(x) y = Mul(g, x)"])
@pytest.mark.parametrize("highest", [3.0, 20.0, 47.0, 200.0])
def test_what_saturates_before_a_hard_swish_still_gives_zero(nodes, highest):
    graph = ir.serde.deserialize_model(parse(f"g (float[4] x) => (y) {{ {nodes} }}", 21)).graph
    low, high = saturation.needed(graph, lambda _: highest, {}, 8)[graph.inputs[0]]
    assert high == np.inf and -4.5 < params.per_tensor((low, highest), 8).lowest <= -3
