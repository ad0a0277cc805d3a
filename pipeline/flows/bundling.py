"""The components that a build starts from, each with its samples."""

from onnxfit.stages.providers.records import Target

from ..config.jobs import SOLE_COMPONENT, Job
from . import decoder
from .components import Bundle, Component
from .graphs import Variant
from .load import Source
from .run import Run
from .samples import with_held_out, with_samples, with_varying_inputs


async def bundle_of(run: Run, job: Job, source: Source, target: Target) -> Bundle:
    config = job.config
    if config.decoder.cache_length:
        return await decoder.split(run, job, source, target)
    original = await with_samples(run, job, source.whole(job))
    if config.quantize.is_on:
        original = await with_held_out(await with_varying_inputs(original), config)
    as_given = Variant(original, (), [], source.structure(job))
    return Bundle([Component(SOLE_COMPONENT, job, as_given)])
