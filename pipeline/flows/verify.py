from dataclasses import replace

from onnxfit.stages.errors import BadInput
from onnxfit.stages.model.records import Model
from onnxfit.stages.verify.records import Verification

from ..config import data, targets
from ..config.jobs import Job
from ..execution.tasks import compute
from ..report.records import Report
from .device import check_on_device
from .graphs import compared, diverging
from .load import Original, with_samples
from .run import Run


async def verify(run: Run, job: Job, report: Report, other: str | None) -> None:
    """Without `other`, the model on the device against itself on the CPU."""
    config = job.config
    if other is None and config.verify.on_device is False:
        raise BadInput("with one model there is only the device to compare with; name another, or leave it on")
    original = await with_samples((await run.open(job.model, report)).whole(job), job, run.outputs, report)
    if other is None:
        return await _alone(run, job, original, report)
    try:  # The other model may have been pinned already.
        await compute(model := (await run.open(other, report)).whole(replace(job, among_others=True)))
    except BadInput as error:
        raise BadInput(f"{other}: {str(error).removeprefix(f'{other}: ')}") from None
    found = await compute(compared(original, model, config))
    first = await compute(diverging(original, model, config)) if found.passed is False else None
    report.verification, report.exit_code = replace(found, first_divergence=first), int(not found.passed)
    if config.verify.on_device is True:
        await _on_device(run, job, original, model, report)
    return None


async def _alone(run: Run, job: Job, original: Original, report: Report) -> None:
    inputs = "data" if data.has_data(job.config) else "seeded"
    report.verification = Verification(None, reason="there is no other model", inputs=inputs)
    try:
        await _on_device(run, job, original, original.model, report)
    finally:
        if device := report.verification.device:
            report.verification = replace(report.verification, passed=device.passed, reason=device.reason)


async def _on_device(run: Run, job: Job, original: Original, model: Model, report: Report) -> None:
    """It was asked for, so it is a finding if it cannot be tried."""
    await check_on_device(run, job, original, model, targets.only(job.config, run.executor), report, is_asked=True)
    report.exit_code |= bool(report.verification and report.verification.device_skipped)
