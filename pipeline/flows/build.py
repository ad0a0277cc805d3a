"""Fit, verify, quantize if asked, analyze once more, and save with a lock file."""

from dataclasses import replace

from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import SupportLevel
from onnxfit.stages.errors import DoesNotFit, OutputsDiffer

from ..config import fields, lock, targets
from ..config.jobs import Job
from ..config.sources import side_file
from ..execution.tasks import compute, compute_all
from ..report.records import Report
from .autoconf import Analyzer
from .blocks import calibrated, quantizer_for, with_held_back
from .device import check_on_device
from .graphs import Checked, Variant, checked, optimized
from .load import Source, with_samples
from .loop import Loop
from .optimize import one_pass
from .precision import Precision
from .results import blocks_of, describe, difference, differs, save_nodes, versions, written
from .run import Run


async def build(run: Run, job: Job, report: Report) -> None:
    quantizes = job.config.quantize.is_on
    if not job.config.build.analyze and not quantizes:
        source, variant = await one_pass(run, job, report)
        return await _save(run, job, job.config, source, variant, report)
    config = targets.naming(targets.only(job.config, run.executor), job.config)  # The lock says what ep=auto chose.
    config = targets.for_quantized(config) if quantizes else config
    target, source = targets.only(config, run.executor), await run.open(job.model, report, job.out)
    original = await with_samples(source.whole(job), job, run.outputs, report)
    original = await with_held_back(original, config) if quantizes else original
    before = await checked(run, source.structure(job), target, config)
    fit_for = targets.with_floats(config) if quantizes and not target.takes_floats else config
    variant = await _fitted(Loop(run, original, targets.only(fit_for, run.executor), fit_for, report), before)
    report.notes += targets.explain_choice(job.config, target)

    if quantizes:
        quantizer = await quantizer_for(variant.model, calibrated(variant, config), config)
        plan, model = await Precision(run, job.with_config(config), target, variant, quantizer, report).settle()
        recipe = lock.Recipe(plan, await compute(quantizer.calibration))
        variant, found = replace(variant, model=model), await checked(run, model, target, config, model)
    else:
        await describe(job, variant, report)
        analyzed = await Analyzer(run, target, config, is_build=True).analyzed(variant, variant.model)
        recipe, found, report.analysis = None, analyzed.checked, [await compute(analyzed.analysis)]
    await save_nodes(run, job, found, report)
    if run.shows_blocks:
        report.partition_before = await blocks_of(original.model, config)
        report.partition = await blocks_of(variant.model, config)
    if not quantizes:
        await check_on_device(run, job, original, variant.model, target, report)
    if (final := report.analysis[0]).lint.errors and not config.build.allow_unsupported:
        cause = next(cause for cause in final.causes if cause.level == SupportLevel.UNSUPPORTED)
        what = f"{cause.current}: {cause.reason.removesuffix('.')}" if cause.kind != "error" else cause.current
        raise DoesNotFit(f"UNSUPPORTED nodes remain ({what}); --allow-unsupported-nodes writes it anyway")
    return await _save(run, job, config, source, variant, report, recipe)


async def _fitted(loop: Loop, before: Checked) -> Variant:
    """A capability that changes the outputs is dropped, unless it was the user's choice."""
    config = loop.config
    first = await checked(loop.run, optimized(loop.original, config.first_round(), config).model, loop.target, config)
    await compute_all(each.analysis() for each in (before, first))  # Side by side.
    while failed := await differs(variant := await loop.fit(before), config, loop.report):
        if failed.capability not in set(variant.capabilities) - set(config.optim.selection()) or not failed.capability:
            raise OutputsDiffer(difference(failed))
        loop.drop(failed.capability, difference(failed))
    return variant


async def _save(
    run: Run,
    job: Job,
    config: Config,
    source: Source,
    variant: Variant,
    report: Report,
    recipe: lock.Recipe | None = None,
) -> None:
    if job.out and (digests := written(run, await compute(variant.model), job, report)):
        path = lock.path_for(job.out)
        read = lock.describe_input(job.model, source.files, path, side_file(config.optim.rules))
        made = lock.Product(digests.pop(job.out), {file.name: digest for file, digest in digests.items()})
        record = lock.Lock(
            1 + bool(recipe), read, [*variant.capabilities], made, versions(), fields.portable(config), recipe
        )
        report.files.append(run.outputs.write(path, record.dumps()))
