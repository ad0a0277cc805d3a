"""Exact rewrites that even out what shares a scale, made just before quantizing."""

import numpy as np
import onnx_ir as ir

from ..model.constants import Array, values_of

STRENGTHS = (0.3, 0.5, 0.7)
MAX_SHIFT = 6
LEAST_GAIN = 1.25
"""Of the noise's energy: about 1 dB. Below it the extra Mul is not worth it."""


def shifts(energy: Array, weights: list[Array]) -> Array | None:
    """How many factors of 2 to move from each channel of an activation into the rows of the weights that it meets.

    A weight's rounding error is multiplied by its channel, so a few loud channels make most of the noise. Made quieter,
    they multiply less of it, for as long as their rows do not widen the weights' scales by more.
    """
    loudness = np.log2(np.maximum(energy / (np.median(energy) or 1), 1)) / 2
    trials = [np.rint(loudness * strength).clip(0, MAX_SHIFT).astype(int) for strength in (0, *STRENGTHS)]
    noise = np.zeros(len(trials))
    for magnitudes in map(np.abs, weights):
        peaks = magnitudes.max(0)
        for place, own in enumerate(trials):
            raised = magnitudes[own > 0] * np.float32(2 ** own[own > 0, None])
            noise[place] += (
                np.square(np.maximum(peaks, raised.max(0, initial=0)), dtype=float).sum() * (energy / 4.0**own).sum()
            )
    return trials[best] if noise[best := int(noise.argmin())] * LEAST_GAIN < noise[0] else None


def scaled_rows(weight: ir.TensorProtocol, factors: Array) -> ir.TensorProtocol:
    """It is computed when it is read, and not kept."""
    column = np.float32(factors).reshape(-1, *[1] * (len(weight.shape) - 1))
    return ir.LazyTensor(lambda: ir.Tensor(values_of(weight) * column), weight.dtype, ir.Shape(weight.shape.numpy()))


def row_sizes(table: Array) -> Array:
    """Each row's largest magnitude. No row is taken for less than 1/256 of the largest, which 16 bits would blur."""
    others = tuple(range(1, table.ndim))
    peaks = np.maximum(table.max(others, keepdims=True), -table.min(others, keepdims=True))
    return np.asarray(np.maximum(peaks, peaks.max() / 256 or 1))
