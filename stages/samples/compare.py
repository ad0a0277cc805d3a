"""How two runs differ. docs/verification.md has the basis of the tolerances."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .records import Noise

Pairs = list[tuple[Any, Any]]
"""Pieces of what is expected, each with that of what came."""

RTOL = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 6e-2}
OUTLIER_SHARE, OUTLIER_FACTOR = 1e-3, 100
"""A deep model amplifies rounding at a few places, so this share of float32 values may exceed the default so far."""
NOISE_SIZE_FACTOR, NOISE_SHARE_FACTOR = 2, 10
"""A quantized model's output may move this many times as far, and in this many times as many values, as its noise."""
NO_NOISE = Noise()
PIECE = 1 << 20
"""So many values are widened to double at a time."""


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
    split = [piece for a, b in pairs for piece in zip(pieces(a), pieces(b), strict=True)]
    if not (size := sum(a.size for a, _ in split)):
        return Difference()
    if split[0][0].dtype.kind == "O":
        wrong = sum(np.count_nonzero(a != b) for a, b in split)
        return Difference(0.0, f"differs in {wrong:,} of {size:,} strings" if wrong else None, size, size)
    with np.errstate(all="ignore"):
        return _numbers(split, size, tolerance)


def pieces(array: Any, size: int = PIECE) -> list[Any]:
    flat = array.reshape(-1)
    return [flat[at : at + size] for at in range(0, flat.size, size)]


def _numbers(pairs: Pairs, size: int, tolerance: Tolerance) -> Difference:
    compared = sum(int(np.count_nonzero(np.isfinite(a) & np.isfinite(b))) for a, b in pairs)
    if not (unequal := sum(np.count_nonzero((a != b) & ~(np.isnan(a) & np.isnan(b))) for a, b in pairs)):
        return Difference(0.0, None, compared, size)
    dtype = pairs[0][0].dtype
    rtol, atol = tolerance.rtol or 0.0, 0.0
    if dtype.kind in "fc":
        rtol = max(RTOL[np.finfo(dtype).dtype.name], RTOL.get(tolerance.precision or "", 0.0))
        rtol = rtol if tolerance.rtol is None else tolerance.rtol
        atol = rtol * _typical(pairs, compared)

    def beyond(atol: float, factor: float = 1) -> int:
        return sum(int(np.count_nonzero(gaps > factor * (atol + rtol * sizes))) for gaps, sizes in _gaps(pairs))

    noisy = (OUTLIER_SHARE + NOISE_SHARE_FACTOR * tolerance.noise.share) * size + 2
    if tolerance.atol is not None:
        atol = tolerance.atol
    elif tolerance.noise.largest and beyond(atol) <= noisy:
        atol += NOISE_SIZE_FACTOR * tolerance.noise.largest
    wrong, fault = beyond(atol), None
    if dtype == np.float32 and tolerance == Tolerance() and 0 < wrong <= OUTLIER_SHARE * size:
        wrong = beyond(atol, OUTLIER_FACTOR)
    peaks, counts = zip(*((gaps.max(initial=0), gaps.size) for gaps, _ in _gaps(pairs)), strict=True)
    if odd := unequal - sum(counts):
        fault = f"differs in {odd:,} values that are NaN or infinite"
    elif wrong:
        fault = f"differs by up to {max(peaks):.3g}, in {wrong:,} of {size:,} values (atol {atol:.2g}, rtol {rtol:.2g})"
    return Difference(float(np.nan_to_num(max(peaks))), fault, compared, size)


def _gaps(pairs: Pairs) -> Iterator[tuple[Any, Any]]:
    """Where finite values differ: by how much, and how large the expected one is."""
    for a, b in pairs:
        where = (a != b) & np.isfinite(a) & np.isfinite(b)
        old, new = (side[where].astype(np.result_type(side, float)) for side in (a, b))
        least = 0 if a.dtype.kind in "fc" else 1  # A float64 loses the last bits of an int64.
        yield np.maximum(np.abs(new - old), least), np.abs(old)


def _typical(pairs: Pairs, count: int) -> float:
    """The upper quartile of the distinct magnitudes, which neither zeros, a mask's fill value nor outliers decide."""
    some = [np.abs(a[np.isfinite(a) & np.isfinite(b)][:: count // 100_003 + 1]) for a, b in pairs]
    magnitudes = np.unique(np.concatenate(some))
    return float(magnitudes[(magnitudes.size - 1) * 3 // 4]) if magnitudes.size else 0.0


def leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    elif value is not None:
        yield path, np.asarray(value, np.float32 if isinstance(value, float) else None)
