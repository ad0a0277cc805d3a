"""One use of one standard operator, in a form that is easy to vary, and the model that it stands for."""

import functools
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ...model.qdq import FLOAT_SETTINGS, QUANTIZERS
from ..excerpt import IR_VERSION
from ..neighbours import surround

CORE = "core"
"""The name of the node that a sample is about."""
PRESCRIBED = {"Tanh": 2.0**-15, "Sigmoid": 2.0**-16}
"""At 16 bits QNN gives their results in these scales, whatever the model says, and so its quantizer uses them."""


@dataclass(frozen=True)
class Input:
    array: NDArray[Any]
    constant: bool
    at_edge: bool = False
    """If variable: it is an input of the model, and not the result of a neighbour."""
    is_weight: bool = False
    """If constant: its values are arbitrary, unlike a setting's."""


def literal(value: Any) -> Input:
    array = np.array(value)
    return Input(array.astype(np.float32) if array.dtype.kind == "f" else array, constant=True)


@dataclass(frozen=True)
class Quantization:
    activations: str
    weights: str
    per_channel: tuple[int, ...] = ()
    """The inputs that are quantized per channel, where they are constant."""
    bias: str = "int32"
    across: bool = False
    """The scales lie along another axis than the output channels'."""

    @property
    def opset(self) -> int:
        """The oldest that can express it."""
        return 21 if "16" in self.activations else 13


@dataclass(frozen=True)
class Sample:
    op_type: str
    opset: int
    inputs: tuple[Input | None, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    dynamic: Literal["no", "size", "rank"] = "no"
    at_edge: bool = False
    """Its outputs are the model's."""
    requantized: bool = True
    """Its quantized inputs come from a QuantizeLinear."""
    quantization: Quantization | None = None
    declared: tuple[tuple[int, ...], ...] = ()
    """The shapes that the model claims for its outputs, where they depend on the data."""
    omitted: tuple[int, ...] = ()
    """The places of the optional outputs that it leaves out."""

    @property
    def schema(self) -> onnx.defs.OpSchema:
        return schemas(self.op_type)[max(self.opset, 7)]

    @property
    def parameters(self) -> list[onnx.defs.OpSchema.FormalParameter]:
        """One for each input; a variadic one repeats."""
        return [self.schema.inputs[min(place, len(self.schema.inputs) - 1)] for place in range(len(self.inputs))]


@functools.cache
def schemas(op_type: str) -> dict[int, onnx.defs.OpSchema]:
    """By opset, from the oldest that ONNX Runtime loads, and only where the operator changed."""
    history = [s for s in onnx.defs.get_all_schemas_with_history() if s.name == op_type and not s.domain]
    by_opset = {max(schema.since_version, 7): schema for schema in sorted(history, key=lambda s: s.since_version)}
    return {opset: schema for opset, schema in by_opset.items() if not schema.deprecated}


def build(sample: Sample) -> onnx.ModelProto | None:
    """The sample's model with every type and shape filled in, or None if ONNX does not allow it."""
    if sample.op_type in QUANTIZERS and not _has_a_scale_for_each(sample):
        return None
    given = {f"x{place}": value for place, value in enumerate(sample.inputs) if value}
    names = [f"x{place}" if value else "" for place, value in enumerate(sample.inputs)]
    while names and not names[-1]:
        names.pop()
    outputs = ["" if place in sample.omitted else f"y{place}" for place in range(sample.outputs)]
    node = helper.make_node(sample.op_type, names, outputs, CORE, **sample.attributes)
    results = [name for name in outputs if name]
    graph = onnx.GraphProto(name="sample", node=[node], output=[{"name": name} for name in results])
    graph.initializer.extend(numpy_helper.from_array(value.array, name) for name, value in given.items())
    opset = max(sample.opset, sample.quantization.opset) if sample.quantization else sample.opset
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", opset)])
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = IR_VERSION, {"": opset}
    try:
        onnx.checker.check_node(node, context)
        # With every input constant, so that the outputs have their sizes whichever inputs are then variable.
        model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError):
        return None

    graph = model.graph
    for value, shape in zip(graph.output, sample.declared, strict=False):
        if value.type.HasField("tensor_type"):
            value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
    variables = [tensor for tensor in graph.initializer if not given[tensor.name].constant]
    graph.input.extend(helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in variables)
    for tensor in variables:
        graph.initializer.remove(tensor)
    if sample.dynamic == "size" and not any(tensor.dims for tensor in variables[:1]):
        return None  # A scalar has no size to leave open.
    for value in (*graph.input[:1], *graph.output) if sample.dynamic != "no" else ():
        if sample.dynamic == "rank" and value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
        for dim in value.type.tensor_type.shape.dim[:1]:
            dim.dim_param = f"size_of_{value.name}"
    if sample.quantization:
        _quantize(graph, sample.quantization)
    if not all(value.type.WhichOneof("value") for value in graph.output):
        return None
    inside = [name for name, value in given.items() if not value.at_edge] + ([] if sample.at_edge else results)
    surround(model, inside, () if sample.requantized else given)
    return model if graph.input else None


def _has_a_scale_for_each(sample: Sample) -> bool:
    """Whether a quantizer's scales fit its axis, which ONNX does not check."""
    shapes = [value.array.shape for value in sample.inputs[:2] if value]
    is_per_axis = len(shapes) == 2 and len(shapes[1]) == 1 and not sample.attributes.get("block_size")
    return not is_per_axis or shapes[1] in ((1,), shapes[0][sample.attributes.get("axis", 1) :][:1])


def _quantize(graph: onnx.GraphProto, scheme: Quantization) -> None:
    """Wrap the node in DequantizeLinear and QuantizeLinear as a static quantizer would."""
    core = graph.node.pop()

    def quantizer(op_type: str, source: str, result: str, dtype: str, scale: NDArray[Any], axis: int = 0) -> None:
        zero = np.full(scale.shape, _zero(dtype), dtype)
        graph.initializer.append(numpy_helper.from_array(scale.astype(np.float32), f"{result}_scale"))
        graph.initializer.append(numpy_helper.from_array(zero, f"{result}_zero"))
        node = graph.node.add(op_type=op_type, input=[source, f"{result}_scale", f"{result}_zero"], output=[result])
        node.name = f"make_{result}"
        if scale.ndim:
            node.attribute.append(helper.make_attribute("axis", axis))

    def requantize(value: onnx.ValueInfoProto) -> None:
        graph.value_info.add(name=f"{value.name}_float", type=value.type)
        value.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(scheme.activations))

    inputs = {value.name: value for value in graph.input}
    weights = {tensor.name: tensor for tensor in graph.initializer}
    has_bias = core.op_type in ("Conv", "ConvTranspose", "Gemm") or core.op_type.endswith("Normalization")
    for place, name in enumerate(core.input[:1] if core.op_type in FLOAT_SETTINGS else core.input):
        if name in inputs and inputs[name].type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            quantizer("DequantizeLinear", name, f"{name}_float", scheme.activations, _step(scheme.activations))
            requantize(inputs[name])
        elif name in weights and weights[name].data_type == onnx.TensorProto.FLOAT:
            dtype = scheme.bias if has_bias and place == 2 else scheme.weights
            dims = list(weights[name].dims)
            axis = _output_channel_axis(core, place, len(dims))
            if scheme.across and len(dims) > 1:
                axis = 1 if axis == 0 else 0
            grain = 1 + np.arange(dims[axis]) % 3 if place in scheme.per_channel and dims else 1
            # A bias has the scale of the sums that it is added to.
            base_step = _step(scheme.activations) * _step(scheme.weights) if dtype == "int32" else _step(dtype)
            scale = np.asarray(grain * base_step)
            trailing_axes = (1,) * (len(dims) - axis - 1) if scale.ndim else ()
            steps = numpy_helper.to_array(weights[name]) / scale.reshape(scale.shape + trailing_axes)
            integers = ir.DataType[dtype.upper()]
            stored = np.nan_to_num(steps + _zero(dtype)).round().clip(integers.min, integers.max)
            weights[name].CopyFrom(numpy_helper.from_array(np.asarray(stored).astype(dtype), name))
            quantizer("DequantizeLinear", name, f"{name}_float", dtype, scale, axis)
            graph.value_info.append(helper.make_tensor_value_info(f"{name}_float", onnx.TensorProto.FLOAT, dims))
        else:
            continue
        core.input[place] = f"{name}_float"
    floats = [value for value in graph.output if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT]
    core.output[:] = [f"{name}_float" if any(value.name == name for value in floats) else name for name in core.output]
    graph.node.append(core)
    is_prescribed = core.op_type in PRESCRIBED and "16" in scheme.activations
    step = np.array(PRESCRIBED[core.op_type]) if is_prescribed else _step(scheme.activations)
    for value in floats:
        quantizer("QuantizeLinear", f"{value.name}_float", value.name, scheme.activations, step)
        if step == 2.0**-16:  # Its results are never negative.
            graph.initializer[-1].raw_data = np.array(np.iinfo(scheme.activations).min, scheme.activations).tobytes()
        requantize(value)


def _output_channel_axis(core: onnx.NodeProto, place: int, rank: int) -> int:
    """The axis along which the weight at input `place` has the node's output channels."""
    transposed = any(attribute.name == "transB" and attribute.i for attribute in core.attribute)
    if core.op_type in ("MatMul", "Gemm") and not transposed:
        return rank - 1
    return 1 if core.op_type == "ConvTranspose" and place == 1 else 0


def _step(dtype: str) -> NDArray[Any]:
    """The scale at which the type holds -8 to 8."""
    return np.array(16 / 2 ** ir.DataType[dtype.upper()].bitwidth)


def _zero(dtype: str) -> int:
    return 0 if dtype.startswith("int") else np.iinfo(dtype).max // 2 + 1
