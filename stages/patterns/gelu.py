"""GELU: x · ½ · (1 + erf(x / √2)), and its approximation with tanh. Values: x.

Forms, by where the ½ goes: `halved_last`, `halved_gate` and `halved_input` divide by √2, and `reciprocal`
is any of them with a multiplication by 1/√2. `tanh` is another function, 5e-4 away from those four.
"""

import functools
import math
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ..model.constants import scalar
from ..model.reading import consumer, operand, other, producer
from .match import Match
from .numbers import mismatch, widening, with_scalar

EXACT_FORMS = ("halved_last", "halved_gate", "halved_input", "reciprocal")
ARGUMENTS = {"Erf": [0, math.sqrt(0.5)], "Tanh": [0, math.sqrt(2 / math.pi), 0, 0.044715 * math.sqrt(2 / math.pi)]}
MAX_DEPTH = 5


def gelu(curve: ir.Node) -> Match | None:
    """The GELU around an Erf or a Tanh. If x is itself a product, there are two readings, and a true match wins."""
    return min(_readings(curve), key=lambda match: match.reason is not None, default=None)


def _readings(curve: ir.Node) -> Iterator[Match]:
    add = consumer(curve.outputs[0], "Add")
    if add is None or (one := with_scalar(add)) is None:
        return
    for form, x, half, products in _products(add.outputs[0]):
        inner: list[ir.Node] = []
        argument = _polynomial(operand(curve, 0), x, inner, MAX_DEPTH)
        if argument is None or not inner:
            continue
        if curve.op_type == "Tanh":
            form = "tanh"
        elif [node.op_type for node in inner] != ["Div"]:
            form = "reciprocal"
        nodes = [*inner, curve, add, *products]
        terms = zip_longest(argument, ARGUMENTS[curve.op_type], fillvalue=0.0)
        expected = {f"the factor of x^{n} inside {curve.op_type}": (a, b) for n, (a, b) in enumerate(terms)}
        expected |= {f"the number added to {curve.op_type}": (one[1], 1), "the outer factor": (half, 0.5)}
        reason = mismatch(nodes, expected) or widening(nodes, x)
        yield Match("gelu", form, tuple(nodes), {"x": x}, reason=reason)


def _products(gate: ir.Value) -> Iterator[tuple[str, ir.Value, float, list[ir.Node]]]:
    """Each way to read what follows as the gate times some x times a number."""
    if (first := consumer(gate, "Mul", "Div")) is None:
        return
    second = consumer(first.outputs[0], "Mul", "Div")
    if half := with_scalar(first):
        if second and second.op_type == "Mul" and (x := other(second, first.outputs[0])):
            yield "halved_gate", x, half[1], [first, second]
    elif first.op_type == "Mul" and (x := other(first, gate)):
        if (before := producer(x, "Mul", "Div")) and (half := with_scalar(before)):
            yield "halved_input", half[0], half[1], [before, first]
        if second and (half := with_scalar(second)):
            yield "halved_last", x, half[1], [first, second]


def _polynomial(value: ir.Value | None, x: ir.Value, nodes: list[ir.Node], depth: int) -> NDArray[np.float64] | None:
    """The factors of 1, x, x², … in `value`, however it is written. The nodes that compute it are added to `nodes`."""
    if value is x:
        return np.array([0.0, 1.0])
    if (number := scalar(value)) is not None:
        return np.array([number]) if math.isfinite(number) else None
    if not depth or (node := producer(value, "Add", "Mul", "Div", "Pow")) is None:
        return None
    left, right = (_polynomial(operand(node, index), x, nodes, depth - 1) for index in (0, 1))
    if left is None or right is None:
        return None
    nodes.append(node)
    if node.op_type == "Add":
        return np.array([a + b for a, b in zip_longest(left, right, fillvalue=0.0)])
    if node.op_type == "Mul":
        return np.convolve(left, right)
    if len(right) > 1 or not (number := float(right[0])):
        return None
    if node.op_type == "Div":
        return left / number
    return functools.reduce(np.convolve, [left] * int(number)) if number in range(1, 6) else None
