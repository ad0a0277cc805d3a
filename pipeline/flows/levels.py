"""`onnxfit levels`: what each of ONNX Runtime's optimization levels makes of a model."""

from collections import Counter

from onnxfit.stages.model.records import Summary
from onnxfit.stages.optimize.records import LEVELS
from onnxfit.stages.verify.records import Latency, Verification

from ..config.jobs import Job
from ..execution.tasks import compute_all
from ..report.records import Level, Report
from . import catalog
from .describing import latency_of, why_not_portable
from .judging import compared
from .results import Outcome
from .run import Run
from .samples import with_samples


async def levels(run: Run, job: Job) -> Outcome:
    config = job.config
    source = await run.open(job.model)
    model = source.whole(job)
    original = await with_samples(run, job, model)
    prepared = catalog.prepare(model=model.later)
    optimized = [catalog.level(model=prepared.later, level=level) for level in LEVELS]
    summaries = await compute_all(catalog.summary(model=each.later) for each in (model, *optimized))
    checks = await compute_all(compared(original, model, config, level) for level in LEVELS if config.verify.enabled)

    rows = []
    for place, level in enumerate(LEVELS):
        latency = await latency_of(original, model, level, config)
        rows.append(_row(level, summaries[place], summaries[place + 1], checks[place] if checks else None, latency))
    unverified = dict.fromkeys(f"Unverified: {check.reason}" for check in checks if check.passed is None)
    report = Report(
        model=source.name,
        overrides=job.point.overrides,
        name=job.name,
        exit_code=int(any(row.passed is False for row in rows)),
        levels=rows,
        notes=[*original.notes, *unverified],
    )
    return Outcome(report)


def _row(level: str, previous: Summary, summary: Summary, check: Verification | None, latency: Latency | None) -> Level:
    before, after = Counter(previous.operators), Counter(summary.operators)
    why_not = why_not_portable(summary, is_machine_specific=level == "all" and before != after)
    return Level(
        level=level,
        nodes=summary.nodes,
        domains=summary.domains,
        portable=not why_not,
        why_not_portable=why_not,
        max_abs_diff=check.max_abs_diff if check else None,
        passed=check.passed if check else None,
        appeared=dict(after - before),
        vanished=dict(before - after),
        latency=latency,
    )
