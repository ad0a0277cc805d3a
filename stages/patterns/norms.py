"""LayerNorm, (x - mean) / √(variance + ε), and RMSNorm, x / √(mean(x²) + ε), over the last axes.

Forms, by how they square: `pow` and `mul`. Values: x, and scale and bias where weights follow.
Numbers: epsilon, and axis, the first of the normalized axes, counted from the end.
"""

import onnx_ir as ir

from ..model.constants import axes_of, constant, scalar, shape_of
from ..model.reading import attribute, consumer, is_op, operand, other, producer, rank
from .match import Match
from .numbers import widening, with_scalar


def norm(root: ir.Node) -> Match | None:
    add = producer(operand(root, 0), "Add")
    if add is None or (shifted := with_scalar(add)) is None:
        return None
    spread = producer(shifted[0], "ReduceMean")
    square = spread and producer(operand(spread, 0), "Pow", "Mul")
    if not spread or not square or (squared := operand(square, 0)) is None:
        return None
    power: float | None = None
    if square.op_type == "Pow":
        power = scalar(operand(square, 1))
    elif other(square, squared) is squared:
        power = 2
    if power is None or (division := _division(root.outputs[0])) is None:
        return None
    x, one, dividing = division
    nodes = [square, spread, add, root, *dividing]
    means = [spread]
    # Exporters cast to float before squaring. The division takes one type, so here that changed nothing.
    if squared is not x and (cast := producer(squared, "Cast")):
        if all(use.node is square for use in squared.uses()):
            nodes.append(cast)
        squared = operand(cast, 0)
    center, twin = producer(x, "Sub"), producer(squared, "Sub")
    mean = center and producer(operand(center, 1), "ReduceMean")
    if center and twin and mean and center.inputs == twin.inputs and (raw := operand(mean, 0)) is operand(center, 0):
        kind = "layer_norm"
        x = raw or x
        nodes += [mean, center, twin]
        means.append(mean)
    elif squared is x:
        kind = "rms_norm"
    else:
        return None

    axes = [_from_end(axes_of(node), rank(x)) for node in means]
    reason = (
        _wrong_axes(means, axes)
        or (None if power == 2 else f"the exponent is {power:g}, not 2")
        or (None if one == 1 else f"the reciprocal's numerator is {one:g}, not 1")
        or widening(nodes, x)
    )
    values = {"x": x}
    result = dividing[-1].outputs[0]
    affine_steps = [("scale", "Mul"), ("bias", "Add")] if kind == "layer_norm" else [("scale", "Mul")]
    for name, op_type in affine_steps:
        node = consumer(result, op_type) if len(result.uses()) == 1 and not result.is_graph_output() else None
        if node is None or (weight := other(node, result)) is None or not _spans(weight, x, len(axes[0])):
            break
        values[name] = weight
        result = node.outputs[0]
        nodes.append(node)
    numbers = {"epsilon": shifted[1], "axis": -len(axes[0])}
    return Match(kind, square.op_type.lower(), tuple(nodes), values, numbers, reason)


def _division(root: ir.Value) -> tuple[ir.Value, float, list[ir.Node]] | None:
    """What is divided by `root`, directly or through a reciprocal, and that reciprocal's numerator."""
    node = consumer(root, "Div", "Reciprocal")
    if node is None or node.inputs[-1] is not root or (dividend := operand(node, 0)) is None:
        return None
    one = 1.0 if is_op(node, "Reciprocal") else scalar(dividend)
    if one is None:
        return dividend, 1, [node]
    product = consumer(node.outputs[0], "Mul")
    if product and (x := other(product, node.outputs[0])):
        return x, one, [node, product]
    return None


def _from_end(axes: list[int] | None, dimensions: int | None) -> list[int]:
    return sorted(axis - dimensions if axis >= 0 and dimensions else axis for axis in axes or ())


def _wrong_axes(means: list[ir.Node], axes: list[list[int]]) -> str | None:
    if axes[0] != axes[-1]:
        return f"the mean is over axes {axes[-1]} but the variance over {axes[0]}"
    if not axes[0] or axes[0] != list(range(-len(axes[0]), 0)):
        return f"it normalizes over axes {axes[0]}, which are not known to be the last"
    if any(attribute(node, "keepdims", 1) != 1 for node in means):
        return "a mean drops its axes, so it is broadcast along others"
    return None


def _spans(weight: ir.Value, x: ir.Value, count: int) -> bool:
    """Whether this is a weight with one number for each normalized position."""
    shape = shape_of(weight)
    if shape is None or len(shape) != count or not shape.is_static():
        return False
    if weight.producer() is not None and constant(weight) is None:
        return False
    sizes = list(x.shape)[-count:] if x.shape is not None and len(x.shape) >= count else [None] * count
    return all(
        length == size if isinstance(size, int) else length != 1 for length, size in zip(shape, sizes, strict=True)
    )
