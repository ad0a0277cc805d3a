from collections.abc import Sequence
from pathlib import Path

from onnxfit.stages.analyze.records import SupportLevel

from ..config import targets
from ..config.jobs import Job
from ..execution.tasks import compute, compute_all
from ..report.records import Report
from . import catalog
from .autoconf import analyzed
from .graphs import Variant, checked
from .results import blocks_of
from .run import Run


async def analyze(
    run: Run, job: Job, report: Report, saved: Sequence[SupportLevel] = (), folder: Path = Path()
) -> None:
    """The nodes of the `saved` levels are written to `folder`, as models of their own."""
    chosen, config = targets.choose(job.config, run.executor), job.config
    source = await run.open(job.model, report)
    model, whole = source.structure(job), source.whole(job)
    as_it_is = Variant(model, (), [], model)
    report.analysis = await compute_all([await analyzed(run, as_it_is, each, config, whole) for each in chosen])
    report.exit_code = int(not all(analysis.lint.passed for analysis in report.analysis))
    report.notes += targets.explain_choice(config, chosen[0])
    if run.shows_blocks:
        report.partition = await blocks_of(model, config)
    for target in chosen if saved else ():
        of = await checked(run, model, target, config, whole)
        files = catalog.offenders(resolved=of.resolved, patterns=of.patterns, findings=of.findings, levels=(*saved,))
        own = folder / f"{job.name}.{target.provider}-{target.device}.nodes"
        for name, blob in (await compute(files)).items():
            report.files.append(run.outputs.write(own / name, run.cached.store.blobs.read(blob)))
