"""The loop: optimize, analyze, turn on what autoconf suggests, and again."""

from dataclasses import dataclass, field, replace

from onnxfit.conf import capabilities
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Analysis
from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target

from ..execution.tasks import Task, Together
from ..report.records import Report, Round
from .graphs import Optimized, Pending, analyzed, optimized
from .run import Run
from .steps import culprit


@dataclass(frozen=True)
class Attempt:
    turned_on: tuple[str, ...]
    result: Optimized
    analysis: Analysis


@dataclass(frozen=True)
class Loop:
    run: Run
    original: Task[Model]
    structure: Task[Model]
    target: Target
    config: Config
    report: Report
    dropped: set[str] = field(default_factory=set)

    def drop(self, capability: str, why: str) -> None:
        self.dropped.add(capability)
        self.report.notes.append(f"Dropped {capability}: {why}")

    async def fit(self) -> Optimized:
        """The best of the rounds."""
        while True:
            attempts = await self._rounds(self.config.optim.selection())
            best = _best(attempts)
            self.report.rounds = [
                Round(each.turned_on, each.analysis.partitions, each.analysis.lint, each.analysis.causes, each is best)
                for each in attempts
            ]
            if best.analysis.lint.passed or not (harmful := await self._harmful(best)):
                return best.result
            self.drop(harmful, f"more nodes fall back on {self.target} with it")

    async def _rounds(self, start: tuple[str, ...]) -> list[Attempt]:
        """Each starts from the original, so that a result depends on its capabilities alone."""
        attempts: list[Attempt] = []
        new = enabled = self._widened((), start)
        while not attempts or (new and len(attempts) <= self.config.build.max_optim_iterations):
            result = optimized(self.original, enabled, self.config)
            both = [await self._analysis(self.structure), await self._analysis(result.model, advise=True)]
            self.report.before, analysis = await Together(both)
            attempts.append(Attempt(new, result, analysis))
            suggested = analysis.optimization_config or {}
            enabled = self._widened(
                enabled, tuple(n for n, each in capabilities.REGISTRY.items() if each.key in suggested)
            )
            new = tuple(name for name in enabled if name not in result.capabilities)
        return attempts

    def _widened(self, enabled: tuple[str, ...], candidates: tuple[str, ...]) -> tuple[str, ...]:
        on, off = set(enabled), self.dropped | {name for name, on in self.config.optim.choices().items() if not on}
        for name in candidates:
            if not capabilities.obstacle(name, on, off):
                on |= capabilities.with_requirements([name])
        return capabilities.in_order(on)

    async def _harmful(self, best: Attempt) -> str | None:
        """A capability of the preset that makes things worse here. What the user named stays on whatever it does."""
        assert self.report.before
        enabled, reached = best.result.capabilities, _burden(best.analysis)
        named = capabilities.with_requirements(name for name, on in self.config.optim.choices().items() if on)

        async def burden(chosen: tuple[str, ...]) -> tuple[int, int]:
            return _burden(await (await self._analysis(optimized(self.original, chosen, self.config).model)))

        async def is_worse(chosen: tuple[str, ...]) -> bool:
            return await burden(chosen) > bar

        # First against what the default preset reaches, then against the model as it came.
        plain = _best(await self._rounds(replace(self.config.optim, preset="default").selection()))
        trusted = tuple(name for name in enabled if name in plain.result.capabilities)
        if reached <= (bar := await burden(trusted)):
            if reached <= _burden(self.report.before):
                return None
            trusted = capabilities.in_order(named)
            if reached <= (bar := max(_burden(self.report.before), await burden(trusted))):
                self.report.notes.append("More nodes fall back than before, because of what was turned on by name.")
                return None
        return await culprit([name for name in enabled if name not in trusted], trusted, is_worse)

    async def _analysis(self, model: Pending, advise: bool = False) -> Task[Analysis]:
        """The compiler, if it is wanted, is asked about the final model only."""
        config = replace(self.config, analyze=replace(self.config.analyze, information=advise, compile=False))
        return (await analyzed(self.run, model, self.target, config)).analysis


def _best(attempts: list[Attempt]) -> Attempt:
    return min(attempts, key=lambda each: (_burden(each.analysis), each.analysis.partitions))


def _burden(analysis: Analysis) -> tuple[int, int]:
    return analysis.lint.errors, analysis.fallback
