"""Simplify self-attention so that ONNX Runtime's matcher recognizes it.

It knows a few exports node by node, and constant folding alone is enough to hide one from it. So it is shown
Softmax(Q·K / scale) with no mask, and the mask is then given to the fused node as an additive bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ...model.constants import constant, small_array
from ...model.editor import Editor
from ...model.reading import consumer, producer

REQUIRED_INPUTS = 3
ATTENTION_BIAS = 5
"""Its place among the inputs of com.microsoft.Attention."""


@dataclass(frozen=True)
class SelfAttention:
    product: ir.Node
    """The MatMul of the queries and the keys."""
    bias: ir.Value | None
    softmax: ir.Node
    weighted_sum: ir.Node
    """The MatMul of the attention weights and the values."""
    transpose: ir.Node
    merge_heads: ir.Node


def simplify(view: ir.Model) -> dict[str | None, str | None]:
    """Simplify each attention in place. Returns the names of their biases, by the name of each attention's output."""
    editor = Editor(view)
    biases = {}
    for matmul in [node for node in view.graph if node.op_type == "MatMul"]:
        if attention := _match_attention(matmul):
            _strip(editor, attention)
            biases[attention.merge_heads.outputs[0].name] = attention.bias.name if attention.bias else None
    editor.prune_all()
    return biases


def restore(proposal: ir.Model, fused: Sequence[ir.Node], biases: dict[str | None, str | None]) -> None:
    """Give each fused Attention node its bias."""
    editor = Editor(proposal)
    for node in fused:
        if bias := biases.get(node.outputs[0].name):
            square_bias = _expand_bias_to_square(editor, node, ir.Value(name=bias))
            node.resize_inputs(REQUIRED_INPUTS)
            node.resize_inputs(ATTENTION_BIAS + 1)
            node.replace_input_with(ATTENTION_BIAS, square_bias)


def _match_attention(weighted_sum: ir.Node) -> SelfAttention | None:
    nan_guard = producer(weighted_sum.inputs[0], "Where")
    softmax = producer(nan_guard.inputs[2] if nan_guard else weighted_sum.inputs[0], "Softmax")
    if softmax is None:
        return None
    scores = softmax.inputs[0]
    bias = None
    if add := producer(scores, "Add"):
        scores, bias = add.inputs if producer(_unscaled(add.inputs[0]), "MatMul") else reversed(add.inputs)
    product = producer(_unscaled(scores), "MatMul")
    idle_reshape = consumer(weighted_sum.outputs[0], "Reshape")
    transpose = consumer((idle_reshape or weighted_sum).outputs[0], "Transpose")
    merge_heads = consumer(transpose.outputs[0], "Reshape") if transpose else None
    if not (product and transpose and merge_heads):
        return None
    return SelfAttention(product, bias, softmax, weighted_sum, transpose, merge_heads)


def _strip(editor: Editor, attention: SelfAttention) -> None:
    """Bypass the scales, the mask and the guard, and put in the one Div that the matcher wants."""
    product, softmax = attention.product, attention.softmax
    attention.transpose.replace_input_with(0, attention.weighted_sum.outputs[0])
    for place, value in enumerate(product.inputs):
        product.replace_input_with(place, _unscaled(value))
    _state_the_number_of_heads(editor, product.inputs[0])
    division = ir.node("Div", [product.outputs[0]] * 2, outputs=[editor.new_value(f"{softmax.name}/scaled")])
    editor.model.graph.insert_before(softmax, division)
    softmax.replace_input_with(0, division.outputs[0])
    attention.weighted_sum.replace_input_with(0, softmax.outputs[0])


def _expand_bias_to_square(editor: Editor, attention: ir.Node, bias: ir.Value) -> ir.Value:
    """The last two dimensions of the bias must both be the sequence's length, which is axis 1 of the input."""
    stem = attention.outputs[0].name

    def insert(op_type: str, *inputs: ir.Value | None, **attributes: int) -> ir.Value:
        result = editor.new_value(f"{stem}/{op_type}")
        node = ir.node(op_type, inputs, attributes, outputs=[result], name=result.name)
        editor.model.graph.insert_before(attention, node)
        return result

    ones = editor.new_value(f"{stem}/ones", ir.tensor([1, 1], ir.DataType.INT64))
    length_twice = insert("Gather", insert("Shape", attention.inputs[0]), ones)
    return insert("Expand", bias, insert("Concat", ones, length_twice, axis=0))


def _unscaled(value: ir.Value | None) -> ir.Value | None:
    node = producer(value, "Mul", "Div")
    if node is None:
        return value
    return node.inputs[0] if constant(node.inputs[0]) is None else node.inputs[1]


def _state_the_number_of_heads(editor: Editor, queries: ir.Value | None) -> None:
    """Exporters write -1 for it in the Reshape that splits the heads, and the matcher does not work that out."""
    transpose = producer(queries, "Transpose")
    split_heads = producer(transpose.inputs[0], "Reshape") if transpose else None
    add_bias = producer(split_heads.inputs[0], "Add") if split_heads else None
    if not (split_heads and add_bias):
        return
    concat = producer(split_heads.inputs[1], "Concat")
    last_sizes = small_array((concat or split_heads).inputs[-1])
    bias = constant(add_bias.inputs[0]) or constant(add_bias.inputs[1])
    if last_sizes is None or bias is None or not bias.shape:
        return
    head_size = max(int(last_sizes.flat[-1]), 1)
    heads = bias.shape.numpy()[-1] // head_size
    shape = editor.new_value(f"{split_heads.name}/heads", ir.tensor([0, 0, heads, head_size], ir.DataType.INT64))
    editor.model.graph.register_initializer(shape)
    split_heads.replace_input_with(1, shape)
