"""Fit, verify, analyze once more, and save with a lock file."""

from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import SupportLevel
from onnxfit.stages.errors import DoesNotFit, OutputsDiffer

from ..config import fields, lock, targets
from ..config.jobs import Job
from ..config.sources import side_file
from ..execution.tasks import compute, compute_all
from ..report.records import Report
from .autoconf import Analyzer
from .device import check_on_device
from .graphs import Variant, checked, optimized
from .load import Source, with_samples
from .loop import Loop
from .optimize import one_pass
from .results import blocks_of, describe, difference, differs, save_nodes, versions, written
from .run import Run


async def build(run: Run, job: Job, report: Report) -> None:
    if not job.config.build.analyze:
        source, variant = await one_pass(run, job, report)
        return await _save(run, job, job.config, source, variant, report)
    target = targets.only(job.config, run.executor)
    config = targets.naming(target, job.config)  # So that the lock says what ep=auto chose.
    source = await run.open(job.model, report, job.out)
    original, chosen = await with_samples(source.whole(job), job, run.outputs, report), config.optim.selection()
    loop, before = (
        Loop(run, original, target, config, report),
        await checked(run, source.structure(job), target, config),
    )
    first = await checked(run, optimized(original, chosen, config).model, target, config)
    await compute_all(each.analysis() for each in (before, first))  # Side by side.

    while failed := await differs(variant := await loop.fit(before), config, report):
        if failed.capability is None or failed.capability not in set(variant.capabilities) - set(chosen):
            raise OutputsDiffer(difference(failed))
        loop.drop(failed.capability, difference(failed))

    await describe(job, variant, report)
    found = await Analyzer(run, target, config, is_build=True).analyzed(variant, variant.model)
    report.analysis = [final := await compute(found.analysis)]
    report.notes += targets.explain_choice(job.config, target)
    await save_nodes(run, job, found.checked, report)
    if run.shows_blocks:
        report.partition_before = await blocks_of(original.model, config)
        report.partition = await blocks_of(variant.model, config)
    await check_on_device(run, job, original, variant.model, target, report)
    if final.lint.errors and not config.build.allow_unsupported:
        cause = next(cause for cause in final.causes if cause.level == SupportLevel.UNSUPPORTED)
        what = f"{cause.current}: {cause.reason.removesuffix('.')}" if cause.kind != "error" else cause.current
        raise DoesNotFit(f"UNSUPPORTED nodes remain ({what}); --allow-unsupported-nodes writes it anyway")
    return await _save(run, job, config, source, variant, report)


async def _save(run: Run, job: Job, config: Config, source: Source, variant: Variant, report: Report) -> None:
    if job.out and (digests := written(run, await compute(variant.model), job, report)):
        path = lock.path_for(job.out)
        read = lock.describe_input(job.model, source.files, path, side_file(config.optim.rules))
        made = lock.Product(digests.pop(job.out), {file.name: digest for file, digest in digests.items()})
        record = lock.Lock(lock.LOCK_FORMAT, read, [*variant.capabilities], made, versions(), fields.portable(config))
        report.files.append(run.outputs.write(path, record.dumps()))
