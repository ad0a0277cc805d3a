"""Walking a `ModelProto`, where a file is read or written or ONNX Runtime is talked to."""

import math
from collections.abc import Iterator, Sequence

import onnx
from onnx import TensorProto

Scope = onnx.GraphProto | onnx.FunctionProto
BODIES = (onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [graph for attribute in node.attribute for graph in _graphs(attribute)]


def scopes(model: onnx.ModelProto) -> Iterator[Scope]:
    """The main graph, the local functions, and every body inside them."""
    pending: list[Scope] = [*reversed(model.functions), model.graph]
    while pending:
        scope = pending.pop()
        yield scope
        attribute_lists = [node.attribute for node in scope.node] + [getattr(scope, "attribute_proto", ())]
        for attribute_list in filter(None, attribute_lists):
            for attribute in attribute_list:
                if attribute.type in BODIES:
                    pending += _graphs(attribute)


def has_bodies(model: onnx.ModelProto) -> bool:
    return sum(1 for _ in scopes(model)) > 1 + len(model.functions)


def attributes(scope: Scope) -> Iterator[tuple[str, onnx.AttributeProto]]:
    """The attributes of a scope's nodes, and a function's defaults. A Constant's come with the name of its value."""
    if isinstance(scope, onnx.FunctionProto):
        yield from (("", attribute) for attribute in scope.attribute_proto)
    for node in scope.node:
        if node_attributes := node.attribute:
            name = node.output[0] if node.op_type == "Constant" and node.output else ""
            for attribute in node_attributes:
                yield name, attribute


def nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return (node for scope in scopes(model) for node in scope.node)


def constants(model: onnx.ModelProto) -> Iterator[tuple[str, TensorProto]]:
    """Every dense tensor in the model, with the name of the value that it gives, if it gives one."""
    for scope in scopes(model):
        if isinstance(scope, onnx.GraphProto):
            yield from ((tensor.name, tensor) for tensor in scope.initializer)
        for name, attribute in attributes(scope):
            if attribute.HasField("t"):
                yield name, attribute.t
            for tensor in attribute.tensors:
                yield name, tensor


def declarations(model: onnx.ModelProto) -> Iterator[onnx.ValueInfoProto]:
    for scope in scopes(model):
        if isinstance(scope, onnx.GraphProto):
            yield from (*scope.input, *scope.output)
        yield from scope.value_info


def types(model: onnx.ModelProto) -> Iterator[onnx.TypeProto]:
    """Each declared type or, for a sequence or an optional, that of what it holds."""
    for value in declarations(model):
        kind = value.type
        while (wrapper := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
            kind = getattr(kind, wrapper).elem_type
        yield kind


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def external_data(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def byte_count(tensor: TensorProto) -> int:
    import onnx_ir as ir

    if tensor.data_type == TensorProto.STRING:
        return sum(map(len, tensor.string_data))
    return (math.prod(tensor.dims) * ir.DataType(tensor.data_type).bitwidth + 7) // 8


def contents(tensor: TensorProto) -> bytes:
    """Bytes by which to compare two tensors of one type and shape, if one exporter wrote both."""
    if tensor.HasField("raw_data"):
        return tensor.raw_data
    return repr([list(data) for field, data in tensor.ListFields() if field.name.endswith("_data")]).encode()


def set_data(tensor: TensorProto, data: bytes) -> None:
    _clear_data(tensor)
    tensor.raw_data = data


def set_reference(tensor: TensorProto, location: str, offset: int = 0) -> None:
    _clear_data(tensor)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", byte_count(tensor))):
        tensor.external_data.add(key=key, value=str(value))


def _graphs(attribute: onnx.AttributeProto) -> Sequence[onnx.GraphProto]:
    return [attribute.g, *attribute.graphs] if attribute.HasField("g") else attribute.graphs


def _clear_data(tensor: TensorProto) -> None:
    for field, _ in tensor.ListFields():
        if field.name.endswith("_data") or field.name == "data_location":
            tensor.ClearField(field.name)
