"""Autoconf guesses nothing. It tries each capability that might cure what is wrong, and keeps those that do.

First come the cures for fallback, which need only the structure. Then, if the provider computes in half precision,
the best variant so far is run for its ranges, and the repairs are tried. A trial is the very tasks that a build with
those capabilities has, so the loop's next round finds them done. But where layers repeat, the cures for fallback are
tried on a model with only a few of them.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from onnxfit.conf import capabilities
from onnxfit.conf.capabilities.rewrite import AVOID_FAULTS
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Advice, Analysis, CauseId, CauseKind, Findings, Information, Obstruction
from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target
from onnxfit.stages.samples.records import Ranges

from ..config import data, targets
from ..execution.executors import Executor
from ..execution.tasks import Pending, compute, compute_all, compute_together, start_ahead
from . import catalog
from .costs import Bytes
from .graphs import Checked, Variant, checked, optimized, ranges_of
from .load import Original

# Known shapes come first: until then the rules cannot tell what else would be taken. Then the least invasive.
CANDIDATES = sorted(
    (each for each in capabilities.REGISTRY.values() if each.exact and each.cures),
    key=lambda each: ("dynamic" not in each.cures, each.category != "fit"),
)
LEAST_SAVING = 0.25
"""A rewrite that cures nothing is worth keeping if it saves this share of the bytes."""
Judge = Callable[[Variant], Awaitable[Findings]]
Symptoms = set[str]
"""What a capability's `cures` may name: the type of an operator, "dynamic", or the word for a fault."""


@dataclass(frozen=True)
class Analyzed:
    analysis: Pending[Analysis]
    checked: Checked
    ranges: Pending[Ranges] | None


@dataclass(frozen=True)
class Analyzer:
    executor: Executor
    target: Target
    config: Config
    is_build: bool = False
    has_weights: bool = True
    """Without them, no range can be measured."""
    before: Checked | None = None
    """A model that the caller will judge by the same ranges."""

    async def analyze(
        self, variant: Variant, whole: Pending[Model] | None = None, off: Collection[str] | None = None
    ) -> Analyzed:
        """With `off`, this is a round that another may follow: autoconf runs, and leaves out those capabilities."""
        judged = await checked(self.executor, variant.model, self.target, self.config, whole)
        advises = self.config.analyze.information or off is not None
        information = judged.information()
        config = targets.naming(self.target, self.config)
        search = CureSearch(optimized(variant.original, variant.capabilities, config), config, off or ())
        if advises:
            await compute_together(judged.findings, information)
            await self._cure_fallback(search, variant, judged)

        ranges = None
        fitted = search.best if search.cures else variant
        if await self._wants_ranges(variant) or (search.cures and await self._wants_ranges(fitted)):
            # A round that will be followed borrows the ranges of the next, in which tensors have the same names.
            ranges = ranges_of(variant if off is None else fitted)
            await start_ahead(*(each.in_full.findings for each in (judged, self.before) if each))
            judged = judged.with_ranges(ranges)
            if advises:
                await search.improve(self._findings_with_ranges, _symptoms_of)
        if not advises:
            return Analyzed(judged.analysis(), judged, ranges)
        advice = Advice((*await compute(information), *search.declined), search.eased(await compute(judged.findings)))
        return Analyzed(judged.analysis(advice), judged, ranges)

    async def _cure_fallback(self, search: "CureSearch", variant: Variant, judged: Checked) -> None:
        findings = await compute(judged.findings)
        if symptoms := await _symptoms_by_obstruction(judged, findings):
            abridged = await self._abridged(variant, findings, search.config)
            await search.improve(self._findings, partial(_remaining_symptoms, symptoms), abridged)

    async def _abridged(self, variant: Variant, findings: Findings, config: Config) -> Original:
        """The original with few of its equal layers, if that leaves it every cause."""
        whole = variant.original
        repeats = (await compute(catalog.layers(structure=whole.model.later.structure))).repeats
        if not repeats:
            return whole
        abridged = replace(whole, model=catalog.abridge(model=whole.model.later, repeats=repeats))
        its_findings = await self._findings(optimized(abridged, variant.capabilities, config))
        return abridged if _node_counts(its_findings).keys() == _node_counts(findings).keys() else whole

    async def _findings(self, variant: Variant) -> Findings:
        """By rules and probes, never by compiling the whole model."""
        return await compute((await checked(self.executor, variant.model, self.target, self.config)).findings)

    async def _findings_with_ranges(self, variant: Variant) -> Findings:
        judged = await checked(self.executor, variant.model, self.target, self.config)
        return await compute(judged.with_ranges(ranges_of(variant)).findings)

    async def _wants_ranges(self, variant: Variant) -> bool:
        """Unless ranges are asked for, or the model runs anyway, they are measured only if something is at risk."""
        config = self.config
        if not (self.target.is_half_precision and self.has_weights) or config.analyze.ranges is False:
            return False
        findings = await self._findings(variant)
        is_asked = asks_for_ranges(config) or (self.is_build and config.verify.enabled)
        return findings.partitions > 0 and (is_asked or findings.score.risks > 0)


def asks_for_ranges(config: Config) -> bool:
    return data.has_data(config) if config.analyze.ranges is None else config.analyze.ranges


@dataclass
class CureSearch:
    """A greedy search: each candidate is tried once, on top of those that have helped so far.

    It helps if the model then fits better, or fits as well and is much smaller.
    """

    best: Variant
    config: Config
    off: Collection[str]
    cures: dict[str, set[CauseId]] = field(default_factory=dict)
    """The capabilities that helped, each with the causes that lost at least half of their nodes to it."""
    declined: list[Information] = field(default_factory=list)

    async def improve(
        self, judge: Judge, symptoms_of: Callable[[Findings], Symptoms], abridged: Original | None = None
    ) -> None:
        """The trials are made on the `abridged` original, if there is one."""
        best = optimized(abridged, self.best.capabilities, self.config) if abridged else self.best
        current = await judge(best)
        at_first = _node_counts(current)
        for candidate in CANDIDATES:
            if symptoms_of(current).isdisjoint(candidate.cures) or not self._may_add(candidate.name, best):
                continue
            names = [candidate.name]
            trial = self._with(best, names)
            if await _declines(trial, candidate.name):  # The abridged model would count too few of them.
                self.declined += await _declines(self._with(self.best, names), candidate.name)
            if (await compute(trial.model)).structure == (await compute(best.model)).structure:
                continue
            findings = await judge(trial)
            if _compiler_faults(findings) - _compiler_faults(current) and self._may_add(AVOID_FAULTS, trial):
                names.append(AVOID_FAULTS)  # What it wrote may do, but for a fault of the compiler.
                trial = self._with(best, names)
                findings = await judge(trial)
            is_a_tie = findings.score == current.score and _fallen_op_types(findings) == _fallen_op_types(current)
            if _is_better(findings, current) or (is_a_tie and await _is_much_smaller(trial, best)):
                cured = _node_counts(current) - _node_counts(findings)
                for name in names:
                    self.cures.setdefault(name, set()).update(
                        each for each in cured if 2 * cured[each] >= at_first[each]
                    )
                self.best = self._with(self.best, names)
                best, current = trial, findings

    def eased(self, findings: Findings) -> dict[str, tuple[int, ...]]:
        """For each cure, the places of the obstructions that it mostly removes."""
        return {
            name: tuple(place for place, each in enumerate(findings.obstructions) if each.id in cured)
            for name, cured in self.cures.items()
        }

    def _may_add(self, name: str, variant: Variant) -> bool:
        return name not in variant.capabilities and not capabilities.why_not(name, variant.capabilities, self.off)

    def _with(self, variant: Variant, names: Iterable[str]) -> Variant:
        return optimized(variant.original, capabilities.widened(variant.capabilities, names), self.config)


def _is_better(trial: Findings, current: Findings) -> bool:
    """A fusion can make fewer nodes of those that fall back, and cure none. So no new operator may fall back."""
    is_cure = _fallen_op_types(trial) <= _fallen_op_types(current) or trial.score.errors < current.score.errors
    return is_cure and trial.score < current.score


async def _is_much_smaller(trial: Variant, best: Variant) -> bool:
    return await Bytes().of_model(trial.model) < (1 - LEAST_SAVING) * await Bytes().of_model(best.model)


async def _declines(trial: Variant, name: str) -> list[Information]:
    steps = await compute_all(step for _, step in trial.steps)
    return [Information("declined", str(each)) for step in steps for each in step.declined if each.capability == name]


async def _symptoms_by_obstruction(judged: Checked, findings: Findings) -> dict[Obstruction, Symptoms]:
    """A node that falls back has the types that it had before and after ONNX Runtime loaded the model."""
    origins = (await compute(judged.resolved)).origins
    symptoms: dict[Obstruction, Symptoms] = {}
    for each in findings.obstructions:
        if each.kind.is_inner_shape:
            symptoms[each] = {"dynamic"}
        elif each.kind not in (CauseKind.DYNAMIC_INPUT, CauseKind.HALF_PRECISION):
            op_types = (await compute(judged.patterns)).op_types
            as_written = {op_types[place] for name in each.nodes for place in origins[name]}
            symptoms[each] = {each.symptom, *each.op_types, *as_written}
    return symptoms


def _remaining_symptoms(at_first: dict[Obstruction, Symptoms], findings: Findings) -> Symptoms:
    """Those of the first obstructions whose operators still fall back, and any that a cure has brought to light."""
    if not findings.score.fallback:
        return set()
    fallen = _fallen_op_types(findings)
    remaining = {each.symptom for each in findings.obstructions if each.kind != CauseKind.HALF_PRECISION}
    for obstruction, symptoms in at_first.items():
        if "dynamic" in symptoms or not fallen.isdisjoint(obstruction.op_types):
            remaining |= symptoms
    return remaining.union(*(each.op_types for each in findings.obstructions if each.kind == CauseKind.OPERATOR))


def _symptoms_of(findings: Findings) -> Symptoms:
    return {each.symptom for each in findings.obstructions}


def _compiler_faults(findings: Findings) -> set[CauseId]:
    return {each.id for each in findings.obstructions if each.symptom == "fault"}


def _fallen_op_types(findings: Findings) -> set[str]:
    fallen = (each for each in findings.obstructions if each.kind != CauseKind.HALF_PRECISION)
    return {op_type for each in fallen for op_type in each.op_types}


def _node_counts(findings: Findings) -> Counter[CauseId]:
    return Counter({each.id: each.size for each in findings.obstructions})
