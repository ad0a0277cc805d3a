import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

from onnxfit.stages.errors import BadInput

from ..config import targets
from ..config.jobs import Job
from ..config.sources import small_file
from ..execution.tasks import compute, compute_all
from ..report.records import Blocks, Report
from . import catalog
from .graphs import checked
from .run import Run

FILE = "subgraph_partition.json"


@dataclass(frozen=True)
class Partition:
    out: Path | None
    is_batch: bool
    validate: Path | None
    extract_to: Path | None
    shows_support: bool

    async def __call__(self, run: Run, job: Job, report: Report) -> None:
        config, source = job.config, await run.open(job.model, report)
        model, whole = source.structure(job), source.whole(job)
        if self.validate:
            validation = await compute(catalog.validate(structure=model.structure, file=small_file(self.validate)))
            found, faults = validation.partition, validation.faults
        else:
            cut = catalog.partition(structure=model.structure, granularity=config.partition.granularity)
            found, faults = await compute(cut), ()
            if found.unwritable:
                raise BadInput(found.unwritable)
        report.partition, report.exit_code = Blocks(found.blocks, found.quantized, None, faults), int(bool(faults))
        report.notes += found.notes

        if self.shows_support:
            graphs = [await checked(run, model, each, config, whole) for each in targets.choose(config, run.executor)]
            report.analysis = await compute_all(graph.analysis() for graph in graphs)
        if not self.validate and not run.cached.dry_run and (path := self._path(job)):
            report.files.append(run.outputs.write(path, json.dumps(found.document(), indent=2) + "\n"))
            report.partition = replace(report.partition, path=str(path))
        if self.extract_to and not faults:
            parts = await compute_all(catalog.extract(model=whole, nodes=block.nodes) for block in found.blocks)
            for number, part in enumerate(() if run.cached.dry_run else parts):
                name = f"{number:03}_{re.sub(r'[^A-Za-z0-9]+', '_', found.blocks[number].name)[:80]}.onnx"
                layout = run.outputs.layout(part, self.extract_to / name, config.save.external_data)
                run.outputs.save(layout)
                report.files += map(str, layout.files)

    def _path(self, job: Job) -> Path | None:
        if self.is_batch:
            return job.out and job.out.with_name(job.out.name.removesuffix("fit.onnx") + FILE)
        return self.out / FILE if self.out and self.out.is_dir() else self.out or Path(FILE)
