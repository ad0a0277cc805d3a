"""Put the findings in terms of the user's own nodes."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from onnxfit.conf.capabilities import REGISTRY

from ..providers.records import Target
from ..workspace import Workspace
from . import records
from .records import Advice, Analysis, Cause, Findings, Information, NodeVerdict, Patterns, Resolved, SupportLevel

EXAMPLES = 3
FIXED_CACHE = "decoder.cache_length=512"


def aggregate(
    workspace: Workspace,
    target: Target,
    resolved: Resolved,
    patterns: Patterns,
    findings: Findings,
    suggestions: records.Suggestions,
    advice: Advice | None,
) -> Analysis:
    def named(text: str) -> str:
        return re.sub(r"@(\d+)@(#\d+)?", lambda found: label(int(found[1])), text)

    def label(place: int) -> str:
        return patterns.names[place] or f"{patterns.op_types[place]} #{place}"

    removed = records.Verdict(SupportLevel.SUPPORTED, findings.source, "ONNX Runtime folds or removes it at load.")
    verdicts = [removed] * len(patterns.names)
    blame: dict[int, int] = {}
    cause_of = {
        name: place for place, cause in enumerate(findings.obstructions) if not cause.is_risk for name in cause.nodes
    }
    for name, verdict in findings.verdicts.items():
        for place in resolved.origins[name]:
            if verdicts[place] is removed or verdict.level.severity > verdicts[place].level.severity:
                verdicts[place] = verdict
                blame |= {place: cause_of[name]} if name in cause_of else {}

    causes = []
    for place, found in enumerate(findings.obstructions):
        members = sorted({member for name in found.nodes for member in resolved.origins[name]})
        cures = [name for name, eased in advice.cures.items() if place in eased] if advice else []
        if found.is_risk and not findings.has_ranges:  # Autoconf has nothing to judge a repair by.
            cures = [name for name, each in REGISTRY.items() if found.symptom in each.cures][:1]
        examples = dict.fromkeys(
            (found.kind != records.HALF_PRECISION and patterns.modules.get(m)) or label(m) for m in members
        )
        fix = (*_pins(found, suggestions), *(f"--enable-{name}" for name in cures))
        fix += tuple(found.target.split()) if found.summary in (records.EDGES, records.FLOATS) else ()
        remedy = (
            " ".join(REGISTRY[name].description for name in cures) or found.target or _any_equivalent(found, target)
        )
        sizes = (len(members), found.cost, tuple(examples)[:EXAMPLES])
        causes.append(
            Cause(found.kind, found.level, found.summary, remedy, named(found.reason), *sizes, fix, found.value)
        )
    if twins := resolved.duplicate_names:
        reason = "ONNX Runtime refuses a graph in which nodes share a name. `onnxfit optimize` renames them."
        level, names = SupportLevel.UNSUPPORTED, tuple(dict.fromkeys(map(label, twins)))[:EXAMPLES]
        for place in twins:
            verdicts[place], blame[place] = records.Verdict(level, findings.source, reason), len(causes)
        causes.append(Cause("error", level, "Duplicate node names", "unique names", reason, len(twins), 0, names, ()))

    nodes = tuple(
        NodeVerdict(name, op_type, v.level, v.source, named(v.reason), patterns.modules.get(place), blame.get(place))
        for place, (name, op_type, v) in enumerate(zip(patterns.names, patterns.op_types, verdicts, strict=True))
    )
    counts = Counter(node.level for node in nodes)
    errors, warnings, unknown = (counts[SupportLevel[name]] for name in ("UNSUPPORTED", "PARTIAL", "UNKNOWN"))
    recommendations = [
        Information("recommendation", f"Current pattern: {cause.current}. Target pattern: {cause.target}")
        for cause in causes
        if cause.target and cause.level != SupportLevel.SUPPORTED
    ]
    said = (*advice.information, *findings.information) if advice else ()
    remarks = [Information(each.validator, named(each.message)) for each in said]
    remarks += [
        Information(
            "values", f"A branch or a shape hangs on the input {name}. {_word('values', name, value)} fixes it."
        )
        for name, value in suggestions.values.items()
        if findings.score.fallback
    ]
    if suggestions.shapes and not suggestions.has_run and any(each.kind == "dynamic_input" for each in causes):
        remarks.append(Information("shapes", "onnxfit found no sizes that it runs with. Each SIZE is yours to choose."))
    if suggestions.is_decoder:
        remarks.append(Information("decoder", f"Its past grows. {FIXED_CACHE} builds two models of fixed shapes."))
    unopened = f"ONNX Runtime cannot open this model, so its shapes are ONNX's own: {resolved.error}"
    notes = [unopened] * bool(resolved.error and "EPContext" not in patterns.op_types)
    overruled = {place: level for name, level in findings.overruled.items() for place in resolved.origins[name]}
    return Analysis(
        score=replace(findings.score, errors=findings.score.errors + len(twins)),
        ep=target.provider,
        device=target.device,
        chip=target.chip.name if target.chip else None,
        source=findings.source,
        basis=findings.basis,
        partitions=findings.partitions,
        lint=records.Lint(errors, warnings, unknown, passed=not any(cause.level.severity for cause in causes)),
        causes=tuple(causes),
        nodes=nodes,
        patterns=tuple(
            records.PatternVerdict(
                found.kind,
                found.form,
                tuple(patterns.names[place] for place in found.nodes),
                records.worst(nodes[place].level for place in found.nodes),
                patterns.modules.get(found.nodes[-1]),
            )
            for found in patterns.found
            if found.reason is None
        ),
        information=(*remarks, *recommendations) if advice else (),
        optimization_config={REGISTRY[name].key: True for name in advice.cures} if advice else None,
        disagreements=tuple(
            records.Disagreement(nodes[place].name, nodes[place].op_type, level, nodes[place].level)
            for place, level in sorted(overruled.items())
            if level != nodes[place].level
        ),
        notes=tuple(map(named, (*notes, *findings.notes))),
    )


def _pins(found: records.Obstruction, suggestions: records.Suggestions) -> list[str]:
    if suggestions.is_decoder:
        return [FIXED_CACHE] * (found.kind.endswith(("_input", "_shape")) or "GroupQueryAttention" in found.op_types)
    shapes: Mapping[str, object] = suggestions.shapes if found.kind == "dynamic_input" else {}
    if not suggestions.has_run:
        shapes = {name: [None] * len(size) if isinstance(size, list) else None for name, size in shapes.items()}
    values = suggestions.values if found.kind.endswith("_shape") or "If" in found.op_types else {}
    return [
        *(_word("shapes", *each) for each in shapes.items()),
        *(_word("values", name, value) for name, value in values.items() if value is not None),
    ]


def _word(key: str, name: str, value: object) -> str:
    """Hydra's grammar takes only plain names, and the flags any."""
    text = json.dumps(value, separators=(",", ":")).replace("null", "SIZE" if key == "shapes" else "VALUE")
    return f"+{key}.{name}={text}" if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) else f"--{key[:-1]}={name}={text}"


def _any_equivalent(found: records.Obstruction, target: Target) -> str:
    return "" if found.kind == "unknown" else f"an equivalent made of operators that {target.provider} takes"
