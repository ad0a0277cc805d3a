"""Operators that choose among values: the last largest, one class, or the only one that there is."""

import functools

import onnx_ir as ir

from ....model.draft import Draft, dims, dtype, given, need
from ....model.editor import Replacement, Rewrite
from ....model.reading import attribute, operand
from .axes import cast, counting, gathered, view


def last_extreme(node: ir.Node, op: Draft) -> Replacement:
    """ArgMax or ArgMin with select_last_index: the first of the reversed line."""
    if not attribute(node, "select_last_index", 0):
        return None
    axis = attribute(node, "axis", 0)
    last = dims(node.inputs[0])[axis] - 1
    backwards = gathered(node.inputs[0], axis, op.Sub(last, counting(last + 1, op)), op)
    return op.Sub(last, op.like(node, backwards, select_last_index=0)[0])


def lines(node: ir.Node, op: Draft) -> ir.Value:
    """The input of an operator like Softmax, with the classes as axis 1. Before opset 13 all later axes count too."""
    x = node.inputs[0]
    axis = attribute(node, "axis", -1 if op.opset >= 13 else 1)
    return view(x, axis, op, None if op.opset >= 13 else len(dims(x)) - 1)


def is_first_largest(x: ir.Value, op: Draft) -> ir.Value:
    """A mask of the first largest element along axis 1."""
    return op.Equal(op.ArgMax(x, axis=1, keepdims=1), counting(dims(x)[1], op, len(dims(x)) - 2))


def hardmax(node: ir.Node, op: Draft) -> Replacement:
    return op.reshape(op.Cast(is_first_largest(lines(node, op), op), to=dtype(node.inputs[0])), dims(node.inputs[0]))


def one_hot(node: ir.Node, op: Draft) -> Replacement:
    """OneHot as a comparison and a Where. From opset 11, an index below zero counts from the end."""
    depth = int(op.numbers(node.inputs[1])[0])
    shape = dims(node.inputs[0])
    values = node.inputs[2]
    indices = given(node.inputs[0])
    indices = indices if dtype(indices) == ir.DataType.INT64 else cast(indices, ir.DataType.INT32, op)
    axis = attribute(node, "axis", -1) % (len(shape) + 1)
    classes = cast(counting(depth, op, len(shape) - axis), dtype(indices), op)
    x = op.reshape(indices, [*shape[:axis], 1, *shape[axis:]])
    is_hot = op.Equal(x, classes)
    if op.opset >= 11:
        classes_from_end = op.Sub(classes, op.constant(depth, dtype(x)))
        is_hot = op.Or(is_hot, op.Equal(x, classes_from_end))
    return op.Where(is_hot, op.Gather(values, 1), op.Gather(values, 0))


def bounded(node: ir.Node, op: Draft) -> Replacement:
    """Clip, whose upper bound wins if the two are crossed. Before opset 11 its bounds are attributes."""
    need(op.opset >= 8 and dtype(node.inputs[0]).is_floating_point(), "it is not of floats, or its opset is below 8")
    x = operand(node, 0)
    low = attribute(node, "min", operand(node, 1))
    high = attribute(node, "max", operand(node, 2))
    x = x if low is None else op.Max(x, low)
    return x if high is None else op.Min(x, high)


def of_any_number(node: ir.Node, op: Draft) -> Replacement:
    """Max, Min, Sum or Mean, two at a time."""
    if len(node.inputs) == 2:
        return None
    combine = {"Max": op.Max, "Min": op.Min}.get(node.op_type, op.Add)
    total = functools.reduce(combine, map(given, node.inputs))
    return op.Div(total, float(len(node.inputs))) if node.op_type == "Mean" and len(node.inputs) > 1 else total


def no_axes(node: ir.Node, op: Draft) -> Replacement:
    is_empty = not (operand(node, 1) and op.numbers(node.inputs[1]))
    return node.inputs[0] if is_empty and attribute(node, "noop_with_empty_axes", 0) else None


def suppression(node: ir.Node, op: Draft) -> Replacement:
    """Leave the count of a NonMaxSuppression's boxes open, so that the provider leaves it to the CPU.

    A provider fails if the model declares fewer boxes than the limit allows.
    """
    limit = operand(node, 2)
    batches, classes, _ = dims(node.inputs[1])
    if limit is None or dims(node.outputs[0])[0] == batches * classes * op.numbers(limit)[0]:
        return None
    return op.Reshape(op.like(node, *node.inputs)[0], [-1, 3])


SELECTIONS: dict[str, Rewrite] = {
    **dict.fromkeys(("ArgMax", "ArgMin"), last_extreme),
    **dict.fromkeys(("Max", "Mean", "Min", "Sum"), of_any_number),
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"), no_axes),
    "Clip": bounded,
    "Hardmax": hardmax,
    "NonMaxSuppression": suppression,
    "OneHot": one_hot,
}
