from dataclasses import dataclass, replace

from onnxfit.stages.errors import BadInput

from ..config.jobs import Job
from ..report.records import Report
from .graphs import compared, diverging, pinned
from .run import Run
from .steps import opened


@dataclass(frozen=True)
class Verify:
    other: str

    async def __call__(self, run: Run, job: Job, report: Report) -> None:
        original = pinned((await opened(run, job.model, report)).whole(), job)
        try:  # The other model may have been pinned already.
            other = pinned((await opened(run, self.other, report)).whole(), replace(job, among_others=True))
            await other
        except BadInput as error:
            raise BadInput(f"{self.other}: {str(error).removeprefix(f'{self.other}: ')}") from None
        report.verification = await compared(original, other, job.config)
        if report.verification.passed is False:
            report.verification = replace(
                report.verification, first_divergence=await diverging(original, other, job.config)
            )
        report.exit_code = int(not report.verification.passed)
