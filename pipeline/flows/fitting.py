"""Fitting a component: the loop, and again without any capability of autoconf's that does not keep the outputs."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import OutputsDiffer
from onnxfit.stages.providers.records import Target

from ..config import data, targets
from ..execution.cached import Absent
from ..execution.executors import Executor
from ..execution.tasks import compute_all, start_ahead
from . import assumptions
from .components import Component
from .estimating import estimator_for
from .graphs import Variant, checked, optimized
from .judging import expected
from .loop import Loop
from .speedups import with_speedups
from .verifying import describe_difference, verify_variant, was_autoconfigured


async def fit(
    executor: Executor,
    target: Target,
    component: Component,
    leader: Component | None = None,
    while_verifying: Callable[[Variant], Awaitable[None]] | None = None,
) -> Component:
    """With a `leader`, it starts from the capabilities of that, and takes its speedups untried."""
    config, original = component.job.config, component.variant.original
    start = leader.variant.capabilities if leader else config.first_round()
    if config.verify.enabled:
        await start_ahead(expected(original))
    before = await checked(executor, component.variant.model, target, config)
    if config.quantize.is_on and not target.takes_floats:
        config = targets.with_floats(config)
    loop = Loop(executor, original, targets.only(config, executor), config, start)
    first_round = await checked(executor, optimized(original, start, config).model, loop.target, config)
    await compute_all([before.analysis(), first_round.analysis()])  # Side by side.

    estimator = await estimator_for(executor, loop.target, config, original.model)
    dropped: dict[str, str] = {}
    while True:
        variant, result = await loop.fit(before, dropped)
        if estimator and not leader and _tries_speedups(config):
            off = {*result.dropped, *config.optim.refused()}
            with suppress(Absent):
                faster, speedups = await with_speedups(executor, estimator, variant, config, off)
                variant, result = faster, replace(result, before_speedups=variant.model, speedups=speedups)
        breaches = await assumptions.breaches(variant, loop.target)
        if unsafe := next((name for name in breaches if was_autoconfigured(name, variant, config)), None):
            dropped = {**result.dropped, unsafe: breaches[unsafe]}
            continue

        if while_verifying:
            await while_verifying(variant)
        verification = await verify_variant(variant, config)
        fitted = replace(component, variant=variant, fit=result, verification=verification)
        if verification is None or verification.passed is not False:
            notes = await assumptions.notes(variant, loop.target, is_seeded=not data.has_data(config))
            return replace(fitted, notes=(*component.notes, *notes))
        guilty, difference = verification.capability, describe_difference(verification)
        if guilty is None or not was_autoconfigured(guilty, variant, config):
            return replace(fitted, failure=OutputsDiffer(difference))
        dropped = {**result.dropped, guilty: difference}


def _tries_speedups(config: Config) -> bool:
    """Models that are to share their weights must be rewritten alike."""
    has_rounds = config.build.analyze and config.build.max_optim_iterations > 0
    return config.build.objective == "speed" and has_rounds and not config.save.share_weights
