"""The inputs on which a model is tried: the user's data, their loader's samples, or else seeded ones."""

from dataclasses import replace
from pathlib import Path

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput
from onnxfit.stages.model.records import File, Model
from onnxfit.stages.samples.records import DataFile, DataSettings, Samples

from ..config import data, sources
from ..config.jobs import Job
from ..execution.tasks import Pending, compute
from . import catalog
from .load import Original, with_digests
from .run import Run


async def with_samples(run: Run, job: Job, model: Pending[Model]) -> Original:
    """Data is read at once, so that a fault in it shows early."""
    config = job.config
    if data.has_data(config):
        original = await (_for_adapted_inputs if config.io.is_on else _from_data)(run, job, model)
    else:
        original = Original(
            model, catalog.inputs(model=model.later, seed=config.verify.seed, trials=config.verify.trials)
        )
    return replace(original, notes=(*original.notes, *_notes_on_inputs(job), *await _save(run, job, original.feeds)))


async def _from_data(run: Run, job: Job, model: Pending[Model]) -> Original:
    return await (_from_loader if job.config.data.loader else _from_files)(run, job, model)


async def _for_adapted_inputs(run: Run, job: Job, model: Pending[Model]) -> Original:
    """The data may fit the new inputs. If it fits the user's own instead, it is converted."""
    try:
        return await _from_data(run, job, model)
    except BadInput:
        as_given = (await run.open(job.model)).structure_as_given(job)
        read = await _from_data(run, job, as_given)
    feeds = catalog.adapt_samples(structure=as_given.later.structure, feeds=read.feeds.later, form=data.input_form(job))
    await compute(feeds)
    return replace(read, model=model, feeds=feeds)


def _notes_on_inputs(job: Job) -> list[str]:
    if job.config.io.dtype == "uint8" and data.input_form(job).normalization == DataSettings():
        return [
            "The model normalizes its bytes as for ImageNet; data.preprocessor, data.mean and data.std change that."
        ]
    return []


async def _from_loader(run: Run, job: Job, model: Pending[Model]) -> Original:
    file, name = sources.users_function(job.config.data.loader)
    assert file
    settings = DataSettings(job.config.data.limit, labels=job.config.data.labels)
    if settings.labels:
        settings = replace(settings, model_config=side_file(run, data.beside(job.model, data.MODEL_CONFIG)))
    feeds = catalog.loader(structure=model.later.structure, file=file, name=name, settings=settings)
    return Original(model, feeds, notes=(await compute(feeds)).notes)


async def _from_files(run: Run, job: Job, model: Pending[Model]) -> Original:
    dataset = data.find(job.config)
    files = tuple(
        DataFile(file, file.path.suffix.lower(), dataset.name_of(file.path), dataset.label_of(file.path))
        for file in await with_digests(dataset.paths)
    )
    feeds = catalog.data(
        structure=model.later.structure, kind=dataset.kind, files=files, settings=_settings(run, job, dataset)
    )
    return Original(model, feeds, notes=(*dataset.notes, *(await compute(feeds)).notes))


def _settings(run: Run, job: Job, dataset: data.DataFiles) -> DataSettings:
    """Only those files are looked for that this kind of data needs, since on the Hub each is a download."""
    given = job.config.data

    def if_needed(named: str | None, usual_name: str, is_needed: bool) -> File | None:
        return side_file(run, named or data.beside(job.model, usual_name)) if is_needed else None

    return DataSettings(
        limit=given.limit,
        all_files=dataset.all_files,
        columns=tuple(given.columns or ()),
        labels=given.labels,
        folders=dataset.classes,
        tokenizer=if_needed(given.tokenizer, data.TOKENIZER, dataset.kind in ("text", "tables")),
        preprocessor=if_needed(given.preprocessor, data.PREPROCESSOR, dataset.kind in ("images", "audio")),
        model_config=if_needed(None, data.MODEL_CONFIG, bool(given.labels or dataset.classes)),
        resize=given.resize,
        mean=given.mean,
        std=given.std,
        sample_rate=given.sample_rate,
    )


def side_file(run: Run, path: str | Path | None) -> File | None:
    run.outputs.protect([path])  # That of a model on the Hub is known only now.
    return sources.side_file(path)


async def _save(run: Run, job: Job, feeds: Pending[Samples]) -> list[str]:
    """Write what `data.save` asks for. Returns a note that says so."""
    if not job.config.data.save or run.cached.dry_run:
        return []
    folder = Path(job.config.data.save).expanduser() / (job.name if job.among_others else "")
    blobs = await compute(catalog.sample_files(feeds=feeds.later))
    paths = [run.outputs.permit(folder / f"{number:04}.npz") for number in range(1, len(blobs) + 1)]
    for path, blob in zip(paths, blobs, strict=True):
        run.outputs.write(path, run.cached.store.fetch(blob).read(blob))
    return [f"The {len(blobs):,} samples are saved in {folder}, one in each .npz file."]


async def with_held_out(original: Original, config: Config) -> Original:
    """Hold out one of every N samples for evaluation. The others are for calibration.

    Its place among the N rotates, since the data may be sorted, or may alternate.
    """
    if not data.has_data(config):
        raise BadInput("quantizing needs real samples, from --data: seeded noise is no calibration")
    feeds = await compute(original.feeds)
    if len(feeds.samples) < 2:
        raise BadInput("quantizing needs at least 2 samples: some to calibrate on, and some to measure accuracy on")
    nth = min(config.quantize.hold_back, len(feeds.samples))
    held_out = [run * nth + (nth - 1 - run) % nth for run in range(len(feeds.samples) // nth)]
    calibration = sorted(set(range(len(feeds.samples))).difference(held_out))
    return replace(original, feeds=Pending(feeds.picked(held_out)), calibration=Pending(feeds.picked(calibration)))


async def with_varying_inputs(original: Original) -> Original:
    """For calibration. With too few samples to tell, `with_held_out` has the better message."""
    given = await compute(original.feeds)
    if given.is_seeded or len(given.samples) < 2:
        return original
    feeds = catalog.vary(model=catalog.prepare(model=original.model.later).later, feeds=given)
    return replace(original, feeds=feeds, notes=(*original.notes, *(await compute(feeds)).notes[len(given.notes) :]))
