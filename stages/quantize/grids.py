"""The integers that stand for floats: a scale and a zero point, for a whole tensor or for each channel."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..model.constants import Array
from .records import Bounds

UNSIGNED = {8: ir.DataType.UINT8, 16: ir.DataType.UINT16}
SIGNED = {4: ir.DataType.INT4, 8: ir.DataType.INT8, 16: ir.DataType.INT16}
SMALLEST_SPAN, LARGEST_END = 1e-6, 1e30
CLIPPINGS = (1.0, 0.85, 0.7, 0.55)
"""With 15 steps it pays to give up a channel's largest weights. Each channel gets the best of these shares."""


@dataclass(frozen=True)
class Grid:
    dtype: ir.DataType
    scale: Array
    zero: int = 0
    axis: int | None = None

    @property
    def lowest(self) -> float:
        return float((self.dtype.min - self.zero) * self.scale)

    def steps(self, values: Array) -> Array:
        """The nearest integers, still as floats."""
        wide = np.float64 if self.dtype.bitwidth > 16 else np.float32
        steps = np.divide(values, self._along(values), dtype=wide, out=np.empty(values.shape, wide))
        np.add(np.rint(steps, out=steps), self.zero, out=steps)
        steps[np.isnan(steps)] = 0
        return np.clip(steps, self.dtype.min, self.dtype.max, out=steps)

    def stored(self, values: Array) -> ir.TensorProtocol:
        return ir.Tensor(self.steps(values).astype(self.dtype.numpy()))

    def _along(self, values: Array) -> Array:
        return self.scale if self.axis is None else self.scale.reshape(-1, *[1] * (values.ndim - self.axis - 1))


def spanning(bounds: Bounds, bits: int, is_signed: bool = False) -> Grid:
    """It has 0 as one of its values. A signed one has 0 in the middle."""
    low, high = max(min(bounds[0], 0), -LARGEST_END), min(max(bounds[1], 0), LARGEST_END)
    if is_signed:
        return Grid(SIGNED[bits], np.array(max(-low, high, SMALLEST_SPAN) / SIGNED[bits].max, np.float32))
    scale = max(high - low, SMALLEST_SPAN) / UNSIGNED[bits].max
    return Grid(UNSIGNED[bits], np.array(scale, np.float32), round(-low / scale))


def fixed(bounds: tuple[int, int], bits: int) -> Grid:
    """For a range that the provider dictates. Its upper end is one step beyond the last integer."""
    low, high = bounds
    return Grid(UNSIGNED[bits], np.array((high - low) / 2**bits, np.float32), -low * 2**bits // (high - low))


def per_channel(weight: Array, axis: int, bits: int, least: Array | float = 0.0) -> Grid:
    """No scale is below `least`."""
    others, dtype = tuple(each for each in range(weight.ndim) if each != axis), SIGNED[bits]
    peaks = np.maximum(weight.max(others), -weight.min(others)).clip(SMALLEST_SPAN, LARGEST_END)
    grids = [
        Grid(dtype, np.maximum(peaks * share / dtype.max, least).astype(np.float32), 0, axis) for share in CLIPPINGS
    ]
    if bits > 4:
        return grids[0]
    errors = [np.square(each.steps(weight) * each._along(weight) - weight).sum(others) for each in grids]
    return Grid(dtype, np.choose(np.argmin(errors, axis=0), [each.scale for each in grids]), 0, axis)
