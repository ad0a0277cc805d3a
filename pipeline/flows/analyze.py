from dataclasses import dataclass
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


@dataclass(frozen=True)
class Analyze:
    save_levels: tuple[SupportLevel, ...] = ()
    """Write the nodes of these levels as models of their own."""
    save_to: Path = Path()
    with_blocks: bool = False

    async def __call__(self, run: Run, job: Job, report: Report) -> None:
        chosen, config = targets.choose(job.config, run.executor), job.config
        source = await run.open(job.model, report)
        model = source.structure(job)
        whole = source.whole(job) if config.analyze.compile else None
        as_it_is = Variant(model, (), [], model)
        report.analysis = await compute_all([await analyzed(run, as_it_is, each, config, whole) for each in chosen])
        report.exit_code = int(not all(analysis.lint.passed for analysis in report.analysis))
        report.notes += targets.explain_choice(config, chosen[0])
        if self.with_blocks:
            report.partition = await blocks_of(model, config)
        for target in chosen if self.save_levels else ():
            graph = await checked(run, model, target, config, whole)
            saved = await compute(
                catalog.offenders(
                    resolved=graph.resolved, patterns=graph.patterns, findings=graph.findings, levels=self.save_levels
                )
            )
            folder = self.save_to / f"{job.name}.{target.provider}-{target.device}.nodes"
            report.files += [
                run.outputs.write(folder / name, run.cached.store.blobs.read(blob)) for name, blob in saved.items()
            ]
