"""A model at one size or at several, whole or as one side of a cut.

pin → (sides → pin) → the largest bucket: fit, calibrate, plan ┐
                    → each other one, with those results ──────┴→ side by side from here on
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from onnxfit.stages.errors import BadInput
from onnxfit.stages.model.records import CUT_LENGTH, Model
from onnxfit.stages.partition.records import Sides
from onnxfit.stages.providers.records import Target

from ..config import data
from ..config.jobs import OTHER_SIDE, SOLE_COMPONENT, Job
from ..execution.tasks import Pending, compute, side_by_side
from . import catalog
from .bundles import Bundle
from .components import Component, Step, attempt, has_stopped
from .describing import describe
from .fitting import fit
from .graphs import Variant, optimized
from .load import Original, Source
from .precision import quantize_like
from .run import Run
from .samples import with_held_out, with_samples, with_varying_inputs

Following = Callable[[Component | None, Component], Awaitable[Component]]
"""A step that is given the leader once that has taken it."""


class Buckets(Bundle):
    """The largest comes last, and leads."""

    async def for_each(self, step: Step, components: Sequence[Component]) -> list[Component]:
        if has_stopped(components):
            return list(components)
        return await side_by_side([attempt(step, each) for each in components])

    async def fit(self) -> list[Component]:
        async def fit_like(leader: Component | None, component: Component) -> Component:
            return await fit(self.run.executor, self.target, component, leader)

        return await self._largest_first(fit_like, self.components)

    async def quantize(self, fitted: Sequence[Component]) -> list[Component]:
        return await self._largest_first(partial(quantize_like, self.run, self.target), fitted)

    async def _largest_first(self, step: Following, components: Sequence[Component]) -> list[Component]:
        if has_stopped(components):
            return list(components)
        *smaller, largest = components
        leader = await attempt(partial(step, None), largest)
        return [*(smaller if leader.has_stopped else await self.for_each(partial(step, leader), smaller)), leader]


async def bundle_of(run: Run, job: Job, source: Source, target: Target) -> Bundle:
    components = [await _with_samples(run, job, source, each) for each in await components_of(job, source)]
    on_cpu = [replace(each, description=await describe(each.variant, each.model)) for each in for_the_cpu(job, source)]
    return (Buckets if job.buckets else Bundle)(run, target, components, on_cpu=on_cpu)


async def components_of(job: Job, source: Source) -> list[Component]:
    """Those for the device, with no samples yet."""
    cut = job.config.cut
    names = list(job.buckets or [cut.side if cut.at else SOLE_COMPONENT])
    components = []
    for name in names:
        its_job = job.for_component(name)
        if cut.at:
            variant = Variant.unchanged(Original(await _built_side(its_job, source)))
        else:
            variant = Variant(Original(source.whole(its_job)), (), [], source.structure(its_job))
        components.append(Component(name, its_job, variant, leader=None if name == names[-1] else names[-1]))
    return components


def for_the_cpu(job: Job, source: Source) -> list[Component]:
    """The other side of a cut."""
    if not job.config.cut.at:
        return []
    name, sides = OTHER_SIDE[job.config.cut.side], _sides(job, source).later
    original = Original(Pending(sides.before if name == "before" else sides.after))
    config = replace(job.config, optim=replace(job.config.optim, rules=None))
    return [Component(name, job.with_config(config).for_component(name), optimized(original, (), config))]


def _whole(job: Job, source: Source) -> Pending[Model]:
    """With every pin but those of the cut."""
    shapes = job.config.shapes
    if job.config.cut.at:
        shapes = {name: size for name, size in shapes.items() if not name.startswith(CUT_LENGTH)}
    return source.whole(job.with_config(replace(job.config, shapes=shapes)))


def _sides(job: Job, source: Source) -> Pending[Sides]:
    return catalog.sides(model=_whole(job, source).later, at=tuple(job.config.cut.at or ()))


async def _built_side(job: Job, source: Source) -> Pending[Model]:
    sides = await compute(_sides(job, source))
    shapes = {name: size for name, size in sorted(job.config.shapes.items()) if name.startswith(CUT_LENGTH)}
    if job.config.cut.side == "before":
        for name in shapes:
            raise BadInput(f"{name} is for the side after the cut; for the one before, pin the model's own inputs")
        return Pending(sides.before)
    for name in (name for name in sides.lengths if name not in shapes):
        raise BadInput(f"the tensors at the cut have no fixed size; add +shapes.{name}=N or +buckets.{name}=[N,M]")
    return catalog.pin(model=sides.after, shapes=shapes, strict=not job.among_others, values={})


async def _with_samples(run: Run, job: Job, source: Source, component: Component) -> Component:
    """Text and images are read at each size. Arrays, and what one side gives the other, are cut or padded to it."""
    config, model = job.config, component.variant.original.model
    is_after_a_cut = bool(config.cut.at) and config.cut.side == "after"
    is_any_size = is_after_a_cut or (bool(job.buckets) and _has_arrays(job))
    reader = job if is_any_size else component.job
    if component.leader:
        reader = reader.with_config(replace(reader.config, data=replace(config.data, save=None)))
    original = await with_samples(run, reader, _whole(reader, source) if is_any_size or config.cut.at else model)

    if is_any_size or config.cut.at:
        feeds, computed = original.feeds.later, None
        if is_after_a_cut:
            computed = catalog.outputs(model=_sides(job, source).later.before, feeds=feeds, level="disable").later
        resized = catalog.resize(structure=model.later.structure, feeds=feeds, computed=computed)
        original = replace(original, model=model, feeds=resized)
    if config.quantize.is_on:
        original = await with_held_out(await with_varying_inputs(original), config)
    return replace(component, variant=replace(component.variant, original=original))


def _has_arrays(job: Job) -> bool:
    settings = job.config.data
    return bool(settings.loader or (settings.path and data.find(job.config).kind == "arrays"))
