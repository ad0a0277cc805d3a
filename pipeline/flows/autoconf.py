"""Autoconf guesses nothing. It tries each capability that might cure what is wrong, and keeps those that do.

First come the cures for fallback, which need only the structure. Then, if the provider computes in half precision,
the best variant so far is run for its ranges, and the repairs are tried. A trial is the very tasks that a build with
those capabilities has, so the loop's next round finds them done. But where layers repeat, the cures for fallback are
tried on a model with only a few of them.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial

from onnxfit.conf import capabilities
from onnxfit.conf.capabilities.rewrite import AVOID_FAULTS
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import HALF_PRECISION, Advice, Analysis, Findings, Information, Obstruction
from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target
from onnxfit.stages.samples.records import Ranges

from ..config import data, targets
from ..execution.tasks import compute, compute_all
from . import catalog
from .graphs import Checked, Variant, checked, measured, optimized
from .load import Original
from .run import Run

# Known shapes come first: until then the rules cannot tell what else would be taken. Then the least invasive.
CANDIDATES = sorted(
    (each for each in capabilities.REGISTRY.values() if each.exact and each.cures),
    key=lambda each: ("dynamic" not in each.cures, each.category != "fit"),
)
Judge = Callable[[Variant], Awaitable[Findings]]


@dataclass(frozen=True)
class Analyzed:
    analysis: Analysis
    checked: Checked
    ranges: Ranges | None


@dataclass(frozen=True)
class Analyzer:
    run: Run
    target: Target
    config: Config
    is_build: bool = False
    has_weights: bool = True
    """Without them, no range can be measured."""

    async def analyzed(
        self, variant: Variant, whole: Model | None = None, off: Collection[str] | None = None
    ) -> Analyzed:
        """With `off`, this is a round that another may follow: autoconf runs, and leaves out those capabilities."""
        found = await checked(self.run, variant.model, self.target, self.config, whole)
        inform = found.information(variant.model)
        advises = self.config.analyze.information or off is not None
        await compute_all([found.findings, *([inform] if advises else [])])
        search = Search(optimized(variant.original, variant.capabilities, self._named), self._named, off or ())
        if advises and (symptoms := await _symptoms(found, findings := await compute(found.findings))):
            await search.improve(self._placed, partial(_refusals, symptoms), await self._sample(variant, findings))

        ranges, fitted = None, search.best if search.cures else variant
        if await self._measures(variant) or (search.cures and await self._measures(fitted)):
            # A round that will be followed borrows the ranges of the next, in which tensors have the same names.
            found = found.with_ranges(ranges := measured(variant if off is None else fitted))
            if advises:
                await search.improve(self._measured, lambda now: {each.symptom for each in now.obstructions})
        if not advises:
            return Analyzed(found.analysis(), found, ranges)
        advice = Advice((*await compute(inform), *search.declined), search.eased(await compute(found.findings)))
        return Analyzed(found.analysis(advice), found, ranges)

    @property
    def _named(self) -> Config:
        return targets.naming(self.target, self.config)

    async def _sample(self, variant: Variant, findings: Findings) -> Original:
        """The original with few of its equal layers, if that leaves it every cause."""
        whole = variant.original
        if not (repeats := await compute(catalog.layers(structure=whole.model.structure).repeats)):
            return whole
        sample = replace(whole, model=catalog.abridge(model=whole.model, repeats=repeats))
        own = await self._placed(optimized(sample, variant.capabilities, self._named))
        return sample if _sizes(own).keys() == _sizes(findings).keys() else whole

    async def _placed(self, variant: Variant) -> Findings:
        """By rules and probes, never by the compiler's word."""
        return await compute((await checked(self.run, variant.model, self.target, self.config)).findings)

    async def _measured(self, variant: Variant) -> Findings:
        found = await checked(self.run, variant.model, self.target, self.config)
        return await compute(found.with_ranges(measured(variant)).findings)

    async def _measures(self, variant: Variant) -> bool:
        """Unless ranges are asked for, or the model runs anyway, they are measured only if something is at risk."""
        config = self.config
        if not (self.target.is_half_precision and self.has_weights) or config.analyze.ranges is False:
            return False
        findings = await self._placed(variant)
        is_asked = asks_for_ranges(config) or (self.is_build and config.verify.enabled)
        return findings.partitions > 0 and (is_asked or findings.score.risks > 0)


def asks_for_ranges(config: Config) -> bool:
    return data.has_data(config) if config.analyze.ranges is None else config.analyze.ranges


@dataclass
class Search:
    best: Variant
    config: Config
    off: Collection[str]
    cures: dict[str, set[tuple[str, str]]] = field(default_factory=dict)
    """The capabilities that helped, each with the obstructions that lost at least half of their nodes to it."""
    declined: list[Information] = field(default_factory=list)

    async def improve(
        self, judge: Judge, symptoms: Callable[[Findings], set[str]], sample: Original | None = None
    ) -> None:
        """The trials are made on the `sample`, if there is one."""
        best = optimized(sample, self.best.capabilities, self.config) if sample else self.best
        first = _sizes(now := await judge(best))
        for name in (each.name for each in CANDIDATES if not symptoms(now).isdisjoint(each.cures)):
            if name in best.capabilities or capabilities.why_not(name, best.capabilities, self.off):
                continue
            enabled = capabilities.widened(best.capabilities, [name])
            trial, whole = (optimized(each.original, enabled, self.config) for each in (best, self.best))
            if await _declines(trial, name):  # A sample has too few of them.
                self.declined += await _declines(whole, name)
            if await compute(trial.model.structure) == await compute(best.model.structure):
                continue
            then = await judge(trial)
            cures = [name]
            if _faults(then) - _faults(now) and not capabilities.why_not(AVOID_FAULTS, enabled, self.off):
                # What it wrote would do, but for a fault of the compiler.
                cures.append(AVOID_FAULTS)
                enabled = capabilities.widened(enabled, cures)
                trial, whole = (optimized(each.original, enabled, self.config) for each in (best, self.best))
                then = await judge(trial)
            # A fusion can make fewer nodes of those that fall back, and cure none.
            is_cure = _fallen(then) <= _fallen(now) or then.score.errors < now.score.errors
            if then.score < now.score and is_cure:
                lost = _sizes(now) - _sizes(then)
                for cure in cures:
                    self.cures.setdefault(cure, set()).update(each for each in lost if 2 * lost[each] >= first[each])
                self.best, best, now = whole, trial, then

    def eased(self, findings: Findings) -> dict[str, tuple[int, ...]]:
        """For each cure, the places of its obstructions."""
        causes = [(each.kind, each.summary) for each in findings.obstructions]
        return {
            name: tuple(place for place, cause in enumerate(causes) if cause in own) for name, own in self.cures.items()
        }


async def _declines(trial: Variant, name: str) -> list[Information]:
    steps = await compute_all(step for _, step in trial.steps)
    return [Information("declined", str(each)) for step in steps for each in step.declined if each.capability == name]


async def _symptoms(found: Checked, findings: Findings) -> dict[Obstruction, set[str]]:
    """What a capability's `cures` may name: "dynamic", and the types of what falls back, before and after loading."""
    symptoms = {each: {"dynamic"} for each in findings.obstructions if each.kind.endswith("_shape")}
    refused = [each for each in findings.obstructions if not each.kind.endswith(("_shape", "_input", HALF_PRECISION))]
    for each in refused:
        origins, op_types = await compute(found.resolved.origins), await compute(found.patterns.op_types)
        symptoms[each] = {
            each.symptom,
            *each.op_types,
            *(op_types[place] for name in each.nodes for place in origins[name]),
        }
    return symptoms


def _refusals(symptoms: dict[Obstruction, set[str]], findings: Findings) -> set[str]:
    """Those whose operators still fall back. A cure may bring other operators to light."""
    fallen = _fallen(findings)
    left = (own for each, own in symptoms.items() if "dynamic" in own or not fallen.isdisjoint(each.op_types))
    refused = {op_type for each in findings.obstructions if each.kind == "operator" for op_type in each.op_types}
    faults = {each.symptom for each in findings.obstructions if each.kind != HALF_PRECISION}
    return refused.union(faults, *left) if findings.score.fallback else set()


def _faults(findings: Findings) -> set[str]:
    return {each.summary for each in findings.obstructions if each.symptom == "fault"}


def _fallen(findings: Findings) -> set[str]:
    return {op_type for each in findings.obstructions if each.kind != HALF_PRECISION for op_type in each.op_types}


def _sizes(findings: Findings) -> Counter[tuple[str, str]]:
    return Counter({(each.kind, each.summary): each.size for each in findings.obstructions})
