"""What follows once a flow has settled on a variant: it is verified and described."""

from collections import Counter
from dataclasses import replace

from onnxfit.conf import capabilities
from onnxfit.conf.capabilities.capability import Capability
from onnxfit.conf.schema import Config
from onnxfit.stages.model.records import Model, Summary
from onnxfit.stages.verify.records import Latency, Verification

from ..config.jobs import Job
from ..execution.tasks import compute, compute_all
from ..report.records import Blocks, Change, Output, Report
from . import catalog
from .bisection import culprit
from .graphs import Checked, Variant, compared, diverging, optimized, resolved
from .load import Original
from .run import Run


async def differs(variant: Variant, config: Config, report: Report) -> Verification | None:
    """Verify, and return the verification if it fails. It names the capability to blame.

    If that was the user's choice, the job ends here, and it is worth more runs to name the first wrong tensor too.
    """
    original = variant.original
    found = await _verified(variant, config)
    report.verification = found if config.verify.enabled or found.passed is False else None
    if not report.verification or found.passed is not False:
        return None

    async def is_wrong(enabled: tuple[str, ...]) -> bool:
        return (await _verified(optimized(original, enabled, config), config)).passed is False

    guilty = await culprit(variant.capabilities, (), is_wrong) or config.optim.rules
    is_final = config.verify.enabled and not is_ours(guilty, variant, config)
    first = await compute(diverging(original, variant.model, config)) if is_final else None
    report.verification = replace(report.verification, capability=guilty, first_divergence=first)
    return report.verification


def is_ours(capability: str | None, variant: Variant, config: Config) -> bool:
    """Whether autoconf turned it on, so that it may be dropped."""
    return capability in variant.capabilities and capability not in config.optim.selection()


async def _verified(variant: Variant, config: Config) -> Verification:
    """With verification off, it must still open if the original does."""
    if not config.verify.enabled:
        if (error := await _error(variant.model)) is None or await _error(variant.original.model):
            return Verification(None)
        is_meant = not all(each.portable for each in await acted(variant))  # Such a fusion may have no CPU kernel.
        return Verification(None if is_meant else False, reason=f"ONNX Runtime cannot open the result: {error}")
    may_be = any(capabilities.REGISTRY[name].rounds_otherwise for name in variant.capabilities)
    is_requantized = may_be and any(each.rounds_otherwise for each in await acted(variant))
    return await compute(compared(variant.original, variant.model, config, is_requantized=is_requantized))


async def _error(model: Model) -> str | None:
    return await compute(resolved(model).error)


async def acted(variant: Variant) -> list[Capability]:
    """Those that changed something."""
    changed = {name for step in await compute_all(step for _, step in variant.steps) for name in step.changes}
    return [each for name, each in capabilities.REGISTRY.items() if name in changed]


def difference(verification: Verification) -> str:
    blame = f"{verification.capability} changes the outputs" if verification.capability else "the outputs differ"
    where = f", first at the tensor {verification.first_divergence}" if verification.first_divergence else ""
    return f"{blame}{where}: {verification.reason}"


async def describe(job: Job, variant: Variant, report: Report) -> Model:
    """Put what the pipes did, and what came of it, in the report."""
    before, after = await compute_all(catalog.summary(model=each) for each in (variant.original.model, variant.model))
    steps, pipes = await compute_all(step for _, step in variant.steps), dict[str, Change]()
    for (pipe, _), step in zip(variant.steps, steps, strict=True):
        so_far = pipes.get(pipe, Change(pipe, {}))
        pipes[pipe] = Change(
            pipe, dict(Counter(so_far.changes) + Counter(step.changes)), so_far.declined + step.declined
        )
    report.pipes = list(pipes.values())
    report.notes += dict.fromkeys(note for step in steps for note in step.notes)
    is_machine_specific = any(each.machine_specific for each in await acted(variant))
    model, why = await compute(variant.model), why_not_portable(after, is_machine_specific)
    figures = (after.nodes, after.bytes, after.domains, not why, why, variant.capabilities, before.nodes)
    report.output = Output(None, model.graph.digest, *figures)
    if job.config.latency.enabled:
        report.latency = await compute(timed(variant.original, variant.model, "all", job.config))
    return model


def timed(original: Original, model: Model, level: str, config: Config) -> Latency | None:
    return catalog.latency(model=model, feeds=original.feeds, level=level, runs=config.latency.runs)


def why_not_portable(summary: Summary, is_machine_specific: bool) -> str | None:
    reasons = []
    if summary.foreign_domains:
        reasons.append(f"it has nodes of {' and '.join(summary.foreign_domains)}, which other runtimes may lack")
    if is_machine_specific:
        reasons.append("its layout is made for this machine's CPU")
    return "; ".join(reasons) or None


async def save_nodes(run: Run, job: Job, of: Checked, report: Report) -> None:
    if levels := run.saving.levels:
        of = of.in_full
        files = catalog.offenders(resolved=of.resolved, patterns=of.patterns, findings=of.findings, levels=levels)
        for name, blob in (await compute(files)).items():
            path = run.saving.folder_for(job, of.target) / name
            report.files.append(run.outputs.write(path, run.cached.store.fetch(blob).read(blob)))


async def blocks_of(model: Model, config: Config) -> Blocks:
    found = await compute(catalog.partition(structure=model.structure, granularity=config.partition.granularity))
    return Blocks(tuple(found.blocks), found.quantized)
