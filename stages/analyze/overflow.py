"""Which values leave the range of half precision, and whether that matters.

A mask's -3.4e38 does not fit, but a Softmax makes 0 of whatever it becomes. So each value is followed to the outputs,
to learn how large it must stay for them to be right. An overflow is harmless if half precision holds that much.
On a chip where it may give NaN, none is harmless.
"""

import math

import onnx_ir as ir

from ..model.constants import constant, scalar
from ..model.reading import attribute, is_op
from ..model.traits import PICK_FROM_ANY_INPUT
from ..providers.records import OnOverflow
from ..samples.records import Ranges

LARGEST = 65504.0
AS_GOOD = 100.0
"""Beyond this, a Softmax, a Tanh and their kin give what they give for infinity."""
SATURATING = ("Atan", "Erf", "HardSigmoid", "IsNaN", "Shape", "Sigmoid", "Sign", "Size", "Tanh")
COMPARING = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
MASKING = {"Softmax": 0, "Exp": 0, "Attention": 3}
"""The input for which any very low value is as good."""

Needs = tuple[float, float]
"""The magnitude that must remain of a very low value, and of a very high one."""
EXACT = (math.inf, math.inf)


class Overflows:
    def __init__(self, ranges: Ranges, limit: float, on_overflow: OnOverflow) -> None:
        self._ranges, self._limit, self._on_overflow = ranges, limit, on_overflow
        self._needs: dict[ir.Value, Needs] = {}

    def bounds(self, value: ir.Value | None) -> tuple[float, float] | None:
        """Of a larger constant the graph has only a stand-in, but it shows in the results of its readers."""
        if (tensor := constant(value)) is not None:
            number = scalar(value) if tensor.dtype.is_floating_point() else None
            return None if number is None else (number, number)
        return self._ranges.bounds.get(str(value.name)) if value else None

    def reached(self, value: ir.Value | None) -> float:
        """The value of the largest magnitude."""
        return max(self.bounds(value) or (0.0,), key=abs)

    def harmful(self, nodes: list[ir.Node]) -> dict[ir.Node, float]:
        """Those of a graph's nodes whose overflow can change an output, each with the value that it reaches."""
        found = {}
        for node in reversed(nodes):
            for value in node.outputs:
                each = [self._needed_by(reader, value) for reader in value.consumers()] or [(0.0, 0.0)]
                self._needs[value] = (
                    EXACT if value.is_graph_output() else (max(n[0] for n in each), max(n[1] for n in each))
                )
            given = {v: self._needed_by(node, v) for v in node.inputs if v and not v.producer() and self._is_beyond(v)}
            needs = given | {value: self._needs[value] for value in node.outputs}
            sides = (
                side
                for value, need in needs.items()
                for side in zip((-1, 1), self.bounds(value) or (0, 0), need, strict=True)
            )
            if lost := [bound for sign, bound, need in sides if sign * bound > self._limit and need > LARGEST]:
                found[node] = max(lost, key=abs)
        return dict(reversed(found.items()))

    def _is_beyond(self, value: ir.Value | None) -> bool:
        return abs(self.reached(value)) > self._limit

    def _needed_by(self, node: ir.Node, value: ir.Value) -> Needs:
        other = next((each for each in node.inputs if each is not value), value)
        onward = [self._needs.get(each, EXACT) for each in node.outputs]  # Inside a body it is not followed.
        low, high = max(each[0] for each in onward), max(each[1] for each in onward)
        if self._on_overflow == "nan":
            is_clamp = is_op(node, "Clip", "Max", "Min") and not any(map(self._is_beyond, node.outputs))
            return (0.0, 0.0) if is_clamp and not value.producer() else EXACT
        if is_op(node, *SATURATING):
            return AS_GOOD, AS_GOOD
        if is_op(node, *COMPARING):  # A mask is looked for by its own value, or by a lesser one.
            is_clear = not self._is_beyond(other) or constant(other) is not None or constant(value) is not None
            return (min(abs(self.reached(other)), LARGEST),) * 2 if is_clear else EXACT
        if is_op(node, *MASKING) and node.inputs[MASKING[node.op_type] :][:1] == (value,):
            return AS_GOOD, math.inf
        picks = is_op(node, *PICK_FROM_ANY_INPUT) and attribute(node, "reduction", "none") == "none"
        if picks or (is_op(node, "Cast") and self.bounds(node.outputs[0])):
            kept = [self.bounds(each) or (-math.inf, math.inf) for each in node.outputs]
            keeps_low, keeps_high = min(k[0] for k in kept) < -AS_GOOD, max(k[1] for k in kept) > AS_GOOD
            if is_op(node, "Clip", "Max", "Min") and not any(map(self._is_beyond, node.outputs)):
                return 0.0, 0.0
            return low if keeps_low else 0.0, high if keeps_high else 0.0
        if is_op(node, "Add", "Sub", "Neg") and not (
            is_op(node, "Sub") and self._is_beyond(other) and self._is_beyond(value)
        ):
            return (high, low) if is_op(node, "Sub", "Neg") and node.inputs[-1] is value else (low, high)
        if is_op(node, "Mul") or (is_op(node, "Div") and node.inputs[0] is value and constant(other) is not None):
            least, most = self.bounds(other) or (-1.0, 1.0)
            if self._on_overflow == "infinity" and least <= 0 <= most:  # Infinity times 0 is no number.
                return EXACT
            size = max(-least, most)
            factor = max(size, 1.0) if is_op(node, "Div") else 1 / min(size, 1.0) if size else 0.0
            low, high = (low, high) if least >= 0 else (high, low) if most <= 0 else (max(low, high),) * 2
            return (low * factor, high * factor) if factor else (0.0, 0.0)
        return EXACT
