"""Fit, verify, analyze once more, and save with a lock file."""

from dataclasses import dataclass
from pathlib import Path

from onnxfit.stages.errors import DoesNotFit, OutputsDiffer

from ..config import fields, lock, targets
from ..config.jobs import Job
from ..config.sources import Source, side_file
from ..report.records import Report
from .graphs import analyzed, optimized, pinned
from .loop import Loop
from .run import Run
from .steps import blocks_of, described, difference, opened, proved, written


@dataclass(frozen=True)
class Build:
    with_blocks: bool = False

    async def __call__(self, run: Run, job: Job, report: Report) -> None:
        config, chosen = job.config, job.config.optim.selection()
        target = targets.only(config, run.executor) if config.build.analyze else None
        source = await opened(run, job.model, report)
        if job.out:
            run.outputs.permit(job.out)
        original = pinned(source.whole(), job)
        loop = Loop(run, original, pinned(source.structure(), job), target, config, report) if target else None

        while True:
            result = await loop.fit() if loop else optimized(original, chosen, config)
            report.verification = verification = await proved(original, result, config)
            if not verification or verification.passed is not False:
                break
            if not loop or verification.capability not in set(result.capabilities) - set(chosen):
                raise OutputsDiffer(difference(verification))
            loop.drop(str(verification.capability), difference(verification))

        model = await described(job, original, result, report)
        if target:
            report.analysis = [final := await (await analyzed(run, result.model, target, config)).analysis]
            report.notes += targets.explain_choice(config, target)
            if self.with_blocks:
                report.partition_before = await blocks_of(original, config)
                report.partition = await blocks_of(result.model, config)
            if final.lint.errors and not config.build.allow_unsupported:
                cause = next(cause.current for cause in final.causes if cause.kind == "error")
                raise DoesNotFit(f"UNSUPPORTED nodes remain ({cause}); --allow-unsupported-nodes writes it anyway")

        if job.out and (digests := written(run, model, job, report)):
            record = _lock(job, job.out, source, result.capabilities, digests)
            report.files.append(run.outputs.write(lock.path_for(job.out), record.dumps()))


def _lock(job: Job, out: Path, source: Source, enabled: tuple[str, ...], digests: dict[Path, str]) -> lock.Lock:
    return lock.Lock(
        lock_version=lock.LOCK_FORMAT,
        input=lock.describe_input(job.model, source, lock.path_for(out), side_file(job.config.optim.rules)),
        capabilities=list(enabled),
        output=lock.Product(digests[out], {file.name: digest for file, digest in digests.items() if file != out}),
        versions=lock.versions(),
        config={key: value for key, value in fields.document(job.config).items() if key not in fields.MACHINE_KEYS},
    )
