"""Fit, verify, quantize if asked, compile if asked, try on the device, and save with a lock file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import SupportLevel
from onnxfit.stages.errors import BadInput, DoesNotFit, OutputsDiffer
from onnxfit.stages.providers.records import Installation, Target
from onnxfit.stages.samples.records import Ranges

from ..config import data, lock, targets
from ..config.jobs import Job
from ..execution.tasks import compute, compute_all
from ..report import gate
from ..report.records import Report
from ..report.usage import usage
from . import assumptions, catalog
from .autoconf import Analyzer
from .blocks import calibrated, quantizer_for, with_held_back
from .contexts import compiled, opened
from .decoder import split
from .device import check_on_device
from .graphs import Checked, Variant, checked, measured, optimized
from .load import Source, with_samples
from .loop import Loop
from .optimize import one_pass
from .parts import Part, for_each
from .precision import Plan, Precision
from .results import blocks_of, describe, difference, differs, is_ours, save_nodes
from .run import Run
from .saving import save_with_lock


async def build(run: Run, job: Job, report: Report) -> None:
    asked = job.config
    if asked.save.share_weights and not (asked.save.context and asked.decoder.cache_length):
        raise BadInput("save.share_weights is for the two contexts of a decoder: it needs --context and a cache_length")
    gate.baseline(job)  # A fault in it shows before any long work.
    needs_target = (asked.quantize.is_on, asked.save.context, asked.decoder.cache_length, gate.has_gate(job, True))
    if not (asked.build.analyze or any(needs_target)):
        source, variant = await one_pass(run, job, report)
        return await save_with_lock(run, job, source, [Part(job, report, variant)])
    job = job.with_config(config := _settled(asked, run))
    target, source = targets.only(config, run.executor), await run.open(job.model, report, job.out)
    report.notes += targets.explain_choice(asked, target)

    pair = await split(run, job, source, report) if config.decoder.cache_length else None
    parts = pair.parts if pair else [await _whole(run, job, source, report)]
    parts = await for_each(partial(_fitted, run, target), parts, report)
    if config.quantize.is_on:
        parts = await for_each(partial(_quantized, run, target, parts, {}), parts, report)
    else:
        parts = await for_each(partial(_analyzed, run, target), parts, report)
    if gate.has_gate(job, is_build=True):
        await for_each(partial(_gated, job), parts, report)
    if config.save.context and not any(map(_misfit, parts)):
        parts = await compiled(run, parts, target)
    parts = await for_each(partial(_tried, run, target), parts, report)

    if pair:
        await pair.check(run, target, parts, report)
    await save_with_lock(run, job, source, parts)
    if pair:
        pair.describe(parts, report)
    installed = run.executor.versions(Installation(target, config.ep.python)) if target.entry.built_into else {}
    report.usage = usage(target, {part.name: part.report for part in parts}, installed)
    return None


def _settled(asked: Config, run: Run) -> Config:
    """The lock says what ep=auto chose."""
    target = targets.only(asked, run.executor)
    if asked.save.context:
        if target.is_reference:
            raise BadInput("the CPU compiles no context; --context needs another provider, such as ep=qnn")
        targets.installation(target, asked, run.executor)
    config = targets.naming(target, asked)
    return targets.for_quantized(config) if config.quantize.is_on else config


async def _whole(run: Run, job: Job, source: Source, report: Report) -> Part:
    original = await with_samples(source.whole(job), job, run.outputs, report)
    original = await with_held_back(original, job.config) if job.config.quantize.is_on else original
    return Part(job, report, Variant(original, (), [], source.structure(job)))


async def _fitted(run: Run, target: Target, part: Part) -> Part:
    """A capability that changes the outputs, or may do so, is dropped, unless it was the user's choice."""
    config, original = part.job.config, part.variant.original
    before = await checked(run, part.variant.model, target, config)
    config = targets.with_floats(config) if config.quantize.is_on and not target.takes_floats else config
    loop = Loop(run, original, targets.only(config, run.executor), config, part.report)
    first = await checked(run, optimized(original, config.first_round(), config).model, loop.target, config)
    await compute_all(each.analysis() for each in (before, first))  # Side by side.
    while True:
        variant = await loop.fit(before)
        broken = await assumptions.breaches(variant, loop.target)
        if unsafe := next((name for name in broken if is_ours(name, variant, config)), None):
            loop.drop(unsafe, broken[unsafe])
        elif failed := await differs(variant, config, part.report):
            if not (failed.capability and is_ours(failed.capability, variant, config)):
                raise OutputsDiffer(difference(failed))
            loop.drop(failed.capability, difference(failed))
        else:
            part.report.notes += await assumptions.notes(variant, loop.target, is_seeded=not data.has_data(config))
            return replace(part, variant=variant)


def _ranges(part: Part, parts: Sequence[Part]) -> Ranges:
    """A decode step shows only one token, and both models of a decoder should round alike."""
    found, structure = measured(part.variant), part.variant.model.structure
    for other in (each.variant for each in parts if each is not part):
        found = catalog.pooled(structure=structure, own=found, sibling=other.model.structure, theirs=measured(other))
    return found


async def _quantized(run: Run, target: Target, parts: Sequence[Part], agreed: Plan, part: Part) -> Part:
    """The first part's plan is put in `agreed`, and is then the next one's."""
    config, variant = part.job.config, part.variant
    quantizer = await quantizer_for(variant.model, calibrated(variant, _ranges(part, parts), target, config), config)
    plan, model = await Precision(run, part.job, target, variant, quantizer, part.report).settle(agreed)
    agreed |= plan
    part = replace(part, variant=replace(variant, model=model))
    await _describe_nodes(run, part, await checked(run, model, target, config, model))
    return replace(part, recipe=lock.Recipe(plan, await compute(quantizer.calibration)))


async def _analyzed(run: Run, target: Target, part: Part) -> Part:
    await describe(part.job, part.variant, part.report)
    analyzed = await Analyzer(run, target, part.job.config, is_build=True).analyzed(part.variant, part.variant.model)
    part.report.analysis = [await compute(analyzed.analysis)]
    await _describe_nodes(run, part, analyzed.checked)
    return part


async def _describe_nodes(run: Run, part: Part, found: Checked) -> None:
    await save_nodes(run, part.job, found, part.report)
    if run.shows_blocks:
        part.report.partition_before = await blocks_of(part.variant.original.model, part.job.config)
        part.report.partition = await blocks_of(part.variant.model, part.job.config)


async def _gated(job: Job, part: Part) -> Part:
    part.report.gate = found = gate.judge(job, part.report, is_build=True)
    if not found.passed:
        raise DoesNotFit("; ".join(found.findings))
    return part


async def _tried(run: Run, target: Target, part: Part) -> Part:
    """On the device, as the context if that opens. Quantizing has tried the plain model already."""
    job, variant, report = part.job, part.variant, part.report
    context = await opened(run, part, target)
    if context or not part.recipe:
        await check_on_device(run, job, variant.original, variant.model, target, report, context=context)
    if context and report.context and report.verification and report.verification.device:
        report.context = replace(report.context, unchecked=None)
    if what := _misfit(part):
        raise DoesNotFit(f"UNSUPPORTED nodes remain ({what}); --allow-unsupported-nodes writes it anyway")
    return part


def _misfit(part: Part) -> str | None:
    if not (final := part.report.analysis[0]).lint.errors or part.job.config.build.allow_unsupported:
        return None
    cause = next(cause for cause in final.causes if cause.level == SupportLevel.UNSUPPORTED)
    return f"{cause.current}: {cause.reason.removesuffix('.')}" if cause.kind != "error" else cause.current
