"""Which values leave the range of half precision, and whether that matters.

A mask's -3.4e38 does not fit, but a Softmax makes 0 of whatever it becomes. So each value is followed to the outputs,
to learn how large it must stay for them to be right. An overflow is harmless if half precision holds that much.
On a chip where it may give NaN, none is harmless.
"""

import math
from collections.abc import Iterator

import onnx_ir as ir

from ..model.constants import constant, scalar
from ..model.qdq import Quantization, dequantizer
from ..model.reading import attribute, is_op, operand
from ..model.traits import PICK_FROM_ANY_INPUT
from ..providers.faults.floats import is_skipped_quantizer
from ..providers.records import OnOverflow
from ..samples.records import Ranges

LARGEST = 65504.0
AS_GOOD = 100.0
"""Beyond this magnitude, Softmax, Tanh and other saturating functions give what they give for infinity."""
SATURATING = ("Atan", "Erf", "HardSigmoid", "IsNaN", "Shape", "Sigmoid", "Sign", "Size", "Tanh")
COMPARING = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
MASKING = {"Softmax": 0, "Exp": 0, "Attention": 3}
"""For each operator, the input for which any very low value gives the same result."""

Needs = tuple[float, float]
"""The magnitude that must remain of a very low value, and of a very high one."""
EXACT = (math.inf, math.inf)


class Overflows:
    def __init__(self, ranges: Ranges, limit: float, on_overflow: OnOverflow) -> None:
        self._ranges = ranges
        self._limit = limit
        self._on_overflow = on_overflow
        self._needs: dict[ir.Value, Needs] = {}

    def bounds(self, value: ir.Value | None) -> tuple[float, float] | None:
        """A value's range, if known. A constant that is no scalar has none, but shows in its readers' results."""
        if (tensor := constant(value)) is not None:
            number = scalar(value) if tensor.dtype.is_floating_point() else None
            return None if number is None else (number, number)
        return self._ranges.bounds.get(str(value.name)) if value else None

    def reached(self, value: ir.Value | None) -> float:
        """The value of the largest magnitude."""
        return max(self.bounds(value) or (0.0,), key=abs)

    def harmful(self, nodes: list[ir.Node]) -> dict[ir.Node, float]:
        """Those of a graph's nodes whose overflow can change an output, each with the value that it reaches."""
        harmful = {}
        for node in reversed(nodes):
            for value in node.outputs:
                self._needs[value] = self._needed_by_all(value)
            huge_inputs = [value for value in node.inputs if value and _is_converted(value) and self._is_beyond(value)]
            needs = {value: self._needed_by(node, value) for value in huge_inputs}
            needs |= {value: self._needs[value] for value in node.outputs}
            lost = [bound for value, need in needs.items() for bound in self._lost_bounds(value, need)]
            if lost:
                harmful[node] = max(lost, key=abs)
        return dict(reversed(harmful.items()))

    def _lost_bounds(self, value: ir.Value, needs: Needs) -> Iterator[float]:
        """The ends of a value's range that overflow, where more of them is needed than half precision holds."""
        low, high = self.bounds(value) or (0, 0)
        needed_low, needed_high = needs
        if low < -self._limit and needed_low > LARGEST:
            yield low
        if high > self._limit and needed_high > LARGEST:
            yield high

    def _is_beyond(self, value: ir.Value | None) -> bool:
        return abs(self.reached(value)) > self._limit

    def _needed_by_all(self, value: ir.Value) -> Needs:
        if value.is_graph_output():
            return EXACT
        return _strictest([self._needed_by(reader, value) for reader in value.consumers()] or [(0.0, 0.0)])

    def _needed_by(self, node: ir.Node, value: ir.Value) -> Needs:
        other = next((each for each in node.inputs if each is not value), value)
        # Values inside a body are not followed.
        low, high = _strictest([self._needs.get(output, EXACT) for output in node.outputs])
        if self._on_overflow == "nan":
            is_clamp = is_op(node, "Clip", "Max", "Min") and not any(map(self._is_beyond, node.outputs))
            return (0.0, 0.0) if is_clamp and not value.producer() else EXACT
        if is_op(node, *SATURATING):
            return AS_GOOD, AS_GOOD
        if node.op_type == "QuantizeLinear" and not is_skipped_quantizer(node):  # It saturates.
            lowest, highest = Quantization.of(node).bounds or (-math.inf, math.inf)
            return -lowest, highest
        if is_op(node, *COMPARING):  # A mask is looked for by its own value, or by a lesser one.
            is_clear = not self._is_beyond(other) or constant(other) is not None or constant(value) is not None
            if not is_clear:
                return EXACT
            threshold = min(abs(self.reached(other)), LARGEST)
            return threshold, threshold
        if is_op(node, *MASKING) and operand(node, MASKING[node.op_type]) is value:
            return AS_GOOD, math.inf
        picks = is_op(node, *PICK_FROM_ANY_INPUT) and attribute(node, "reduction", "none") == "none"
        if picks or (is_op(node, "Cast") and self.bounds(node.outputs[0])):
            kept = [self.bounds(each) or (-math.inf, math.inf) for each in node.outputs]
            keeps_low = min(lowest for lowest, _ in kept) < -AS_GOOD
            keeps_high = max(highest for _, highest in kept) > AS_GOOD
            if is_op(node, "Clip", "Max", "Min") and not any(map(self._is_beyond, node.outputs)):
                return 0.0, 0.0
            return low if keeps_low else 0.0, high if keeps_high else 0.0
        may_cancel = is_op(node, "Sub") and self._is_beyond(other) and self._is_beyond(value)
        if is_op(node, "Add", "Sub", "Neg") and not may_cancel:
            return (high, low) if is_op(node, "Sub", "Neg") and node.inputs[-1] is value else (low, high)
        if is_op(node, "Mul") or (is_op(node, "Div") and node.inputs[0] is value and constant(other) is not None):
            return self._needed_by_product(node, other, (low, high))
        return EXACT

    def _needed_by_product(self, node: ir.Node, other: ir.Value | None, onward: Needs) -> Needs:
        """What a Mul or a Div by `other` needs of its operand, given what is needed of its result."""
        least, most = self.bounds(other) or (-1.0, 1.0)
        if self._on_overflow == "infinity" and least <= 0 <= most:  # Infinity times 0 is no number.
            return EXACT
        size = max(-least, most)
        if is_op(node, "Div"):
            factor = max(size, 1.0)
        elif size:
            factor = 1 / min(size, 1.0)
        else:
            return 0.0, 0.0
        low, high = onward
        if least >= 0:
            return low * factor, high * factor
        if most <= 0:
            return high * factor, low * factor
        either = max(low, high) * factor
        return either, either


def _is_converted(value: ir.Value) -> bool:
    """Whether it is an input, a constant or dequantized. An overflow of such a value is blamed on its reader."""
    return value.producer() is None or dequantizer(value) is not None


def _strictest(needs: list[Needs]) -> Needs:
    return max(low for low, _ in needs), max(high for _, high in needs)
