"""Whether two models gave the same outputs on the CPU, and whether a device gave them closely enough."""

import itertools
from dataclasses import replace

from ..errors import BadInput
from ..metrics.measure import measure
from ..metrics.records import Figure, Metric, Threshold, worst
from ..model.records import File
from ..samples.accuracy import accuracies
from ..samples.compare import NO_NOISE, Difference, Tolerance, difference
from ..samples.records import Accuracy, Samples
from ..samples.running import stored
from ..workspace import Workspace
from .records import DeviceCheck, Verification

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
    feeds: Samples,
    metrics: tuple[Metric, ...],
    threshold: Threshold,
    metric_file: File | None = None,
    is_requantized: bool = False,
) -> Verification:
    """A model that was quantized anew cannot meet a tolerance, and is judged by the `metrics` instead.

    One that came quantized is held to both, since its tolerance can be as wide as its values.
    """
    result = _compare_by_tolerance(workspace, expected, actual, Tolerance(atol, rtol, expected.precision))
    outputs = accuracies(workspace, expected, actual) if result.trials else ()
    result = replace(result, inputs="seeded" if expected.is_seeded else "data", outputs=outputs)
    is_requantized = is_requantized or (actual.is_quantized and not expected.is_quantized)
    if not outputs or result.passed is None or not (is_requantized or expected.is_quantized):
        return result
    figures = threshold.judge(
        measure(workspace, metrics, feeds, expected, stored(workspace, actual.samples), metric_file)
    )
    if threshold.max_drop is not None and not any(each.task or each.fault for each in figures):
        raise BadInput("verify.max_drop needs labels that fit the model's classes or scores, or a language model")
    reason = _shortfall(figures) or (None if is_requantized else result.reason)
    outputs = _with_parts(outputs, figures)
    return replace(result, passed=not reason, reason=reason, outputs=outputs, snr_db=_lowest(outputs), metrics=figures)


def verify_device(
    workspace: Workspace,
    expected: Samples,
    actual: Samples,
    target: str,
    feeds: Samples,
    metrics: tuple[Metric, ...],
    threshold: Threshold,
    metric_file: File | None = None,
) -> DeviceCheck:
    backend = actual.backend if actual.opens else None
    if actual.error:
        return DeviceCheck(False, target, backend, reason=actual.error)
    figures = threshold.judge(
        measure(workspace, metrics, feeds, expected, stored(workspace, actual.samples), metric_file)
    )
    outputs = _with_parts(accuracies(workspace, expected, actual), figures)
    reason = _shortfall(figures)
    return DeviceCheck(
        not reason, target, backend, len(actual.samples), _lowest(outputs), outputs, reason, metrics=figures
    )


def _with_parts(outputs: tuple[Accuracy, ...], figures: tuple[Figure, ...]) -> tuple[Accuracy, ...]:
    """The columns that are judged apart are listed like outputs."""
    names = {each.name for each in outputs}
    parts = (each for each in figures if each.name == "snr" and each.output not in names)
    return (*outputs, *(Accuracy(each.output, each.value, fault=each.fault) for each in parts))


def _lowest(outputs: tuple[Accuracy, ...]) -> float | None:
    return min((each.snr_db for each in outputs if each.snr_db is not None), default=None)


def _shortfall(figures: tuple[Figure, ...]) -> str | None:
    figure = worst(figures)
    if figure is None or figure.passed:
        return None
    where = f" ({figure.worst_sample} is the worst of {figure.samples})" if figure.worst_sample else ""
    return f"output {figure.output!r} {figure.reason}{where}"


def _compare_by_tolerance(
    workspace: Workspace, expected: Samples, actual: Samples, tolerance: Tolerance
) -> Verification:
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
    differences: dict[str, list[Difference]] = {}
    is_large = any(workspace.blobs.path(each).stat().st_size > ROOM for each in expected.samples)
    trials = len(expected.samples)
    step = 1 if is_large else TOGETHER
    for start in range(0, trials, step):
        before, after = ([*stored(workspace, side.samples[start : start + step])] for side in (expected, actual))
        for name in before[0]:
            allowed = replace(tolerance, noise=expected.noise.get(name, NO_NOISE))
            differences.setdefault(name, []).append(
                difference([s[name] for s in before], [s[name] for s in after], allowed)
            )
        del before, after
    largest = max((each.largest for parts in differences.values() for each in parts), default=0.0)
    for name, parts in differences.items():
        if fault := next((each.fault for each in parts if each.fault), None):
            return Verification(False, largest, trials, f"output {name!r} {fault}")
    for name, parts in differences.items():
        if any(each.values for each in parts) and not any(each.compared for each in parts):
            return Verification(None, None, trials, f"output {name!r} is all NaN or infinite, in both models")
    if not any(each.values for parts in differences.values() for each in parts):
        return Verification(None, None, trials, "the outputs are empty for these inputs, in both models")
    return Verification(True, largest, trials)
