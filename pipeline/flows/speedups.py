"""The rewrites that may make a model faster. Each is tried once, on top of those that have helped so far.

They are judged by the sum of the blocks' estimates, for which a repeated layer is compiled once, and a block that a
rewrite leaves alone is not compiled again. The whole model's estimate then has the last word.
"""

from collections.abc import Collection
from dataclasses import dataclass

from onnxfit.conf import capabilities
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Score

from ..execution.executors import Executor
from ..execution.tasks import compute, compute_all
from . import catalog
from .estimating import Estimator, Subject
from .graphs import Variant, checked, optimized

LEAST_SHARE, LEAST_MS = 0.02, 0.01
"""A rewrite must save both."""


@dataclass(frozen=True)
class Timing:
    ms: float
    blocks: int
    uncosted_operators: int


async def with_speedups(
    executor: Executor, estimator: Estimator, fitted: Variant, config: Config, off: Collection[str]
) -> tuple[Variant, dict[str, float]]:
    """Returns the fastest variant, and the share of the time that each of its new capabilities saves."""

    async def score(variant: Variant) -> Score:
        return (await compute((await checked(executor, variant.model, estimator.target, config)).findings)).score

    best, savings = fitted, {}
    operators = (await compute(catalog.summary(model=fitted.model.later))).operators
    for name in (name for name, each in capabilities.REGISTRY.items() if each.may_speed_up in operators):
        enabled = capabilities.widened(best.capabilities, [name], off)
        trial = optimized(best.original, enabled, config)
        if (await compute(trial.model)).structure == (await compute(best.model)).structure:
            continue
        if await score(trial) > await score(best):
            continue
        before, after = await _timing(estimator, best), await _timing(estimator, trial)
        if _is_faster(after, than=before):
            best, savings[name] = trial, 1 - after.ms / before.ms
    if not savings:
        return fitted, {}
    whole_before, whole_after = await compute_all(estimator.by_compiler(each.model) for each in (fitted, best))
    return (best, savings) if 0 < whole_after.ms < whole_before.ms else (fitted, {})


async def _timing(estimator: Estimator, variant: Variant) -> Timing:
    blocks = (await estimator.by_block(Subject.of(variant.model))).values()
    ms = sum(map(estimator.fit.computing_ms, blocks)) + estimator.fit.overhead_ms
    return Timing(ms, len(blocks), sum(each.uncosted_operators for each in blocks))


def _is_faster(timing: Timing, than: Timing) -> bool:
    """What the compiler fails on, or has no cost for, only seems to take no time."""
    is_comparable = timing.blocks >= than.blocks and timing.uncosted_operators <= than.uncosted_operators
    return is_comparable and than.ms - timing.ms >= max(LEAST_SHARE * than.ms, LEAST_MS)
