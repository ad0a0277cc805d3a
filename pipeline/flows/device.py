"""The device check: the result on the provider, against the original on the CPU."""

import re
from dataclasses import replace

from onnxfit.stages.errors import OutputsDiffer
from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target
from onnxfit.stages.samples.records import Samples
from onnxfit.stages.verify.records import DeviceCheck, WrongNode

from ..config import targets
from ..config.jobs import Job
from ..execution.cached import Absent
from ..execution.tasks import compute
from ..report.records import Report
from . import catalog
from .graphs import bar_of, expected
from .load import Original
from .run import Run


async def check_on_device(
    run: Run,
    job: Job,
    original: Original,
    model: Model,
    target: Target,
    report: Report,
    is_asked: bool = False,
    context: Model | None = None,
) -> None:
    """Add it to the report's verification, or why it was not tried. Raises `OutputsDiffer` if it fails.

    The model's compiled `context` is run in its place, except to look for the node that is to blame.
    """
    found = await try_on_device(run, job, original, model, target, report, is_asked, context)
    if found and not found.passed:
        raise OutputsDiffer(await blame(run, job, original, model, target, report))


async def try_on_device(
    run: Run,
    job: Job,
    original: Original,
    model: Model,
    target: Target,
    report: Report,
    is_asked: bool = False,
    context: Model | None = None,
) -> DeviceCheck | None:
    if (verification := report.verification) is None:
        return None
    reference, found = expected(original), None
    why = None if is_asked else await _why_not(run, job, model, target, report)
    if not why and (error := await compute(reference.error)):
        why = f"there is nothing to compare with: {error}"
    if not why:
        actual, bar = on_device(run, job, original, context or model, target), bar_of(job.config)
        try:
            found = await compute(catalog.verify_device(expected=reference, actual=actual, target=str(target), bar=bar))
            why = f"{target} takes none of its nodes" if found.backend == "cpu" else None
        except Absent:
            if is_asked or job.config.verify.on_device is True:
                raise
            why = f"{target} is not installed, and the shared cache lacks this run"
    report.verification = replace(verification, device=None if why else found, device_skipped=why)
    if why and job.config.verify.on_device is True:
        raise OutputsDiffer(f"the check on the device was asked for and cannot be made: {why}")
    return report.verification.device


async def blame(run: Run, job: Job, original: Original, model: Model, target: Target, report: Report) -> str:
    """Look for the first node that goes wrong in the report's device check. Returns what to tell the user."""
    found = report.verification and report.verification.device
    assert report.verification and found
    search = catalog.wrong_node(
        model=model,
        feeds=original.feeds,
        expected=expected(original),
        actual=on_device(run, job, original, model, target),
        bar=bar_of(job.config),
        provider=targets.installation(target, job.config, run.executor),
    )
    if not (found.samples and (node := await compute(search))):
        return f"the outputs are wrong on {found.place}: {found.reason}"
    report.verification = replace(report.verification, device=replace(found, first_divergence=node.name))
    if run.saving.levels:
        report.files += _saved(run, job, target, node)
    return f"the outputs are wrong on {found.place}, first at the node {node.name} ({node.op_type}): {found.reason}"


def on_device(run: Run, job: Job, original: Original, model: Model, target: Target) -> Samples:
    provider, count = targets.installation(target, job.config, run.executor), job.config.verify.device_samples
    return catalog.device_outputs(model=model, feeds=original.feeds, count=count, provider=provider)


async def _why_not(run: Run, job: Job, model: Model, target: Target, report: Report) -> str | None:
    config = job.config
    if config.verify.on_device != "auto":
        return None if config.verify.on_device else "it was turned off"
    if target.provider == "cpu":
        return "the CPU is the target"
    if not targets.can_ask(target, config, run.executor):
        return f"{target} is not installed"
    if job.is_runner_up:
        return "a sweep tries only its best point; --on-device tries them all"
    if any(each.lint.errors for each in report.analysis):
        return "UNSUPPORTED nodes remain"
    if await compute(catalog.summary(model=model).bytes) > config.verify.device_limit_gb * 1e9:
        report.notes.append(f"The model is above verify.device_limit_gb; --on-device runs it on {target} even so.")
        return "it is too large"
    return None


def _saved(run: Run, job: Job, target: Target, node: WrongNode) -> list[str]:
    stem = re.sub("[^A-Za-z0-9]+", "_", f"wrong {node.op_type} {node.name}").strip("_")[:80]
    folder, read = run.saving.folder_for(job, target), run.cached.store.fetch(node.model, node.inputs).read
    files = {f"{stem}.onnx": node.model, f"{stem}.npz": node.inputs}
    return [run.outputs.write(folder / name, read(blob)) for name, blob in files.items()]
