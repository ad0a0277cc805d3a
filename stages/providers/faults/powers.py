"""QNN's Pow reads -0 as if it were -2: its square is -4, and its root is garbage.

A negative value below 3e-8 rounds to -0 too, as the products in a spectrum or with a zero often do.
"""

import onnx_ir as ir

from ...model.constants import scalar
from ...model.reading import consumer, is_op, operand
from ...model.signs import has_no_sign_bit
from ...patterns import roots


def turns_negative_zero(node: ir.Node) -> bool:
    """Whether it is a Pow that is wrong for -0, and may be given it. Odd powers above 1 are right."""
    if not is_op(node, "Pow") or not (x := node.inputs[0]) or not x.dtype or not x.dtype.is_floating_point():
        return False
    exponent = scalar(operand(node, 1))
    is_wrong = exponent is not None and exponent > 0 and (exponent <= 1 or exponent % 2 == 0)
    return is_wrong and not has_no_sign_bit(x)


def is_in_norm(node: ir.Node) -> bool:
    """Whether it gives the squares under the root of a norm."""
    value = node.outputs[0]
    for _ in range(roots.MAX_STEPS + 2):
        reader = consumer(value, "Add", "Clip", "Div", "Max", "Mul", "Pow", "ReduceMean", "ReduceSum", "Sqrt")
        if reader is None:
            return False
        value = reader.outputs[0]
        if squares := roots.root(value) or roots.reciprocal_root(value):
            return squares.nodes[0] is node and squares.reduction is not None and is_op(squares.reduction, "ReduceMean")
    return False
