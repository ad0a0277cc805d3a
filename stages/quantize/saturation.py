"""How much of a tensor's range matters. A quantizer saturates, so steps need not be spent on the rest.

What a Relu reads matters from 0 up. What a Softmax reads matters only near each row's highest score, so a mask of
-10,000 costs nothing, and nor does what the mask is added to below that.
"""

import math
from collections.abc import Callable, Mapping

import onnx_ir as ir

from ..model.constants import clip_bounds, scalar
from ..model.reading import is_op, operand, producer, reads
from ..model.traits import MOVE_VALUES
from ..samples.ranges import MASKED
from .records import Bounds

ALL, NONE = (-math.inf, math.inf), (math.inf, -math.inf)


def needed(
    graph: ir.Graph, highest: Callable[[ir.Value], float], lowest_row: Mapping[str, float], bits: int
) -> dict[ir.Value, Bounds]:
    """Clipping each value to these changes no output by as much as a step."""
    ranges = dict.fromkeys(graph.outputs, ALL)
    for node in reversed(graph):
        results = _hull(*(ranges.get(value, ALL) for value in node.outputs))
        results = ALL if results == NONE and node.op_type != "ReduceMax" else results
        of_inputs = _of_inputs(node, results, highest, lowest_row, 1.25 * bits) if is_op(node, node.op_type) else []
        for place, value in enumerate([*node.inputs, *reads(node)[len(node.inputs) :]]):
            bounds = of_inputs[place] if place < len(of_inputs) else ALL
            if value is not None:
                ranges[value] = _hull(bounds, ranges.get(value, bounds))
    return {value: ALL if bounds == NONE else bounds for value, bounds in ranges.items()}


def _of_inputs(
    node: ir.Node, results: Bounds, highest: Callable[[ir.Value], float], lowest_row: Mapping[str, float], far: float
) -> list[Bounds]:
    """exp(-far) is well below a step."""
    x, y = operand(node, 0), operand(node, 1)
    match node.op_type:
        case "Softmax" if x and lowest_row.get(str(x.name), math.inf) < 1e30:
            return [(lowest_row[str(x.name)] - far, math.inf)]
        case "Relu":
            return [(0, math.inf)]
        case "Gelu":
            return [(-math.sqrt(2 * far), math.inf)]
        case "Sigmoid" | "Tanh":
            return [(-far, far)]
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


def is_guard(node: ir.Node) -> bool:
    """Whether it asks if scores are not masked. Where they saturate, it can as well ask if they are above that."""
    limit, is_of_tops = scalar(operand(node, 1)) or 0, producer(operand(node, 0), "ReduceMax")
    return is_op(node, "Greater") and limit <= (MASKED if is_of_tops else -1e9)


def _hull(*bounds: Bounds) -> Bounds:
    return min(low for low, _ in bounds), max(high for _, high in bounds)
