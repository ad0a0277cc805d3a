from dataclasses import dataclass, replace

from onnxfit.stages.errors import BadInput

from ..config.jobs import Job
from ..execution.tasks import compute
from ..report.records import Report
from .graphs import compared, diverging
from .run import Run


@dataclass(frozen=True)
class Verify:
    other: str

    async def __call__(self, run: Run, job: Job, report: Report) -> None:
        original = (await run.open(job.model, report)).whole(job)
        try:  # The other model may have been pinned already.
            other = (await run.open(self.other, report)).whole(replace(job, among_others=True))
            await compute(other)
        except BadInput as error:
            raise BadInput(f"{self.other}: {str(error).removeprefix(f'{self.other}: ')}") from None
        report.verification = await compute(compared(original, other, job.config))
        if report.verification.passed is False:
            report.verification = replace(
                report.verification, first_divergence=await compute(diverging(original, other, job.config))
            )
        report.exit_code = int(not report.verification.passed)
