"""Constant folding. ONNX Runtime computes the values, and only values are taken from it, never nodes.

It covers the main graph, where an If with a known condition gives way to its branch. Other bodies stay as they are.
"""

import onnx
import onnx_ir as ir

from ...model import graphs
from ...model.constants import constant
from ...model.editor import Editor, taken_branch
from ...model.qdq import QUANTIZERS
from ...model.reading import attribute, bodies, is_op, operand, producer, reads
from ...model.records import Model
from ...workspace import Workspace
from ..proposals import captured, for_runtime
from .transformers import transformed

LIMITS = (256 << 10, 4 << 10, 256)
"""Limits on the bytes of one folded result. A lower one is tried when the model would grow too much."""
MIN_ALLOWANCE = 32 << 10
ALLOWED_SHARE = 0.01
BYTES_PER_NODE = 64
QUANTIZED = {ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT4, ir.DataType.UINT4}
MOVES = ("Transpose", "Reshape", "Identity", "Unsqueeze", "Squeeze")
Tensors = dict[ir.Value, ir.TensorProtocol]


def fold(workspace: Workspace, original: Model) -> tuple[Model, int]:
    """The folded model, and how many of its nodes are gone."""
    proto = graphs.read_proto(workspace, original.graph)
    if _has_nothing_to_fold(proto.graph):
        return original, 0
    model = graphs.to_ir(workspace, proto)
    editor = Editor(model)
    before = set(model.graph)
    is_structure = graphs.has_stand_ins(model)
    imports = proto.opset_import
    size = sum(tensor.nbytes for tensor in graphs.tensors(model) if tensor is not None)
    room = max(MIN_ALLOWANCE, ALLOWED_SHARE * size, BYTES_PER_NODE * len(before))

    def take(tensors: Tensors) -> None:
        for value, tensor in tensors.items():
            editor.fold(value, graphs.as_reference(workspace, tensor, is_structure))
        editor.prune(node for value in tensors if (node := value.producer()))

    while True:
        held = _values_to_keep(model.graph)
        ifs = [node for node in model.graph if is_op(node, "If")]
        view = for_runtime(proto, [*captured(model), *(value for node in ifs for value in node.inputs if value)])
        # To ONNX Runtime an initializer that is also an input is no constant.
        view.graph.input.extend(_as_input(v) for v in model.graph.initializers.values() if v in held and constant(v))
        for limit in LIMITS:
            tensors, growth = _needed_tensors(model.graph, _folded_values(workspace, view, limit), held)
            if growth <= room:
                take(tensors)
                editor.prune_all()
                room -= growth
                break
        decided = {node for node in ifs if node.graph and constant(node.inputs[0]) is not None}
        if not decided or not editor.rewrite(dict.fromkeys(decided, taken_branch).get)[0]:
            break
        proto = graphs.serialize(editor.finish())

    # One at a time, the large results that take the place of their inputs, such as a transposed weight.
    held = _values_to_keep(model.graph)
    for node in list(model.graph):
        if node.graph and (freed := _freed_bytes(node, held)) > LIMITS[-1]:
            results = [value for value in node.outputs if value.name]
            values = _folded_values(workspace, graphs.part(model, results, ()), freed)
            if all(value.name in values for value in results):
                take({value: values[str(value.name)] for value in results})
    count = sum(node.graph is None for node in before)
    if not count:
        return original, 0
    return graphs.store(workspace, editor.finish(), imports), count


def _has_nothing_to_fold(graph: onnx.GraphProto) -> bool:
    """Whether it is clear, without opening a session, that every node is a standard one that waits for an input."""
    constants = {"", *(tensor.name for tensor in graph.initializer)}
    return not any(
        node.domain or node.op_type in ("Shape", "Size", "CastLike") or constants.issuperset(node.input)
        for node in graph.node
    )


def _as_input(weight: ir.Value) -> onnx.ValueInfoProto:
    assert weight.name and weight.const_value is not None
    return onnx.helper.make_tensor_value_info(weight.name, weight.const_value.dtype, weight.const_value.shape.numpy())


def _folded_values(workspace: Workspace, view: onnx.ModelProto, limit: int) -> dict[str, ir.TensorProtocol]:
    config = {"optimization.constant_folding_max_output_size_in_bytes": str(limit)}
    saved = transformed(workspace, view, ["ConstantFolding"], "basic", config)
    folder = graphs.weights_folder(workspace, view)
    return {tensor.name: ir.serde.deserialize_tensor(tensor, folder) for tensor in saved.graph.initializer}


def _needed_tensors(graph: ir.Graph, values: dict[str, ir.TensorProtocol], held: set[ir.Value]) -> tuple[Tensors, int]:
    """Those of the values that the remaining nodes read, and by how many bytes the model would grow with them."""
    tensors: Tensors = {}
    wanted = set(graph.outputs)
    growth = 0
    for node in reversed(graph):
        needed = [value for value in node.outputs if value in wanted]
        if all(value.name in values and (value not in held or is_op(node, "Constant")) for value in needed):
            tensors |= {value: values[str(value.name)] for value in needed}
            growth -= sum(each.value.nbytes for each in node.attributes.values() if each.type == each.type.TENSOR)
        else:
            wanted.update(reads(node))
    unread = (constant(value) for value in graph.initializers.values() if value not in wanted)
    growth += sum(tensor.nbytes for tensor in tensors.values()) - sum(t.nbytes for t in unread if t is not None)
    return dict(reversed(tensors.items())), growth


def _values_to_keep(graph: ir.Graph) -> set[ir.Value]:
    """The values not to fold: narrow weights that a Cast widens, and all that follows such a Cast or a quantizer."""
    held: set[ir.Value] = set()
    for node in graph:
        weight = operand(node, 0) if is_op(node, "Cast") else None
        while move := producer(weight, *MOVES):
            weight = move.inputs[0]
        tensor = (weight.const_value or constant(weight)) if weight else None
        to = attribute(node, "to")
        if weight and tensor is not None and tensor.shape and ir.DataType(to).is_floating_point():
            if tensor.dtype in QUANTIZED or (tensor.nbytes > 64 and tensor.dtype.bitwidth < ir.DataType(to).bitwidth):
                held.update([weight, *node.outputs])
        elif node.op_type == "QuantizeLinear" or (node.op_type != "Shape" and not held.isdisjoint(node.inputs)):
            held.update(node.outputs)
    return held


def _freed_bytes(node: ir.Node, held: set[ir.Value]) -> int:
    """The bytes of the weights that only this node reads, if it reads nothing but weights."""
    inputs = dict.fromkeys(value for value in node.inputs if value is not None)
    is_free = all(v.is_initializer() and not (v in held or v.is_graph_input() or v.is_graph_output()) for v in inputs)
    if not is_free or node.op_type.endswith(QUANTIZERS) or bodies(node):
        return 0
    return sum(value.const_value.nbytes for value in inputs if value.const_value and len(value.uses()) == 1)
