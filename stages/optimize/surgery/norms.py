"""Norms that cannot overflow: each row is divided by its own size before it is squared.

With s for that size and u = x / s, the root √(Σx² + ε) is s · √(Σu² + ε / s²), whatever s is. So s may be rounded or
bounded freely, and where x itself is divided by the root, s cancels.
"""

import math

import onnx_ir as ir

from ...model.draft import Draft, dtype, need
from ...model.editor import Replacement
from ...model.reading import attribute, is_op
from ...patterns import roots

SIZES = (2.0**-13, 2.0**13)
"""The bounds on s. An NPU divides by way of the reciprocal, which has to be a normal number."""
LARGEST_FOR_MEAN = 16.0
"""A mean makes the squares smaller again, so u may be this large, which keeps them far from 0."""


def divided(node: ir.Node, op: Draft) -> Replacement:
    """x / root, or x · (1 / root)."""
    for x, divisor in [node.inputs] if is_op(node, "Div") else (node.inputs, node.inputs[::-1]):
        found = (roots.root if is_op(node, "Div") else roots.reciprocal_root)(divisor)
        if (
            found
            and roots.without_casts(found.x) is roots.without_casts(x)
            and attribute(found.reduction, "keepdims", 1)
        ):
            unit, _, total = _scaled(found, op)
            return op.Div(unit, op.Sqrt(total))
    return None


def rooted(node: ir.Node, op: Draft) -> Replacement:
    """A root that serves for something else, as a deviation does."""
    if found := roots.root(node.outputs[0]):
        _, size, total = _scaled(found, op)
        return op.Mul(op.Sqrt(total), size)
    if found := roots.reciprocal_root(node.outputs[0]):
        _, size, total = _scaled(found, op)
        return op.Div(op.Div(1.0, op.Sqrt(total)), size)
    return None


def summed(node: ir.Node, op: Draft) -> Replacement:
    """A variance, which may fit where its squares do not."""
    if (found := roots.squares(node.outputs[0])) is None:
        return None
    _, size, total = _scaled(found, op)
    return op.Mul(op.Mul(total, size), size)


def _scaled(found: roots.Squares, op: Draft) -> tuple[ir.Value, ir.Value, ir.Value]:
    """u, s in the shape of the root, and what is under the root."""
    need(dtype(found.x) in (ir.DataType.FLOAT, ir.DataType.FLOAT16), "it is not of float or float16")
    axes, keepdims = op.axes(found.reduction), attribute(found.reduction, "keepdims", 1)
    reduction, largest = (
        ("ReduceMean", LARGEST_FOR_MEAN) if is_op(found.reduction, "ReduceMean") else ("ReduceSum", 1.0)
    )
    least = max(SIZES[0], math.sqrt(found.epsilon) / largest)
    top = op.reduce("ReduceMax", op.Abs(found.x), axes)
    size = op.Clip(op.Mul(top, 1 / largest) if largest > 1 else top, least, SIZES[1])
    unit = op.Div(found.x, size)
    total = op.reduce(reduction, op.Mul(unit, unit), axes, keepdims)
    total = total if found.factor == 1 else op.Mul(total, found.factor)
    size = size if keepdims else op.reduce("ReduceMax", size, axes, keepdims=0)
    if found.epsilon:
        share = op.Div(least, size)
        total = op.Add(total, op.Mul(op.Mul(share, share), found.epsilon / least**2))
    return unit, size, total
