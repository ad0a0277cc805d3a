"""Writing the models of a job and the lock that names them, all or none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnxfit.stages.model.records import Model
from onnxfit.stages.runtime import installed

from ..config import fields, lock, targets
from ..config.jobs import Job, context_path, lock_path
from ..config.sources import side_file
from ..execution import closure
from ..execution.tasks import Stage, Task, compute
from ..report.outputs import Layout, LockFile
from . import catalog
from .components import Component, has_stopped
from .load import Source
from .results import Saved
from .run import Run

DECISIVE_STAGES: tuple[Stage[..., Any], ...] = (
    *(catalog.weights, catalog.pin, catalog.ort_graph, catalog.rewrite, catalog.fusion, catalog.surgery),
    *(catalog.upgrade, catalog.partition, catalog.transform, catalog.annotate, catalog.solve, catalog.emit),
    *(catalog.step, catalog.adapt, catalog.widen, catalog.equalize, catalog.moments, catalog.narrow_cache),
    *(catalog.join, catalog.sides),
)
"""Their code decides the bytes of a result."""


@dataclass(frozen=True)
class ComponentFiles:
    """Where a component's bytes will go."""

    model: Layout
    context: Layout | None

    @property
    def layouts(self) -> list[Layout]:
        return [self.model, self.context] if self.context else [self.model]


def writes(run: Run, components: Sequence[Component]) -> bool:
    return not (run.cached.dry_run or has_stopped(components)) and all(each.job.out for each in components)


async def save(run: Run, components: Sequence[Component]) -> list[Component]:
    if not writes(run, components):
        return list(components)
    return write(run, components, [await lay_out(run, each) for each in components])


async def save_with_lock(
    run: Run, job: Job, source: Source, components: Sequence[Component], cache_peaks: dict[str, float] | None = None
) -> list[Component]:
    if job.out is None or not writes(run, components):
        return list(components)
    files = [await lay_out(run, each) for each in components]
    path = lock_path(job.out)

    def lock_text(digests: Mapping[Path, str]) -> str:
        locked = {each.name: _locked(each, own, digests) for each, own in zip(components, files, strict=True)}
        read = lock.describe_input(job.model, source.files, path, side_file(job.config.optim.rules))
        others = {name: lock.describe_input(each.address, each.files, path) for name, each in source.others.items()}
        config = fields.portable(job.config)
        return lock.Lock(lock.LOCK_FORMAT, read, locked, versions(run, job), config, cache_peaks or {}, others).dumps()

    *others, last = write(run, components, files, LockFile(path, lock_text))
    return [*others, replace(last, saved=replace(last.saved, files=[*last.saved.files, str(path)]))]


async def lay_out(run: Run, component: Component, locked: lock.LockedComponent | None = None) -> ComponentFiles:
    """A model's bytes hold the name of its data file. So a rebuild keeps the names that are `locked`."""
    out = component.job.out
    assert out

    def layout(model: Model, path: Path, earlier: lock.Product | None) -> Layout:
        data_name = next((name for name in earlier.data_files if name.endswith(".data")), None) if earlier else None
        return run.outputs.layout(model, path, component.job.config.save.external_data, data_name)

    model = layout(await compute(component.model), out, locked.output if locked else None)
    if component.context is None:
        return ComponentFiles(model, None)
    return ComponentFiles(model, layout(component.context.model, context_path(out), locked.context if locked else None))


def write(
    run: Run, components: Sequence[Component], files: Sequence[ComponentFiles], lock_file: LockFile | None = None
) -> list[Component]:
    """Save the files of all components in one transaction."""
    run.outputs.save(*(layout for each in files for layout in each.layouts), lock=lock_file)
    return [replace(component, saved=_saved(own)) for component, own in zip(components, files, strict=True)]


def _saved(files: ComponentFiles) -> Saved:
    paths = [str(path) for layout in files.layouts for path in reversed(layout.files)]
    return Saved(str(files.model.path), str(files.context.path) if files.context else None, paths)


def _locked(component: Component, files: ComponentFiles, digests: Mapping[Path, str]) -> lock.LockedComponent:
    return lock.LockedComponent(
        capabilities=[*component.variant.capabilities],
        output=product(files.model, digests),
        quantization=component.quantized.locked if component.quantized else None,
        context=product(files.context, digests) if files.context else None,
    )


def product(layout: Layout, digests: Mapping[Path, str]) -> lock.Product:
    data_files = {path.name: digests[path] for path in layout.files if path != layout.path}
    return lock.Product(digests[layout.path], data_files)


def versions(run: Run, job: Job) -> dict[str, str]:
    """The versions of all that decides the bytes of a result, for its lock."""
    code = closure.digest(*(stage.module for stage in DECISIVE_STAGES), "onnxfit.stages.model.save")
    ours = {**installed.versions(["onnxfit", *catalog.RUNTIME.libraries]), "onnxfit's stages": code[:16]}
    if not job.config.save.context:
        return ours
    compiler = targets.installation(targets.only(job.config, run.executor), job.config, run.executor)
    platform = run.executor.platform(Task(catalog.context, {"provider": compiler}))
    return {**run.executor.versions(compiler), "the compiler's platform": platform, **ours}
