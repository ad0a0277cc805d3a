from dataclasses import replace

from onnxfit.stages.errors import BadInput

from ..config.jobs import Job
from ..execution.tasks import compute
from ..report.records import Report
from .graphs import compared, diverging
from .run import Run


async def verify(run: Run, job: Job, report: Report, other: str) -> None:
    original = (await run.open(job.model, report)).whole(job)
    try:  # The other model may have been pinned already.
        await compute(model := (await run.open(other, report)).whole(replace(job, among_others=True)))
    except BadInput as error:
        raise BadInput(f"{other}: {str(error).removeprefix(f'{other}: ')}") from None
    found = await compute(compared(original, model, job.config))
    first = await compute(diverging(original, model, job.config)) if found.passed is False else None
    report.verification, report.exit_code = replace(found, first_divergence=first), int(not found.passed)
