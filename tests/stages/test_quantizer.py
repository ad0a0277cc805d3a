"""The quantizer's arithmetic, and its stages as functions."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from models import parse, stored, whole
from rewriting import BOOK, outputs

from onnxfit.stages.quantize import clipping, outliers, params, saturation, streams
from onnxfit.stages.quantize.calibrate import calibrate
from onnxfit.stages.quantize.plan import plan
from onnxfit.stages.quantize.quantize import quantize
from onnxfit.stages.quantize.records import Calibration, Option
from onnxfit.stages.samples.records import Ranges


def graph_of(text):
    return ir.serde.deserialize_model(parse(text, 21)).graph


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
        assert other.weight_bytes >= chosen.weight_bytes or result.noise - chosen.noise + other.noise > 1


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

    result = quantize(workspace, stored(workspace, model), calibration, {scheme: (0,)}, BOOK, "qnn")
    quantized = whole(workspace, result.model)
    (weight,) = (each for each in quantized.graph.initializer if len(each.dims) == 2)
    assert (result.groups, result.left, onnx.TensorProto.DataType.Name(weight.data_type)) == (1, {}, weight_type)
    assert snr_db(expected, outputs(quantized, inputs)[0] - expected) > least_db
