"""How two runs differ. docs/verification.md has the basis of the tolerances."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .records import Noise

RTOL = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 6e-2}
OUTLIER_SHARE, OUTLIER_FACTOR = 1e-3, 100
"""A deep model amplifies rounding at a few places, so this share of float32 values may exceed the default so far."""
NOISE_SIZE_FACTOR, NOISE_SHARE_FACTOR = 2, 10
"""A quantized model's output may move this many times as far, and in this many times as many values, as its noise."""
NO_NOISE = Noise()


@dataclass(frozen=True)
class Tolerance:
    """Values match if |actual - expected| <= atol + rtol * |expected|. None stands for the type's default."""

    atol: float | None = None
    rtol: float | None = None
    precision: str | None = None
    noise: Noise = NO_NOISE


@dataclass(frozen=True)
class Difference:
    largest: float = 0.0
    fault: str | None = None
    compared: int = 0
    """How many values could have shown a fault: those that are not NaN or infinite."""
    values: int = 0


def difference(expected: Sequence[Any], actual: Sequence[Any], tolerance: Tolerance) -> Difference:
    """Compare one output over all samples."""
    left, right = list(leaves(list(expected))), list(leaves(list(actual)))
    if [path for path, _ in left] != [path for path, _ in right]:
        return Difference(fault="has other elements or keys")
    pairs = [(a, b) for (_, a), (_, b) in zip(left, right, strict=True)]
    for a, b in pairs:
        if a.dtype != b.dtype:
            return Difference(fault=f"is {b.dtype}, not {a.dtype}")
        if a.shape != b.shape:
            return Difference(fault=f"has shape {list(b.shape)}, not {list(a.shape)}")
    if not pairs:
        return Difference()
    a, b = (np.concatenate([array.ravel() for array in side]) for side in zip(*pairs, strict=True))
    if a.dtype.kind == "O":
        wrong = np.count_nonzero(a != b)
        return Difference(0.0, f"differs in {wrong:,} of {a.size:,} strings" if wrong else None, a.size, a.size)
    with np.errstate(all="ignore"):
        return _numbers(a, b, tolerance)


def _numbers(a: Any, b: Any, tolerance: Tolerance) -> Difference:
    finite = np.isfinite(a) & np.isfinite(b)
    compared = int(np.count_nonzero(finite))
    unequal = (a != b) & ~(np.isnan(a) & np.isnan(b))
    if not unequal.any():
        return Difference(0.0, None, compared, a.size)
    old, new = (side[unequal & finite].astype(np.result_type(side, float)) for side in (a, b))
    rtol = atol = 0.0
    gaps = np.abs(new - old)
    if a.dtype.kind in "fc":
        rtol = max(RTOL[np.finfo(a.dtype).dtype.name], RTOL.get(tolerance.precision or "", 0.0))
        rtol = rtol if tolerance.rtol is None else tolerance.rtol
        atol = rtol * _typical(a[finite])
    else:
        rtol, gaps = tolerance.rtol or 0.0, np.maximum(gaps, 1)  # A float64 loses the last bits of an int64.
    noisy = (OUTLIER_SHARE + NOISE_SHARE_FACTOR * tolerance.noise.share) * a.size + 2
    if tolerance.atol is not None:
        atol = tolerance.atol
    elif np.count_nonzero(gaps > atol + rtol * np.abs(old)) <= noisy:
        atol += NOISE_SIZE_FACTOR * tolerance.noise.largest
    limits, fault = atol + rtol * np.abs(old), None
    if a.dtype == np.float32 and tolerance == Tolerance() and np.count_nonzero(gaps > limits) <= OUTLIER_SHARE * a.size:
        limits *= OUTLIER_FACTOR
    if odd := np.count_nonzero(unequal & ~finite):
        fault = f"differs in {odd:,} values that are NaN or infinite"
    elif wrong := np.count_nonzero(gaps > limits):
        allowed = f"atol {atol:.2g}, rtol {rtol:.2g}"
        fault = f"differs by up to {gaps.max():.3g}, in {wrong:,} of {a.size:,} values ({allowed})"
    return Difference(float(np.nan_to_num(gaps.max(initial=0))), fault, compared, a.size)


def _typical(values: Any) -> float:
    """The upper quartile of the distinct magnitudes, which neither zeros, a mask's fill value nor outliers decide."""
    magnitudes = np.unique(np.abs(values[:: values.size // 100_003 + 1]))
    return float(magnitudes[(magnitudes.size - 1) * 3 // 4]) if magnitudes.size else 0.0


def leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    elif value is not None:
        yield path, np.asarray(value, np.float32 if isinstance(value, float) else None)
