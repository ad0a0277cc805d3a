"""From a model's name to the tasks that load it: digest → scan → load or weights → pin, and its samples."""

from dataclasses import dataclass
from pathlib import Path

from onnxfit.stages.model.records import File, Model, Outline
from onnxfit.stages.model.wire import THIS_FILE
from onnxfit.stages.samples.records import ImageSettings, Samples

from ..config import data, sources
from ..config.jobs import SUFFIXES, Job
from ..execution.tasks import compute, compute_all
from ..report.outputs import Outputs
from ..report.records import Report
from . import catalog


@dataclass(frozen=True)
class Original:
    """The model as the user gave it, and the inputs on which everything that is made of it is tried."""

    model: Model
    feeds: Samples
    calibration: Samples | None = None
    """If it is to be quantized. The feeds are then the samples that were held back from these."""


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


async def with_samples(model: Model, job: Job, outputs: Outputs, report: Report) -> Original:
    """The user's data is read at once, so that a fault in it shows before any long work."""
    config = job.config
    if not data.has_data(config):
        return Original(model, catalog.inputs(model=model, seed=config.verify.seed, trials=config.verify.trials))
    found = data.find(config, job.model)
    outputs.protect([found.settings])  # That of a model on the Hub is known only now.
    files, settings = tuple(await _identified(found.paths)), sources.side_file(found.settings)
    image, limit = ImageSettings(config.data.resize, config.data.mean, config.data.std), config.data.limit
    feeds = catalog.data(
        structure=model.structure, kind=found.kind, files=files, settings=settings, image=image, limit=limit
    )
    report.notes += await compute(feeds.notes)
    return Original(model, feeds)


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
    shapes, values = dict(sorted(job.config.shapes.items())), dict(sorted(job.config.values.items()))
    return (
        catalog.pin(model=model, shapes=shapes, strict=not job.among_others, values=values)
        if shapes or values
        else model
    )
