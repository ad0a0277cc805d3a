"""What is said of a model once a flow has settled on it."""

from collections import Counter

from onnxfit.conf import capabilities
from onnxfit.conf.capabilities.capability import Capability
from onnxfit.conf.schema import Config
from onnxfit.stages.model.records import Model, Summary
from onnxfit.stages.optimize.records import Step
from onnxfit.stages.verify.records import Latency

from ..config.jobs import Job
from ..execution.tasks import Pending, compute, compute_all
from ..report.records import Blocks, Change, Output
from . import catalog
from .graphs import Checked, Variant
from .load import Original
from .results import Description
from .run import Run


async def describe(variant: Variant, model: Pending[Model]) -> Description:
    """`model` is the variant's own, or what quantizing made of that."""
    before, after = await compute_all(catalog.summary(model=each.later) for each in (variant.original.model, model))
    steps = await compute_all(step for _, step in variant.steps)
    is_machine_specific = any(each.machine_specific for each in await effective_capabilities(variant))
    why_not = why_not_portable(after, is_machine_specific)
    output = Output(
        path=None,
        digest=(await compute(model)).graph.digest,
        nodes=after.nodes,
        bytes=after.bytes,
        domains=after.domains,
        portable=not why_not,
        why_not_portable=why_not,
        capabilities=variant.capabilities,
        original_nodes=before.nodes,
    )
    return Description(
        output=output,
        pipes=_changes_by_pipe([pipe for pipe, _ in variant.steps], steps),
        notes=tuple(note for step in steps for note in step.notes),
    )


def _changes_by_pipe(pipes: list[str], steps: list[Step]) -> list[Change]:
    """A pipe may have run several times."""
    merged = {pipe: Change(pipe, {}) for pipe in pipes}
    for pipe, step in zip(pipes, steps, strict=True):
        changes = Counter(merged[pipe].changes) + Counter(step.changes)
        merged[pipe] = Change(pipe, dict(changes), merged[pipe].declined + step.declined)
    return list(merged.values())


async def effective_capabilities(variant: Variant) -> list[Capability]:
    """The capabilities that changed something."""
    changed = {name for step in await compute_all(step for _, step in variant.steps) for name in step.changes}
    return [each for name, each in capabilities.REGISTRY.items() if name in changed]


async def latency_of(original: Original, model: Pending[Model], level: str, config: Config) -> Latency | None:
    """The time on this machine's CPU, if it was asked for."""
    if not config.latency.enabled:
        return None
    feeds = original.feeds.later
    return await compute(catalog.latency(model=model.later, feeds=feeds, level=level, runs=config.latency.runs))


def why_not_portable(summary: Summary, is_machine_specific: bool) -> str | None:
    reasons = []
    if summary.foreign_domains:
        reasons.append(f"it has nodes of {' and '.join(summary.foreign_domains)}, which other runtimes may lack")
    if is_machine_specific:
        reasons.append("its layout is made for this machine's CPU")
    return "; ".join(reasons) or None


async def save_nodes(run: Run, job: Job, judged: Checked) -> list[str]:
    """Write the nodes that `--save-node` asks for, and return their paths."""
    if not run.saving.levels:
        return []
    full = judged.in_full
    offenders = catalog.offenders(
        resolved=full.resolved.later,
        patterns=full.patterns.later,
        findings=full.findings.later,
        levels=run.saving.levels,
    )
    folder, store = run.saving.folder_for(job, full.target), run.cached.store
    models = await compute(offenders)
    return [run.outputs.write(folder / name, store.fetch(blob).read(blob)) for name, blob in models.items()]


async def blocks_of(model: Pending[Model], config: Config) -> Blocks:
    structure = model.later.structure
    partition = await compute(catalog.partition(structure=structure, granularity=config.partition.granularity))
    return Blocks(tuple(partition.blocks), partition.quantized)


async def blocks_of_quantized(model: Pending[Model], fitted: Pending[Model], config: Config) -> Blocks:
    """The blocks that were quantized. Partitioned afresh, the model would give their names to other nodes."""
    blocks = (await blocks_of(fitted, config)).blocks
    carried = catalog.carry_blocks(blocks=blocks, fitted=fitted.later.structure, quantized=model.later.structure)
    return Blocks(await compute(carried), quantized=True)
