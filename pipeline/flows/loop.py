"""The loop: optimize, analyze, turn on what autoconf suggests, and again."""

from dataclasses import dataclass, field, replace

from onnxfit.conf import capabilities
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Analysis, Score
from onnxfit.stages.providers.records import Target
from onnxfit.stages.samples.records import Ranges

from ..execution.tasks import compute
from ..report.records import Report, Round
from .autoconf import Analyzer
from .bisection import culprit
from .graphs import Checked, Variant, checked, optimized
from .load import Original
from .run import Run


@dataclass(frozen=True)
class Attempt:
    turned_on: tuple[str, ...]
    variant: Variant
    analysis: Analysis
    ranges: Ranges | None


@dataclass(frozen=True)
class Loop:
    run: Run
    original: Original
    target: Target
    config: Config
    report: Report
    dropped: set[str] = field(default_factory=set)

    def drop(self, capability: str, why: str) -> None:
        self.dropped.add(capability)
        self.report.notes.append(f"Dropped {capability}: {why}")

    async def fit(self, before: Checked) -> Variant:
        """The last round, once no capability in it that we chose does harm."""
        while True:
            *_, best = attempts = await self._rounds(self.config.first_round())
            self.report.rounds = [
                Round(each.turned_on, each.analysis.partitions, each.analysis.lint, each.analysis.causes, each is best)
                for each in attempts
            ]
            if best.analysis.lint.passed or not (harmful := await self._harmful(best)):
                break
            self.drop(harmful, f"more nodes fall back on {self.target} with it")
        first = attempts[0].ranges
        self.report.before = await compute((before if first is None else before.with_ranges(first)).analysis())
        if self._named and await self._score(best.variant.capabilities) > await compute(before.findings.score):
            self.report.notes.append("More nodes fall back than before, because of what was turned on by name.")
        return best.variant

    async def _rounds(self, start: tuple[str, ...]) -> list[Attempt]:
        """Each starts from the original. It is autoconf's last good trial, and so better than the one before."""
        off = self.dropped | self.config.optim.refused()
        analyzer = Analyzer(self.run, self.target, self.config, is_build=True)
        attempts: list[Attempt] = []
        new = enabled = capabilities.widened((), start, off)
        for rounds_left in range(self.config.build.max_optim_iterations * self.config.build.analyze, -1, -1):
            variant = optimized(self.original, enabled, self.config)
            # What the last round suggests is for the user to take or leave.
            found = await analyzer.analyzed(variant, off=off if rounds_left else None)
            attempts.append(Attempt(new, variant, analysis := await compute(found.analysis), found.ranges))
            suggested = [
                n for n, each in capabilities.REGISTRY.items() if each.key in (analysis.optimization_config or {})
            ]
            enabled = capabilities.widened(enabled, suggested, off)
            if not (new := tuple(name for name in enabled if name not in variant.capabilities)):
                break
        return attempts

    async def _harmful(self, best: Attempt) -> str | None:
        """A capability without which the result would be better. One that the user named is never blamed.

        There are two humbler selections to compare with: what the loop reaches from the default preset, which shows
        harm by a larger preset, and only what the user named, which shows harm by the default preset itself.
        """
        enabled = best.variant.capabilities
        *_, from_default = await self._rounds(self.config.first_round("default"))
        for humbler in (from_default.variant.capabilities, self._named):
            trusted = tuple(name for name in enabled if name in humbler)
            if (bar := await self._score(trusted)) < await self._score(enabled):
                return await self._first_to_exceed(bar, enabled, trusted)
        return None

    async def _first_to_exceed(self, bar: Score, enabled: tuple[str, ...], trusted: tuple[str, ...]) -> str | None:
        async def is_worse(chosen: tuple[str, ...]) -> bool:
            return await self._score(chosen) > bar

        return await culprit([name for name in enabled if name not in trusted], trusted, is_worse)

    async def _score(self, enabled: tuple[str, ...]) -> Score:
        """Of where the nodes run. What half precision might do to them is left to autoconf."""
        model = optimized(self.original, enabled, self.config).model
        found = await checked(self.run, model, self.target, self.config)
        return replace(await compute(found.findings.score), risks=0)

    @property
    def _named(self) -> set[str]:
        return capabilities.with_requirements(name for name, on in self.config.optim.choices().items() if on)
