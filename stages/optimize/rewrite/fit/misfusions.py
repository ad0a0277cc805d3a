"""Formulas that ONNX Runtime's basic optimizations get wrong, respelt so that those leave them alone."""

import functools

import onnx_ir as ir

from ....model.constants import scalar
from ....model.draft import Draft, dims, dtype, given, need
from ....model.editor import Replacement, Rewrite
from ....model.reading import consumer, producer

MAX_EXPONENT = 8


def reciprocal_product(node: ir.Node, op: Draft) -> Replacement:
    """Respell (1 / d) · x, which ONNX Runtime makes x / d.

    That is wrong for integers, and breaks the graph if x comes from a Cast that does nothing.
    """
    for first, x in (node.inputs, node.inputs[::-1]):
        if (inverse := producer(first, "Div")) and scalar(inverse.inputs[0]) == 1 and not dims(inverse.inputs[0])[1:]:
            divisor = given(inverse.inputs[1])
            one = op.constant(1, dtype(first))
            if dtype(divisor).is_floating_point():
                return op.Div(x, divisor)
            return op.Mul(op.Where(op.Greater(op.Abs(divisor), one), op.constant(0, dtype(divisor)), divisor), x)
    return None


def power_in_a_norm(node: ir.Node, op: Draft) -> Replacement:
    """Write a Pow before a ReduceMean as a product. ONNX Runtime takes any such power for the square of a norm."""
    if not consumer(node.outputs[0], "ReduceMean") or (exponent := scalar(node.inputs[1])) in (None, 2):
        return None
    need(exponent in range(3, MAX_EXPONENT + 1), f"its exponent is not one of 3 to {MAX_EXPONENT}")
    return functools.reduce(op.Mul, [given(node.inputs[0])] * int(exponent or 0))


MISFUSIONS: dict[str, Rewrite] = {"Mul": reciprocal_product, "Pow": power_in_a_norm}
