from onnxfit.stages.errors import OutputsDiffer

from ..config.jobs import Job
from ..execution.tasks import compute
from ..report.records import Report
from .graphs import Variant, optimized
from .load import Source
from .results import describe, difference, differs, written
from .run import Run


async def optimize(run: Run, job: Job, report: Report) -> None:
    _, variant = await one_pass(run, job, report)
    written(run, await compute(variant.model), job, report)


async def one_pass(run: Run, job: Job, report: Report) -> tuple[Source, Variant]:
    source = await run.open(job.model, report, job.out)
    variant = optimized(source.whole(job), job.config.optim.selection(), job.config)
    await describe(job, variant, report)
    if failed := await differs(variant, job.config, report):
        raise OutputsDiffer(difference(failed))
    return source, variant
