"""Rounding with error feedback, in blocks, and with a corrected bias."""

import copy

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from models import parse, stored, whole
from rewriting import BOOK, op_types, outputs

from onnxfit.stages.quantize import feedback, params
from onnxfit.stages.quantize.annotate import annotate
from onnxfit.stages.quantize.emit import emit
from onnxfit.stages.quantize.layers import as_matrices, from_matrices, layer_of
from onnxfit.stages.quantize.moments import moments
from onnxfit.stages.quantize.records import NO_SOLVING, Calibration, Scheme, Solving
from onnxfit.stages.quantize.solve import solve
from onnxfit.stages.quantize.transform import transform
from onnxfit.stages.runtime.values import encode

LAYERS = {
    "matmul": ("MatMul(x, w)", (1, 24, 64), (64, 16)),
    "gemm": ("Gemm(x, w, b)", (24, 64), (64, 16)),
    "transposed": ("Gemm<transB=1>(x, w, b)", (24, 64), (16, 64)),
    "pointwise": ("Conv(x, w, b)", (1, 64, 5, 5), (16, 64, 1, 1)),
    "strided": ("Conv<strides=[2,1], dilations=[1,2], pads=[1,0,2,1]>(x, w, b)", (2, 4, 9, 9), (16, 4, 3, 2)),
    "grouped": ('Conv<group=4, auto_pad="SAME_LOWER">(x, w)', (1, 16, 30), (16, 4, 4)),
    "depthwise": ("Conv<group=16, pads=[1,1,1,1]>(x, w, b)", (1, 16, 8, 8), (16, 1, 3, 3)),
}


def layer(name):
    node, shape, weight = LAYERS[name]
    model, random = parse(f"g (float{[*shape]} x) => (y) {{ y = {node} }}", 21), np.random.default_rng(0)
    for constant, size in {"w": weight, "b": (16,)}.items():
        if constant in model.graph.node[0].input:
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(np.float32(random.normal(0, 0.1, size)), constant)
            )
    return model, shape


def correlated(shape, seed):
    """As real activations are: alike across channels and places, and not around 0."""
    noise = np.random.default_rng(seed).standard_normal(shape)
    for axis in range(1, len(shape)):
        noise = sum(np.roll(noise, shift, axis) for shift in range(4)) / 2
    return np.float32(noise + 1)


def quantized(workspace, model, scheme, solving, calibration=None):
    calibration = calibration or Calibration(dict.fromkeys("xy", (-16, 16, -32, 32)))
    schemes = {"all": scheme}
    transformed = transform(
        workspace, stored(workspace, copy.deepcopy(model)), calibration, {"all": (0,)}, schemes, True
    )
    annotation = annotate(workspace, transformed, calibration, schemes, BOOK, "qnn", solving=solving)["all"]
    solutions = tuple(solve(workspace, specs) for specs in annotation.specs_by_task)
    return whole(workspace, emit(workspace, transformed.model, annotation.nodes, solutions))


def solving_for(workspace, model, shape, bits):
    samples = tuple(workspace.blobs.put(encode({"x": correlated(shape, seed)})) for seed in range(40))
    return Solving(bits, moments(workspace, stored(workspace, copy.deepcopy(model)), samples, {}))


def errors(model, other, shape):
    """On inputs that took no part in solving."""
    unseen = ({"x": correlated(shape, seed)} for seed in range(100, 120))
    return np.stack([outputs(other, each)[0] - outputs(model, each)[0] for each in unseen])


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_the_product_of_its_rows_and_its_matrices(name):
    model, shape = layer(name)
    seen = layer_of(ir.serde.deserialize_model(model).graph[0])
    x, weight = correlated(shape, 0), seen.weight.numpy()
    matrices = as_matrices(weight, seen.output_axis, seen.groups)
    rows = seen.rows(x, 10**6, np.random.default_rng(0))
    product = np.einsum("rgi,gio->rgo", rows, matrices).reshape(-1, 16)
    bias = sum(onnx.numpy_helper.to_array(each) for each in model.graph.initializer[1:])
    (expected,) = outputs(model, {"x": x})
    channels_last = np.moveaxis(expected, 1, -1) if seen.node.op_type == "Conv" else expected
    np.testing.assert_allclose(product + bias, channels_last.reshape(-1, 16), atol=1e-4)
    assert np.array_equal(from_matrices(matrices, weight.shape, seen.output_axis), weight)


@pytest.mark.parametrize("block_size", [0, 32])
@pytest.mark.parametrize("name", LAYERS)
def test_feedback_at_least_halves_the_error_on_unseen_inputs(workspace, name, block_size):
    (model, shape), scheme = layer(name), Scheme(4, 16, block_size)
    nearest = errors(model, quantized(workspace, model, scheme, NO_SOLVING), shape)
    solved = errors(model, quantized(workspace, model, scheme, solving_for(workspace, model, shape, 4)), shape)
    assert np.square(solved).mean() < np.square(nearest).mean() / 2


def test_a_corrected_bias_leaves_no_offset(workspace):
    (model, shape), scheme = layer("gemm"), Scheme(4, 16)
    nearest = errors(model, quantized(workspace, model, scheme, NO_SOLVING), shape)
    solved = errors(model, quantized(workspace, model, scheme, solving_for(workspace, model, shape, 4)), shape)
    assert np.abs(solved.mean((0, 1))).mean() < np.abs(nearest.mean((0, 1))).mean() / 8


def test_only_weights_of_so_few_bits_get_feedback(workspace):
    (model, shape), scheme = layer("matmul"), Scheme(8, 16)
    nearest = quantized(workspace, model, scheme, NO_SOLVING)
    assert quantized(workspace, model, scheme, solving_for(workspace, model, shape, 4)) == nearest
    assert quantized(workspace, model, scheme, solving_for(workspace, model, shape, 8)) != nearest


def test_the_moments_follow_the_smoothing(workspace):
    (model, shape), scheme = layer("matmul"), Scheme(4, 16)
    smoothing = Calibration(dict.fromkeys("xy", (-16, 16, -32, 32)), {"x": "0110" * 16}, {"x": 32.0})
    nearest, solved = (
        errors(model, quantized(workspace, model, scheme, solving, smoothing), shape)
        for solving in (NO_SOLVING, solving_for(workspace, model, shape, 4))
    )
    assert np.square(solved).mean() < np.square(nearest).mean() / 2


def test_a_gemm_in_blocks_becomes_a_conv(workspace):
    model, _ = layer("gemm")
    assert "Conv" in op_types(quantized(workspace, model, Scheme(4, 16, 32), NO_SOLVING))
    assert "Gemm" in op_types(quantized(workspace, model, Scheme(4, 16, 48), NO_SOLVING))


def test_the_scales_of_blocks_are_whole_multiples_of_their_channels():
    weight = np.float32(np.random.default_rng(0).standard_t(3, (256, 24)))
    weight[:32, 0] = 0
    chosen = params.per_block(weight, 1, 32, 4)
    multiples = chosen.scale / chosen.channel_scale
    np.testing.assert_allclose(multiples, np.rint(multiples), atol=1e-5)
    assert multiples.min() == pytest.approx(1) and (multiples.max(0) == 16).all()
    assert np.square(chosen.error(weight)).sum() < np.square(params.per_channel(weight, 1, 4).error(weight)).sum() / 1.5


def test_inputs_that_never_vary_leave_the_nearest_integers():
    weights = np.float32(np.random.default_rng(0).normal(0, 3, (1, 8, 4)))
    idle = feedback.Moments(np.zeros((1, 8), np.float32), np.zeros((1, 8, 8), np.float32), 100)
    integers = feedback.rounded(weights, np.ones_like(weights), idle.hessian(False), ir.DataType.INT4)
    assert np.array_equal(integers, np.rint(weights).clip(-8, 7))


def test_layers_that_read_one_tensor_share_its_moments_and_a_sibling_lends_its_own(workspace):
    model = parse("g (float[4,8] x) => (q, k) { q = MatMul(x, a) k = MatMul(x, b) }", 21)
    for seed, name in enumerate("ab"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(correlated((8, 8), seed), name))
    samples = (workspace.blobs.put(encode({"x": correlated((4, 8), 0)})),)
    measured = moments(workspace, stored(workspace, copy.deepcopy(model)), samples, {})
    assert len(measured) == 2 and len(set(measured.values())) == 1
    assert moments(workspace, stored(workspace, copy.deepcopy(model)), (), measured) == measured
