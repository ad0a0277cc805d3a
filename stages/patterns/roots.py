"""The root of a sum of squares, √(factor · Σx² + ε).

RMSNorm, LayerNorm, a deviation and an L2 norm sum along an axis. A spectrum's magnitude may add two tensors instead.
"""

from dataclasses import dataclass, replace

import onnx_ir as ir

from ..model.constants import scalar
from ..model.reading import is_op, operand, producer
from .numbers import lower_bound, with_scalar

MAX_STEPS = 4


@dataclass(frozen=True)
class Squares:
    x: ir.Value
    reduction: ir.Node | None
    """A ReduceMean, or any that sums. None if the squares of `x` and of `others` are added element by element."""
    nodes: tuple[ir.Node, ...]
    factor: float = 1.0
    epsilon: float = 0.0
    floor: float = 0.0
    """What a Max or a Clip keeps the sum above."""
    others: tuple[ir.Value, ...] = ()


def squares(value: ir.Value | None) -> Squares | None:
    """Read a value as the mean or the sum of some squares."""
    if (node := producer(value, "ReduceSumSquare")) and (x := operand(node, 0)):
        return Squares(x, node, (node,))
    node = producer(value, "ReduceMean", "ReduceSum")
    x = _base_of_square(operand(node, 0)) if node else None
    square = node and producer(operand(node, 0), "Pow", "Mul")
    return Squares(x, node, (square, node)) if node and square and x else None


def _added_squares(value: ir.Value | None) -> Squares | None:
    """Read a value as a square, or as a sum of several."""
    if (x := _base_of_square(value)) and (square := producer(value, "Pow", "Mul")):
        return Squares(x, None, (square,))
    if not (node := producer(value, "Add")):
        return None
    left, right = map(_added_squares, node.inputs)
    if not (left and right):
        return None
    return Squares(left.x, None, (*left.nodes, *right.nodes, node), others=(*left.others, right.x, *right.others))


def _base_of_square(value: ir.Value | None) -> ir.Value | None:
    """What a value is the square of, unless that has been scaled already."""
    square = producer(value, "Pow", "Mul")
    if not square or not (x := operand(square, 0)):
        return None
    is_square = scalar(operand(square, 1)) == 2 if is_op(square, "Pow") else operand(square, 1) is x
    return x if is_square and not _is_scaled(x) else None


def root(value: ir.Value | None) -> Squares | None:
    """Read a value as such a root."""
    if (node := producer(value, "ReduceL2")) and (x := operand(node, 0)):
        return Squares(x, node, (node,))
    node = producer(value, "Sqrt", "Pow")
    return _squares_under_root(node) if node and (is_op(node, "Sqrt") or scalar(operand(node, 1)) == 0.5) else None


def reciprocal_root(value: ir.Value | None) -> Squares | None:
    node = producer(value, "Reciprocal", "Div", "Pow")
    if node and is_op(node, "Pow"):
        return _squares_under_root(node) if scalar(operand(node, 1)) == -0.5 else None
    inner = root(node.inputs[-1]) if node and (is_op(node, "Reciprocal") or scalar(operand(node, 0)) == 1) else None
    return replace(inner, nodes=(*inner.nodes, node)) if inner and node else None


def without_casts(value: ir.Value | None) -> ir.Value | None:
    """Exporters cast to float before they square, even what is float already."""
    while value and (cast := producer(value, "Cast")) and (x := cast.inputs[0]) and x.dtype == value.dtype is not None:
        value = x
    return value


def _squares_under_root(last: ir.Node) -> Squares | None:
    value = operand(last, 0)
    nodes = [last]
    floor = 0.0
    bound = producer(value, "Clip", "Max")
    if bound and (bounded := lower_bound(bound)) and bounded[1] >= 0 and not _has_upper_bound(bound):
        value, floor = bounded
        nodes.insert(0, bound)
    factor = 1.0
    epsilon = 0.0
    while (step := producer(value, "Add", "Mul", "Div")) and (reading := with_scalar(step)) and len(nodes) <= MAX_STEPS:
        value, number = reading
        nodes.insert(0, step)
        if is_op(step, "Add"):
            epsilon += factor * number
        else:
            factor *= number
    inner = (squares(value) or _added_squares(value)) if factor > 0 and epsilon >= 0 else None
    return inner and replace(inner, nodes=(*inner.nodes, *nodes), factor=factor, epsilon=epsilon, floor=floor)


def _has_upper_bound(node: ir.Node) -> bool:
    return operand(node, 2) is not None or "max" in node.attributes


def _is_scaled(x: ir.Value) -> bool:
    """Whether `x` has been divided by its own bounded size already."""
    division = producer(x, "Div")
    return bool(division and producer(operand(division, 1), "Clip"))
