"""How much of a tensor's range matters. A quantizer saturates, so steps need not be spent on the rest.

What a Relu reads matters from 0 up. What a Softmax reads matters only near each row's highest score, so a mask of
-10,000 costs nothing, and nor does what the mask is added to below that.
"""

import math
from collections.abc import Callable, Mapping

import onnx_ir as ir

from ..model.constants import clip_bounds, scalar
from ..model.draft import given
from ..model.reading import attribute, is_op, operand, producer, reads
from ..model.traits import MOVE_VALUES
from ..samples.ranges import MASKED
from .records import Bounds

ALL, NONE = (-math.inf, math.inf), (math.inf, -math.inf)
GATES = ("HardSigmoid", "Sigmoid")
HARD_SWISH_SLOPE = 1 / 6
FAR = 1.25
"""exp(-FAR × bits) is well below a step."""


def needed(
    graph: ir.Graph, highest: Callable[[ir.Value], float], lowest_row: Mapping[str, float], bits: int
) -> dict[ir.Value, Bounds]:
    """Clipping each value to these changes no output by as much as a step."""
    ranges = dict.fromkeys(graph.outputs, ALL)
    for node in reversed(graph):
        results = _hull(*(ranges.get(value, ALL) for value in node.outputs))
        results = ALL if results == NONE and node.op_type != "ReduceMax" else results
        of_inputs = _of_inputs(node, results, highest, lowest_row, bits) if is_op(node, node.op_type) else []
        for place, value in enumerate([*node.inputs, *reads(node)[len(node.inputs) :]]):
            bounds = of_inputs[place] if place < len(of_inputs) else ALL
            if value is not None:
                ranges[value] = _hull(bounds, ranges.get(value, bounds))
    return {value: ALL if bounds == NONE else bounds for value, bounds in ranges.items()}


def _of_inputs(
    node: ir.Node, results: Bounds, highest: Callable[[ir.Value], float], lowest_row: Mapping[str, float], bits: int
) -> list[Bounds]:
    x, y = operand(node, 0), operand(node, 1)
    far = FAR * bits
    match node.op_type:
        case "Softmax" if x and lowest_row.get(str(x.name), math.inf) < 1e30:
            return [(lowest_row[str(x.name)] - far, math.inf)]
        case "Relu":
            return [(0, math.inf)]
        case "Gelu":
            return [(-math.sqrt(2 * far), math.inf)]
        case "Sigmoid" | "Tanh":
            return [(-far, far)]
        case "HardSigmoid":
            return [of_gate(node, bits)]
        case "HardSwish" if x:
            return [_from_below(of_gate(node, bits)[0], highest(x), bits)]
        case "Mul" if x and y and (gate := _own_gate(x, y) or _own_gate(y, x)):
            gated = _from_below(of_gate(gate, bits)[0], highest(given(gate.inputs[0])), bits)
            return [ALL, gated] if gate is x.producer() else [gated, ALL]
        case "Clip":
            return [clip_bounds(node)]
        case "Add" if x and y and results[0] > -math.inf:
            return [(results[0] - highest(y), math.inf), (results[0] - highest(x), math.inf)]
        case "Greater" if is_guard(node):
            return [NONE]
        case "ReduceMax":
            return [results]
        case "Concat" | "Max" | "Min":
            return [results] * len(node.inputs)
        case "Where":
            return [ALL, results, results]
    return [results] if node.op_type in MOVE_VALUES else []


def of_gate(node: ir.Node, bits: int) -> Bounds:
    """Where a gate, or that of a HardSwish, is neither 0 nor 1. A hard one has a step more at each end."""
    if is_op(node, "Sigmoid"):
        return -FAR * bits, FAR * bits
    alpha = attribute(node, "alpha", HARD_SWISH_SLOPE if is_op(node, "HardSwish") else 0.2)
    beta = attribute(node, "beta", 0.5)
    if alpha is None or beta is None or alpha <= 0:
        return ALL
    return (-beta - 0.01) / alpha, (1.01 - beta) / alpha


def _own_gate(x: ir.Value, factor: ir.Value) -> ir.Node | None:
    """In a Swish, the node that makes the factor from `x` itself."""
    gate = producer(factor, *GATES)
    return gate if gate and gate.inputs[0] is x else None


def _from_below(lowest: float, highest: float, bits: int) -> Bounds:
    """A step more, since the zero point is rounded. Stopping short of `lowest` would shift all that saturates."""
    return lowest - (highest - lowest) / 2**bits, math.inf


def is_guard(node: ir.Node) -> bool:
    """Whether it asks if scores are not masked. Where they saturate, it can as well ask if they are above that."""
    limit, is_of_tops = scalar(operand(node, 1)) or 0, producer(operand(node, 0), "ReduceMax")
    return is_op(node, "Greater") and limit <= (MASKED if is_of_tops else -1e9)


def _hull(*bounds: Bounds) -> Bounds:
    return min(low for low, _ in bounds), max(high for _, high in bounds)
