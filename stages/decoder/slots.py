"""Where a step's tokens are in the text, computed in the graph from its mask and its positions."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..model.draft import Draft, dims, dtype

INT64 = ir.DataType.INT64


@dataclass(frozen=True)
class Slots:
    mask: ir.Value
    positions: ir.Value
    count: int
    """Of the new tokens."""
    length: int
    """Of the cache."""

    @property
    def first(self) -> int:
        """The slot of the first new token."""
        return self.length - self.count

    def total(self, op: Draft) -> ir.Value:
        """How many tokens there are with the new ones."""
        return self._highest_in_use(op.Add(self._places(op), 1), op)

    def gap(self, op: Draft) -> ir.Value:
        """How many unused slots lie between a past that was filled in order and the new tokens."""
        return self._highest_in_use(op.Sub(np.arange(self.first, self.length)[None], self._places(op)), op)

    def _places(self, op: Draft) -> ir.Value:
        """The positions as [1, count]. Of those with several axes, as for images, the first axis is time."""
        has_axes = len(dims(self.positions)) > 2
        places = op.Slice(self.positions, [0], [1], [0]) if has_axes else self.positions
        return _as_int64(op.reshape(places, [1, self.count]), op)

    def _highest_in_use(self, numbers: ir.Value, op: Draft) -> ir.Value:
        if self.count > 1:
            in_use = _as_int64(op.Slice(self.mask, [self.first], [self.length], [1]), op)
            numbers = op.reduce("ReduceMax", op.Mul(numbers, in_use), [1])
        return op.reshape(numbers, [1])


def _as_int64(value: ir.Value, op: Draft) -> ir.Value:
    return value if dtype(value) == INT64 else op.Cast(value, to=INT64)
