from onnxfit.stages.errors import OutputsDiffer

from ..config.jobs import Job
from ..report.records import Report
from .graphs import optimized, pinned
from .run import Run
from .steps import described, difference, opened, proved, written


async def optimize(run: Run, job: Job, report: Report) -> None:
    source = await opened(run, job.model, report)
    if job.out:
        run.outputs.permit(job.out)
    original = pinned(source.whole(), job)
    result = optimized(original, job.config.optim.selection(), job.config)
    model = await described(job, original, result, report)
    report.verification = await proved(original, result, job.config)
    if report.verification and report.verification.passed is False:
        raise OutputsDiffer(difference(report.verification))
    written(run, model, job, report)
