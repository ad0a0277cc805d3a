"""Token ids in 32 bits. An NPU has no wider integers, so it must convert int64 before it can look them up."""

import onnx_ir as ir

from ..model.constants import constant
from ..model.editor import Editor
from ..model.qdq import dequantizer
from ..model.reading import is_op, required_inputs
from ..model.traits import RESHAPES


def id_inputs(graph: ir.Graph) -> list[ir.Value]:
    return [value for value in required_inputs(graph) if _picks_rows(value) and not value.is_graph_output()]


def _picks_rows(value: ir.Value) -> bool:
    return any(
        _is_lookup(use.node, use.idx) or (_is_reshape(use.node, use.idx) and _picks_rows(use.node.outputs[0]))
        for use in value.uses()
    )


def _is_lookup(node: ir.Node, place: int) -> bool:
    table = node.inputs[0]
    return is_op(node, "Gather") and place == 1 and (constant(table) is not None or dequantizer(table) is not None)


def _is_reshape(node: ir.Node, place: int) -> bool:
    return is_op(node, *RESHAPES) and place == 0 and not node.outputs[0].is_graph_output()


def narrow(editor: Editor, value: ir.Value) -> bool:
    """Make it int32, and so its reshaped forms. Any reader but a lookup gets a Cast. Returns whether it was int64."""
    if value.is_graph_input() and value.dtype != ir.DataType.INT64:
        return False
    value.type = ir.TensorType(ir.DataType.INT32)
    for reader, place in list(value.uses()):
        if _is_reshape(reader, place):
            narrow(editor, reader.outputs[0])
        elif not (_is_lookup(reader, place) or is_op(reader, "Shape", "Size")):
            assert reader.graph is not None
            wide = editor.new_value(f"{value.name}_int64")
            reader.graph.insert_before(reader, ir.node("Cast", [value], {"to": ir.DataType.INT64}, outputs=[wide]))
            reader.replace_input_with(place, wide)
    return True
