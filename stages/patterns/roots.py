"""The root of a sum of squares, √(factor · Σx² + ε), as RMSNorm, LayerNorm, a deviation and an L2 norm all have it."""

from dataclasses import dataclass, replace

import onnx_ir as ir

from ..model.constants import scalar
from ..model.reading import is_op, operand, producer
from .numbers import with_scalar

MAX_STEPS = 4


@dataclass(frozen=True)
class Squares:
    x: ir.Value
    reduction: ir.Node
    """A ReduceMean, or any that sums."""
    nodes: tuple[ir.Node, ...]
    factor: float = 1.0
    epsilon: float = 0.0


def squares(value: ir.Value | None) -> Squares | None:
    """Read a value as the mean or the sum of some squares."""
    if (node := producer(value, "ReduceSumSquare")) and (x := operand(node, 0)):
        return Squares(x, node, (node,))
    node = producer(value, "ReduceMean", "ReduceSum")
    square = node and producer(operand(node, 0), "Pow", "Mul")
    if not node or not square or not (x := operand(square, 0)):
        return None
    is_square = scalar(operand(square, 1)) == 2 if is_op(square, "Pow") else operand(square, 1) is x
    return Squares(x, node, (square, node)) if is_square and not _is_scaled(x) else None


def root(value: ir.Value | None) -> Squares | None:
    """Read a value as such a root."""
    if (node := producer(value, "ReduceL2")) and (x := operand(node, 0)):
        return Squares(x, node, (node,))
    node = producer(value, "Sqrt", "Pow")
    return _under(node) if node and (is_op(node, "Sqrt") or scalar(operand(node, 1)) == 0.5) else None


def reciprocal_root(value: ir.Value | None) -> Squares | None:
    node = producer(value, "Reciprocal", "Div", "Pow")
    if node and is_op(node, "Pow"):
        return _under(node) if scalar(operand(node, 1)) == -0.5 else None
    found = root(node.inputs[-1]) if node and (is_op(node, "Reciprocal") or scalar(operand(node, 0)) == 1) else None
    return replace(found, nodes=(*found.nodes, node)) if found and node else None


def without_casts(value: ir.Value | None) -> ir.Value | None:
    """Exporters cast to float before they square, even what is float already."""
    while value and (cast := producer(value, "Cast")) and (x := cast.inputs[0]) and x.dtype == value.dtype is not None:
        value = x
    return value


def _under(last: ir.Node) -> Squares | None:
    value, factor, epsilon, nodes = operand(last, 0), 1.0, 0.0, [last]
    while (step := producer(value, "Add", "Mul", "Div")) and (found := with_scalar(step)) and len(nodes) <= MAX_STEPS:
        value, nodes = found[0], [step, *nodes]
        factor, epsilon = (factor, epsilon + factor * found[1]) if is_op(step, "Add") else (factor * found[1], epsilon)
    inner = squares(value) if factor > 0 and epsilon >= 0 else None
    return inner and replace(inner, nodes=(*inner.nodes, *nodes), factor=factor, epsilon=epsilon)


def _is_scaled(x: ir.Value) -> bool:
    """It has been divided by its own bounded size already."""
    division = producer(x, "Div")
    return bool(division and producer(operand(division, 1), "Clip"))
