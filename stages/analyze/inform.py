"""The validators' remarks, and autoconf.

Autoconf guesses nothing. It applies each capability that might help to the structure, checks the result
against the same rules, and suggests the capability only if fewer nodes fall back and no new kind of node does.
"""

import importlib
from collections import Counter

from onnxfit.cache.blobs import Blob
from onnxfit.conf import capabilities

from ..model.graphs import read_proto
from ..model.records import Model
from ..workspace import Workspace
from .check import check
from .records import Advice, Findings, Information, Obstruction, Patterns, Resolved, Rules
from .resolve import resolve
from .validators import VALIDATORS, Subject


def inform(
    workspace: Workspace, structure: Blob, resolved: Resolved, patterns: Patterns, findings: Findings, rules: Rules
) -> Advice:
    subject = Subject(read_proto(workspace, structure), read_proto(workspace, resolved.graph), resolved, patterns)
    remarks = [Information(name, message) for name, validator in VALIDATORS.items() for message in validator(subject)]
    curable = [cause for cause in findings.obstructions if cause.kind != "dynamic_input"]
    cures = _autoconf(workspace, structure, resolved, patterns, findings, rules) if curable and rules.book else {}
    return Advice(tuple(remarks), cures)


def _autoconf(
    workspace: Workspace, structure: Blob, resolved: Resolved, patterns: Patterns, findings: Findings, rules: Rules
) -> dict[str, tuple[int, ...]]:
    from ..optimize.prepare import prepare

    def symptoms(cause: Obstruction) -> set[str]:
        if cause.kind.endswith(("_shape", "_input")):
            return {"dynamic"} if cause.kind.endswith("_shape") else set()
        return {
            *cause.op_types,
            *(patterns.op_types[place] for name in cause.nodes for place in resolved.origins[name]),
        }

    cures: dict[str, tuple[int, ...]] = {}
    structure = prepare(workspace, Model(structure, (), structure)).structure
    now = findings if findings.source in ("measured", "documented") else check(workspace, resolved, rules)
    wanted = set().union(*map(symptoms, findings.obstructions))
    # Known shapes come first: until then the rules cannot tell what else would be taken. Then the least invasive.
    for capability in sorted(
        capabilities.REGISTRY.values(), key=lambda each: ("dynamic" not in each.cures, each.category != "fit")
    ):
        if (
            not capability.exact
            or wanted.isdisjoint(capability.cures)
            or capabilities.obstacle(capability.name, cures, ())
        ):
            continue
        if (changed := _apply(workspace, structure, capability.name)) == structure:
            continue
        then = check(workspace, resolve(workspace, changed), rules)
        if _is_better(then, now):
            before, after = (Counter({(c.kind, c.summary): len(c.nodes) for c in f.obstructions}) for f in (now, then))
            eased = before - after
            cures[capability.name] = tuple(
                place
                for place, cause in enumerate(findings.obstructions)
                if 2 * eased[cause.kind, cause.summary] >= len(cause.nodes)
            )
            structure, now = changed, then
            wanted |= {op_type for cause in now.obstructions if cause.kind == "operator" for op_type in cause.op_types}
            if not now.obstructions:
                break
    return cures


def _apply(workspace: Workspace, structure: Blob, capability: str) -> Blob:
    for pipe in capabilities.PIPES:
        if own := capabilities.of_pipe(pipe, capabilities.with_requirements([capability])):
            run = getattr(importlib.import_module(f"..optimize.{pipe}.pipe", __package__), pipe)
            structure = run(workspace, Model(structure, (), structure), own).model.structure
    return structure


def _is_better(then: Findings, now: Findings) -> bool:
    def burden(findings: Findings) -> tuple[int, int]:
        errors = sum(len(cause.nodes) for cause in findings.obstructions if cause.kind == "error")
        return errors, sum(len(cause.nodes) for cause in findings.obstructions)

    def op_types(findings: Findings) -> set[str]:
        return {op_type for cause in findings.obstructions for op_type in cause.op_types}

    return burden(then) < burden(now) and op_types(then) <= op_types(now)
