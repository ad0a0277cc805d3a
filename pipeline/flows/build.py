"""Fit, verify, analyze once more, and save with a lock file."""

from dataclasses import dataclass
from pathlib import Path

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import DoesNotFit, OutputsDiffer

from ..config import fields, lock, targets
from ..config.jobs import Job
from ..config.sources import side_file
from ..execution.tasks import compute, compute_all
from ..report.records import Report
from .autoconf import analyzed
from .graphs import checked, optimized
from .load import Source
from .loop import Loop
from .results import blocks_of, described, difference, verified, versions, written
from .run import Run


@dataclass(frozen=True)
class Build:
    with_blocks: bool = False

    async def __call__(self, run: Run, job: Job, report: Report) -> None:
        config, chosen = job.config, job.config.optim.selection()
        target = targets.only(config, run.executor) if config.build.analyze else None
        config = targets.naming(target, config) if target else config  # So that the lock says what ep=auto chose.
        source = await run.open(job.model, report)
        if job.out:
            run.outputs.permit(job.out)
        original, loop = source.whole(job), None
        variant = optimized(original, chosen, config)
        if target:
            loop = Loop(run, original, target, config, report)
            both = [
                (await checked(run, each, target, config)).analysis() for each in (source.structure(job), variant.model)
            ]
            report.before, _ = await compute_all(both)  # The first round need not wait for the original's.

        while True:
            variant = await loop.fit() if loop else variant
            report.verification = verification = await verified(variant, config)
            if not verification or verification.passed is not False:
                break
            if not loop or verification.capability not in set(variant.capabilities) - set(chosen):
                raise OutputsDiffer(difference(verification))
            loop.drop(str(verification.capability), difference(verification))

        model = await described(job, variant, report)
        if target:
            report.analysis = [final := await compute(await analyzed(run, variant, target, config, variant.model))]
            report.notes += targets.explain_choice(job.config, target)
            if self.with_blocks:
                report.partition_before = await blocks_of(original, config)
                report.partition = await blocks_of(variant.model, config)
            if final.lint.errors and not config.build.allow_unsupported:
                cause = next(cause.current for cause in final.causes if cause.kind == "error")
                raise DoesNotFit(f"UNSUPPORTED nodes remain ({cause}); --allow-unsupported-nodes writes it anyway")

        if job.out and (digests := written(run, model, job, report)):
            record = _lock(job, config, job.out, source, variant.capabilities, digests)
            report.files.append(run.outputs.write(lock.path_for(job.out), record.dumps()))


def _lock(
    job: Job, config: Config, out: Path, source: Source, enabled: tuple[str, ...], digests: dict[Path, str]
) -> lock.Lock:
    return lock.Lock(
        lock_version=lock.LOCK_FORMAT,
        input=lock.describe_input(job.model, source.files, lock.path_for(out), side_file(config.optim.rules)),
        capabilities=list(enabled),
        output=lock.Product(digests[out], {file.name: digest for file, digest in digests.items() if file != out}),
        versions=versions(),
        config={key: value for key, value in fields.document(config).items() if key not in fields.MACHINE_KEYS},
    )
