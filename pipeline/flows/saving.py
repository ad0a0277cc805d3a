"""Writing the models of a job and the lock that names them, all or none."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxfit.stages.runtime import installed

from ..config import fields, lock, targets
from ..config.jobs import Job, context_path, lock_path
from ..config.sources import side_file
from ..execution import closure
from ..execution.tasks import Stage, Task, compute
from ..report.outputs import Layout, LockFile
from . import catalog
from .load import Source
from .parts import Part
from .run import Run


async def laid_out(run: Run, part: Part, data_names: Sequence[str | None] = (None, None)) -> list[Layout]:
    """The files of its model, and then those of its context. There are none if the job writes nothing."""
    out, model = part.job.out, await compute(part.variant.model)
    if out is None or run.cached.dry_run:
        return []
    models = {out: model, context_path(out): part.context}
    return [
        run.outputs.layout(each, path, part.job.config.save.external_data, name)
        for (path, each), name in zip(models.items(), data_names, strict=True)
        if each
    ]


def write(run: Run, parts: Sequence[Part], layouts: Sequence[list[Layout]], lock_file: LockFile | None = None) -> None:
    """Save the files of all parts together, and name them in the reports."""
    run.outputs.save(*(each for own in layouts for each in own), lock=lock_file)
    for report, own in zip((part.report for part in parts), layouts, strict=True):
        report.files += [str(path) for each in own for path in reversed(each.files)]
        if own and report.output:
            report.output = replace(report.output, path=str(own[0].path))
        if own and report.context:
            report.context = replace(report.context, path=str(own[1].path))


async def save_with_lock(run: Run, job: Job, source: Source, parts: Sequence[Part]) -> None:
    layouts = [await laid_out(run, part) for part in parts]
    if job.out is None or run.cached.dry_run:
        return
    path = lock_path(job.out)

    def lock_text(digests: Mapping[Path, str]) -> str:
        made = []
        for part, part_layouts in zip(parts, layouts, strict=True):
            output, *context = (product(layout, digests) for layout in part_layouts)
            made.append(lock.Made([*part.variant.capabilities], output, part.recipe, *context))
        read = lock.describe_input(job.model, source.files, path, side_file(job.config.optim.rules))
        return lock.Lock.of(read, made, versions(run, job), fields.portable(job.config)).dumps()

    write(run, parts, layouts, LockFile(path, lock_text))
    parts[-1].report.files.append(str(path))


def product(layout: Layout, digests: Mapping[Path, str]) -> lock.Product:
    return lock.Product(
        digests[layout.path], {path.name: digests[path] for path in layout.files if path != layout.path}
    )


def versions(run: Run, job: Job) -> dict[str, str]:
    """Of all that decides the bytes of a result, for its lock."""
    stages: tuple[Stage[..., Any], ...]
    stages = (catalog.weights, catalog.pin, catalog.ort_graph, catalog.rewrite, catalog.fusion, catalog.surgery)
    stages += (catalog.upgrade, catalog.partition, catalog.quantize, catalog.step)
    code = closure.digest(*(stage.module for stage in stages), "onnxfit.stages.model.save")
    found = {**installed.versions(["onnxfit", *catalog.RUNTIME.libraries]), "onnxfit's stages": code[:16]}
    if job.config.save.context:
        compiler = targets.installation(targets.only(job.config, run.executor), job.config, run.executor)
        platform = run.executor.platform(Task(catalog.context, {"provider": compiler}))
        return {**run.executor.versions(compiler), "the compiler's platform": platform, **found}
    return found
