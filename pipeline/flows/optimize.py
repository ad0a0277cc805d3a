from onnxfit.stages.errors import OutputsDiffer

from ..config import targets
from ..config.jobs import Job
from ..report.records import Report
from .device import check_on_device
from .graphs import Variant, optimized
from .load import Source, with_samples
from .parts import Part
from .results import acted, describe, difference, differs
from .run import Run
from .saving import laid_out, write


async def optimize(run: Run, job: Job, report: Report) -> None:
    _, variant = await one_pass(run, job, report)
    part = Part(job, report, variant)
    write(run, [part], [await laid_out(run, part)])


async def one_pass(run: Run, job: Job, report: Report) -> tuple[Source, Variant]:
    source = await run.open(job.model, report, job.out)
    original = await with_samples(source.whole(job), job, run.outputs, report)
    variant = optimized(original, job.config.optim.selection(), job.config)
    await describe(job, variant, report)
    report.notes += [f"{each.name} assumes {each.assumes.words}." for each in await acted(variant) if each.assumes]
    if failed := await differs(variant, job.config, report):
        raise OutputsDiffer(difference(failed))
    if job.config.ep.name != "auto" or job.config.verify.on_device is True:
        await check_on_device(run, job, original, variant.model, targets.only(job.config, run.executor), report)
    return source, variant
