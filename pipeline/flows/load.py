"""From a model's name to the tasks that load it: digest → scan → load or weights → pin."""

from dataclasses import dataclass, field
from pathlib import Path

from onnxfit.stages.model.records import File, Model, Outline
from onnxfit.stages.model.wire import THIS_FILE
from onnxfit.stages.samples.records import Samples

from ..config import data, sources
from ..config.jobs import SUFFIXES, Job
from ..execution.tasks import Pending, compute, compute_all
from . import catalog

NO_SAMPLES = Pending(Samples())


@dataclass(frozen=True)
class Original:
    """The model as the user gave it, and the inputs on which everything that is made of it is tried."""

    model: Pending[Model]
    feeds: Pending[Samples] = NO_SAMPLES
    calibration: Pending[Samples] | None = None
    """If it is to be quantized. The feeds are then the samples that were held out of these."""
    notes: tuple[str, ...] = ()
    """About the user's data."""


@dataclass(frozen=True)
class Source:
    name: str
    """As the user gave it or, for a model on the Hub, the path of its local copy."""
    outline: Outline
    files: dict[str, File]
    """By the location that the outline gives."""
    others: dict[str, "Source"] = field(default_factory=dict)
    """The other models that the job reads, such as a decoder's encoder."""
    address: str = ""
    """As the user gave it, on the Hub too."""

    def structure(self, job: Job) -> Pending[Model]:
        """The model with stand-ins for its weights."""
        return _adapted(self.structure_as_given(job), job)

    def structure_as_given(self, job: Job) -> Pending[Model]:
        """With the user's own inputs, whatever the keys under `io` say."""
        return _pinned(catalog.load(outline=self.outline, files=self.files), job)

    def whole(self, job: Job) -> Pending[Model]:
        return _adapted(_pinned(catalog.weights(outline=self.outline, files=self.files), job), job)


async def open_source(model: str) -> Source:
    path = sources.model_file(model)
    (file,) = await with_digests([path])
    outline = await compute(catalog.scan(file=file, text=path.suffix.lower() in SUFFIXES[1:]))
    data_files = await with_digests([sources.data_file(model, path, location) for location in outline.data_files])
    name = model if path == Path(model) else str(path)
    files = {THIS_FILE: file, **dict(zip(outline.data_files, data_files, strict=True))}
    return Source(name, outline, files, address=model)


async def with_digests(paths: list[Path]) -> list[File]:
    stamps = [sources.stamp_of(path) for path in paths]
    undigested = [File(path, stamp, stamp) for path, stamp in zip(paths, stamps, strict=True)]
    digests = await compute_all(catalog.digest(file=file) for file in undigested)
    return [File(file.path, digest, file.stamp) for file, digest in zip(undigested, digests, strict=True)]


def _pinned(model: Pending[Model], job: Job) -> Pending[Model]:
    shapes = dict(sorted(job.config.shapes.items()))
    values = dict(sorted(job.config.values.items()))
    if not (shapes or values):
        return model
    return catalog.pin(model=model.later, shapes=shapes, strict=not job.among_others, values=values)


def _adapted(model: Pending[Model], job: Job) -> Pending[Model]:
    if not job.config.io.is_on:
        return model
    return catalog.adapt(model=model.later, form=data.input_form(job), strict=not job.among_others)
