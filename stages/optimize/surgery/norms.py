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
    if is_op(node, "Div"):
        input_orders = [node.inputs]
        match_root = roots.root
    else:
        input_orders = [node.inputs, node.inputs[::-1]]
        match_root = roots.reciprocal_root
    for x, divisor in input_orders:
        squares = match_root(divisor)
        if (
            squares
            and squares.reduction
            and not squares.floor
            and roots.without_casts(squares.x) is roots.without_casts(x)
            and attribute(squares.reduction, "keepdims", 1)
        ):
            unit, _, total = _scale_squares(squares, op)
            return op.Div(unit, op.Sqrt(total))
    return None


def rooted(node: ir.Node, op: Draft) -> Replacement:
    """A root of squares that does not divide x itself, such as a standard deviation."""
    direct = roots.root(node.outputs[0])
    inverse = None if direct else roots.reciprocal_root(node.outputs[0])
    squares = direct or inverse
    if not squares:
        return None
    _, size, total = _scale_squares(squares, op)
    if inverse and not squares.floor:
        return op.Div(op.Div(1.0, op.Sqrt(total)), size)
    root = op.Mul(op.Sqrt(total), size)
    root = op.Max(root, math.sqrt(squares.floor)) if squares.floor else root
    return op.Div(1.0, root) if inverse else root


def summed(node: ir.Node, op: Draft) -> Replacement:
    """A variance, which may fit where its squares do not."""
    if (squares := roots.squares(node.outputs[0])) is None:
        return None
    _, size, total = _scale_squares(squares, op)
    return op.Mul(op.Mul(total, size), size)


def _scale_squares(squares: roots.Squares, op: Draft) -> tuple[ir.Value, ir.Value, ir.Value]:
    """u, s in the shape of the root, and what is under the root."""
    need(dtype(squares.x) in (ir.DataType.FLOAT, ir.DataType.FLOAT16), "it is not of float or float16")
    is_mean = squares.reduction is not None and is_op(squares.reduction, "ReduceMean")
    largest = LARGEST_FOR_MEAN if is_mean else 1.0
    least = max(SIZES[0], math.sqrt(squares.epsilon) / largest)
    if squares.reduction is None:
        terms = (squares.x, *squares.others)
        size = _clipped(functools.reduce(op.Max, map(op.Abs, terms)), least, op)
        unit, *more = (op.Div(term, size) for term in terms)
        total = functools.reduce(op.Add, (op.Mul(each, each) for each in (unit, *more)))
    else:
        axes = op.axes(squares.reduction)
        keepdims = attribute(squares.reduction, "keepdims", 1)
        top = op.reduce("ReduceMax", op.Abs(squares.x), axes)
        size = _clipped(op.Mul(top, 1 / largest) if is_mean else top, least, op)
        unit = op.Div(squares.x, size)
        total = op.reduce("ReduceMean" if is_mean else "ReduceSum", op.Mul(unit, unit), axes, keepdims)
        size = size if keepdims else op.reduce("ReduceMax", size, axes, keepdims=0)
    total = total if squares.factor == 1 else op.Mul(total, squares.factor)
    if squares.epsilon:
        share = op.Div(least, size)
        total = op.Add(total, op.Mul(op.Mul(share, share), squares.epsilon / least**2))
    return unit, size, total


def _clipped(size: ir.Value, least: float, op: Draft) -> ir.Value:
    return op.Clip(size, least, SIZES[1]) if op.opset >= 11 else op.Clip(size, min=least, max=SIZES[1])
