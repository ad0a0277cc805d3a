"""`onnxfit verify`: two models on the CPU, or one on the device and on the CPU."""

from dataclasses import replace

from onnxfit.stages.errors import BadInput, OutputsDiffer
from onnxfit.stages.model.records import Model
from onnxfit.stages.verify.records import Verification

from ..config import data, targets
from ..config.jobs import Job
from ..execution.tasks import Pending, compute
from ..report.records import Report
from .device import Device
from .judging import compared, first_divergence
from .load import Original
from .results import DeviceTrial, Outcome
from .run import Run
from .samples import with_samples


async def verify(run: Run, job: Job, other: str | None) -> Outcome:
    config = job.config
    if other is None and config.verify.on_device is False:
        raise BadInput("with one model there is only the device to compare with; name another, or leave it on")
    source = await run.open(job.model)
    original = await with_samples(run, job, source.whole(job))
    if other is None:
        trial = await _on_device(run, job, original, original.model)
        verification = _verdict_of_the_device(trial, job)
        passed = trial.check is not None and trial.check.passed
    else:
        model = await _open_other(run, job, other)
        verification = await _on_cpu(original, model, job)
        trial = await _on_device(run, job, original, model) if config.verify.on_device is True else DeviceTrial()
        passed = bool(verification.passed) and not trial.skipped
    report = Report(
        model=source.name,
        overrides=job.point.overrides,
        name=job.name,
        exit_code=int(not passed),
        verification=trial.added_to(verification),
        files=[*trial.files],
        notes=[*original.notes],
    )
    return Outcome(report, OutputsDiffer(trial.failure) if trial.failure else None)


async def _open_other(run: Run, job: Job, path: str) -> Pending[Model]:
    try:
        model = (await run.open(path)).whole(replace(job, among_others=True))  # It may have been pinned already.
        await compute(model)
    except BadInput as error:
        raise BadInput(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    return model


async def _on_cpu(original: Original, model: Pending[Model], job: Job) -> Verification:
    is_by_metric = job.config.verify.metric not in ("auto", "snr")
    verification = await compute(compared(original, model, job.config, is_requantized=is_by_metric))
    if verification.passed is False and not is_by_metric:
        return replace(verification, first_divergence=await compute(first_divergence(original, model, job.config)))
    return verification


async def _on_device(run: Run, job: Job, original: Original, model: Pending[Model]) -> DeviceTrial:
    return await Device(run, job, targets.only(job.config, run.executor), original, is_asked=True).check(model)


def _verdict_of_the_device(trial: DeviceTrial, job: Job) -> Verification:
    inputs = "data" if data.has_data(job.config) else "seeded"
    if trial.check is None:
        return Verification(None, reason="there is no other model", inputs=inputs)
    return Verification(trial.check.passed, reason=trial.check.reason, inputs=inputs)
