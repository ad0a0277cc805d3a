"""Inputs for a probe. Half precision holds them exactly, so what differs is the provider's doing."""

import math
from collections.abc import Iterator
from typing import Any, Literal, get_args

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array

from ..model.constants import Array
from ..model.draft import RANDOM
from ..model.qdq import QUANTIZERS
from ..runtime.values import Sample
from .neighbours import NEIGHBOUR

Style = Literal["signed", "positive", "ties", "large", "distinct", "flat"]
INDEXED = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")
LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
PARTIAL = ("Acos", "Asin", "Atanh", "Div", "Log", "Pow", "Reciprocal", "ReduceLogSum", "Sqrt", "Tan")
WIDE = {getattr(onnx.TensorProto, name) for name in ("FLOAT", "FLOAT16", "DOUBLE", "INT32", "INT64")}
MAX_SETTINGS = 8
SOME_SCALE = 1.0
BETWEEN_STEPS = 0.25
"""QNN's QuantizeLinear rounds down. This far above a step, that is the nearest one too."""
MAX_ELEMENTS = 1 << 22


def feeds(model: onnx.ModelProto, negative: bool) -> Iterator[Sample]:
    """Samples for a model, of which the CPU may refuse some. Only with `negative` are indices and dividends below 0."""
    inputs = {value.name: value.type.tensor_type for value in model.graph.input}
    if not all(each.elem_type for each in inputs.values()):
        return
    shapes = {name: _shape(each) for name, each in inputs.items()}
    if sum(map(math.prod, shapes.values())) > MAX_ELEMENTS:
        return
    types = {name: onnx.helper.tensor_dtype_to_np_dtype(each.elem_type) for name, each in inputs.items()}
    grids = _quantization_parameters(model.graph)
    steps = _steps_ahead(model.graph, grids)
    for style in _styles(model.graph):
        random = np.random.default_rng(get_args(Style).index(style))
        placed = _valid_indices(model.graph, shapes, negative and style == "signed")
        sample = {}
        for name, dtype in types.items():
            drawn = _draw_numbers(np.dtype(float) if name in grids else dtype, shapes[name], style, random)
            values = placed.get(name, drawn)
            if name in grids:
                scale, zero = grids[name]
                values = (np.round(values / scale) + zero).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
            elif step := steps.get(name):
                values = (np.round(values / step) + BETWEEN_STEPS) * step
            is_unsigned = dtype.kind == "i" and not negative and not grids
            sample[name] = np.asarray(_restrict_to_domain(values, model.graph, is_unsigned)).astype(dtype)
        yield sample


def _restrict_to_domain(values: Any, graph: onnx.GraphProto, is_unsigned: bool) -> Any:
    """Avoid values on which a provider may rightly differ, such as those that a Cast's new type cannot hold."""
    op_types = {node.op_type for node in graph.node}
    if op_types.isdisjoint(("Cast", "CastLike")):
        return abs(values) if is_unsigned and "Div" in op_types else values
    results = {value.type.tensor_type.elem_type for value in graph.output}
    values = values if WIDE.issuperset(results) else abs(values) % 100
    # At a model's edge QNN adds a Cast of its own, and merges the two.
    return np.trunc(np.float64(values)) if onnx.TensorProto.INT64 in results else values


def _styles(graph: onnx.GraphProto) -> tuple[Style, ...]:
    """The styles of input to try. Empty if results are random or unordered, or the scales inside are made up."""
    probed = [node for node in graph.node if not node.name.startswith(NEIGHBOUR)]
    op_types = {node.op_type for node in probed}
    quantized = {node.output[0] for node in probed if node.op_type == "QuantizeLinear"}
    is_unsorted = any(each.name == "sorted" and not each.i for node in probed for each in node.attribute)
    if is_unsorted or any(node.op_type.startswith(RANDOM) or quantized.intersection(node.input) for node in probed):
        return ()
    # A quantizer hides the NaN of a value outside a domain, and a lone one may not be meant for negative values.
    if (quantized and not op_types.isdisjoint(PARTIAL)) or op_types.issubset(QUANTIZERS):
        return ("positive",)
    usual: tuple[Style, ...] = ("signed", "positive", "ties", "large")
    if not op_types.isdisjoint(("NonMaxSuppression", "TopK")):
        return ("distinct",)
    return (*usual, "flat") if "ReduceLogSumExp" in op_types else usual


def _quantization_parameters(graph: onnx.GraphProto) -> dict[str, tuple[Array, Array]]:
    """The scale and zero point of each 8-bit or 16-bit tensor that has one of each."""
    single = {tensor.name: to_array(tensor).reshape(()) for tensor in graph.initializer if math.prod(tensor.dims) == 1}
    readers = (node.input for node in graph.node if node.op_type == "DequantizeLinear" and len(node.input) == 3)
    pairs = {x: (single[scale], single[zero]) for x, scale, zero in readers if single.keys() >= {scale, zero}}
    return {
        x: (scale.astype(float), zero)
        for x, (scale, zero) in pairs.items()
        if zero.dtype.kind in "iu" and zero.itemsize < 4 and scale > 0
    }


def _steps_ahead(graph: onnx.GraphProto, grids: dict[str, tuple[Array, Array]]) -> dict[str, Array]:
    """The scale of each float that neighbours round to 8 bits on its way to the node."""
    steps = {name: scale for name, (scale, zero) in grids.items() if zero.itemsize == 1}
    for node in reversed(graph.node):
        if node.name.startswith(NEIGHBOUR) and node.output[0] in steps:
            steps[node.input[0]] = steps[node.output[0]]
    return steps


def with_seeded_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replace an excerpt's stand-ins, which are too large for a sum and whose bias and weight scales do not agree."""
    random = np.random.default_rng(0)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}

    def fill(tensor: onnx.TensorProto, values: Any) -> None:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        tensor.CopyFrom(from_array(np.broadcast_to(values, tensor.dims).astype(dtype), tensor.name))

    for tensor in tensors.values():
        if len(tensor.dims) > 1 and tensor.data_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16):
            magnitudes = random.uniform(0.1, 1, tensor.dims)
            signs = random.choice([-1, 1], tensor.dims)
            fill(tensor, magnitudes * signs / max(tensor.dims) ** 0.5)
    scales = [tensors.get(node.input[1]) for node in model.graph.node if node.op_type == "DequantizeLinear"]
    for scale in (each for each in scales if each and math.prod(each.dims) > 1):
        fill(scale, 2.0**-10)
    for node in (n for n in model.graph.node if n.op_type == "DequantizeLinear" and n.input[0] in tensors):
        if tensors[node.input[0]].data_type == onnx.TensorProto.INT32:
            fill(tensors[node.input[0]], 0)
    return model


def result_grid(model: onnx.ModelProto) -> tuple[float, float]:
    """The scale and zero point of a quantized model's results. The scale is 0 for any other."""
    named = {name for node in model.graph.node if node.op_type == "QuantizeLinear" for name in node.input[1:]}
    tensors = (t for t in model.graph.initializer if t.name in named and len(t.dims) < 2 and 0 not in t.dims)
    largest = {tensor.name: float(to_array(tensor).max()) for tensor in tensors}
    grids = (
        (largest[node.input[1]], largest.get(next(iter(node.input[2:]), ""), 0))
        for node in model.graph.node
        if node.op_type == "QuantizeLinear" and node.input[1] in largest
    )
    is_quantized = any("Quantize" in node.op_type or "QLinear" in node.op_type for node in model.graph.node)
    return max(grids, default=(SOME_SCALE if is_quantized else 0.0, 0))


def is_sized_by_values(model: onnx.ModelProto) -> bool:
    """Whether shapes may depend on input values: it selects boxes, or an input may be a list of axes or sizes."""
    shapes = (_shape(value.type.tensor_type) for value in model.graph.input)
    has_settings = any(len(shape) == 1 and shape[0] <= MAX_SETTINGS for shape in shapes)
    return has_settings or any(node.op_type == "NonMaxSuppression" for node in model.graph.node)


def positions(data: list[int], shape: list[int], axis: int | None) -> tuple[Array, Array]:
    """Indices of this shape that write no place twice, with the lengths that they count in. ScatterND has no axis."""
    if axis is None:
        lengths = data[: shape[-1]]
        places = np.arange(math.prod(lengths))[::-1]
        return np.stack(np.unravel_index(np.resize(places, shape[:-1]), lengths), -1), np.array(lengths)
    return np.indices(shape, np.int64).sum(0) % data[axis], np.array(data[axis])


def _shape(tensor: onnx.TypeProto.Tensor) -> list[int]:
    return [dim.dim_value if dim.HasField("dim_value") else 2 for dim in tensor.shape.dim]


def _draw_numbers(dtype: np.dtype[Any], shape: list[int], style: Style, random: "np.random.Generator") -> Any:
    if dtype.kind == "b":
        return random.random(shape) < 0.6
    if dtype.kind in "iu":  # A few integers may well be sizes, which must stay small.
        limits = np.iinfo(dtype)
        is_large = style == "large" and math.prod(shape) > 8
        low, high = (-5000, 5000) if is_large else {"signed": (-3, 3), "ties": (0, 1)}.get(style, (1, 3))
        return random.integers(max(low, limits.min), min(high, limits.max) + 1, shape)
    if style == "distinct":  # No ties along an axis of up to 2039, a prime: providers may order equal floats freely.
        return np.indices(shape).sum(0) * 787 % 2039 / 256 - 4
    if style == "flat":
        return np.ones(shape)
    if style == "ties":
        return random.integers(-8, 9, shape) / 4
    spread = np.linspace(0.1, 1, math.prod(shape)) if style == "positive" else np.linspace(-1.9, 2, math.prod(shape))
    return random.permutation(spread * (4 if style == "large" else 1)).reshape(shape).astype(np.float16)


def _between_pixels(image: list[int], shape: list[int], align_corners: int) -> Array:
    """A grid for GridSample whose every point lies halfway between two pixels."""
    sizes = np.array(image[:1:-1])
    pixels = np.random.default_rng(0).integers(-1, sizes, shape) + 0.5
    return np.asarray((2 * pixels + 1 - align_corners) / (sizes - align_corners).clip(1) - 1)


def _valid_indices(graph: onnx.GraphProto, shapes: dict[str, list[int]], negative: bool) -> Sample:
    sources = {node.output[0]: node.input[0] for node in graph.node if node.name.startswith(NEIGHBOUR)}
    known = {value.name: _shape(value.type.tensor_type) for value in (*graph.input, *graph.value_info)}
    known |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for node in (node for node in graph.node if node.op_type in (*INDEXED, *LOSSES, "GridSample", "OneHot")):
        given = node.input[0 if node.op_type == "OneHot" else 1]
        name = sources.get(given, given)
        if name not in shapes:
            continue
        if node.op_type in (*LOSSES, "OneHot"):
            classes, _ = positions([2], shapes[name], 0)
            return {name: classes - (2 if negative else 0)}
        attributes = {each.name: each.i for each in node.attribute}
        data = known.get(node.input[0], [])
        if node.op_type == "GridSample":
            is_nearest = any(each.s == b"nearest" for each in node.attribute) and len(data) == shapes[name][-1] + 2
            return {name: _between_pixels(data, shapes[name], attributes.get("align_corners", 0))} if is_nearest else {}
        axis = None if node.op_type.endswith("ND") else attributes.get("axis", 0)
        if -len(data) <= (axis or 0) < len(data) and 0 not in data and 0 not in shapes[name]:
            places, lengths = positions(data[attributes.get("batch_dims", 0) :], shapes[name], axis)
            return {name: places - lengths if negative else places}
    return {}
