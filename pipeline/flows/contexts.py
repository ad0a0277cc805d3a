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
    """Compile each component alone or, with `save.share_weights`, those with the same weights into one binary."""
    config = components[0].job.config
    provider = targets.installation(target, config, run.executor)
    groups: dict[str, dict[str, Model]] = {}
    for component, model in zip(components, await compute_all(each.model for each in components), strict=True):
        groups.setdefault(component.family if config.save.share_weights else component.name, {})[component.name] = model
    compiled = await compute_all(
        catalog.context(models=tuple(group.values()), provider=provider) for group in groups.values()
    )
    contexts = {
        name: CompiledContext(context, is_shared=len(group) > 1)
        for group, results in zip(groups.values(), compiled, strict=True)
        for name, context in zip(group, results, strict=True)
    }
    return [replace(each, context=contexts[each.name]) for each in components]


async def open_context(run: Run, target: Target, component: Component) -> CompiledContext:
    """Time a session on the context and one on the plain model, where this machine can open them."""
    assert component.context
    config, context, is_shared = component.job.config, component.context.model, component.context.is_shared
    provider = targets.installation(target, config, run.executor)
    seconds = plain_seconds = None
    if not provider.is_virtual:
        plain_seconds = (await compute(catalog.opening(model=component.model.later, provider=provider))).seconds
    if provider.is_virtual:
        why_not = "that NPU is not here, and its compiler runs nothing"
    elif is_shared and provider.is_simulator:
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
        plain_open_seconds=plain_seconds,
        unchecked=why_not or "the device was not tried",
        shared=is_shared,
        needs=await compute(catalog.context_runtime(context=context, target=target)),
    )
    return CompiledContext(context, summary, opens_here=not why_not, is_shared=is_shared)
