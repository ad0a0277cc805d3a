"""Attention. Values: query, key, value and, if there is one, mask.

Forms: `single`, the Attention operator, and `decomposed`, MatMul → [scale] → [mask] → Softmax → [NaN guard] → MatMul,
whose key is already transposed and whose numbers hold the scale between the first MatMul and the Softmax.
"""

from itertools import pairwise

import onnx_ir as ir

from ..model.constants import constant
from ..model.reading import attribute, consumer, operand, producer, rank
from ..model.traits import KEEP_ALL_VALUES
from .match import Match
from .numbers import with_scalar

MAX_STEPS = 5
BOUNDING = ("Clip", "Max", "Min")
MOVING = (*KEEP_ALL_VALUES, "Slice")
IN_MASKS = ("Add", "Cast", "Concat", "Equal", "Mul", "Sub", "Trilu", "Where", *BOUNDING, *MOVING)
"""The operators that masks are made with."""


def single(node: ir.Node) -> Match:
    named = zip(("query", "key", "value", "mask"), node.inputs, strict=False)
    return Match("attention", "single", (node,), {name: value for name, value in named if value is not None})


def decomposed(softmax: ir.Node) -> Match | None:
    if (before := _scores(operand(softmax, 0), MAX_STEPS)) is None:
        return None
    nodes = [*before, softmax]
    weights = softmax.outputs[0]
    while (mix := consumer(weights, "MatMul")) is None:
        if guard := nan_guard(weights):
            nodes += guard
        elif passing := consumer(weights, "Cast", "Identity", "Dropout"):
            nodes.append(passing)
        else:
            return None
        weights = nodes[-1].outputs[0]
    if mix.inputs[0] is not weights:
        return None

    named = {"query": operand(before[0], 0), "key": operand(before[0], 1), "value": operand(mix, 1)}
    scale = 1.0
    for previous, node in pairwise(before):
        if node.op_type in ("Add", "Where"):
            named["mask"] = next((value for value in node.inputs if value is not previous.outputs[0]), None)
        elif factor := with_scalar(node):
            scale *= factor[1]
    opset = softmax.graph.opset_imports.get("", 13) if softmax.graph is not None else 13
    axis = attribute(softmax, "axis", -1 if opset >= 13 else 1)
    dimensions = rank(weights)
    last_axes = (-1, dimensions - 1) if dimensions else (-1, 2, 3)
    is_last = axis in last_axes
    reason = None if is_last else f"the Softmax is over axis {axis}, not the last"
    values = {name: value for name, value in named.items() if value is not None}
    return Match("attention", "decomposed", (*nodes, mix), values, {"scale": scale}, reason)


def nan_guard(value: ir.Value) -> tuple[ir.Node, ir.Node] | None:
    """The two nodes of Where(IsNaN(value), something, value)."""
    test = consumer(value, "IsNaN")
    choice = test and consumer(test.outputs[0], "Where")
    return (test, choice) if test and choice and choice.inputs[::2] == (test.outputs[0], value) else None


def mask_nodes(scores: ir.Value | None) -> list[ir.Node]:
    """The nodes that make these scores and their masks, back to the product of queries and keys."""
    makers: dict[ir.Node, None] = {}
    pending = [scores]
    while pending:
        node = producer(pending.pop(), "ConstantOfShape", "Div", *IN_MASKS)
        if node and node not in makers:
            makers[node] = None
            pending += node.inputs
    return [*makers]


def _scores(value: ir.Value | None, steps: int) -> list[ir.Node] | None:
    """The chain of scales and masks from a MatMul to `value`."""
    if product := producer(value, "MatMul"):
        return [product] if constant(operand(product, 1)) is None else None
    node = producer(value, "Add", "Where", "Mul", "Div", "Cast")
    if node is None or not steps:
        return None
    if node.op_type in ("Mul", "Div"):
        scaled = with_scalar(node)
        sources = [scaled[0]] if scaled else []
    else:
        operands = node.inputs[1:] if node.op_type == "Where" else node.inputs
        sources = [source for source in operands if source is not None]
    for source in sources:
        if chain := _scores(source, steps - 1):
            return [*chain, node]
    return None
