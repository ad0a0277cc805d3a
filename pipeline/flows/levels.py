from collections import Counter

from onnxfit.stages.optimize.records import LEVELS

from ..config.jobs import Job
from ..execution.tasks import compute, compute_all
from ..report.records import Level, Report
from . import catalog
from .graphs import compared
from .load import with_samples
from .results import timed, why_not_portable
from .run import Run


async def levels(run: Run, job: Job, report: Report) -> None:
    config, model = job.config, (await run.open(job.model, report)).whole(job)
    original = await with_samples(model, job, run.outputs, report)
    saved = [catalog.level(model=catalog.prepare(model=model), level=level) for level in LEVELS]
    summaries = await compute_all(catalog.summary(model=each) for each in (model, *saved))
    checks = await compute_all(compared(original, model, config, level) for level in LEVELS if config.verify.enabled)
    for place, level in enumerate(LEVELS):
        summary, check = summaries[place + 1], checks[place] if checks else None
        before, after = Counter(summaries[place].operators), Counter(summary.operators)
        why = why_not_portable(summary, is_machine_specific=level == "all" and before != after)
        latency = await compute(timed(original, model, level, config)) if config.latency.enabled else None
        difference, passed = (check.max_abs_diff, check.passed) if check else (None, None)
        figures = (summary.nodes, summary.domains, not why, why, difference, passed)
        report.levels.append(Level(level, *figures, dict(after - before), dict(before - after), latency))
    report.notes += dict.fromkeys(f"Unverified: {check.reason}" for check in checks if check.passed is None)
    report.exit_code = int(any(level.passed is False for level in report.levels))
