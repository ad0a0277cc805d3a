"""The scalars inside a pattern."""

import math

import onnx_ir as ir

from ..model.constants import Array, scalar, small_array
from ..model.reading import attribute, is_op, operand, producer, rank
from ..model.records import SMALLEST_NORMAL

# How far a constant may be from its ideal value and still be that value, rounded.
ROUNDING = {ir.DataType.FLOAT16: 1e-3, ir.DataType.BFLOAT16: 8e-3, ir.DataType.DOUBLE: 1e-7}
FLOAT_ROUNDING = 1e-5


def with_scalar(node: ir.Node | None) -> tuple[ir.Value, float] | None:
    """Read an Add, Mul or Div as an operand and a number. A division is read as a multiplication."""
    if node is None or len(node.inputs) != 2:
        return None
    left, right = node.inputs
    if left is not None and (number := scalar(right)) is not None:
        if node.op_type != "Div":
            return left, number
        return (left, 1 / number) if number else None
    if right is not None and node.op_type != "Div" and (number := scalar(left)) is not None:
        return right, number
    return None


def lower_bound(node: ir.Node | None) -> tuple[ir.Value, float] | None:
    """Read a Max or a Clip as an operand and the number that it is kept above."""
    if node is None or not is_op(node, "Clip", "Max") or (x := node.inputs[0]) is None:
        return None
    if is_op(node, "Max") and len(node.inputs) != 2:
        return None
    number = attribute(node, "min", scalar(operand(node, 1)))
    return None if number is None else (x, number)


def tiny_epsilon(value: ir.Value | None) -> tuple[ir.Value, float] | None:
    """Read a value as x + ε or max(x, ε), with an ε that half precision loses."""
    node = producer(value, "Add", "Clip", "Max")
    reading = with_scalar(node) if node and is_op(node, "Add") else lower_bound(node)
    return reading if reading and 0 < reading[1] < SMALLEST_NORMAL else None


def mismatch(nodes: list[ir.Node], expected: dict[str, tuple[float, float]]) -> str | None:
    """Name the first of some (actual, ideal) numbers that rounding to the type of these nodes does not explain."""
    types = [ir.DataType.from_numpy(array.dtype) for array in _scalars(nodes)]
    rounding = max((ROUNDING.get(t, FLOAT_ROUNDING) for t in types if t.is_floating_point()), default=0.0)
    for name, (actual, ideal) in expected.items():
        if not math.isclose(actual, ideal, rel_tol=rounding):
            return f"{name} is {actual:.7g}, not {ideal:.7g}"
    return None


def widening(nodes: list[ir.Node], x: ir.Value) -> str | None:
    """Why a scalar may raise the result's rank, if one may: shape [1,1,1] is one number, yet has three dimensions."""
    highest = max((array.ndim for array in _scalars(nodes)), default=0)
    known = rank(x)
    allowed = 1 if known is None else known
    return f"a constant of rank {highest} may add dimensions" if highest > allowed else None


def _scalars(nodes: list[ir.Node]) -> list[Array]:
    return [array for node in nodes for value in node.inputs if (array := small_array(value, 1)) is not None]
