"""Put the findings, which are about the graph as ONNX Runtime loads it, in terms of the user's own nodes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from onnxfit.conf.capabilities import REGISTRY

from ..providers.records import Target
from ..workspace import Workspace
from . import fixes
from .records import (
    Advice,
    Analysis,
    Cause,
    CauseKind,
    Disagreement,
    Findings,
    Fix,
    Information,
    Lint,
    NodeVerdict,
    Obstruction,
    Patterns,
    PatternVerdict,
    Resolved,
    Suggestions,
    SupportLevel,
    Verdict,
    worst,
)

EXAMPLES = 3
REMOVED = "ONNX Runtime folds or removes it at load."
DUPLICATE = "ONNX Runtime refuses a graph in which nodes share a name. `onnxfit optimize` renames them."


def aggregate(
    workspace: Workspace,
    target: Target,
    resolved: Resolved,
    patterns: Patterns,
    findings: Findings,
    suggestions: Suggestions,
    advice: Advice | None,
) -> Analysis:
    model = UserModel(resolved, patterns)
    causes = [
        model.cause(obstruction, fixes.fix_for(place, findings, suggestions, advice), target)
        for place, obstruction in enumerate(findings.obstructions)
    ]
    if resolved.duplicate_names:
        causes.append(model.duplicate_names())
    nodes = model.node_verdicts(findings)
    information = [*_information(model, findings, suggestions, advice, causes)] if advice else []
    return Analysis(
        score=replace(findings.score, errors=findings.score.errors + len(resolved.duplicate_names)),
        ep=target.provider,
        device=target.device,
        chip=target.chip.name if target.chip else None,
        source=findings.source,
        measured=findings.source != "documented",
        basis=findings.basis,
        partitions=findings.partitions,
        lint=_lint(nodes, causes),
        causes=tuple(causes),
        nodes=nodes,
        patterns=model.pattern_verdicts(nodes),
        information=tuple(information),
        optimization_config={REGISTRY[name].key: True for name in advice.cures} if advice else None,
        disagreements=model.disagreements(nodes, findings),
        notes=tuple(map(model.with_names, (*_load_notes(resolved, patterns), *findings.notes))),
    )


@dataclass(frozen=True)
class UserModel:
    """The model as the user wrote it. Its nodes are identified by index, since names may be empty or repeated."""

    resolved: Resolved
    patterns: Patterns

    def label(self, place: int) -> str:
        return self.patterns.names[place] or f"{self.patterns.op_types[place]} #{place}"

    def with_names(self, text: str) -> str:
        """Replace the names that nodes have in the resolved graph, such as @12@, by the user's."""
        return re.sub(r"@(\d+)@(#\d+)?", lambda match: self.label(int(match[1])), text)

    def cause(self, obstruction: Obstruction, fix: Fix, target: Target) -> Cause:
        places = sorted({place for name in obstruction.nodes for place in self.resolved.origins[name]})
        modules = {} if obstruction.kind == CauseKind.HALF_PRECISION else self.patterns.modules
        examples = dict.fromkeys(modules.get(place) or self.label(place) for place in places)
        return Cause(
            kind=obstruction.kind,
            level=obstruction.level,
            current=obstruction.summary,
            target=_remedy(obstruction, fix, target),
            reason=self.with_names(obstruction.reason),
            nodes=len(places),
            partitions=obstruction.cost,
            examples=tuple(examples)[:EXAMPLES],
            fix=fixes.arguments(fix),
            value=obstruction.value,
            changes=fix,
        )

    def duplicate_names(self) -> Cause:
        places = self.resolved.duplicate_names
        return Cause(
            kind=CauseKind.ERROR,
            level=SupportLevel.UNSUPPORTED,
            current="Duplicate node names",
            target="unique names",
            reason=DUPLICATE,
            nodes=len(places),
            partitions=0,
            examples=tuple(dict.fromkeys(map(self.label, places)))[:EXAMPLES],
            fix=(),
        )

    def node_verdicts(self, findings: Findings) -> tuple[NodeVerdict, ...]:
        """Each node gets the worst verdict among the resolved nodes that it became."""
        obstructions = findings.obstructions
        cause_of = {
            name: index
            for index, obstruction in enumerate(obstructions)
            if not obstruction.is_risk
            for name in obstruction.nodes
        }
        verdicts: dict[int, tuple[Verdict, int | None]] = {}
        for name, verdict in findings.verdicts.items():
            for place in self.resolved.origins[name]:
                if place not in verdicts or verdict.level.severity > verdicts[place][0].level.severity:
                    verdicts[place] = verdict, cause_of.get(name)
        for place in self.resolved.duplicate_names:
            verdicts[place] = Verdict(SupportLevel.UNSUPPORTED, findings.source, DUPLICATE), len(obstructions)

        removed = Verdict(SupportLevel.SUPPORTED, findings.source, REMOVED)
        nodes = []
        for place, (name, op_type) in enumerate(zip(self.patterns.names, self.patterns.op_types, strict=True)):
            verdict, cause = verdicts.get(place, (removed, None))
            reason = self.with_names(verdict.reason)
            module = self.patterns.modules.get(place)
            nodes.append(NodeVerdict(name, op_type, verdict.level, verdict.source, reason, module, cause))
        return tuple(nodes)

    def pattern_verdicts(self, nodes: Sequence[NodeVerdict]) -> tuple[PatternVerdict, ...]:
        return tuple(
            PatternVerdict(
                kind=match.kind,
                form=match.form,
                nodes=tuple(self.patterns.names[place] for place in match.nodes),
                level=worst(nodes[place].level for place in match.nodes),
                module=self.patterns.modules.get(match.nodes[-1]),
            )
            for match in self.patterns.found
            if match.reason is None
        )

    def disagreements(self, nodes: Sequence[NodeVerdict], findings: Findings) -> tuple[Disagreement, ...]:
        by_rules = {place: level for name, level in findings.overruled.items() for place in self.resolved.origins[name]}
        return tuple(
            Disagreement(nodes[place].name, nodes[place].op_type, level, nodes[place].level)
            for place, level in sorted(by_rules.items())
            if level != nodes[place].level
        )


def _remedy(obstruction: Obstruction, fix: Fix, target: Target) -> str:
    """What the provider would take instead, in words."""
    if fix.capabilities:
        return " ".join(REGISTRY[name].description for name in fix.capabilities)
    if obstruction.target or obstruction.kind == CauseKind.UNKNOWN:
        return obstruction.target
    return f"an equivalent made of operators that {target.provider} takes"


def _lint(nodes: Sequence[NodeVerdict], causes: Sequence[Cause]) -> Lint:
    counts = Counter(node.level for node in nodes)
    return Lint(
        errors=counts[SupportLevel.UNSUPPORTED],
        warnings=counts[SupportLevel.PARTIAL],
        unknown=counts[SupportLevel.UNKNOWN],
        passed=all(cause.level == SupportLevel.SUPPORTED for cause in causes),
    )


def _information(
    model: UserModel, findings: Findings, suggestions: Suggestions, advice: Advice, causes: Sequence[Cause]
) -> Iterator[Information]:
    for remark in (*advice.information, *findings.information):
        yield Information(remark.validator, model.with_names(remark.message))
    if findings.score.fallback:
        for name, value in suggestions.values.items():
            pin = fixes.pin_argument("values", name, value)
            yield Information("values", f"A branch or a shape depends on the input {name}. {pin} fixes it.")
    needs_pins = any(cause.kind == CauseKind.DYNAMIC_INPUT for cause in causes)
    if needs_pins and suggestions.shapes and not suggestions.has_run:
        yield Information("shapes", "onnxfit found no sizes that it runs with. Each SIZE is yours to choose.")
    if suggestions.is_decoder:
        words = " ".join(fixes.for_a_decoder(suggestions))
        yield Information("decoder", f"Its past grows. {words} builds models of fixed shapes that generate with it.")
    if fixes.needs_a_cut(findings, suggestions):
        where = ", ".join(suggestions.cut)
        yield Information("cut", f"No shape after {where} depends on the data. cut.at builds that part on its own.")
    for cause in causes:
        if cause.target and cause.level != SupportLevel.SUPPORTED:
            yield Information("recommendation", f"Current pattern: {cause.current}. Target pattern: {cause.target}")


def _load_notes(resolved: Resolved, patterns: Patterns) -> list[str]:
    if resolved.error and "EPContext" not in patterns.op_types:
        return [f"ONNX Runtime cannot open this model, so its shapes are ONNX's own: {resolved.error}"]
    return []
