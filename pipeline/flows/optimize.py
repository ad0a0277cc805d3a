"""`onnxfit optimize`: one pass with the capabilities that the config names."""

from dataclasses import replace
from functools import partial

from onnxfit.stages.errors import OutputsDiffer

from ..config import targets
from ..config.jobs import SOLE_COMPONENT, Job
from .components import Component, for_each
from .describing import describe, effective_capabilities, latency_of
from .device import Device
from .graphs import optimized
from .load import Source
from .reporting import outcome_of
from .results import Outcome
from .run import Run
from .samples import with_samples
from .saving import save
from .verifying import describe_difference, verify_variant


async def optimize(run: Run, job: Job) -> Outcome:
    source = await run.open(job.model, job.out)
    components = await one_pass(run, job, source)
    return outcome_of(job, source, await save(run, components))


async def one_pass(run: Run, job: Job, source: Source) -> list[Component]:
    original = await with_samples(run, job, source.whole(job))
    variant = optimized(original, job.config.optim.selection(), job.config)
    components = await for_each(_describe_and_verify, [Component(SOLE_COMPONENT, job, variant)])
    if job.config.ep.name != "auto" or job.config.verify.on_device is True:
        components = await for_each(partial(_check_on_device, run), components)
    return components


async def _describe_and_verify(component: Component) -> Component:
    variant, config = component.variant, component.job.config
    latency = await latency_of(variant.original, variant.model, "all", config)
    description = replace(await describe(variant, variant.model), latency=latency)
    effective = await effective_capabilities(variant)
    notes = tuple(f"{each.name} assumes {each.assumes.words}." for each in effective if each.assumes)
    verification = await verify_variant(variant, config)
    component = replace(component, description=description, notes=notes, verification=verification)
    if verification and verification.passed is False:
        return replace(component, failure=OutputsDiffer(describe_difference(verification)))
    return component


async def _check_on_device(run: Run, component: Component) -> Component:
    target = targets.only(component.job.config, run.executor)
    if component.verification is None:
        return component
    trial = await Device(run, component.job, target, component.variant.original).check(component.model)
    return replace(component, device=trial, failure=OutputsDiffer(trial.failure) if trial.failure else None)
