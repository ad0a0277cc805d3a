"""A QDQ model as other quantizers write one: a scale for each tensor from its range, with no thought for an NPU."""

import copy
import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
import simulator

WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
NORMS = ("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization")
WITH_SETTINGS = ("Clip", "Pad", "Resize")
MOVING = ("Expand", "Gather", "MaxPool", "Reshape", "Resize", "Slice", "Tile", "Transpose")
Feeds = dict[str, np.ndarray]
Parameters = tuple[np.ndarray, np.ndarray]
"""A scale and a zero point."""


def tensors(model: onnx.ModelProto, feeds: Feeds) -> Feeds:
    """The inputs, and every node's results on the CPU."""
    watched = copy.deepcopy(model)
    names = [name for node in model.graph.node for name in node.output]
    del watched.graph.output[:]
    watched.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return feeds | dict(zip(names, simulator.on_cpu(watched.SerializeToString(), feeds), strict=True))


def spanning(values: np.ndarray, dtype: str, headroom: float = 1) -> Parameters:
    low, high = min(float(values.min()), 0) * headroom, max(float(values.max()), 0) * headroom
    limits = np.iinfo(dtype)
    scale = (high - low) / (limits.max - limits.min) or 1.0
    return np.array(scale, np.float32), np.array(round(limits.min - low / scale), dtype)


class Quantizer:
    """Each tensor's range is widened by the next of the `headrooms`, unless it has a `fixed` scale and zero point."""

    def __init__(
        self,
        model: onnx.ModelProto,
        feeds: Feeds,
        dtype: str,
        per_channel: bool = False,
        headrooms: Iterator[float] | None = None,
        fixed: Mapping[str, tuple[float, int]] | None = None,
    ) -> None:
        self._model, self._dtype, self._per_channel = model, dtype, per_channel
        self._headrooms = headrooms or itertools.repeat(1)
        self._fixed = {
            name: (np.array(scale, np.float32), np.array(zero, dtype)) for name, (scale, zero) in (fixed or {}).items()
        }
        self._inputs = feeds.keys()
        self._values = tensors(model, feeds)
        self._floats = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
        self._nodes: list[onnx.NodeProto] = []
        self._weights: Feeds = {}
        self._parameters: dict[str, Parameters] = {}

    def quantized(self) -> onnx.ModelProto:
        graph = self._model.graph
        for value in graph.input:
            self._round(value.name, value.name, f"{value.name}_dq")
        for node in graph.node:
            self._add_group(node)
        weights = [onnx.numpy_helper.from_array(array, name) for name, array in self._weights.items()]
        body = onnx.helper.make_graph(self._nodes, "g", graph.input, graph.output, weights)
        return onnx.helper.make_model(body, ir_version=10, opset_imports=self._model.opset_import)

    def _add_group(self, original: onnx.NodeProto) -> None:
        node = copy.deepcopy(original)
        for place, name in enumerate(original.input):
            if name in self._floats:
                node.input[place] = self._constant(original, place)
            elif name in self._inputs and name in self._parameters:
                node.input[place] = f"{name}_dq"
        self._nodes.append(node)
        result = original.output[0]
        if self._values[result].dtype == np.float32:
            node.output[0] = f"{result}_float"
            shared = self._parameters.get(original.input[0]) if node.op_type in MOVING else None
            self._round(result, node.output[0], result, shared)

    def _round(self, tensor: str, source: str, result: str, shared: Parameters | None = None) -> None:
        """Add a Q and a DQ."""
        if self._values[tensor].dtype != np.float32:
            return
        own = spanning(self._values[tensor], self._dtype, next(self._headrooms))
        self._parameters[tensor] = self._fixed.get(tensor) or shared or own
        names = self._stored_parameters(tensor)
        self._nodes.append(onnx.helper.make_node("QuantizeLinear", [source, *names], [f"{tensor}_q"]))
        self._nodes.append(onnx.helper.make_node("DequantizeLinear", [f"{tensor}_q", *names], [result]))

    def _constant(self, node: onnx.NodeProto, place: int) -> str:
        name = node.input[place]
        values, attributes = self._floats[name], {}
        if values.dtype != np.float32 or (place and node.op_type in WITH_SETTINGS):
            self._weights[name] = values
            return name
        eight_bits = "int8" if self._dtype == "int8" else "uint8"
        along = [1] * values.ndim
        if place == 2 and node.op_type in (*WEIGHTED, *NORMS):
            scale = self._parameters[node.input[0]][0] * self._parameters[node.input[1]][0]
            scale = np.asarray(np.resize(scale, values.shape) if scale.ndim else scale)
            zero, along = np.zeros(scale.shape, np.int32), [-1]
            attributes = {"axis": 0} if scale.ndim else {}
        elif place == 1 and node.op_type in WEIGHTED and self._per_channel:
            axis = _output_axis(node)
            scale = np.abs(np.moveaxis(values, axis, 0)).reshape(values.shape[axis], -1).max(1) / np.float32(127)
            zero, along[axis], attributes = np.zeros(scale.shape, np.int8), -1, {"axis": axis}
        elif name in self._fixed:
            scale, zero = self._fixed[name]
        else:
            scale, zero = spanning(values, eight_bits if node.op_type in (*WEIGHTED, *NORMS) else self._dtype)
        limits = np.iinfo(zero.dtype)
        steps = np.round(values / np.float64(scale).reshape(along)) + zero.reshape(along)
        self._weights[f"{name}_q"] = np.asarray(steps.clip(limits.min, limits.max), zero.dtype)
        self._parameters[name] = scale, zero
        inputs = [f"{name}_q", *self._stored_parameters(name)]
        self._nodes.append(onnx.helper.make_node("DequantizeLinear", inputs, [name], **attributes))
        return name

    def _stored_parameters(self, tensor: str) -> list[str]:
        names = [f"{tensor}_scale", f"{tensor}_zero"]
        self._weights.update(zip(names, self._parameters[tensor], strict=True))
        return names


def _output_axis(node: onnx.NodeProto) -> int:
    is_transposed = any(each.name == "transB" and each.i for each in node.attribute)
    return 0 if node.op_type == "Conv" or is_transposed else 1
