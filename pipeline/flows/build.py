"""Fit, verify, analyze once more, and save with a lock file."""

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import DoesNotFit, OutputsDiffer

from ..config import fields, lock, targets
from ..config.jobs import Job
from ..config.sources import side_file
from ..execution.tasks import compute, compute_all
from ..report.records import Report
from .autoconf import analyzed
from .graphs import Variant, checked, optimized
from .load import Source
from .loop import Loop
from .optimize import one_pass
from .results import blocks_of, describe, difference, differs, versions, written
from .run import Run


async def build(run: Run, job: Job, report: Report) -> None:
    if not job.config.build.analyze:
        source, variant = await one_pass(run, job, report)
        return await _save(run, job, job.config, source, variant, report)
    target = targets.only(job.config, run.executor)
    config = targets.naming(target, job.config)  # So that the lock says what ep=auto chose.
    source = await run.open(job.model, report, job.out)
    loop, chosen = Loop(run, source.whole(job), target, config, report), config.optim.selection()
    # The first round need not wait for the analysis of the original.
    models = (source.structure(job), optimized(loop.original, chosen, config).model)
    report.before, _ = await compute_all([(await checked(run, each, target, config)).analysis() for each in models])

    while failed := await differs(variant := await loop.fit(), config, report):
        if failed.capability is None or failed.capability not in set(variant.capabilities) - set(chosen):
            raise OutputsDiffer(difference(failed))
        loop.drop(failed.capability, difference(failed))

    await describe(job, variant, report)
    report.analysis = [final := await compute(await analyzed(run, variant, target, config, variant.model))]
    report.notes += targets.explain_choice(job.config, target)
    if run.shows_blocks:
        report.partition_before = await blocks_of(variant.original, config)
        report.partition = await blocks_of(variant.model, config)
    if final.lint.errors and not config.build.allow_unsupported:
        cause = next(cause.current for cause in final.causes if cause.kind == "error")
        raise DoesNotFit(f"UNSUPPORTED nodes remain ({cause}); --allow-unsupported-nodes writes it anyway")
    return await _save(run, job, config, source, variant, report)


async def _save(run: Run, job: Job, config: Config, source: Source, variant: Variant, report: Report) -> None:
    if job.out and (digests := written(run, await compute(variant.model), job, report)):
        path = lock.path_for(job.out)
        read = lock.describe_input(job.model, source.files, path, side_file(config.optim.rules))
        made = lock.Product(digests.pop(job.out), {file.name: digest for file, digest in digests.items()})
        record = lock.Lock(lock.LOCK_FORMAT, read, [*variant.capabilities], made, versions(), fields.portable(config))
        report.files.append(run.outputs.write(path, record.dumps()))
