"""`onnxfit partition`: a model's named blocks, written to a file or checked against one."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from onnxfit.stages.analyze.records import Analysis
from onnxfit.stages.errors import BadInput
from onnxfit.stages.partition.records import Partition

from ..config import targets
from ..config.jobs import Job
from ..config.sources import small_file
from ..execution.tasks import compute, compute_all
from ..report.records import Blocks, Report
from . import catalog
from .graphs import checked
from .load import Source
from .results import Outcome
from .run import Run

FILE = "subgraph_partition.json"


@dataclass(frozen=True)
class PartitionFlow:
    out: Path | None
    is_batch: bool
    validate: Path | None
    extract_to: Path | None
    shows_support: bool

    async def __call__(self, run: Run, job: Job) -> Outcome:
        source = await run.open(job.model)
        partition, faults = await self._blocks_and_faults(job, source)
        analyses = await _analyses(run, job, source) if self.shows_support else []
        path = None if self.validate or run.cached.dry_run else self._path(job)
        files = [run.outputs.write(path, json.dumps(partition.document(), indent=2) + "\n")] if path else []
        if self.extract_to and not faults:
            files += await _extract(run, job, source, partition, self.extract_to)
        report = Report(
            model=source.name,
            overrides=job.point.overrides,
            name=job.name,
            exit_code=int(bool(faults)),
            analysis=analyses,
            partition=Blocks(partition.blocks, partition.quantized, str(path) if path else None, faults),
            files=files,
            notes=[*partition.notes],
        )
        return Outcome(report)

    async def _blocks_and_faults(self, job: Job, source: Source) -> tuple[Partition, tuple[str, ...]]:
        structure = source.structure(job).later.structure
        if self.validate:
            validation = await compute(catalog.validate(structure=structure, file=small_file(self.validate)))
            return validation.partition, validation.faults
        partition = await compute(catalog.partition(structure=structure, granularity=job.config.partition.granularity))
        if partition.unwritable:
            raise BadInput(partition.unwritable)
        return partition, ()

    def _path(self, job: Job) -> Path | None:
        if self.is_batch:
            return job.out and job.out.with_name(job.out.name.removesuffix("fit.onnx") + FILE)
        return self.out / FILE if self.out and self.out.is_dir() else self.out or Path(FILE)


async def _analyses(run: Run, job: Job, source: Source) -> list[Analysis]:
    structure, whole = source.structure(job), source.whole(job)
    chosen = targets.choose(job.config, run.executor)
    judged = [await checked(run.executor, structure, target, job.config, whole) for target in chosen]
    return await compute_all(each.analysis() for each in judged)


async def _extract(run: Run, job: Job, source: Source, partition: Partition, folder: Path) -> list[str]:
    """Write each block as a model of its own."""
    whole = source.whole(job)
    models = await compute_all(catalog.extract(model=whole.later, nodes=block.nodes) for block in partition.blocks)
    if run.cached.dry_run:
        return []
    files: list[str] = []
    for number, (block, model) in enumerate(zip(partition.blocks, models, strict=True)):
        name = f"{number:03}_{re.sub(r'[^A-Za-z0-9]+', '_', block.name)[:80]}.onnx"
        layout = run.outputs.layout(model, folder / name, job.config.save.external_data)
        run.outputs.save(layout)
        files += map(str, layout.files)
    return files
