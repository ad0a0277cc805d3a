"""Compiled contexts of a build's models."""

from collections.abc import Sequence
from dataclasses import replace

from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target

from ..config import targets
from ..execution.tasks import compute, compute_all
from ..report.records import Context
from . import catalog
from .parts import Part
from .run import Run


async def compiled(run: Run, parts: Sequence[Part], target: Target) -> list[Part]:
    config, models = parts[0].job.config, await compute_all(part.variant.model for part in parts)
    provider = targets.installation(target, config, run.executor)
    together = [tuple(models)] if config.save.share_weights else [(model,) for model in models]
    made = await compute_all(catalog.context(models=each, provider=provider) for each in together)
    return [replace(part, context=own) for part, own in zip(parts, (m for each in made for m in each), strict=True)]


async def opened(run: Run, part: Part, target: Target) -> Model | None:
    """Put its context in the report, as yet unchecked. Returns it, if a session opens on it here."""
    if part.context is None:
        return None
    config, seconds, why = part.job.config, None, None
    provider = targets.installation(target, config, run.executor)
    plain = await compute(catalog.opening(model=part.variant.model, provider=provider))
    if config.save.share_weights:
        why = "the simulator cannot load a shared binary"
    elif (await compute(catalog.summary(model=part.variant.model))).has_random_operators:
        why = "a random operator cannot be given fixed noise once it is compiled"
    else:
        found = await compute(catalog.opening(model=part.context, provider=provider))
        seconds, why = found.seconds, found.error and f"it does not open here: {found.error}"
    size = sum(run.cached.store.fetch(blob).path(blob).stat().st_size for blob in part.context.binaries)
    chip, unchecked = target.chip.name if target.chip else None, why or "the device was not tried"
    part.report.context = Context(None, chip, size, seconds, plain.seconds, unchecked, config.save.share_weights)
    return None if why else part.context
