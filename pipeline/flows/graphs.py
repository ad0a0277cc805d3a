"""Two fixed parts of every flow. They only declare tasks, so what they take and give is pending.

prepare → upgrade → ort_graph → rewrite → fusion → surgery            optimized
structure → layers → resolve, patterns → check ⇄ probe → aggregate    checked
"""

from dataclasses import dataclass, replace

from onnxfit.conf.backends import BACKENDS
from onnxfit.conf.capabilities import REGISTRY, of_pipe
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import (
    Advice,
    Analysis,
    Findings,
    Information,
    Patterns,
    Resolved,
    Rules,
    Score,
    Suggestions,
)
from onnxfit.stages.model.records import Model
from onnxfit.stages.optimize.records import Step
from onnxfit.stages.providers import books
from onnxfit.stages.providers.records import Answer, Installation, Target
from onnxfit.stages.samples.records import Ranges

from ..config import targets
from ..config.sources import side_file
from ..execution.executors import Executor
from ..execution.tasks import Pending, compute, compute_all
from . import catalog
from .load import Original


@dataclass(frozen=True)
class Variant:
    """What some capabilities make of a model. It depends on them alone, so any flow that tries them shares it."""

    original: Original
    capabilities: tuple[str, ...]
    steps: list[tuple[str, Pending[Step]]]
    """Each with the name of its pipe."""
    model: Pending[Model]

    @classmethod
    def unchanged(cls, original: Original) -> "Variant":
        return cls(original, (), [], original.model)

    def after(self, pipe: str, step: Pending[Step]) -> "Variant":
        return replace(self, steps=[*self.steps, (pipe, step)], model=Pending(step.later.model))


def optimized(original: Original, enabled: tuple[str, ...], config: Config) -> Variant:
    """Chain the pipes. Each gets only its own capabilities, and one that has none is left out."""
    variant = Variant(original, enabled, [], catalog.prepare(model=original.model.later))
    if "upgrade-opset" in enabled:
        variant = variant.after("upgrade", catalog.upgrade(model=variant.model.later))
    if "widen-float16" in enabled:
        variant = variant.after("upgrade", catalog.widen(model=variant.model.later))
    for name in of_pipe("ort_graph", enabled):  # One task for each, so that sweep points share them.
        variant = _with_ort_graph(variant, name)
    rewrites = of_pipe("rewrite", enabled)
    if rewrites or config.optim.rules:
        variant = variant.after("rewrite", _rewritten(variant.model, rewrites, config))
    if "constant-folding" in enabled and any(REGISTRY[name].leaves_constants for name in rewrites):
        variant = _with_ort_graph(variant, "constant-folding")
    if fusions := of_pipe("fusion", enabled):
        variant = variant.after("fusion", catalog.fusion(model=variant.model.later, capabilities=fusions))
    if repairs := of_pipe("surgery", enabled):
        fused = BACKENDS[config.ep.name].arithmetic.fused_norms if config.ep.name in BACKENDS else ()
        variant = variant.after(
            "surgery", catalog.surgery(model=variant.model.later, capabilities=repairs, fused=fused)
        )
    return variant


def _with_ort_graph(variant: Variant, capability: str) -> Variant:
    return variant.after("ort_graph", catalog.ort_graph(model=variant.model.later, capabilities=(capability,)))


def _rewritten(model: Pending[Model], capabilities: tuple[str, ...], config: Config) -> Pending[Step]:
    return catalog.rewrite(
        model=model.later,
        capabilities=capabilities,
        limits=catalog.limits(candidates=targets.rules_with_rank_limits(config)).later,
        rules=side_file(config.optim.rules),
        book=targets.own_rules(config),
    )


@dataclass(frozen=True)
class Checked:
    """A model's nodes, judged for one target."""

    target: Target
    model: Pending[Model]
    resolved: Pending[Resolved]
    patterns: Pending[Patterns]
    findings: Pending[Findings]
    suggestions: Pending[Suggestions]
    unabridged: "Checked | None" = None

    @property
    def in_full(self) -> "Checked":
        """With every layer, for what tells equal layers apart: their ranges, and the compiler's answer."""
        return self.unabridged or self

    def with_ranges(self, ranges: Pending[Ranges]) -> "Checked":
        full = self.in_full
        findings = catalog.half_precision(
            resolved=full.resolved.later, findings=full.findings.later, ranges=ranges.later, target=self.target
        )
        return replace(full, findings=findings)

    def information(self) -> Pending[tuple[Information, ...]]:
        structure = self.model.later.structure
        return catalog.inform(
            structure=structure,
            resolved=self.resolved.later,
            patterns=self.patterns.later,
            repeats=catalog.layers(structure=structure).later.repeats,
        )

    def analysis(self, advice: Advice | None = None) -> Pending[Analysis]:
        return catalog.aggregate(
            target=self.target,
            resolved=self.resolved.later,
            patterns=self.patterns.later,
            findings=self.findings.later,
            suggestions=self.suggestions.later,
            advice=advice,
        )

    async def placement_score(self) -> Score:
        """The score of where the nodes run, without what half precision might do to them."""
        return replace((await compute(self.findings)).score, risks=0)


def resolved(model: Pending[Model], in_full: bool = False) -> Pending[Resolved]:
    structure = model.later.structure
    repeats = () if in_full else catalog.layers(structure=structure).later.steady
    return catalog.resolve(structure=structure, repeats=repeats)


async def checked(
    executor: Executor, model: Pending[Model], target: Target, config: Config, whole: Pending[Model] | None = None
) -> Checked:
    """Judge a model. With `analyze.compile`, the compiler is asked about `whole`. Only probes are waited for."""
    settings, structure = config.analyze, model.later.structure
    rules = targets.rules_for(target, config)
    abridged = resolved(model)
    # With ep=all, those that are installed are asked and the others are judged by their rules.
    can_ask = config.ep.name != "all" or targets.can_compile(target, config, executor)
    answers = None
    is_sampled = rules.book is not None and books.heading(rules.book.path).is_sampled
    fills_gaps = is_sampled and targets.can_compile(target, config, executor)
    if fills_gaps or (can_ask and (settings.run_unknown_op or rules.book is None)):
        answers = await _probed(abridged, rules, targets.installation(target, config, executor))
    placement = None
    if can_ask and settings.compile and whole is not None:
        provider = targets.installation(target, config, executor)
        placement = catalog.compile_whole(model=whole.later, provider=provider).later
    repeats = catalog.layers(structure=structure).later.repeats
    patterns = catalog.patterns(structure=structure, metadata=side_file(settings.htp_metadata), repeats=repeats)
    suggestions = catalog.suggest(structure=structure)

    def judged(graph: Pending[Resolved]) -> Checked:
        findings = catalog.check(resolved=graph.later, rules=rules, answers=answers, compiled=placement)
        return Checked(target, model, graph, patterns, findings, suggestions)

    full = judged(resolved(model, in_full=True))
    return replace(judged(abridged), unabridged=full) if placement is None else full


async def _probed(graph: Pending[Resolved], rules: Rules, provider: Installation) -> dict[str, Answer]:
    """Ask the provider about each node that no rule covers. The answers are by the digest of its signature."""
    questions = (await compute(catalog.check(resolved=graph.later, rules=rules, answers={}))).questions
    answers = await compute_all(catalog.probe(signature=each, provider=provider) for each in questions)
    return {question.digest: answer for question, answer in zip(questions, answers, strict=True)}


def ranges_of(variant: Variant) -> Pending[Ranges]:
    """The range of each tensor, on the calibration samples if there are any."""
    model, original = variant.model.later, variant.original
    typed = resolved(variant.model, in_full=True).later.graph
    if original.calibration is None:
        return catalog.ranges(model=model, typed=typed, feeds=original.feeds.later)
    return catalog.ranges(model=model, typed=typed, feeds=original.calibration.later, calibrates=True)
