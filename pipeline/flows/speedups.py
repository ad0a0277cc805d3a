"""The rewrites that may make a model faster. Each is tried once, on top of those that have helped so far.

They are judged by the sum of the blocks' estimates, for which a repeated layer is compiled once, and a block that a
rewrite leaves alone is not compiled again.
"""

from collections.abc import Collection
from dataclasses import dataclass

from onnxfit.conf import capabilities
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Score

from ..execution.executors import Executor
from ..execution.tasks import compute
from .costs import Time
from .estimating import Estimator, Subject
from .graphs import Variant, checked, optimized

CANDIDATES = [name for name, each in capabilities.REGISTRY.items() if each.may_be_faster]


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
    for name in CANDIDATES:
        enabled = capabilities.widened(best.capabilities, [name], off)
        trial = optimized(best.original, enabled, config)
        if (await compute(trial.model)).structure == (await compute(best.model)).structure:
            continue
        if await score(trial) > await score(best):
            continue
        saving = _saving(await _timing(estimator, best), await _timing(estimator, trial))
        if saving >= Time.least_saving:
            best, savings[name] = trial, saving
    return best, savings


async def _timing(estimator: Estimator, variant: Variant) -> Timing:
    blocks = (await estimator.by_block(Subject.of(variant.model))).values()
    ms = sum(map(estimator.fit.computing_ms, blocks)) + estimator.fit.overhead_ms
    return Timing(ms, len(blocks), sum(each.uncosted_operators for each in blocks))


def _saving(before: Timing, after: Timing) -> float:
    """What the compiler fails on, or has no cost for, only seems to take no time."""
    is_comparable = after.blocks >= before.blocks and after.uncosted_operators <= before.uncosted_operators
    return 1 - after.ms / before.ms if is_comparable else 0.0
