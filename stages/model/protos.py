"""Walking a `ModelProto`, for the few jobs that touch every node once and need no editable graph."""

import math
from collections.abc import Iterator

import onnx
from onnx import TensorProto

Scope = onnx.GraphProto | onnx.FunctionProto


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [graph for a in node.attribute for graph in ([a.g] if a.type == a.GRAPH else a.graphs)]


def scopes(model: onnx.ModelProto) -> Iterator[Scope]:
    """The main graph, the local functions, and every body inside them."""
    pending: list[Scope] = [*reversed(model.functions), model.graph]
    while pending:
        yield (scope := pending.pop())
        pending += [graph for node in scope.node if node.attribute for graph in subgraphs(node)]


def nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return (node for scope in scopes(model) for node in scope.node)


def constants(model: onnx.ModelProto) -> Iterator[tuple[str, TensorProto]]:
    """Every dense tensor in the model, with the name of the value that it gives, if it gives one."""
    for scope in scopes(model):
        if isinstance(scope, onnx.GraphProto):
            yield from ((tensor.name, tensor) for tensor in scope.initializer)
        for node in scope.node:
            for attribute in node.attribute:
                name = node.output[0] if node.op_type == "Constant" and node.output else ""
                yield from ((name, t) for t in ([attribute.t] if attribute.HasField("t") else attribute.tensors))


def declarations(model: onnx.ModelProto) -> Iterator[onnx.ValueInfoProto]:
    for scope in scopes(model):
        yield from (*scope.input, *scope.output) if isinstance(scope, onnx.GraphProto) else ()
        yield from scope.value_info


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def whereabouts(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def byte_count(tensor: TensorProto) -> int:
    import onnx_ir as ir

    if tensor.data_type == TensorProto.STRING:
        return sum(map(len, tensor.string_data))
    return math.ceil(math.prod(tensor.dims) * ir.DataType(tensor.data_type).bitwidth / 8)


def set_data(tensor: TensorProto, data: bytes) -> None:
    _clear_data(tensor)
    tensor.raw_data = data


def set_reference(tensor: TensorProto, location: str, offset: int = 0) -> None:
    _clear_data(tensor)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", byte_count(tensor))):
        tensor.external_data.add(key=key, value=str(value))


def _clear_data(tensor: TensorProto) -> None:
    for field, _ in tensor.ListFields():
        if field.name.endswith("_data") or field.name == "data_location":
            tensor.ClearField(field.name)
