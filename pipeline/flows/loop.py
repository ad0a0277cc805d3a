"""The loop: optimize, analyze, turn on what autoconf suggests, and again."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from onnxfit.conf import capabilities
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Analysis, Score
from onnxfit.stages.providers.records import Target
from onnxfit.stages.samples.records import Ranges

from ..execution.executors import Executor
from ..execution.tasks import Pending, compute
from ..report.records import Round
from .autoconf import Analyzer
from .bisection import culprit
from .graphs import Checked, Variant, checked, optimized
from .load import Original
from .results import Fit


@dataclass(frozen=True)
class Attempt:
    turned_on: tuple[str, ...]
    variant: Variant
    analysis: Analysis
    ranges: Pending[Ranges] | None

    @property
    def round(self) -> Round:
        return Round(self.turned_on, self.analysis.partitions, self.analysis.lint, self.analysis.causes)


@dataclass(frozen=True)
class Loop:
    executor: Executor
    original: Original
    target: Target
    config: Config
    start: tuple[str, ...]
    """The capabilities of the first round."""

    async def fit(self, before: Checked, dropped: Mapping[str, str]) -> tuple[Variant, Fit]:
        """Run the rounds without the `dropped` capabilities, and again without any other that does harm."""
        attempts = await self._rounds(self.start, dropped, before)
        first, best = attempts[0], attempts[-1]
        if not best.analysis.lint.passed and (harmful := await self._harmful(best, dropped)):
            return await self.fit(before, {**dropped, harmful: f"more nodes fall back on {self.target} with it"})

        measured = before.with_ranges(first.ranges) if first.ranges else before
        is_worse = False
        if self._named_by_the_user:
            is_worse = await self._score(best.variant.capabilities) > (await compute(before.findings)).score
        rounds = [each.round for each in attempts]
        return best.variant, Fit(await compute(measured.analysis()), rounds, dropped, is_worse)

    async def _rounds(
        self, start: tuple[str, ...], dropped: Collection[str], before: Checked | None = None
    ) -> list[Attempt]:
        """Each round starts from the original. It is autoconf's last good trial, and so better than the one before."""
        off = {*dropped, *self.config.optim.refused()}
        later_rounds = self.config.build.max_optim_iterations if self.config.build.analyze else 0
        enabled = capabilities.widened((), start, off)
        turned_on = enabled
        attempts: list[Attempt] = []
        for rounds_left in range(later_rounds, -1, -1):
            variant = optimized(self.original, enabled, self.config)
            analyzer = Analyzer(
                self.executor, self.target, self.config, is_build=True, before=None if attempts else before
            )
            # What the last round suggests is for the user to take or leave.
            analyzed = await analyzer.analyze(variant, off=off if rounds_left else None)
            analysis = await compute(analyzed.analysis)
            attempts.append(Attempt(turned_on, variant, analysis, analyzed.ranges))
            enabled = capabilities.widened(enabled, _suggested_by(analysis), off)
            turned_on = tuple(name for name in enabled if name not in variant.capabilities)
            if not turned_on:
                break
        return attempts

    async def _harmful(self, best: Attempt, dropped: Collection[str]) -> str | None:
        """Find a capability without which the result would be better. One that the user named is never blamed.

        There are two smaller selections to compare with. What the loop reaches from the default preset shows harm by
        a larger preset, and what the user named shows harm by the default preset itself.
        """
        enabled = best.variant.capabilities
        from_default = (await self._rounds(self.config.first_round("default"), dropped))[-1]
        for smaller in (from_default.variant.capabilities, self._named_by_the_user):
            trusted = tuple(name for name in enabled if name in smaller)
            trusted_score = await self._score(trusted)
            if trusted_score < await self._score(enabled):
                return await self._first_to_exceed(trusted_score, enabled, trusted)
        return None

    async def _first_to_exceed(self, limit: Score, enabled: tuple[str, ...], trusted: tuple[str, ...]) -> str | None:
        async def is_worse(chosen: tuple[str, ...]) -> bool:
            return await self._score(chosen) > limit

        return await culprit([name for name in enabled if name not in trusted], trusted, is_worse)

    async def _score(self, enabled: tuple[str, ...]) -> Score:
        model = optimized(self.original, enabled, self.config).model
        return await (await checked(self.executor, model, self.target, self.config)).placement_score()

    @property
    def _named_by_the_user(self) -> set[str]:
        return capabilities.with_requirements(name for name, on in self.config.optim.choices().items() if on)


def _suggested_by(analysis: Analysis) -> list[str]:
    keys = analysis.optimization_config or {}
    return [name for name, capability in capabilities.REGISTRY.items() if capability.key in keys]
