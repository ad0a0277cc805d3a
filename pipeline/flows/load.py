"""From a model's name to the tasks that load it: digest → scan → load or weights → pin."""

from dataclasses import dataclass
from pathlib import Path

from onnxfit.stages.model.records import File, Model, Outline
from onnxfit.stages.model.wire import THIS_FILE

from ..config import sources
from ..config.jobs import SUFFIXES, Job
from ..execution.tasks import compute, compute_all
from . import catalog


@dataclass(frozen=True)
class Source:
    outline: Outline
    files: dict[str, File]
    """By the location that the outline gives."""

    def structure(self, job: Job) -> Model:
        """It stores no weight."""
        return _pinned(catalog.load(outline=self.outline, files=self.files), job)

    def whole(self, job: Job) -> Model:
        return _pinned(catalog.weights(outline=self.outline, files=self.files), job)


async def open_source(model: str) -> Source:
    (file,) = await _identified([path := sources.model_file(model)])
    outline = await compute(catalog.scan(file=file, text=path.suffix.lower() in SUFFIXES[1:]))
    data = await _identified([sources.data_file(model, path, location) for location in outline.data_files])
    return Source(outline, {THIS_FILE: file, **dict(zip(outline.data_files, data, strict=True))})


async def _identified(paths: list[Path]) -> list[File]:
    stamped = [File(path, stamp := sources.stamp_of(path), stamp) for path in paths]
    digests = await compute_all(catalog.digest(file=file) for file in stamped)
    return [File(file.path, digest, file.stamp) for file, digest in zip(stamped, digests, strict=True)]


def _pinned(model: Model, job: Job) -> Model:
    shapes = dict(sorted(job.config.shapes.items()))
    return catalog.pin(model=model, shapes=shapes, strict=not job.among_others) if shapes else model
