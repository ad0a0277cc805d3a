"""Which kind of bundle a job makes."""

from onnxfit.stages.providers.records import Target

from ..config.jobs import Job
from . import decoder, encoder_decoder, sizes
from .bundles import Bundle
from .components import Component
from .load import Source
from .run import Run


async def with_other_inputs(run: Run, job: Job, source: Source) -> Source:
    return await encoder_decoder.with_encoder(run, job, source) if job.config.decoder.encoder else source


async def bundle_of(run: Run, job: Job, source: Source, target: Target) -> Bundle:
    """Each component has its samples."""
    if job.config.decoder.encoder:
        return await encoder_decoder.bundle_of(run, job, source, target)
    if job.config.decoder.cache_length:
        return await decoder.bundle_of(run, job, source, target)
    return await sizes.bundle_of(run, job, source, target)


async def without_samples(job: Job, source: Source, cache_peaks: dict[str, float]) -> list[Component]:
    if job.config.decoder.encoder:
        return await decoder.components_of(job, await encoder_decoder.originals_of(job, source), cache_peaks)
    if job.config.decoder.cache_length:
        return await decoder.components_of(job, await decoder.originals_of(job, source), cache_peaks)
    return [*await sizes.components_of(job, source), *sizes.for_the_cpu(job, source)]
