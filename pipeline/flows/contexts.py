"""Compiled contexts of a build's models."""

from collections.abc import Sequence
from dataclasses import replace

from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target

from ..config import targets
from ..execution.tasks import compute, compute_all
from ..report.records import Context
from . import catalog
from .components import Component
from .results import CompiledContext
from .run import Run


async def compile_contexts(run: Run, target: Target, components: Sequence[Component]) -> list[Component]:
    """Compile each component alone or, with `save.share_weights`, all of them into one binary."""
    config = components[0].job.config
    models = await compute_all(each.model for each in components)
    provider = targets.installation(target, config, run.executor)
    groups = [tuple(models)] if config.save.share_weights else [(model,) for model in models]
    compiled = await compute_all(catalog.context(models=group, provider=provider) for group in groups)
    contexts = [context for group in compiled for context in group]
    return [replace(each, context=CompiledContext(own)) for each, own in zip(components, contexts, strict=True)]


async def open_context(run: Run, target: Target, component: Component, context: Model) -> CompiledContext:
    """Time a session on the context and one on the plain model, where this machine can open them."""
    config = component.job.config
    provider = targets.installation(target, config, run.executor)
    plain = await compute(catalog.opening(model=component.model.later, provider=provider))
    seconds = None
    if config.save.share_weights:
        why_not = "the simulator cannot load a shared binary"
    elif (await compute(catalog.summary(model=component.model.later))).has_random_operators:
        why_not = "a random operator cannot be given fixed noise once it is compiled"
    else:
        opening = await compute(catalog.opening(model=context, provider=provider))
        seconds = opening.seconds
        why_not = f"it does not open here: {opening.error}" if opening.error else ""
    summary = Context(
        path=None,
        chip=target.chip.name if target.chip else None,
        bytes=sum(run.cached.store.fetch(blob).path(blob).stat().st_size for blob in context.binaries),
        open_seconds=seconds,
        plain_open_seconds=plain.seconds,
        unchecked=why_not or "the device was not tried",
        shared=config.save.share_weights,
    )
    return CompiledContext(context, summary, opens_here=not why_not)
