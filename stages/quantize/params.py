"""Quantization parameters: a scale and a zero point, for a whole tensor, for each channel or for each block."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..model.constants import Array
from .records import Bounds
from .specs import ActivationSpec, BiasSpec, FixedSpec, HalfSpec, RangeSpec, Spec, WeightSpec

UNSIGNED = {8: ir.DataType.UINT8, 16: ir.DataType.UINT16}
SIGNED = {4: ir.DataType.INT4, 8: ir.DataType.INT8, 16: ir.DataType.INT16}
SMALLEST_SPAN = 1e-6
LARGEST_END = 1e30
LARGEST_BIAS = 2.0**30
CLIPPING_RATIOS = (1.0, 0.85, 0.7, 0.55)
"""Clipping ratios to try for each INT4 channel."""
BLOCK_CLIPPING_RATIOS = (1.05, 1.0, 0.95, 0.9, 0.85, 0.8, 0.7)
SCALE_LEVELS = 16
"""Each block's scale is a whole multiple, up to this, of one for its channel. An NPU can then widen 4 bits to 8."""


@dataclass(frozen=True)
class QuantParams:
    dtype: ir.DataType
    scale: Array
    zero_point: int = 0
    axis: int | None = None
    """Along which there is a scale for each channel, or for each block."""
    block_size: int = 0

    @property
    def lowest(self) -> float:
        return float((self.dtype.min - self.zero_point) * self.scale)

    @property
    def channel_scale(self) -> Array:
        """With blocks, the scale that theirs are multiples of."""
        return self.scale.max(self.axis).ravel() / SCALE_LEVELS if self.block_size else self.scale

    def quantize(self, values: Array) -> ir.TensorProtocol:
        return ir.Tensor(self._rounded(values).astype(self.dtype.numpy()))

    def error(self, values: Array) -> Array:
        """What quantizing and dequantizing adds to each value."""
        return np.asarray((self._rounded(values) - self.zero_point) * self.scale_for(values) - values)

    def _rounded(self, values: Array) -> Array:
        """The nearest integers, still as floats. It works in place, since a weight may be large."""
        wide = np.float64 if self.dtype.bitwidth > 16 else np.float32
        steps = np.divide(values, self.scale_for(values), dtype=wide, out=np.empty(values.shape, wide))
        np.rint(steps, out=steps)
        steps += self.zero_point
        steps[np.isnan(steps)] = 0
        return np.clip(steps, self.dtype.min, self.dtype.max, out=steps)

    def scale_for(self, values: Array) -> Array:
        """In a shape that broadcasts against the values."""
        if self.axis is None:
            return self.scale
        if self.block_size:
            return self.scale.repeat(self.block_size, self.axis)
        return self.scale.reshape(-1, *[1] * (values.ndim - self.axis - 1))


def of_activation(spec: ActivationSpec) -> QuantParams:
    if isinstance(spec, FixedSpec):
        return fixed(spec.bounds, spec.bits)
    return per_tensor(spec.bounds, spec.bits, spec.is_signed)


def unsolved(spec: Spec) -> QuantParams:
    """What is known without reading a weight. A scale that depends on one has its shape, and is 1."""
    match spec:
        case RangeSpec() | FixedSpec():
            return of_activation(spec)
        case WeightSpec() if spec.block_size:
            shape, input_axis = list(spec.constant.shape), 1 - spec.axis
            shape[input_axis] //= spec.block_size
            return QuantParams(SIGNED[spec.bits], np.ones(shape, np.float32), 0, input_axis, spec.block_size)
        case WeightSpec():
            scale = np.ones(spec.constant.shape[spec.axis], np.float32)
            if spec.is_signed:
                return QuantParams(SIGNED[spec.bits], scale, 0, spec.axis)
            return QuantParams(UNSIGNED[spec.bits], scale, 2 ** (spec.bits - 1), spec.axis)
        case BiasSpec():
            scale = np.ones_like(unsolved(spec.weight).channel_scale)
            return QuantParams(ir.DataType.INT32, scale, 0, len(spec.constant.shape) - 1 if scale.ndim else None)
        case HalfSpec():
            return QuantParams(ir.DataType.FLOAT16, np.ones((), np.float32))


def per_tensor(bounds: Bounds, bits: int, is_signed: bool = False) -> QuantParams:
    """Cover the bounds and 0. Signed parameters are symmetric."""
    low = max(min(bounds[0], 0), -LARGEST_END)
    high = min(max(bounds[1], 0), LARGEST_END)
    if is_signed:
        return QuantParams(SIGNED[bits], np.array(max(-low, high, SMALLEST_SPAN) / SIGNED[bits].max, np.float32))
    scale = max(high - low, SMALLEST_SPAN) / UNSIGNED[bits].max
    return QuantParams(UNSIGNED[bits], np.array(scale, np.float32), round(-low / scale))


def fixed(bounds: tuple[int, int], bits: int) -> QuantParams:
    """For a range that the provider dictates. Its upper end is one step beyond the last integer."""
    low, high = bounds
    return QuantParams(UNSIGNED[bits], np.array((high - low) / 2**bits, np.float32), -low * 2**bits // (high - low))


def per_channel(weight: Array, axis: int, bits: int, least_scale: Array | float = 0.0) -> QuantParams:
    """Symmetric parameters for a weight. At 4 bits, each channel is clipped for its least squared error."""
    dtype = SIGNED[bits]
    other_axes = tuple(each for each in range(weight.ndim) if each != axis)
    peaks = np.maximum(weight.max(other_axes), -weight.min(other_axes)).clip(SMALLEST_SPAN, LARGEST_END)

    def clipped_at(ratio: float) -> QuantParams:
        return QuantParams(dtype, np.maximum(peaks * ratio / dtype.max, least_scale).astype(np.float32), 0, axis)

    if bits > 4:
        return clipped_at(1.0)
    candidates = [clipped_at(ratio) for ratio in CLIPPING_RATIOS]
    errors = [np.square(each.error(weight)).sum(other_axes) for each in candidates]
    return QuantParams(dtype, np.choose(np.argmin(errors, axis=0), [each.scale for each in candidates]), 0, axis)


def per_block(
    weight: Array,
    axis: int,
    block_size: int,
    bits: int,
    least_scale: Array | float = 0.0,
    importance: Array | float = 1.0,
) -> QuantParams:
    """Two-level scales, known as LPBQ, for a matrix or a pointwise Conv's weight with its output channels along `axis`.

    Each block is clipped for its least squared error, in which each input channel counts by its `importance`.
    """
    dtype, by_output = SIGNED[bits], np.moveaxis(weight, axis, 0)
    blocks = np.ascontiguousarray(by_output).reshape(len(by_output), -1, block_size)
    counts = np.broadcast_to(np.float32(importance), blocks[0].size).reshape(-1, block_size)

    def error_with(scales: Array) -> Array:
        steps = blocks / scales[..., None]
        steps -= np.rint(steps).clip(dtype.min, dtype.max)
        return np.asarray(np.einsum("obi,obi,bi->ob", steps, steps, counts) * np.square(scales))

    def best_of(candidates: list[Array]) -> Array:
        return np.asarray(np.choose(np.argmin([error_with(each) for each in candidates], axis=0), candidates))

    unclipped = np.maximum(blocks.max(2) / dtype.max, blocks.min(2) / dtype.min).clip(SMALLEST_SPAN, LARGEST_END)
    ideal = best_of([unclipped * ratio for ratio in BLOCK_CLIPPING_RATIOS])
    unit = np.maximum(ideal.max(1) / SCALE_LEVELS, least_scale).astype(np.float32)[:, None]
    scales = best_of([(np.rint(ideal / unit) + step).clip(1, SCALE_LEVELS) * unit for step in (-1, 0, 1)])
    scales[np.arange(len(scales)), ideal.argmax(1)] = SCALE_LEVELS * unit[:, 0]  # A provider finds the unit from it.
    shaped = scales.reshape(*scales.shape, *weight.shape[2:])
    return QuantParams(dtype, np.ascontiguousarray(np.moveaxis(shaped, 0, axis)), 0, 1 - axis, block_size)
