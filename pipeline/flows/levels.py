from collections import Counter

from onnxfit.stages.optimize.records import LEVELS

from ..config.jobs import Job
from ..execution import machine
from ..execution.tasks import Together
from ..report.records import Level, Report
from . import catalog
from .graphs import compared, pinned
from .run import Run
from .steps import opened, timed, why_not_portable


async def levels(run: Run, job: Job, report: Report) -> None:
    config, original = job.config, pinned((await opened(run, job.model, report)).whole(), job)
    saved = [catalog.level(model=catalog.prepare(model=original), level=level) for level in LEVELS]
    saved[-1].machine = machine.features()
    summaries = await Together(catalog.summary(model=model) for model in (original, *saved))
    proofs = await Together(compared(original, original, config, level) for level in LEVELS if config.verify.enabled)
    for place, level in enumerate(LEVELS):
        summary, proof = summaries[place + 1], proofs[place] if proofs else None
        before, after = Counter(summaries[place].operators), Counter(summary.operators)
        why = why_not_portable(summary, is_machine_specific=level == "all" and before != after)
        latency = await timed(original, original, level, config) if config.latency.enabled else None
        difference, passed = (proof.max_abs_diff, proof.passed) if proof else (None, None)
        report.levels.append(
            Level(
                level,
                summary.nodes,
                summary.domains,
                not why,
                why,
                difference,
                passed,
                dict(after - before),
                dict(before - after),
                latency,
            )
        )
    report.notes += dict.fromkeys(f"Unverified: {proof.reason}" for proof in proofs if proof.passed is None)
    report.exit_code = int(any(level.passed is False for level in report.levels))
