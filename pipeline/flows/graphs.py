"""The three fixed parts of every flow. What they take and give is a placeholder until it is computed.

prepare → upgrade → ort_graph → rewrite → fusion → surgery            optimized
structure → layers → resolve, patterns → check ⇄ probe → aggregate    checked
inputs → outputs of each model → verify                               compared
"""

from dataclasses import dataclass, replace

from onnxfit.conf.capabilities import REGISTRY, of_pipe
from onnxfit.conf.providers import PROVIDERS
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Advice, Analysis, Findings, Information, Patterns, Resolved, Suggestions
from onnxfit.stages.model.records import Model
from onnxfit.stages.optimize.records import Step
from onnxfit.stages.providers.records import Target
from onnxfit.stages.samples.records import Ranges, Samples
from onnxfit.stages.verify.records import Bar, Verification

from ..config import targets
from ..config.sources import side_file
from ..execution.tasks import compute, compute_all
from . import catalog
from .load import Original
from .run import Run


@dataclass(frozen=True)
class Variant:
    """What some capabilities make of a model. It depends on them alone, so any flow that tries them shares it."""

    original: Original
    capabilities: tuple[str, ...]
    steps: list[tuple[str, Step]]
    """Each with the name of its pipe."""
    model: Model


def optimized(original: Original, enabled: tuple[str, ...], config: Config) -> Variant:
    """Each pipe gets only its own capabilities, and one that has none is left out."""
    model, steps = catalog.prepare(model=original.model), []

    def then(pipe: str, step: Step) -> Model:
        steps.append((pipe, step))
        return step.model

    if of_pipe("upgrade", enabled):
        model = then("upgrade", catalog.upgrade(model=model))
    for name in of_pipe("ort_graph", enabled):  # It takes them one at a time, and as tasks sweep points share them.
        model = then("ort_graph", catalog.ort_graph(model=model, capabilities=(name,)))
    if (own := of_pipe("rewrite", enabled)) or config.optim.rules:
        books, rules = targets.limiting_rules(config), side_file(config.optim.rules)
        limits = catalog.limits(candidates=books)
        model = then(
            "rewrite", catalog.rewrite(model=model, capabilities=own, limits=limits, rules=rules, book=books[0])
        )
    if "constant-folding" in enabled and any(REGISTRY[name].leaves_constants for name in own):
        model = then("ort_graph", catalog.ort_graph(model=model, capabilities=("constant-folding",)))
    if own := of_pipe("fusion", enabled):
        model = then("fusion", catalog.fusion(model=model, capabilities=own))
    if own := of_pipe("surgery", enabled):
        fused = PROVIDERS[config.ep.name].fused_norms if config.ep.name in PROVIDERS else ()
        model = then("surgery", catalog.surgery(model=model, capabilities=own, fused=fused))
    return Variant(original, enabled, steps, model)


@dataclass(frozen=True)
class Checked:
    target: Target
    resolved: Resolved
    patterns: Patterns
    findings: Findings
    suggestions: Suggestions
    unabridged: "Checked | None" = None

    @property
    def in_full(self) -> "Checked":
        """With every layer, for what tells equal layers apart: their ranges, and the compiler's word."""
        return self.unabridged or self

    def with_ranges(self, ranges: Ranges) -> "Checked":
        full = self.in_full
        found = catalog.half_precision(
            resolved=full.resolved, findings=full.findings, ranges=ranges, target=self.target
        )
        return replace(full, findings=found)

    def information(self, model: Model) -> tuple[Information, ...]:
        repeats = catalog.layers(structure=model.structure).repeats
        return catalog.inform(
            structure=model.structure, resolved=self.resolved, patterns=self.patterns, repeats=repeats
        )

    def analysis(self, advice: Advice | None = None) -> Analysis:
        return catalog.aggregate(
            target=self.target,
            resolved=self.resolved,
            patterns=self.patterns,
            findings=self.findings,
            suggestions=self.suggestions,
            advice=advice,
        )


def resolved(model: Model, in_full: bool = False) -> Resolved:
    repeats = () if in_full else catalog.layers(structure=model.structure).steady
    return catalog.resolve(structure=model.structure, repeats=repeats)


async def checked(run: Run, model: Model, target: Target, config: Config, whole: Model | None = None) -> Checked:
    """If `analyze.compile` is set, the compiler is asked about `whole`. Only probes make this wait for anything."""
    settings, rules, structure = config.analyze, targets.rules_for(target, config), model.structure
    short, answers, compiled = resolved(model), None, None
    # With ep=all, those that are installed are asked and the others are judged by their rules.
    can_ask = config.ep.name != "all" or targets.is_installed(target, config, run.executor)
    if can_ask and (settings.run_unknown_op or rules.book is None):
        provider = targets.installation(target, config, run.executor)
        questions = await compute(catalog.check(resolved=short, rules=rules, answers={}).questions)
        found = await compute_all(catalog.probe(signature=each, provider=provider) for each in questions)
        answers = {question.digest: answer for question, answer in zip(questions, found, strict=True)}
    if can_ask and settings.compile and whole is not None:
        compiled = catalog.compile_whole(model=whole, provider=targets.installation(target, config, run.executor))
    repeats, suggestions = catalog.layers(structure=structure).repeats, catalog.suggest(structure=structure)
    patterns = catalog.patterns(structure=structure, metadata=side_file(settings.htp_metadata), repeats=repeats)

    def of(graph: Resolved) -> Checked:
        findings = catalog.check(resolved=graph, rules=rules, answers=answers, compiled=compiled)
        return Checked(target, graph, patterns, findings, suggestions)

    full = of(resolved(model, in_full=True))
    return replace(of(short), unabridged=full) if compiled is None else full


def expected(original: Original) -> Samples:
    """The reference is always the original with nothing optimized, since even ONNX Runtime's basic level can err."""
    return catalog.outputs(model=catalog.prepare(model=original.model), feeds=original.feeds, level="disable")


def compared(
    original: Original, other: Model, config: Config, level: str = "disable", is_requantized: bool = False
) -> Verification:
    if is_requantized:
        actual = catalog.outputs(model=other, feeds=original.feeds, level=level, is_reference=False)
    else:  # If nothing has changed, this is the reference's own task.
        actual = catalog.outputs(model=other, feeds=original.feeds, level=level)
    return judged(original, actual, config, is_requantized)


def judged(original: Original, actual: Samples, config: Config, is_requantized: bool) -> Verification:
    return catalog.verify(
        expected=expected(original),
        actual=actual,
        atol=config.verify.atol,
        rtol=config.verify.rtol,
        bar=bar_of(config),
        is_requantized=is_requantized,
    )


def bar_of(config: Config) -> Bar:
    return Bar(config.verify.min_snr_db, config.verify.min_agreement, by_parts=config.quantize.is_on)


def measured(variant: Variant) -> Ranges:
    model, original = variant.model, variant.original
    typed = resolved(model, in_full=True).graph
    if original.calibration is None:
        return catalog.ranges(model=model, typed=typed, feeds=original.feeds)
    return catalog.ranges(model=model, typed=typed, feeds=original.calibration, calibrates=True)


def diverging(original: Original, other: Model, config: Config) -> str | None:
    atol, rtol = config.verify.atol, config.verify.rtol
    return catalog.divergence(original=original.model, other=other, feeds=original.feeds, atol=atol, rtol=rtol)
