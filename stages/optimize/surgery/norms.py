"""Norms that cannot overflow: each row is divided by its own size before it is squared.

With s for that size and u = x / s, the root √(Σx² + ε) is s · √(Σu² + ε / s²), whatever s is. So s may be rounded or
bounded freely, and where x itself is divided by the root, s cancels.
"""

import functools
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
            and found.reduction
            and not found.floor
            and roots.without_casts(found.x) is roots.without_casts(x)
            and attribute(found.reduction, "keepdims", 1)
        ):
            unit, _, total = _scaled(found, op)
            return op.Div(unit, op.Sqrt(total))
    return None


def rooted(node: ir.Node, op: Draft) -> Replacement:
    """A root that serves for something else, as a deviation does."""
    found = roots.root(node.outputs[0])
    inverse = None if found else roots.reciprocal_root(node.outputs[0])
    if not (squares := found or inverse):
        return None
    _, size, total = _scaled(squares, op)
    if inverse and not squares.floor:
        return op.Div(op.Div(1.0, op.Sqrt(total)), size)
    root = op.Mul(op.Sqrt(total), size)
    root = op.Max(root, math.sqrt(squares.floor)) if squares.floor else root
    return op.Div(1.0, root) if inverse else root


def summed(node: ir.Node, op: Draft) -> Replacement:
    """A variance, which may fit where its squares do not."""
    if (found := roots.squares(node.outputs[0])) is None:
        return None
    _, size, total = _scaled(found, op)
    return op.Mul(op.Mul(total, size), size)


def _scaled(found: roots.Squares, op: Draft) -> tuple[ir.Value, ir.Value, ir.Value]:
    """u, s in the shape of the root, and what is under the root."""
    need(dtype(found.x) in (ir.DataType.FLOAT, ir.DataType.FLOAT16), "it is not of float or float16")
    is_mean = found.reduction is not None and is_op(found.reduction, "ReduceMean")
    largest = LARGEST_FOR_MEAN if is_mean else 1.0
    least = max(SIZES[0], math.sqrt(found.epsilon) / largest)
    if found.reduction is None:
        terms = (found.x, *found.others)
        size = _clipped(functools.reduce(op.Max, map(op.Abs, terms)), least, op)
        unit, *more = (op.Div(term, size) for term in terms)
        total = functools.reduce(op.Add, (op.Mul(each, each) for each in (unit, *more)))
    else:
        axes, keepdims = op.axes(found.reduction), attribute(found.reduction, "keepdims", 1)
        top = op.reduce("ReduceMax", op.Abs(found.x), axes)
        size = _clipped(op.Mul(top, 1 / largest) if is_mean else top, least, op)
        unit = op.Div(found.x, size)
        total = op.reduce("ReduceMean" if is_mean else "ReduceSum", op.Mul(unit, unit), axes, keepdims)
        size = size if keepdims else op.reduce("ReduceMax", size, axes, keepdims=0)
    total = total if found.factor == 1 else op.Mul(total, found.factor)
    if found.epsilon:
        share = op.Div(least, size)
        total = op.Add(total, op.Mul(op.Mul(share, share), found.epsilon / least**2))
    return unit, size, total


def _clipped(size: ir.Value, least: float, op: Draft) -> ir.Value:
    return op.Clip(size, least, SIZES[1]) if op.opset >= 11 else op.Clip(size, min=least, max=SIZES[1])
