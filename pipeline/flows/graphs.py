"""The three fixed parts of every flow.

load → pin → prepare → [ort_graph → rewrite → fusion → surgery]                        optimized
     → structure → [resolve, patterns → check ⇄ probe → inform → aggregate]            analyzed
     → [inputs → outputs of each model → verify]                                       compared
"""

from dataclasses import dataclass, replace

from onnxfit.conf import capabilities
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Analysis, Findings, Patterns, Resolved
from onnxfit.stages.model.records import Model
from onnxfit.stages.optimize.records import Step
from onnxfit.stages.providers.records import Target
from onnxfit.stages.verify.records import Samples, Verification

from ..config import targets
from ..config.jobs import Job
from ..config.sources import side_file
from ..execution import machine
from ..execution.tasks import Need, Part, Task, Together
from . import catalog
from .run import Run

Pending = Task[Model] | Part
"""A model that a task will give."""


def pinned(model: Task[Model], job: Job) -> Task[Model]:
    shapes = dict(sorted(job.config.shapes.items()))
    return catalog.pin(model=model, shapes=shapes, strict=not job.among_others) if shapes else model


@dataclass(frozen=True)
class Optimized:
    capabilities: tuple[str, ...]
    steps: list[Task[Step]]
    model: Pending


def optimized(original: Task[Model], enabled: tuple[str, ...], config: Config) -> Optimized:
    """Each pipe gets only its own capabilities, and one that has none is left out."""
    model: Pending = catalog.prepare(model=original)
    steps = []
    for pipe, stage in catalog.PIPES.items():
        own = capabilities.of_pipe(pipe, enabled)
        extra = {"rules": side_file(config.optim.rules)} if pipe == "rewrite" and config.optim.rules else {}
        # ONNX Runtime is asked about one capability at a time anyway, and as tasks a sweep's points can share those.
        for share in [(name,) for name in own] if pipe == "ort_graph" else [own] if own or extra else []:
            steps.append(step := stage(model=model, capabilities=share, **extra))
            if any(capabilities.REGISTRY[name].machine_specific for name in share):
                step.machine = machine.features()
            model = step.part("model")
    return Optimized(enabled, steps, model)


@dataclass(frozen=True)
class Analyzed:
    resolved: Task[Resolved]
    patterns: Task[Patterns]
    findings: Task[Findings]
    analysis: Task[Analysis]


async def analyzed(run: Run, model: Pending, target: Target, config: Config, whole: Pending | None = None) -> Analyzed:
    """Only the compiler is given weights, from `whole`. Nothing is awaited unless there may be probes to make."""
    settings, structure, rules = config.analyze, model.part("structure"), targets.rules_for(target, config)
    resolved = catalog.resolve(structure=structure)
    patterns = catalog.patterns(structure=structure, metadata=side_file(settings.htp_metadata))

    evidence: dict[str, object] = {}
    # With ep=all, those that are installed are asked and the others are judged by their rules.
    can_ask = config.ep.name != "all" or bool(run.executor.versions(Need(target, config.ep.python)))
    if can_ask and (settings.run_unknown_op or rules.book is None):
        need = targets.need(target, config, run.executor)
        questions = (await catalog.check(resolved=resolved, rules=rules, answers={})).questions
        answers = await Together(replace(catalog.probe(signature=each, target=target), need=need) for each in questions)
        evidence["answers"] = {question.digest: answer for question, answer in zip(questions, answers, strict=True)}
    if can_ask and settings.compile:
        need = targets.need(target, config, run.executor)
        evidence["compiled"] = replace(catalog.compile_whole(model=whole or model, target=target), need=need)

    findings = catalog.check(resolved=resolved, rules=rules, **evidence)
    found = {"resolved": resolved, "patterns": patterns, "findings": findings}
    advice = catalog.inform(structure=structure, rules=rules, **found) if settings.information else None
    return Analyzed(resolved, patterns, findings, catalog.aggregate(target=target, advice=advice, **found))


def feeds(model: Pending, config: Config) -> Task[Samples]:
    settings = config.verify
    return catalog.inputs(model=model, seed=settings.seed, trials=settings.trials, npz=side_file(settings.inputs))


def compared(original: Pending, other: Pending, config: Config, level: str = "disable") -> Task[Verification]:
    """The reference is always the original with nothing optimized, since even ONNX Runtime's basic level can err."""
    given = feeds(original, config)
    expected = catalog.outputs(model=original, feeds=given, level="disable")
    actual = catalog.outputs(model=other, feeds=given, level=level)
    if level == "all":
        actual.machine = machine.features()
    return catalog.verify(expected=expected, actual=actual, atol=config.verify.atol, rtol=config.verify.rtol)


def diverging(original: Pending, other: Pending, config: Config) -> Task[str | None]:
    tolerance = {"atol": config.verify.atol, "rtol": config.verify.rtol}
    return catalog.divergence(original=original, other=other, feeds=feeds(original, config), **tolerance)
