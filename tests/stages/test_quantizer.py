"""The quantizer's arithmetic, and its stages as functions."""

import itertools
import json
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from models import parse, stored, whole
from rewriting import BOOK, outputs

from onnxfit.stages.model import graphs
from onnxfit.stages.model.records import File
from onnxfit.stages.quantize import clipping, outliers, params, saturation, streams
from onnxfit.stages.quantize.annotate import annotate
from onnxfit.stages.quantize.calibrate import calibrate
from onnxfit.stages.quantize.emit import emit
from onnxfit.stages.quantize.plan import plan
from onnxfit.stages.quantize.records import SCHEMES, Calibration, Option, Scheme
from onnxfit.stages.quantize.solve import solve
from onnxfit.stages.quantize.specs import BiasSpec, FixedSpec, RangeSpec, WeightSpec
from onnxfit.stages.quantize.transform import transform
from onnxfit.stages.runtime.values import decode
from onnxfit.stages.samples.records import Ranges


def graph_of(text):
    return ir.serde.deserialize_model(parse(text, 21)).graph


def annotated(workspace, model, calibration, scheme, book=BOOK, provider="qnn"):
    """The transformed model, and the annotation of its one block."""
    places, schemes = {"all": tuple(range(len(model.graph.node)))}, {"all": scheme}
    transformed = transform(workspace, stored(workspace, model), calibration, places, schemes)
    return transformed.model, annotate(workspace, transformed, calibration, schemes, book, provider)["all"]


def emitted(workspace, model, annotation):
    return whole(
        workspace, emit(workspace, model, annotation.nodes, (solve(workspace, annotation.specs),), BOOK, "qnn")
    )


def with_weights(text, **weights):
    model = parse(text, 21)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(w), name) for name, w in weights.items())
    return model


def snr_db(signal, error):
    return 10 * np.log10(np.square(signal).sum() / np.square(error).sum())


@pytest.mark.parametrize(("bits", "is_signed"), [(8, False), (16, False), (8, True)])
@pytest.mark.parametrize("seed", range(5))
def test_a_value_in_range_is_within_a_step_and_zero_is_exact(seed, bits, is_signed):
    random = np.random.default_rng(seed)
    values = np.float32(random.normal(random.normal(0, 3), 10 ** random.uniform(-3, 3), 1000))
    chosen = params.per_tensor((values.min(), values.max()), bits, is_signed)
    assert np.abs(chosen.error(values)).max() <= chosen.scale * 0.52
    assert chosen.error(np.zeros(1, np.float32)) == 0


def test_values_beyond_the_range_saturate_and_nan_is_stored_as_0():
    chosen = params.per_tensor((-1, 1.55), 8)
    assert chosen.quantize(np.float32([-9, 0, 9, np.inf, np.nan])).numpy().tolist() == [0, 100, 255, 255, 0]


def test_a_fixed_range_has_a_power_of_two_as_its_scale():
    tanh, sigmoid = params.fixed((-1, 1), 16), params.fixed((0, 1), 8)
    assert (tanh.scale, tanh.zero_point, sigmoid.scale, sigmoid.zero_point) == (2**-15, 2**15, 2**-8, 0)


def test_each_channel_has_its_own_scale_and_4_bits_gain_by_clipping():
    weight = np.float32(np.random.default_rng(0).standard_normal((3, 500)) * [[1e-3], [1], [50]])
    for row, error in zip(weight, params.per_channel(weight, 0, 8).error(weight), strict=True):
        assert snr_db(row, error) > 40
    clipped = params.per_channel(weight, 0, 4)
    unclipped = params.QuantParams(clipped.dtype, np.abs(weight).max(1) / 7, axis=0)
    assert snr_db(weight, clipped.error(weight)) > snr_db(weight, unclipped.error(weight)) + 0.5


def test_a_histogram_gives_ranges_without_the_outliers():
    values = np.append(np.random.default_rng(0).standard_normal(1_000_000), [-20, 30])
    counts, bounds = np.histogram(values, 2048)[0], (-20, 30)
    assert clipping.by_percentile(counts, bounds, 99.73) == pytest.approx((-3, 3), abs=0.1)
    assert clipping.by_percentile(counts, bounds, 100) == bounds
    assert 3 < clipping.by_error(counts, bounds, 8)[1] < 25 and clipping.by_error(counts, bounds, 16) == bounds


def test_only_channels_with_outliers_are_smoothed():
    weight = np.float32(np.random.default_rng(0).standard_normal((64, 32)))
    energy = np.ones(64)
    assert outliers.smoothing_exponents(energy, [weight]) is None
    energy[5] = 1e5
    assert np.flatnonzero(outliers.smoothing_exponents(energy, [weight])).tolist() == [5]


def test_a_range_is_cut_to_what_its_readers_can_tell_apart():
    graph = graph_of("""g (float[4] a, float[4] b, float[4] c, float[4] mask) => (r, t, p, n) {
        r = Relu(a) t = Tanh(b) n = Neg(b) s = Add(c, mask) p = Softmax(s) }""")
    needed = saturation.needed(graph, highest=lambda value: 3.0, lowest_row={"s": -2.0}, bits=8)
    by_name = {value.name: bounds for value, bounds in needed.items()}
    assert by_name["a"] == (0, np.inf) and by_name["b"] == saturation.ALL
    assert (by_name["s"], by_name["mask"]) == ((-12, np.inf), (-15, np.inf))


def test_a_stream_with_huge_values_stays_float_back_to_where_they_are_added():
    graph = graph_of("g (float[4] x) => (y) { a = Neg(x) b = Abs(x) s = Add(a, b) y = LayerNormalization(s, x) }")
    bounds = {"a": (-3e4, 3e4), "b": (0, 4), "s": (-3e4, 3e4)}
    assert streams.too_coarse(graph, bounds, {"s": 1.0}) == {"s", "a"}
    assert streams.too_coarse(graph, bounds, {"s": 1000.0}) == set()


def test_16_bits_get_headroom_but_not_beyond_a_clip(workspace):
    text = "g (float[4] x) => (y) <float low = {0}, float high = {6}> { a = Neg(x) y = Clip(a, low, high) }"
    ranges = Ranges({"x": (-5, 2), "a": (-2, 5), "y": (0, 5)})
    calibration = calibrate(workspace, stored(workspace, text, 21), ranges, takes_floats=True)
    assert [calibration.bounds(name, 8) for name in "xay"] == [(-5, 2), (0, 5), (0, 5)]
    assert [calibration.bounds(name, 16) for name in "xay"] == [(-10, 4), (0, 6), (0, 6)]


def test_the_headroom_crosses_zero_where_the_operator_can(workspace):
    text = "g (float[4] x) => (a, b, c) { a = Tanh(x) b = Neg(a) c = Abs(x) }"
    ranges = Ranges({"x": (-5, -1), "a": (-0.9, -0.1), "b": (0.1, 0.9), "c": (1, 5)})
    calibration = calibrate(workspace, stored(workspace, text, 21), ranges, takes_floats=True)
    assert [calibration.bounds(name, 16) for name in "xabc"] == [(-10, 1), (-1.8, 0.3), (-0.3, 1.8), (0, 10)]
    assert [calibration.bounds(name, 8) for name in "xabc"] == [(-5, 0), (-0.9, 0), (0, 0.9), (0, 5)]


@pytest.mark.parametrize("seed", range(10))
def test_a_plan_keeps_to_its_budget_and_no_block_could_be_smaller_within_it(workspace, seed):
    random = np.random.default_rng(seed)
    options = {
        f"block {number}": {
            "float": Option(4 * size, 0.0),
            "w8a16": Option(2 * size, random.uniform(0, 0.2)),
            "w4a16": Option(size, random.uniform(0.2, 1)),
        }
        for number, size in enumerate(random.integers(1000, 9000, 6).tolist())
    }
    result = plan(workspace, options, budget=1.0)
    assert result.noise == pytest.approx(sum(options[block][name].noise for block, name in result.schemes.items()))
    assert result.noise <= 1
    for block, scheme in itertools.product(options, ("w8a16", "w4a16")):
        chosen, other = options[block][result.schemes[block]], options[block][scheme]
        assert other.cost >= chosen.cost or result.noise - chosen.noise + other.noise > 1


@pytest.mark.parametrize(
    ("scheme", "weight_type", "least_db"), [("w8a16", "INT8", 40), ("w8a8", "INT8", 30), ("w4a16", "INT4", 18)]
)
def test_a_linear_layer_becomes_one_group(workspace, scheme, weight_type, least_db):
    random = np.random.default_rng(0)
    model = parse("g (float[8,64] x) => (float[8,32] y) { y = Gemm(x, w, b) }", 21)
    for name, shape in {"w": (64, 32), "b": (32,)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(random.normal(0, 0.1, shape)), name))
    inputs = {"x": np.float32(random.uniform(-1, 1, (8, 64)))}
    (expected,) = outputs(model, inputs)
    calibration = Calibration({"x": (-1, 1, -2, 2), "y": (-2, 2, -4, 4)})

    transformed, annotation = annotated(workspace, model, calibration, SCHEMES[scheme])
    quantized = emitted(workspace, transformed, annotation)
    (weight,) = (each for each in quantized.graph.initializer if len(each.dims) == 2)
    assert (annotation.groups, annotation.left_float) == (1, {})
    assert onnx.TensorProto.DataType.Name(weight.data_type) == weight_type
    assert annotation.weight_bytes == sum(len(each.raw_data) for each in quantized.graph.initializer if each.dims)
    assert snr_db(expected, outputs(quantized, inputs)[0] - expected) > least_db


def test_smoothing_leaves_the_float_outputs_exactly_as_they_were(workspace):
    random = np.random.default_rng(0)
    model = with_weights("g (float[8,4] x) => (float[8,6] y) { y = MatMul(x, w) }", w=random.normal(size=(4, 6)))
    calibration = Calibration({}, {"x": "0300"}, {"x": 2.0})
    result = transform(workspace, stored(workspace, model), calibration, {"b": (0,)}, {"b": SCHEMES["w8a16"]})
    smoothed, inputs = whole(workspace, result.model), {"x": np.float32(random.normal(size=(8, 4)))}
    assert [smoothed.graph.node[place].op_type for place in result.places["b"]] == ["Mul", "MatMul"]
    assert list(result.new_bounds.values()) == [(-2, 2)]
    assert np.array_equal(outputs(smoothed, inputs)[0], outputs(model, inputs)[0])


def test_specs_are_fixed_shared_or_derived(workspace):
    text = "g (float[4,8] x) => (y) { s = Sigmoid(x) t = Transpose(s) r = Transpose(t) y = Gemm(r, w, b) }"
    model = with_weights(text, w=np.ones((8, 2)), b=np.ones(2))
    ranges = dict.fromkeys("xstry", (-1, 1, -2, 2))
    sigmoid, first, second, gemm = annotated(workspace, model, Calibration(ranges), SCHEMES["w8a16"])[1].nodes
    assert sigmoid.inputs == (RangeSpec(16, (-2, 2)),)
    assert sigmoid.outputs == first.outputs == second.outputs == gemm.inputs[:1] == (FixedSpec(16, (0, 1)),)
    activation, weight, bias = gemm.inputs
    assert (weight.bits, weight.axis, bias.activation, bias.weight) == (8, 1, activation, weight)


def test_a_bias_has_the_scale_of_the_sums_and_fits_where_the_weights_are_next_to_nothing(workspace):
    weight, bias = (graphs.store_tensor(workspace, ir.tensor(np.float32(each))) for each in ([[1, 1e-9]], [0.5, 300]))
    activation = RangeSpec(16, (-1, 1))
    weight_spec = WeightSpec(8, weight, axis=1, bias=bias, activation=activation)
    solution = solve(workspace, (activation, weight_spec, BiasSpec(bias, activation, weight_spec)))
    of_activation, of_weight, of_bias = decode(workspace.blobs.read(solution.scales))["scales"]
    assert np.array_equal(of_bias, of_activation * of_weight)
    assert graphs.read_tensor(workspace, solution.constants[2]).numpy() * of_bias == pytest.approx([0.5, 300], 1e-5)


def test_blocks_keep_the_small_weights_of_a_channel_that_has_a_large_one(workspace):
    random = np.random.default_rng(0)
    weight = random.normal(0, 0.1, (128, 32)) * np.where(np.arange(128) < 32, 8, 1)[:, None]
    model = with_weights("g (float[8,128] x) => (float[8,32] y) { y = MatMul(x, w) }", w=weight)
    inputs = {"x": np.float32(random.uniform(-1, 1, (8, 128)) * (np.arange(128) >= 32))}
    (expected,) = outputs(model, inputs)
    calibration = Calibration({"x": (-1, 1, -2, 2), "y": (-3, 3, -6, 6)})

    table = json.loads(BOOK.path.with_name("cuda.json").read_text())
    (path := Path("takes_all.json")).write_text(json.dumps(table | {"rules": {}, "unlisted": "takes"}))

    def accuracy(scheme):
        transformed, annotation = annotated(workspace, model, calibration, scheme, File(path, "", ""), "cuda")
        quantized = whole(
            workspace, emit(workspace, transformed, annotation.nodes, (solve(workspace, annotation.specs),))
        )
        return snr_db(expected, outputs(quantized, inputs)[0] - expected)

    assert accuracy(Scheme(4, 16, block_size=32)) > 18 > 10 > accuracy(Scheme(4, 16))
