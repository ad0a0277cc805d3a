"""Self-attention as ONNX Runtime's matcher likes to see it.

It knows a few exports node by node, and constant folding alone is enough to hide one from it. So it is shown
Softmax(Q·K / scale) with no mask, and the mask is then given to the fused node as an additive bias.
"""

from collections.abc import Sequence

import onnx_ir as ir

from ...model.constants import constant, small_array
from ...model.editor import Editor
from ...model.reading import consumer, producer


def simplify(view: ir.Model) -> dict[str | None, str | None]:
    """Returns the bias of each attention, if it has one, by the name of the tensor that a fusion gives."""
    editor, found = Editor(view), {}
    for mix in [node for node in view.graph if node.op_type == "MatMul"]:
        guard = producer(mix.inputs[0], "Where")
        if not (softmax := producer(guard.inputs[2] if guard else mix.inputs[0], "Softmax")):
            continue
        scores, bias = softmax.inputs[0], None
        if add := producer(scores, "Add"):
            scores, bias = add.inputs if producer(_unscaled(add.inputs[0]), "MatMul") else reversed(add.inputs)
        same_shape = consumer(mix.outputs[0], "Reshape")
        turn = consumer((same_shape or mix).outputs[0], "Transpose")
        merge = turn and consumer(turn.outputs[0], "Reshape")
        if not (product := producer(_unscaled(scores), "MatMul")) or not turn or not merge:
            continue
        turn.replace_input_with(0, mix.outputs[0])
        for place, value in enumerate(product.inputs):
            product.replace_input_with(place, _unscaled(value))
        _count_heads(editor, product.inputs[0])
        scaled = ir.node("Div", [product.outputs[0]] * 2, outputs=[editor.new_value(f"{softmax.name}/scaled")])
        view.graph.insert_before(softmax, scaled)
        softmax.replace_input_with(0, scaled.outputs[0])
        mix.replace_input_with(0, softmax.outputs[0])
        found[merge.outputs[0].name] = bias.name if bias else None
    editor.prune_all()
    return found


def restore(proposal: ir.Model, fused: Sequence[ir.Node], biases: dict[str | None, str | None]) -> None:
    """Give each Attention node its bias, whose last two dimensions must both be the sequence's length."""
    editor = Editor(proposal)

    def make(op_type: str, *inputs: ir.Value | None, **attributes: int) -> ir.Value:
        result = editor.new_value(f"{node.outputs[0].name}/{op_type}")
        proposal.graph.insert_before(node, ir.node(op_type, inputs, attributes, outputs=[result], name=result.name))
        return result

    for node in fused:
        if bias := biases.get(node.outputs[0].name):
            ones = editor.new_value(f"{node.outputs[0].name}/ones", ir.tensor([1, 1], ir.DataType.INT64))
            shape = make("Concat", ones, make("Gather", make("Shape", node.inputs[0]), ones), axis=0)
            node.resize_inputs(3)
            node.resize_inputs(6)
            node.replace_input_with(5, make("Expand", ir.Value(name=bias), shape))


def _unscaled(value: ir.Value | None) -> ir.Value | None:
    node = producer(value, "Mul", "Div")
    return node.inputs[constant(node.inputs[0]) is not None] if node else value


def _count_heads(editor: Editor, queries: ir.Value | None) -> None:
    """Exporters write -1 for the number of heads, which the matcher does not work out."""
    turn = producer(queries, "Transpose")
    split = turn and producer(turn.inputs[0], "Reshape")
    if not split or not (add := producer(split.inputs[0], "Add")):
        return
    concat = producer(split.inputs[1], "Concat")
    shape, bias = small_array((concat or split).inputs[-1]), constant(add.inputs[0]) or constant(add.inputs[1])
    if shape is not None and bias is not None and bias.shape:
        size = max(int(shape.flat[-1]), 1)
        heads = ir.tensor([0, 0, bias.shape.numpy()[-1] // size, size], ir.DataType.INT64)
        editor.model.graph.register_initializer(value := editor.new_value(f"{split.name}/heads", heads))
        split.replace_input_with(1, value)
