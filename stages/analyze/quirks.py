"""Values that fit half precision, but that a provider gets wrong. A back end's entry lists the quirks that it has."""

from collections.abc import Callable

import onnx_ir as ir

from ..model.qdq import Quantization
from ..model.reading import attribute, is_op, operand
from ..providers.faults.floats import is_a_score, is_skipped_quantizer
from ..providers.faults.powers import turns_negative_zero
from ..providers.faults.qdq import LEAST_EXPONENT
from ..samples.records import Ranges

LEAST_LOG_PROBABILITY = -250
LARGEST_TANGENT = 2**14
LARGEST_ANGLE = 2048
LEAST_PROBABILITY = 0.03
"""A Sigmoid can be off by 0.003, which is a tenth of this."""
SATURATED = 0.25
"""A value counts as saturated if it is beyond a quantizer's range by this share of that range."""

Quirk = Callable[[ir.Node, Ranges], float | None]
"""Gives the value that the node gets wrong, if the ranges show one."""


def _first_input(node: ir.Node) -> str:
    x = operand(node, 0)
    return str(x.name) if x else ""


def _exponent(node: ir.Node, ranges: Ranges) -> float | None:
    if is_op(node, "LogSoftmax"):
        low, _ = ranges.bounds.get(str(node.outputs[0].name), (0, 0))
        return low if low < LEAST_LOG_PROBABILITY else None
    low, _ = ranges.bounds.get(_first_input(node), (0, 0))
    return low if is_op(node, "Exp", "Mish", "Softplus") and low < LEAST_EXPONENT else None


def _tangent(node: ir.Node, ranges: Ranges) -> float | None:
    extreme = max(ranges.bounds.get(_first_input(node), (0, 0)), key=abs)
    return extreme if is_op(node, "Atan") and abs(extreme) > LARGEST_TANGENT else None


def _angle(node: ir.Node, ranges: Ranges) -> float | None:
    extreme = max(ranges.bounds.get(_first_input(node), (0, 0)), key=abs)
    return extreme if is_op(node, "Cos", "Sin") and abs(extreme) > LARGEST_ANGLE else None


def _saturation(node: ir.Node, ranges: Ranges) -> float | None:
    held = Quantization.of(node).bounds if node.op_type == "QuantizeLinear" and is_skipped_quantizer(node) else None
    if held is None:
        return None
    low, high = ranges.bounds.get(_first_input(node), (0, 0))
    margin = SATURATED * (held[1] - held[0])
    if low < held[0] - margin:
        return low
    return high if high > held[1] + margin else None


def _probability(node: ir.Node, ranges: Ranges) -> float | None:
    low, _ = ranges.bounds.get(str(node.outputs[0].name), (1, 1))
    return low if is_op(node, "Sigmoid") and low < LEAST_PROBABILITY and is_a_score(node) else None


def _negative_zero(node: ir.Node, ranges: Ranges) -> float | None:
    return -0.0 if _first_input(node) in ranges.negative_zeros and turns_negative_zero(node) else None


def _integer(node: ir.Node, ranges: Ranges) -> float | None:
    bounds = (ranges.integers.get(str(value.name), (0,)) for value in (*node.inputs, *node.outputs) if value)
    extreme = max((end for each in bounds for end in each), key=abs, default=0)
    is_lost = not -(2**31) <= extreme < 2**31 or (is_op(node, "Mul") and abs(extreme) > 2**24)
    return extreme if is_lost else None


def _sign(node: ir.Node, ranges: Ranges) -> float | None:
    to = attribute(node, "to") if is_op(node, "Cast") else None
    low, high = ranges.integers.get(_first_input(node), (0, 0))
    if to in (ir.DataType.BOOL, ir.DataType.UINT8) and low < 0:
        return low
    return high if to == ir.DataType.UINT8 and high > 255 else None


QUIRKS: dict[str, Quirk] = {
    "exponent": _exponent,
    "tangent": _tangent,
    "angle": _angle,
    "probability": _probability,
    "saturation": _saturation,
    "negative zero": _negative_zero,
    "integer": _integer,
    "sign": _sign,
}
MILD = ("probability",)
"""These quirks are repaired, but do not fail a model."""
