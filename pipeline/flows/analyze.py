from dataclasses import dataclass
from pathlib import Path

from onnxfit.stages.analyze.records import SupportLevel

from ..config import targets
from ..config.jobs import Job
from ..execution.tasks import Together
from ..report.records import Report
from . import catalog
from .graphs import analyzed, pinned
from .run import Run
from .steps import blocks_of, opened


@dataclass(frozen=True)
class Analyze:
    save_levels: tuple[SupportLevel, ...] = ()
    """Write the nodes of these levels as models of their own."""
    save_to: Path = Path()
    with_blocks: bool = False

    async def __call__(self, run: Run, job: Job, report: Report) -> None:
        chosen, config = targets.choose(job.config, run.executor), job.config
        source = await opened(run, job.model, report)
        model = pinned(source.structure(), job)
        whole = pinned(source.whole(), job) if config.analyze.compile else None
        graphs = [await analyzed(run, model, target, config, whole) for target in chosen]
        report.analysis = await Together(graph.analysis for graph in graphs)
        report.exit_code = int(not all(analysis.lint.passed for analysis in report.analysis))
        report.notes += targets.explain_choice(config, chosen[0])
        if self.with_blocks:
            report.partition = await blocks_of(model, config)
        for target, graph in zip(chosen, graphs, strict=True) if self.save_levels else ():
            saved = await catalog.offenders(
                resolved=graph.resolved, patterns=graph.patterns, findings=graph.findings, levels=self.save_levels
            )
            folder = self.save_to / f"{job.name}.{target.provider}-{target.device}.nodes"
            report.files += [
                run.outputs.write(folder / name, run.cached.store.blobs.read(blob)) for name, blob in saved.items()
            ]
