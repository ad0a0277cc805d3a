"""A float16 model in float32, which is what calibration and the quantizer work on. Its interface stays as it is."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ..model import graphs
from ..model.constants import values_of
from ..model.editor import Editor
from ..model.records import Model
from ..workspace import Workspace
from .records import Step

HALF, FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
TYPE_ATTRIBUTES = ("dtype", "output_dtype", "to")


def widen(workspace: Workspace, model: Model) -> Step:
    opened = graphs.read(workspace, model.graph)
    if opened.functions:
        InlinePass()(opened)
    graph = opened.graph
    edges = [value for value in dict.fromkeys((*graph.inputs, *graph.outputs)) if value.dtype == HALF]
    if not all(isinstance(value.type, ir.TensorType) for value in edges):
        return Step(model, notes=("It takes or gives a sequence of float16, so it is not widened.",))

    changes = sum(map(_widen_attributes, graph.all_nodes()))
    for each in opened.graphs():
        inner = {*each.inputs, *each.initializers.values(), *(value for node in each for value in node.outputs)}
        changes += sum(map(_widen_value, inner.difference(graph.inputs)))
    editor = Editor(opened)
    for value in edges:
        (_cast_input if value.is_graph_input() else _cast_output)(editor, value)
    changes += len(edges)
    return Step(graphs.store(workspace, opened), {"widen-float16": changes}) if changes else Step(model)


def _widen_attributes(node: ir.Node) -> int:
    """Returns how many there were."""
    wide = []
    for attr in node.attributes.values():
        if attr.type == ir.AttributeType.INT and attr.name in TYPE_ATTRIBUTES and attr.value == HALF:
            wide.append(ir.AttrInt64(attr.name, FLOAT))
        elif attr.type == ir.AttributeType.TENSOR and attr.value.dtype == HALF:
            wide.append(ir.AttrTensor(attr.name, _widened(attr.value)))
    node.attributes.update({attr.name: attr for attr in wide})
    return len(wide)


def _widen_value(value: ir.Value) -> bool:
    """Returns whether it was a weight in float16."""
    if value.dtype == HALF:
        value.dtype = FLOAT
    if value.const_value is None or value.const_value.dtype != HALF:
        return False
    value.const_value = _widened(value.const_value)
    return True


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return graphs.derived(tensor, lambda: values_of(tensor).astype(np.float32), FLOAT, tensor.shape.numpy())


def _cast_input(editor: Editor, value: ir.Value) -> None:
    wide = editor.new_value(f"{value.name}_float32")
    for reader, place in value.uses():
        reader.replace_input_with(place, wide)
    if wide.uses():
        graph = editor.model.graph
        graph.insert_before(graph[0], ir.node("Cast", [value], {"to": FLOAT}, outputs=[wide]))


def _cast_output(editor: Editor, value: ir.Value) -> None:
    """The value has been widened, so a new one takes its name and its place."""
    graph = editor.model.graph
    name, value.name = value.name, editor.new_value(f"{value.name}_float32").name
    narrow = ir.Value(name=name, type=ir.TensorType(HALF), shape=value.shape, doc_string=value.doc_string)
    graph.append(ir.node("Cast", [value], {"to": HALF}, outputs=[narrow]))
    graph.outputs[:] = [narrow if each is value else each for each in graph.outputs]
