"""Whether two models gave the same outputs on the CPU, and whether a device gave them closely enough."""

import itertools
from dataclasses import replace

from ..samples.accuracy import accuracies
from ..samples.compare import NO_NOISE, Difference, Tolerance, difference
from ..samples.records import Accuracy, Samples
from ..samples.running import stored
from ..workspace import Workspace
from .records import DeviceCheck, Threshold, Verification

TOGETHER = 4
"""So many samples are compared at once. Their values set the scale of the tolerance, and share its allowances."""
ROOM = 64 << 20
"""Bytes. Larger samples are compared one by one."""


def verify(
    workspace: Workspace,
    expected: Samples,
    actual: Samples,
    atol: float | None,
    rtol: float | None,
    threshold: Threshold | None = None,
    is_requantized: bool = False,
) -> Verification:
    """A model that was quantized anew cannot meet a tolerance, and is held to `threshold` instead.

    One that came quantized is held to both, since its tolerance can be as wide as its values.
    """
    found = _verified(workspace, expected, actual, Tolerance(atol, rtol, expected.precision))
    figures = accuracies(workspace, expected, actual, bool(threshold and threshold.by_parts)) if found.trials else ()
    if threshold and figures and found.passed is not None and (is_requantized or expected.is_quantized):
        faults = _faults(figures, threshold)
        if not (found.passed or is_requantized):
            faults.append(str(found.reason))
        found = replace(found, passed=not faults, reason=next(iter(faults), None), snr_db=_lowest(figures))
    return replace(found, inputs="seeded" if expected.is_seeded else "data", outputs=figures)


def verify_device(
    workspace: Workspace, expected: Samples, actual: Samples, target: str, threshold: Threshold
) -> DeviceCheck:
    backend = actual.backend if actual.opens else None
    if actual.error:
        return DeviceCheck(False, target, backend, reason=actual.error)
    figures = accuracies(workspace, expected, actual, threshold.by_parts)
    faults, count = _faults(figures, threshold), len(actual.samples)
    return DeviceCheck(not faults, target, backend, count, _lowest(figures), figures, next(iter(faults), None))


def _lowest(figures: tuple[Accuracy, ...]) -> float | None:
    return min((each.snr_db for each in figures if each.snr_db is not None), default=None)


def _faults(figures: tuple[Accuracy, ...], threshold: Threshold) -> list[str]:
    return [f"output {each.name!r} {why}" for each in figures if (why := threshold.shortfall(each))]


def _verified(workspace: Workspace, expected: Samples, actual: Samples, tolerance: Tolerance) -> Verification:
    for ours, theirs in itertools.zip_longest(expected.interface, actual.interface, fillvalue="nothing"):
        if ours != theirs:
            return Verification(False, reason=f"the interfaces differ: {theirs} is in the place of {ours}")
    # That needs no inputs to show.
    was_broken = expected.opens and not actual.opens and (actual.blames_model or actual.lacks_kernel)
    if expected.error and not was_broken:
        return Verification(None, reason=expected.error)
    if actual.error:
        return Verification(
            False if was_broken or actual.blames_model else None, reason=f"the other model: {actual.error}"
        )
    found: dict[str, list[Difference]] = {}
    is_large = any(workspace.blobs.path(each).stat().st_size > ROOM for each in expected.samples)
    for start in range(0, trials := len(expected.samples), step := 1 if is_large else TOGETHER):
        before, after = ([*stored(workspace, side.samples[start : start + step])] for side in (expected, actual))
        for name in before[0]:
            own = replace(tolerance, noise=expected.noise.get(name, NO_NOISE))
            found.setdefault(name, []).append(difference([s[name] for s in before], [s[name] for s in after], own))
        del before, after
    largest = max((each.largest for parts in found.values() for each in parts), default=0.0)
    for name, parts in found.items():
        if fault := next((each.fault for each in parts if each.fault), None):
            return Verification(False, largest, trials, f"output {name!r} {fault}")
    for name, parts in found.items():
        if any(each.values for each in parts) and not any(each.compared for each in parts):
            return Verification(None, None, trials, f"output {name!r} is all NaN or infinite, in both models")
    if not any(each.values for parts in found.values() for each in parts):
        return Verification(None, None, trials, "the outputs are empty for these inputs, in both models")
    return Verification(True, largest, trials)
