"""Written-out attention in forms that an NPU computes faster."""

import onnx_ir as ir

from ...model.constants import constant
from ...model.draft import Draft, dims, given, need
from ...model.editor import Editor, Replacement
from ...model.reading import attribute, is_op, operand, producer, rank, static
from ...model.traits import RESHAPES
from ...patterns.match import Match
from ...patterns.numbers import with_scalar
from ..passes import Choice, matches

LINEAR_IN_FIRST_INPUT = ("Transpose", *RESHAPES)
HEADS_FIRST, HEADS_FIRST_AND_TOKENS_LAST = [0, 2, 1, 3], [0, 2, 3, 1]
"""From [batch, tokens, heads, width], how queries and values are transposed, and how keys are."""
MAX_HEADS = 32


def fold_scales(editor: Editor) -> Choice:
    """An exporter scales the scores, or the queries and the keys. Each is a pass over a tensor that can be saved."""
    scalings: set[ir.Node] = set()
    for match in _attentions(editor):
        scalings.update(node for node in match.nodes if is_op(node, "Mul", "Div"))
        for name in ("query", "key"):
            value: ir.Value | None = match.values[name]
            while node := producer(value, "Mul", "Div", *LINEAR_IN_FIRST_INPUT):
                scaled = with_scalar(node) if is_op(node, "Mul", "Div") else None
                scalings.update([node] if scaled else [])
                value = scaled[0] if scaled else node.inputs[0]
    return lambda node: _folded if node in scalings else None


def _attentions(editor: Editor) -> list[Match]:
    return [match for match in matches(editor, "attention") if match.form == "decomposed" and not match.reason]


def _folded(node: ir.Node, op: Draft) -> Replacement:
    scaled = with_scalar(node)
    if scaled is None or not 0 < scaled[1] <= 1 or rank(scaled[0]) != rank(node.outputs[0]):
        return None
    return _scaled_at_source(scaled[0], scaled[1], op)


def _scaled_at_source(value: ir.Value, factor: float, op: Draft) -> ir.Value | None:
    """The value times the factor, by way of the weights of the linear layer that it comes from, if it has one."""
    node = value.producer()
    if node is None or len(value.uses()) > 1 or value.is_graph_output() or not is_op(node, node.op_type):
        return None
    inputs = list(node.inputs)
    if node.op_type in ("MatMul", "Gemm") and _is_own_weight(inputs[1]):
        return op.like(node, inputs[0], *(each and op.Mul(each, factor) for each in inputs[1:]))[0]
    if node.op_type == "Add":
        biases = [each for each in inputs if constant(each) is not None]
        product = next((each for each in inputs if each not in biases), None)
        scaled = _scaled_at_source(product, factor, op) if product and biases else None
        return scaled and op.Add(scaled, op.Mul(biases[0], factor))
    if node.op_type in ("MatMul", *LINEAR_IN_FIRST_INPUT):
        scaled = _scaled_at_source(given(inputs[0]), factor, op)
        return scaled and op.like(node, scaled, *inputs[1:])[0]
    return None


def _is_own_weight(value: ir.Value | None) -> bool:
    """One that several layers share would be copied."""
    return value is not None and value.is_initializer() and constant(value) is not None and len(value.uses()) == 1


def split_heads(editor: Editor) -> Choice:
    ends = {match.nodes[-1]: match for match in _attentions(editor)}

    def at_merge(transpose: ir.Node, op: Draft) -> Replacement:
        match = ends.get(producer(transpose.inputs[0], "MatMul") or transpose)
        if match is None or list(attribute(transpose, "perm", ())) != HEADS_FIRST:
            return None
        return op.reshape(op.Concat(*_single_heads(match, op), axis=-1), dims(transpose.outputs[0]))

    return lambda node: at_merge if is_op(node, "Transpose") else None


def _single_heads(match: Match, op: Draft) -> list[ir.Value]:
    """The result of each head, as [batch, 1, tokens, width]."""
    heads = dims(match.output)[1]
    need(1 < heads <= MAX_HEADS, f"it has {heads} heads")
    inside = set(match.nodes)
    for scores in (value for node in match.nodes[:-1] for value in node.outputs):
        need(inside.issuperset(scores.consumers()) and not scores.is_graph_output(), "its scores are read elsewhere")

    by_head: dict[ir.Value, list[ir.Value]] = {}
    for node in match.nodes:
        need(len(node.outputs) == 1, "a node in it has several results")
        for value in node.inputs:
            if value is not None and value not in by_head:
                by_head[value] = _split(value, heads, op)
        by_head[node.outputs[0]] = [
            op.like(node, *(value and by_head[value][head] for value in node.inputs))[0] for head in range(heads)
        ]
    return by_head[match.output]


def _split(value: ir.Value, heads: int, op: Draft) -> list[ir.Value]:
    """What each head reads of a tensor. Where the heads were transposed to the front, it is split before that."""
    shape = static(value)
    need(shape is not None and len(shape) <= 4, "a shape is not fixed")
    if shape is None or len(shape) < 3 or shape[-3] == 1:
        return [value] * heads
    need(shape[-3] == heads, "its heads do not match")
    source, order = _before_transposes(value)
    if order not in (HEADS_FIRST, HEADS_FIRST_AND_TOKENS_LAST):
        return _equal_parts(value, heads, len(shape) - 3, op)
    batch, tokens, _, width = dims(source)
    parts = _equal_parts(op.reshape(source, [batch, 1, tokens, heads * width]), heads, 3, op)
    return parts if order == HEADS_FIRST else [op.Transpose(each, perm=[0, 1, 3, 2]) for each in parts]


def _before_transposes(value: ir.Value) -> tuple[ir.Value, list[int]]:
    """The tensor before any Transposes, and the one permutation that they amount to."""
    order = list(range(len(dims(value))))
    while (node := producer(value, "Transpose")) and (perm := attribute(node, "perm")):
        value, order = given(operand(node, 0)), [perm[axis] for axis in order]
    return value, order


def _equal_parts(value: ir.Value, count: int, axis: int, op: Draft) -> list[ir.Value]:
    settings = {"axis": axis, "num_outputs": count} if op.opset >= 18 else {"axis": axis}
    return list(op.emit("Split", [value], settings, count))
