"""A verdict on each resolved node: from the rules, from probes where they are silent, or from the compiler."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..model.graphs import all_nodes, read
from ..providers import books
from ..providers.excerpt import excerpt
from ..providers.groups import groups
from ..providers.probe import lacks_kernel, plain
from ..providers.records import RULES_FORMAT, Answer, Placement, RuleBook
from ..providers.units import Unit, bodies, lift_constants, units
from ..workspace import Workspace
from . import origins
from .causes import obstructions
from .dynamism import Dynamism
from .judge import Judge, Ruling, alone
from .partitions import Partitioner
from .records import Findings, Resolved, Rules, SupportLevel, Verdict

Rulings = dict[ir.Node, Ruling]


def check(
    workspace: Workspace,
    resolved: Resolved,
    rules: Rules,
    answers: Mapping[str, Answer] | None = None,
    compiled: Placement | None = None,
) -> Findings:
    """With `answers`, by signature digest, the findings also list the probes that are still wanted."""
    model, target = lift_constants(read(workspace, resolved.graph)), rules.target
    no_rules = RuleBook(RULES_FORMAT, target.provider, [target.device], "measured", "probes alone", {})
    judge = Judge(books.read(rules.book.path) if rules.book else no_rules, model.opset_imports)
    questions: dict[Blob, None] = {}

    def decide(unit: Unit) -> Ruling:
        ruling = judge.rule(unit)
        if ruling.outcome != "unknown" or answers is None:
            return ruling
        signature = workspace.blobs.put(excerpt(unit.nodes, model.opset_imports, in_context=True))
        if answer := answers.get(signature.digest):
            return Ruling(answer.outcome, "probe", ruling.current, reason=answer.reason)
        questions[signature] = None
        return ruling

    rulings = {node: ruling for unit in _units(model, judge) for ruling in [decide(unit)] for node in unit.nodes}
    static_patterns: set[ir.Node] = set()
    for unit in groups(model):
        if unit.subject in judge.book.rules or rules.book is None:
            if (ruling := decide(unit)).outcome in ("takes", "fails"):
                rulings |= dict.fromkeys(unit.nodes, ruling)
            elif judge.rule(unit, shapes="static").outcome == "takes":
                static_patterns.update(unit.nodes)
    if not target.entry.enters_bodies:
        _bind_bodies(model.graph, rulings)
    partitioner = Partitioner(list(model.graph))
    for node in partitioner.given_back({n for n in rulings if rulings[n].outcome == "takes"}, target.entry.not_alone):
        reason = "The provider gives back a partition of this one node."
        rulings[node] = Ruling("refuses", rulings[node].source, f"{node.op_type} between CPU nodes", reason=reason)

    dynamism = Dynamism(model.graph)
    levels = _levels(rulings, resolved, rules, judge, dynamism)
    predicted = levels
    if compiled:
        rulings = _overrule(rulings, compiled)
        levels = _levels(rulings, resolved, rules, judge, dynamism)

    def waits_for_shapes(node: ir.Node) -> bool:
        if dynamism.is_shape_arithmetic(node) or node in static_patterns:
            return True
        return judge.rule(alone(node)) != judge.rule(alone(node), shapes="static") or rules.book is None

    taken = {node for node, level in levels.items() if level == SupportLevel.SUPPORTED}
    victims = {node: root for node, root in dynamism.roots.items() if node not in taken and waits_for_shapes(node)}
    found = obstructions(model.graph, {n: r for n, r in rulings.items() if n not in taken}, victims, taken, partitioner)
    reasons = {name: f"{cause.summary}. {cause.reason}".strip() for cause in found for name in cause.nodes}
    return Findings(
        source="compiled" if compiled else judge.book.source if rules.book else "probe",
        basis=judge.book.basis,
        verdicts={n.name or "": Verdict(levels[n], rulings[n].source, reasons.get(n.name or "", "")) for n in rulings},
        partitions=compiled.partitions if compiled else len(partitioner.groups(taken)),
        obstructions=found,
        questions=tuple(questions),
        overruled={node.name or "": predicted[node] for node in levels if predicted[node] != levels[node]},
    )


def _units(model: ir.Model, judge: Judge) -> Iterator[Unit]:
    for unit in units(all_nodes(model)):
        is_whole = len(unit.nodes) == 1 or not judge.book.rules or judge.knows_quantized(unit)
        yield from [unit] if is_whole else map(alone, unit.nodes)


def _bind_bodies(graph: ir.Graph, rulings: Rulings) -> None:
    """The provider takes an If, Loop or Scan with all that is in it, or else nothing that is in it."""
    for owner in graph:
        inner = [node for body in bodies(owner) for node in ir.traversal.RecursiveGraphIterator(body)]
        blocker = next((rulings[node] for node in inner if rulings[node].outcome != "takes"), None)
        if blocker and rulings[owner].outcome == "takes":
            rulings[owner] = replace(blocker, current=f"{owner.op_type} around {blocker.current}")
        rulings |= dict.fromkeys(inner, rulings[owner])


def _levels(
    rulings: Rulings, resolved: Resolved, rules: Rules, judge: Judge, dynamism: Dynamism
) -> dict[ir.Node, SupportLevel]:
    """A refused node falls back if the CPU can run it. `rulings` is corrected where the CPU settles the matter."""
    if resolved.obstacle is None:
        if rules.target.provider == "cpu":  # The real session has just opened it.
            rulings |= {node: Ruling("takes", "probe") for node in rulings if rulings[node].outcome != "takes"}
        return {node: LEVELS[ruling.outcome] for node, ruling in rulings.items()}

    cpu = Judge(books.read(rules.cpu.path), judge.opsets)
    lacking = {node for node in rulings if cpu.rule(alone(node)).outcome in ("refuses", "fails")}
    strangers = {node for node in rulings if alone(node).subject not in cpu.book.rules}
    named = {node for node in rulings if set(origins.places(node.name)) & set(origins.places(resolved.obstacle))}
    obstacle = f"ONNX Runtime cannot open the model: {resolved.obstacle}"
    for node, ruling in rulings.items():
        root = dynamism.roots.get(node)
        if ruling.source in ("probe", "compiled") and ruling.outcome == "takes":
            continue
        if node in strangers and node.domain:
            rulings[node] = replace(ruling, outcome="unknown")
        elif node in lacking and ruling.outcome != "takes":
            rulings[node] = replace(
                ruling, outcome="fails", reason=f"{ruling.reason} The CPU has no kernel for it.".strip()
            )
        elif root and root.node in strangers:
            rulings[node] = Ruling(
                "unknown",
                ruling.source,
                "What follows an unknown operator",
                reason="Its input has no known type or shape.",
            )
        elif not lacks_kernel(resolved.obstacle) and (node in named or not (named or strangers)):
            rulings[node] = Ruling(
                "fails" if named else "unknown", ruling.source, node.op_type if named else "The model", reason=obstacle
            )
        elif node in named and ruling.outcome != "takes":
            rulings[node] = replace(ruling, outcome="fails", reason=obstacle)
    return {node: LEVELS[ruling.outcome] for node, ruling in rulings.items()}


def _overrule(rulings: Rulings, compiled: Placement) -> Rulings:
    if compiled.error:
        culprits = {node for node in rulings if rulings[node].outcome == "fails"}
        failure = Ruling("fails", "compiled", "The model", reason=plain(compiled.error))
        return {
            n: replace(failure, current=r.current) if n in culprits else r if culprits else failure
            for n, r in rulings.items()
        }
    left, taken = set(compiled.left), {place for name in compiled.taken for place in origins.places(name)}

    def rule(node: ir.Node) -> Ruling:
        name = node.name or ""
        # An operator that was expanded is in neither list, and its parts have no names.
        is_expanded_on_cpu = "" in left and name in compiled.reasons and taken.isdisjoint(origins.places(name))
        if name not in left and not is_expanded_on_cpu:
            return Ruling("takes", "compiled")
        known = rulings[node] if rulings[node].outcome == "refuses" else Ruling("refuses", "compiled", node.op_type)
        return replace(known, source="compiled", reason=plain(compiled.reasons.get(name, "")) or known.reason)

    return {node: rule(node) for node in rulings}


LEVELS = {
    "takes": SupportLevel.SUPPORTED,
    "refuses": SupportLevel.PARTIAL,
    "fails": SupportLevel.UNSUPPORTED,
    "unknown": SupportLevel.UNKNOWN,
}
