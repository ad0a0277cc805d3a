"""Formulas that ONNX Runtime's basic optimizations get wrong, respelt so that those leave them alone."""

import functools

import onnx_ir as ir

from ....model.constants import scalar
from ....model.draft import Draft, dims, dtype, given, need
from ....model.editor import Replacement, Rewrite
from ....model.reading import consumer, producer

MAX_EXPONENT = 8


def reciprocal_product(node: ir.Node, op: Draft) -> Replacement:
    """It makes x / d of (1 / d) · x. That is wrong for integers, and breaks the graph if x comes from an idle Cast."""
    for first, x in (node.inputs, node.inputs[::-1]):
        if (inverse := producer(first, "Div")) and scalar(inverse.inputs[0]) == 1 and not dims(inverse.inputs[0])[1:]:
            divisor, one = given(inverse.inputs[1]), op.constant(1, dtype(first))
            if dtype(divisor).is_floating_point():
                return op.Div(x, divisor)
            return op.Mul(op.Where(op.Greater(op.Abs(divisor), one), op.constant(0, dtype(divisor)), divisor), x)
    return None


def power_in_a_norm(node: ir.Node, op: Draft) -> Replacement:
    """It takes any power before a ReduceMean for the square of a norm."""
    if not consumer(node.outputs[0], "ReduceMean") or (exponent := scalar(node.inputs[1])) in (None, 2):
        return None
    need(exponent in range(3, MAX_EXPONENT + 1), f"its exponent is not one of 3 to {MAX_EXPONENT}")
    return functools.reduce(op.Mul, [given(node.inputs[0])] * int(exponent or 0))


MISFUSIONS: dict[str, Rewrite] = {"Mul": reciprocal_product, "Pow": power_in_a_norm}
