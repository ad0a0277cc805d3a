"""Dequantizing a model's weights once for all samples. Unoptimized, ONNX Runtime does it in each run, and slowly."""

import math

import onnx
from onnx import TensorProto

from ..model import protos

MAX_HOISTED_BYTES = 1 << 30
"""The floats stay in memory while the samples run. Any further weight is dequantized in each run."""


def hoist_weights(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """Move the nodes that make floats of large weights to a model of their own, and make their results inputs."""
    graph = model.graph
    interface = {value.name for value in (*graph.input, *graph.output)}
    constants = {tensor.name: tensor for tensor in graph.initializer if tensor.name not in interface}
    hoisted = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph={"name": "weights"})
    places, size = [], 0
    for place, node in enumerate(graph.node):
        if not _makes_floats_of_a_weight(node, constants) or node.output[0] in interface:
            continue
        shape = constants[node.input[0]].dims
        size += 4 * math.prod(shape)
        if size > MAX_HOISTED_BYTES:
            break
        places.append(place)
        hoisted.graph.node.append(node)
        hoisted.graph.output.append(onnx.helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, shape))
    for place in reversed(places):
        del graph.node[place]
    graph.input.extend(hoisted.graph.output)
    operands = dict.fromkeys(name for node in hoisted.graph.node for name in node.input if name)
    hoisted.graph.initializer.extend(constants[name] for name in operands)
    return hoisted if places else None


def _makes_floats_of_a_weight(node: onnx.NodeProto, constants: dict[str, TensorProto]) -> bool:
    if node.op_type not in ("Cast", "DequantizeLinear") or node.domain not in ("", "ai.onnx", "com.microsoft"):
        return False
    operands = [constants.get(name) for name in node.input if name]
    weight, *parameters = operands
    if weight is None or not protos.is_external(weight) or any(each is None for each in parameters):
        return False
    stated = next((each.i for each in node.attribute if each.name in ("to", "output_dtype")), 0)
    return (stated or constants[node.input[1]].data_type) == TensorProto.FLOAT
