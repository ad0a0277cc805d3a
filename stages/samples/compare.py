"""Whether two models gave the same outputs. docs/verification.md has the basis of the tolerances."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..runtime.values import decode
from ..verify.records import Jitter, Samples, Verification
from ..workspace import Workspace

RTOL = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 6e-2}
STRAYS, STRAY_FACTOR = 1e-3, 100
"""A deep model amplifies rounding at a few places, so this share of float32 values may exceed the default so far."""
JITTERS, TIPPED = 2, 10
"""A quantized model's output may move this many times as far, and in this many times as many values, as its jitter."""
NO_JITTER = Jitter()


@dataclass(frozen=True)
class Tolerance:
    """Values match if |actual - expected| <= atol + rtol * |expected|. None stands for the type's default."""

    atol: float | None = None
    rtol: float | None = None
    precision: str | None = None
    jitter: Jitter = NO_JITTER


@dataclass(frozen=True)
class Difference:
    largest: float = 0.0
    fault: str | None = None
    compared: int = 0
    """How many values could have shown a fault: those that are not NaN or infinite."""
    values: int = 0


def verify(
    workspace: Workspace, expected: Samples, actual: Samples, atol: float | None, rtol: float | None
) -> Verification:
    for ours, theirs in itertools.zip_longest(expected.interface, actual.interface, fillvalue="nothing"):
        if ours != theirs:
            return Verification(False, reason=f"the interfaces differ: {theirs} is in the place of {ours}")
    was_broken = expected.opens and not actual.opens and actual.blames_model  # That needs no inputs to show.
    if expected.obstacle and not was_broken:
        return Verification(None, reason=expected.obstacle)
    if actual.obstacle:
        return Verification(False if actual.blames_model else None, reason=f"the other model: {actual.obstacle}")
    before, after = ([decode(workspace.blobs.read(blob)) for blob in side.trials] for side in (expected, actual))
    found = {}
    for name in before[0] if before else ():
        tolerance = Tolerance(atol, rtol, expected.precision, expected.jitter.get(name, NO_JITTER))
        found[name] = difference([trial[name] for trial in before], [trial[name] for trial in after], tolerance)
    largest, trials = max((d.largest for d in found.values()), default=0.0), len(before)
    for name, one in found.items():
        if one.fault:
            return Verification(False, largest, trials, f"output {name!r} {one.fault}")
    for name, one in found.items():
        if one.values and not one.compared:
            return Verification(None, None, trials, f"output {name!r} is all NaN or infinite, in both models")
    if not any(one.values for one in found.values()):
        return Verification(None, None, trials, "the outputs are empty for these inputs, in both models")
    return Verification(True, largest, trials)


def difference(expected: Sequence[Any], actual: Sequence[Any], tolerance: Tolerance) -> Difference:
    """Compare one output over all trials."""
    left, right = list(_leaves(list(expected))), list(_leaves(list(actual)))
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
    if tolerance.atol is not None:
        atol = tolerance.atol
    elif np.count_nonzero(gaps > atol + rtol * np.abs(old)) <= (STRAYS + TIPPED * tolerance.jitter.share) * a.size + 2:
        atol += JITTERS * tolerance.jitter.largest
    limits, fault = atol + rtol * np.abs(old), None
    if a.dtype == np.float32 and tolerance == Tolerance() and np.count_nonzero(gaps > limits) <= STRAYS * a.size:
        limits *= STRAY_FACTOR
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


def _leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    elif value is not None:
        yield path, np.asarray(value, np.float32 if isinstance(value, float) else None)
