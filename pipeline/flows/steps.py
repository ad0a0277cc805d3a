"""The steps that several flows have in common."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path

from onnxfit.conf import capabilities
from onnxfit.conf.schema import Config
from onnxfit.stages.model.records import Model, Summary
from onnxfit.stages.verify.records import Latency, Verification

from ..config.jobs import Job
from ..config.sources import Source, open_source
from ..execution.tasks import Part, Task, Together
from ..report.records import Blocks, Change, Output, Report
from . import catalog
from .graphs import Optimized, Pending, compared, diverging, feeds, optimized
from .run import Run


async def opened(run: Run, model: str, report: Report) -> Source:
    source = await open_source(model)
    run.outputs.protect(file.path for file in source.files.values())
    if model == report.model and source.path != Path(model):
        report.model = str(source.path)
    return source


async def value(model: Pending) -> Model:
    found: Model = getattr(await model.task, model.path) if isinstance(model, Part) else await model
    return found


async def culprit(
    suspects: Sequence[str], trusted: Sequence[str], is_bad: Callable[[tuple[str, ...]], Awaitable[bool]]
) -> str | None:
    """Bisect for the first suspect whose joining the others makes things bad. All of them together are bad."""

    def first(count: int) -> tuple[str, ...]:
        return capabilities.in_order(capabilities.with_requirements([*trusted, *suspects[:count]]))

    # What a capability requires comes before it, so that it is not blamed for what it drags in.
    suspects = sorted(suspects, key=lambda name: len(capabilities.with_requirements([name])))
    if not suspects or await is_bad(first(0)):
        return None
    good, bad = 0, len(suspects)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if await is_bad(first(middle)) else (middle, bad)
    return suspects[good]


async def proved(original: Task[Model], result: Optimized, config: Config) -> Verification | None:
    """Where the outputs differ, the verification names the capability to blame and the first tensor to go wrong."""
    if not config.verify.enabled:
        return None
    verification = await compared(original, result.model, config)
    if verification.passed is not False:
        return verification

    async def differs(enabled: tuple[str, ...]) -> bool:
        return (await compared(original, optimized(original, enabled, config).model, config)).passed is False

    guilty = await culprit(result.capabilities, (), differs) or config.optim.rules
    return replace(verification, capability=guilty, first_divergence=await diverging(original, result.model, config))


def difference(verification: Verification) -> str:
    blame = f"{verification.capability} changes the outputs" if verification.capability else "the outputs differ"
    where = f", first at the tensor {verification.first_divergence}" if verification.first_divergence else ""
    return f"{blame}{where}: {verification.reason}"


async def described(job: Job, original: Task[Model], result: Optimized, report: Report) -> Model:
    """Put what the pipes did, and what came of it, in the report."""
    steps, changes = await Together(result.steps), dict[str, dict[str, int]]()
    for task, step in zip(result.steps, steps, strict=True):
        changes.setdefault(task.stage.name, {}).update(step.changes)
    report.pipes = [Change(*each) for each in changes.items()]
    report.notes += dict.fromkeys(note for step in steps for note in step.notes)
    before, after = await Together([catalog.summary(model=original), catalog.summary(model=result.model)])
    model = await value(result.model)
    acted = [name for step in steps for name in step.changes if name in capabilities.REGISTRY]
    why = why_not_portable(after, any(capabilities.REGISTRY[name].machine_specific for name in acted))
    report.output = Output(
        None,
        model.graph.digest,
        after.nodes,
        after.bytes,
        after.domains,
        not why,
        why,
        result.capabilities,
        before.nodes,
    )
    if job.config.latency.enabled:
        report.latency = await timed(original, result.model, "all", job.config)
    return model


def timed(original: Pending, model: Pending, level: str, config: Config) -> Task[Latency | None]:
    return catalog.latency(model=model, feeds=feeds(original, config), level=level, runs=config.latency.runs)


def why_not_portable(summary: Summary, is_machine_specific: bool) -> str | None:
    reasons = []
    if summary.foreign_domains:
        reasons.append(f"it has nodes of {' and '.join(summary.foreign_domains)}, which other runtimes may lack")
    if is_machine_specific:
        reasons.append("its layout is made for this machine's CPU")
    return "; ".join(reasons) or None


def written(run: Run, model: Model, job: Job, report: Report, data_name: str | None = None) -> dict[Path, str]:
    """Save the model if the job has somewhere to. Returns the digest of each file."""
    if job.out is None or report.output is None or run.cached.dry_run:
        return {}
    layout = run.outputs.layout(model, job.out, job.config.save.external_data, data_name)
    digests = run.outputs.save(model, layout)
    report.output = replace(report.output, path=str(job.out))
    report.files += map(str, reversed(layout))
    return dict(zip(layout, digests, strict=True))


async def blocks_of(model: Pending, config: Config) -> Blocks:
    found = await catalog.partition(structure=model.part("structure"), granularity=config.partition.granularity)
    return Blocks(tuple(found.blocks), found.quantized)
