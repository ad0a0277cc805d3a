"""Layers whose weights are quantized in blocks. Their sizes must be multiples of a block, which no seed's are."""

import copy
import itertools
import math
from collections.abc import Iterator

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir

from ...model.constants import Array

NBITS = "com.microsoft.MatMulNBits"
OPSETS = (21, 23)
BLOCK_SIZES = (32, 16, 64, 128)
DEPTH, UNEVEN_DEPTH, WIDTH = 128, 80, 40
"""The layers' input channels, and their output channels."""
LEADING_AXES = ((1, 5), (), (5,), (2, 3, 5), (1, 2, 3, 5))
ACTIVATIONS = ("uint16", "uint8", "float", "float16")
STEP = 2.0**-5
"""Of the weights."""


def blocked(subject: str) -> Iterator[onnx.ModelProto]:
    if subject == NBITS:
        yield from _packed_layers()
    elif subject in ("Conv", "DequantizeLinear", "Gemm", "MatMul"):
        for model, opset in itertools.product(_dequantized_layers(subject), OPSETS):
            model.opset_import[0].version = opset
            yield copy.deepcopy(model)


def _dequantized_layers(subject: str) -> Iterator[onnx.ModelProto]:
    """A DequantizeLinear is asked about where it is in no QDQ group, which is before a float MatMul."""
    layouts = [(size, DEPTH) for size in BLOCK_SIZES] + [(32, UNEVEN_DEPTH)]
    choices = ACTIVATIONS[2:] if subject == "DequantizeLinear" else ACTIVATIONS
    for activations, weights, layout in itertools.product(choices, ("int4", "uint4", "int8"), layouts):
        is_usual = layout == layouts[0] and weights != "int8"
        for has_zero_point in (True, False) if is_usual else (True,):
            for layer in itertools.islice(_layers(subject, layout[1]), None if is_usual else 1):
                yield _dequantized_layer(subject, layer, activations, weights, layout[0], has_zero_point)


Layer = tuple[str, tuple[int, ...], tuple[int, ...], tuple[int, ...], int]
"""The node as text, the shapes of its input, its weight and its result, and the weight's axis of input channels."""


def _layers(subject: str, depth: int) -> Iterator[Layer]:
    if subject == "Conv":
        for kernel, bias in itertools.product((1, 3), (", b", "")):
            result = (1, WIDTH, 5 - kernel, 6 - kernel)
            yield f"Conv(a, w{bias})", (1, depth, 4, 5), (WIDTH, depth, kernel, kernel), result, 1
        for stride in (1, 2):
            settings = f"kernel_shape=[1, 1], pads=[0, 0, 0, 0], dilations=[1, 1], strides=[{stride}, {stride}]"
            result = (1, WIDTH, 4 // stride, 6 // stride)
            yield f"Conv<{settings}>(a, w, b)", (1, depth, 4, 6), (WIDTH, depth, 1, 1), result, 1
    elif subject == "Gemm":
        for bias in (", b", ""):
            yield f"Gemm(a, w{bias})", (5, depth), (depth, WIDTH), (5, WIDTH), 0
            yield f"Gemm<transB=1>(a, w{bias})", (5, depth), (WIDTH, depth), (5, WIDTH), 1
    else:
        for leading in LEADING_AXES:
            yield "MatMul(a, w)", (*leading, depth), (depth, WIDTH), (*leading, WIDTH), 0


def _dequantized_layer(
    subject: str, layer: Layer, activations: str, weights: str, block_size: int, has_zero_point: bool
) -> onnx.ModelProto:
    node, input_shape, weight_shape, result_shape, axis = layer
    random, dtype = np.random.default_rng(0), ir.DataType[weights.upper()]
    blocks = [math.ceil(size / block_size) if place == axis else size for place, size in enumerate(weight_shape)]
    zero_point = 8 if dtype == ir.DataType.UINT4 else 0
    constants = {
        "integers": (random.integers(-8, 8, weight_shape) + zero_point).astype(dtype.numpy()),
        "scales": (random.uniform(0.2, 1, blocks) * STEP).astype(_float_type(activations)),
    }
    if has_zero_point:
        constants["zero_points"] = np.full(blocks, zero_point, dtype.numpy())
    lines = [f"w = DequantizeLinear<axis={axis}, block_size={block_size}>({', '.join(constants)})", f"r = {node}"]
    asked_about = 0 if subject == "DequantizeLinear" else 1
    lines[asked_about] = f"[core] {lines[asked_about]}"
    bias = random.uniform(-1, 1, WIDTH)
    if ", b" in node and activations.startswith("float"):
        constants["b"] = bias.astype(_float_type(activations))
    elif ", b" in node:
        scale = np.full(WIDTH, _step(activations) * STEP / 16, np.float32)
        constants |= {"bias": (bias / scale).astype(np.int32), "bias_scale": scale}
        lines.insert(0, "b = DequantizeLinear<axis=0>(bias, bias_scale)")
    return _model(" ".join(lines), activations, input_shape, result_shape, constants)


def _packed_layers() -> Iterator[onnx.ModelProto]:
    for activations in ACTIVATIONS:
        for bits, block_size in itertools.product((4, 8, 2), (*BLOCK_SIZES, 256)):
            for zero_points in ("", "uint8"):
                yield _packed_layer(activations, bits, block_size, zero_points, depth=max(DEPTH, block_size))
        for zero_points, is_flat in itertools.product(("", "uint8", _float_type(activations)), (True, False)):
            yield _packed_layer(activations, zero_points=zero_points, is_flat=is_flat)
        for leading in LEADING_AXES:
            yield _packed_layer(activations, leading=leading)
        for level in (0, 1, 4):
            yield _packed_layer(activations, settings=f", accuracy_level={level}")
        yield _packed_layer(activations, depth=UNEVEN_DEPTH)
        yield _packed_layer(activations, has_bias=True)


def _packed_layer(
    activations: str,
    bits: int = 4,
    block_size: int = 32,
    zero_points: str = "",
    *,
    depth: int = DEPTH,
    leading: tuple[int, ...] = LEADING_AXES[0],
    is_flat: bool = True,
    has_bias: bool = False,
    settings: str = "",
) -> onnx.ModelProto:
    """`zero_points` is their type, if there are any. Exporters store them and the scales as vectors or matrices."""
    random, float_type = np.random.default_rng(0), _float_type(activations)
    blocks = math.ceil(depth / block_size)
    shape = (-1,) if is_flat else (WIDTH, -1)
    constants = {
        "w": random.integers(256, size=(WIDTH, blocks, block_size * bits // 8), dtype=np.uint8),
        "scales": (random.uniform(0.2, 1, WIDTH * blocks) * STEP * 2 ** (4 - bits)).astype(float_type).reshape(shape),
    }
    if zero_points == "uint8":
        packed = random.integers(256, size=WIDTH * math.ceil(blocks * bits / 8), dtype=np.uint8)
        constants["zero_points"] = packed.reshape(shape)
    elif zero_points:
        constants["zero_points"] = random.uniform(6, 9, WIDTH * blocks).astype(float_type).reshape(shape)
    operands = ", ".join(constants)
    if has_bias:
        constants["b"] = random.uniform(-1, 1, WIDTH).astype(float_type)
        operands += ", , , b"
    node = f"[core] r = {NBITS}<K={depth}, N={WIDTH}, bits={bits}, block_size={block_size}{settings}>(a, {operands})"
    return _model(node, activations, (*leading, depth), (*leading, WIDTH), constants)


def _model(
    nodes: str, activations: str, given: tuple[int, ...], result: tuple[int, ...], constants: dict[str, Array]
) -> onnx.ModelProto:
    """Around nodes that compute `r` from `a`."""
    before, after = (f"{_float_type(activations).removesuffix('32')}{[*shape]}" for shape in (given, result))
    if activations.startswith("float"):
        graph = f"g ({before} a) => ({after} r) {{ {nodes} }}"
    else:
        zero_point = np.iinfo(activations).max // 2 + 1
        graph = f"""g ({activations}{[*given]} x) => ({activations}{[*result]} y)
            <float step = {{{_step(activations)}}}, {activations} zero = {{{zero_point}}}, {after} r> {{
            a = DequantizeLinear(x, step, zero) {nodes} y = QuantizeLinear(r, step, zero) }}"""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


def _float_type(activations: str) -> str:
    return "float16" if activations == "float16" else "float32"


def _step(activations: str) -> float:
    """No value may saturate in 16 bits, since a provider that computes the layer in floats drops its quantizers."""
    return 2.0**-6 if activations == "uint16" else 2.0**-4
