"""Keeping the CPU's own lowering out of the resolved graph.

Only a CPU session can be asked what it made of a model, and it adapts the graph to its kernels: it computes
float16 in float, and expands the operators that it has no kernel for. A provider sees the graph before that.
"""

from collections.abc import Mapping, Sequence

import onnx
from onnx import TensorProto, numpy_helper

from ..model import protos

HALF, FLOAT = TensorProto.FLOAT16, TensorProto.FLOAT
EXPANDED = "_inlfunc_"
"""The prefix that ONNX Runtime gives to the values inside an expanded operator. The nodes there have no names."""


def uses_half(model: onnx.ModelProto) -> bool:
    """Weights that are only stored in it do not count, since their Casts are folded."""
    if any(value.type.tensor_type.elem_type == HALF for value in model.graph.input):
        return True
    nodes = list(protos.nodes(model))
    if any(attribute.i == HALF for node in nodes for attribute in _type_attributes(node)):
        return True
    halves = {name for name, tensor in protos.constants(model) if tensor.data_type == HALF}
    if not halves:
        return False
    cast = {name for node in nodes if node.op_type == "Cast" for name in node.input}
    read_as_half = {name for node in nodes if node.op_type != "Cast" for name in node.input}
    bodies = (body for node in nodes for body in protos.subgraphs(node))
    read_as_half.update(value.name for graph in (model.graph, *bodies) for value in graph.output)
    return not halves <= cast - read_as_half


def widen(model: onnx.ModelProto) -> None:
    """Make every float16 a float, so that the CPU has nothing to convert."""
    for value in protos.declarations(model):
        if value.type.tensor_type.elem_type == HALF:
            value.type.tensor_type.elem_type = FLOAT
    for _, tensor in protos.constants(model):
        if tensor.data_type == HALF:
            _convert(tensor, FLOAT)
    for node in protos.nodes(model):
        for attribute in _type_attributes(node):
            attribute.i = FLOAT if attribute.i == HALF else attribute.i


def narrow(resolved: onnx.ModelProto, original: onnx.ModelProto) -> None:
    """Undo `widen`, given the original with its types inferred. A new tensor has the type of those around it."""
    old_types = {value.name: value.type.tensor_type.elem_type for value in protos.declarations(original)}
    old_types |= {name: tensor.data_type for name, tensor in protos.constants(original)}
    nodes = list(protos.nodes(resolved))
    for node in (*nodes, *reversed(nodes)):
        names = [*node.input, *node.output]
        if node.op_type != "Cast" and any(old_types.get(name) == HALF for name in names):
            old_types |= {name: HALF for name in names if not old_types.get(name)}
    for value in protos.declarations(resolved):
        if value.type.tensor_type.elem_type == FLOAT and old_types.get(value.name) == HALF:
            value.type.tensor_type.elem_type = HALF
    for name, tensor in protos.constants(resolved):
        if tensor.data_type == FLOAT and old_types.get(name) == HALF:
            _convert(tensor, HALF)
    for node in nodes:
        for attribute in _type_attributes(node):
            was_half = attribute.i == FLOAT and old_types.get(node.output[0]) == HALF
            attribute.i = HALF if was_half else attribute.i


def restore_expanded(resolved: onnx.ModelProto, original: onnx.ModelProto) -> None:
    """Put each expanded operator back in the place of its expansion."""
    makers = {name: node for node in protos.nodes(original) for name in node.output}
    for scope in protos.scopes(resolved):
        parts = {name: place for place, node in enumerate(scope.node) if not node.name for name in node.output}
        gone: set[int] = set()
        for operator in {makers[name].name: makers[name] for name in parts if name in makers}.values():
            region = _expansion_of(operator, scope.node, parts)
            sources: dict[str, None] = {}
            for place in sorted(region):
                sources |= dict.fromkeys(name for name in scope.node[place].input if name and EXPANDED not in name)
            # An input can have lost its name, to the Identity or the duplicate that was removed before it.
            renamed = [name for name in dict.fromkeys(operator.input) if name and name not in sources]
            spare = [name for name in sources if name not in operator.input]
            if len(renamed) == len(spare):
                aliases = dict(zip(renamed, spare, strict=True))
                scope.node[max(region)].CopyFrom(operator)
                scope.node[max(region)].input[:] = [aliases.get(name, name) for name in operator.input]
                gone |= region - {max(region)}
        if gone:
            kept = _without_leftovers([node for place, node in enumerate(scope.node) if place not in gone])
            scope.ClearField("node")
            scope.node.extend(kept)


def _expansion_of(operator: onnx.NodeProto, nodes: Sequence[onnx.NodeProto], parts: Mapping[str, int]) -> set[int]:
    """The indices of the nodes that an operator became. `parts` has the index of each unnamed node, by its outputs."""
    region: set[int] = set()
    pending = [name for name in reversed(operator.output) if name in parts]
    while pending:
        place = parts[pending.pop()]
        if place not in region:
            region.add(place)
            pending += [name for name in nodes[place].input if name in parts and EXPANDED in name]
    return region


def _without_leftovers(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Drop the parts of an expansion that no output needs, or that only a body of its own reads."""
    kept = []
    read: set[str] = set()
    for node in reversed(nodes):
        if node.name or any(name in read or EXPANDED not in name for name in node.output):
            kept.append(node)
            inner = (each for body in protos.subgraphs(node) for each in protos.nodes(onnx.ModelProto(graph=body)))
            read.update(node.input, *(each.input for each in inner))
    return kept[::-1]


def _type_attributes(node: onnx.NodeProto) -> list[onnx.AttributeProto]:
    names = ("to", "dtype", "output_dtype")
    return [each for each in node.attribute if each.name in names and each.type == onnx.AttributeProto.INT]


def _convert(tensor: TensorProto, data_type: int) -> None:
    if protos.is_external(tensor):
        tensor.data_type = data_type
        protos.set_reference(tensor, protos.external_data(tensor)["location"])
    else:
        data = numpy_helper.to_array(tensor).astype(onnx.helper.tensor_dtype_to_np_dtype(data_type)).tobytes()
        tensor.data_type = data_type
        protos.set_data(tensor, data)
