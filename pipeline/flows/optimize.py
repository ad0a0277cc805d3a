from onnxfit.stages.errors import OutputsDiffer

from ..config.jobs import Job
from ..report.records import Report
from .graphs import optimized
from .results import described, difference, verified, written
from .run import Run


async def optimize(run: Run, job: Job, report: Report) -> None:
    source = await run.open(job.model, report)
    if job.out:
        run.outputs.permit(job.out)
    original = source.whole(job)
    variant = optimized(original, job.config.optim.selection(), job.config)
    model = await described(job, variant, report)
    report.verification = await verified(variant, job.config)
    if report.verification and report.verification.passed is False:
        raise OutputsDiffer(difference(report.verification))
    written(run, model, job, report)
