"""The arithmetic of evening out values that would share one scale."""

import numpy as np
import onnx_ir as ir

from ..model.constants import Array, values_of

MIGRATION_STRENGTHS = (0, 0.3, 0.5, 0.7)
"""SmoothQuant's alpha. The first stands for no smoothing."""
MAX_EXPONENT = 6
LEAST_GAIN = 1.25
"""Of the error's energy: about 1 dB. Below it the extra Mul is not worth it."""


def smoothing_exponents(energy: Array, weights: list[Array]) -> Array | None:
    """For each channel of an activation, the power of two to move into the weights. None if that gains too little.

    A weight's rounding error is multiplied by its input channel, so a few channels of high `energy` cause most of the
    error. Scaling them down helps, until the rows that are scaled up widen the weights' own range by more.
    """
    log_ratio = np.log2(np.maximum(energy / (np.median(energy) or 1), 1)) / 2
    candidates = [np.rint(log_ratio * strength).clip(0, MAX_EXPONENT).astype(int) for strength in MIGRATION_STRENGTHS]
    errors = np.zeros(len(candidates))
    for weight in weights:
        magnitudes = np.abs(weight)
        peaks = magnitudes.max(0)
        errors += [_error_energy(energy, magnitudes, peaks, exponents) for exponents in candidates]
    best = int(errors.argmin())
    return candidates[best] if errors[best] * LEAST_GAIN < errors[0] else None


def _error_energy(energy: Array, magnitudes: Array, peaks: Array, exponents: Array) -> float:
    """Up to a constant factor. Each output channel's step is in proportion to its largest weight."""
    is_scaled = exponents > 0
    scaled = magnitudes[is_scaled] * np.float32(2 ** exponents[is_scaled, None])
    steps = np.maximum(peaks, scaled.max(0, initial=0))
    return float(np.square(steps, dtype=float).sum() * (energy / 4.0**exponents).sum())


def scaled_rows(weight: ir.TensorProtocol, factors: Array) -> ir.TensorProtocol:
    """The weight with each row times its factor. It is computed when it is read, and not kept."""
    column = np.float32(factors).reshape(-1, *[1] * (len(weight.shape) - 1))
    return ir.LazyTensor(lambda: ir.Tensor(values_of(weight) * column), weight.dtype, ir.Shape(weight.shape.numpy()))


def row_peaks(table: Array) -> Array:
    """Each row's largest magnitude, but at least 1/256 of the table's, since the peaks are stored in 16 bits."""
    other_axes = tuple(range(1, table.ndim))
    peaks = np.maximum(table.max(other_axes, keepdims=True), -table.min(other_axes, keepdims=True))
    return np.asarray(np.maximum(peaks, peaks.max() / 256 or 1))
