"""Constant folding. ONNX Runtime computes the values, and only values are taken from it, never nodes.

It covers the main graph, where an If with a known condition gives way to its branch. Other bodies stay as they are.
"""

from collections import Counter

import onnx
from onnx import TensorProto

from ...model import protos
from ...workspace import Workspace
from .. import wiring
from ..prepare import name_nodes
from .transformers import transformed

LIMITS = (256 << 10, 4 << 10, 256)
"""On the bytes of one result. A lower one is tried when the model would grow by more than it may."""
MIN_ALLOWANCE, ALLOWED_SHARE, BYTES_PER_NODE = 32 << 10, 0.01, 64
QUANTIZED = {TensorProto.INT8, TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4}
FLOATS = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16}


def fold(workspace: Workspace, proto: onnx.ModelProto) -> tuple[onnx.ModelProto, int]:
    """The folded model, and how many of its nodes are gone."""
    if _has_nothing_to_fold(proto.graph):
        return proto, 0
    before = {node.name for node in proto.graph.node}
    size = _bytes(proto)
    allowed = size + max(MIN_ALLOWANCE, ALLOWED_SHARE * size, BYTES_PER_NODE * len(before))
    while True:
        for limit in LIMITS:
            if _bytes(folded := _fold_small(workspace, proto, limit)) <= allowed:
                proto = folded
                break
        if not _take_branches(proto):
            break
    _fold_weights(workspace, proto)
    return proto, len(before - {node.name for node in proto.graph.node})


def _has_nothing_to_fold(graph: onnx.GraphProto) -> bool:
    """Whether it is plain, without opening a session, that every node is a standard one that waits for an input."""
    constants = {"", *(tensor.name for tensor in graph.initializer)}
    return not any(
        node.domain or node.op_type in ("Shape", "Size", "CastLike") or constants.issuperset(node.input)
        for node in graph.node
    )


def _bytes(proto: onnx.ModelProto) -> int:
    return sum(protos.byte_count(tensor) for _, tensor in protos.constants(proto))


def _values(workspace: Workspace, view: onnx.ModelProto, limit: int) -> dict[str, TensorProto]:
    config = {"optimization.constant_folding_max_output_size_in_bytes": str(limit)}
    saved = transformed(workspace, view, ["ConstantFolding"], "basic", config)
    return {tensor.name: tensor for tensor in saved.graph.initializer}


def _fold_small(workspace: Workspace, proto: onnx.ModelProto, limit: int) -> onnx.ModelProto:
    held = _held(proto)
    pinned = [node.input[0] for node in proto.graph.node if node.op_type == "If"]
    view = wiring.for_runtime(proto, pinned)
    model = wiring.copy(proto)
    # To ONNX Runtime an initializer that is also an input is no constant.
    known = {value.name for value in view.graph.input}
    view.graph.input.extend(
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in proto.graph.initializer
        if tensor.name in held and tensor.name not in known
    )
    _replace(workspace, model, _values(workspace, view, limit), held)
    return model


def _replace(workspace: Workspace, model: onnx.ModelProto, values: dict[str, TensorProto], held: set[str]) -> None:
    graph, nodes, tensors = model.graph, [], []
    wanted = {value.name for value in graph.output}
    for node in reversed(graph.node):
        needed = [name for name in node.output if name in wanted]
        if all(name in values and (name not in held or node.op_type == "Constant") for name in needed):
            tensors += [values[name] for name in needed]
        else:
            nodes.append(node)
            wanted.update(wiring.reads(node))
    wiring.store_weights(workspace, model, tensors)
    graph.initializer.extend(reversed(tensors))
    wiring.set_nodes(graph, nodes[::-1])


def _held(proto: onnx.ModelProto) -> set[str]:
    """Narrow weights that a Cast widens, and whatever comes of such a Cast or of a quantizer."""
    constants = dict(protos.constants(proto))
    held: set[str] = set()
    for node in proto.graph.node:
        source = constants.get(node.input[0]) if node.input else None
        if source and node.op_type in ("Transpose", "Reshape", "Identity", "Unsqueeze", "Squeeze"):
            constants[node.output[0]] = source
        to = next((attribute.i for attribute in node.attribute if attribute.name == "to"), None)
        if source and node.op_type == "Cast" and to in FLOATS and source.dims:
            is_narrow = protos.byte_count(source) < protos.byte_count(TensorProto(dims=source.dims, data_type=to))
            if source.data_type in QUANTIZED or (is_narrow and protos.byte_count(source) > 64):
                held.update([source.name, *node.output])
        elif node.op_type == "QuantizeLinear" or (node.op_type != "Shape" and not held.isdisjoint(node.input)):
            held.update(node.output)
    return held


def _fold_weights(workspace: Workspace, proto: onnx.ModelProto) -> None:
    """Fold, one at a time, the large results that take the place of their inputs, such as a transposed weight."""
    graph = proto.graph
    fixed = _held(proto) | {value.name for value in (*graph.input, *graph.output)}
    constants = {tensor.name: tensor for tensor in graph.initializer if tensor.name not in fixed}
    readers = Counter(name for node in graph.node for name in wiring.reads(node))
    values: dict[str, TensorProto] = {}
    for node in graph.node:
        if node.op_type.endswith("uantizeLinear") or protos.subgraphs(node):
            continue
        if not all(name in constants for name in node.input if name):
            continue
        tensors = [constants[name] for name in dict.fromkeys(node.input) if name]
        if (freed := sum(protos.byte_count(t) for t in tensors if readers[t.name] == 1)) <= LIMITS[-1]:
            continue
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        alone = onnx.ModelProto(ir_version=proto.ir_version, opset_import=proto.opset_import, functions=proto.functions)
        alone.graph.CopyFrom(onnx.helper.make_graph([node], "weight", [], outputs, tensors))
        found = _values(workspace, alone, freed)
        results = [found[name] for name in node.output if name in found]
        wiring.store_weights(workspace, proto, results)
        # A copy, since a message keeps the whole model that it was parsed with alive.
        values |= {tensor.name: TensorProto.FromString(tensor.SerializeToString()) for tensor in results}
        constants |= {tensor.name: values[tensor.name] for tensor in results}
    if values:
        _replace(workspace, proto, values, set())


def _take_branches(proto: onnx.ModelProto) -> bool:
    graph, overridable = proto.graph, {value.name for value in proto.graph.input}
    flags = {t.name: t for t in graph.initializer if t.data_type == TensorProto.BOOL and t.name not in overridable}
    if not any(node.op_type == "If" and node.input[0] in flags for node in graph.node):
        return False
    nodes, taken = [], wiring.names(proto)
    for node in graph.node:
        if node.op_type != "If" or node.input[0] not in flags:
            nodes.append(node)
            continue
        side = "then_branch" if onnx.numpy_helper.to_array(flags[node.input[0]]).item() else "else_branch"
        branch = next(attribute.g for attribute in node.attribute if attribute.name == side)
        own = [name for inner in branch.node for name in inner.output if name] + [t.name for t in branch.initializer]
        results = {value.name: name for value, name in zip(branch.output, node.output, strict=True) if name}
        renamed = {name: results.get(name) or wiring.fresh(f"{node.name}/{name}", taken) for name in own}
        _rename(branch, renamed)
        graph.initializer.extend(branch.initializer)
        nodes += branch.node
        for value, name in zip(branch.output, node.output, strict=True):
            if name not in ("", value.name):
                nodes.append(onnx.helper.make_node("Identity", [value.name], [name]))
    wiring.set_nodes(graph, nodes)
    name_nodes(proto)
    return True


def _rename(graph: onnx.GraphProto, new: dict[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = new.get(value.name, value.name)
    for tensor in graph.initializer:
        tensor.name = new.get(tensor.name, tensor.name)
    for node in graph.node:
        node.input[:] = [new.get(name, name) for name in node.input]
        node.output[:] = [new.get(name, name) for name in node.output]
        for body in protos.subgraphs(node):
            _rename(body, new)
