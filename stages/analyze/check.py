"""A verdict on each resolved node: from the rules, from probes where they are silent, or from the compiler."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import onnx_ir as ir

from onnxfit.cache.blobs import Blob
from onnxfit.conf.backends.backend import TINY, Backend

from ..model.qdq import QUANTIZERS, group, is_quantized_next, parameters
from ..model.reading import all_nodes, bodies, is_static
from ..patterns.catalog import fused_norms
from ..providers import books
from ..providers.excerpt import excerpt
from ..providers.faults.fault import first_fault
from ..providers.faults.qnn import BY_PROVIDER
from ..providers.groups import groups
from ..providers.records import COMPILED, RULES_FORMAT, Answer, Placement, RuleBook, Target
from ..providers.units import Unit, units
from ..workspace import Workspace
from .causes import obstructions
from .compile import overrule
from .dynamism import SIZED_BY_DATA, Dynamism, Root
from .half_precision import risks
from .judge import LEVELS, Judge, Ruling, Rulings, alone
from .opened import resolved_graph
from .partitions import Partitioner
from .precompiled import of_context
from .records import Findings, Resolved, Rules, Verdict
from .unloadable import blame

FAULT_REASONS = {
    "miscomputes": "It compiles, and can give other values than the CPU does.",
    "fails": "The provider claims it, and can then fail to compile it.",
}


def check(
    workspace: Workspace,
    resolved: Resolved,
    rules: Rules,
    answers: Mapping[str, Answer] | None = None,
    compiled: Placement | None = None,
) -> Findings:
    """With `answers`, by signature digest, the findings also list the probes that are still wanted."""
    model, target = resolved_graph(workspace, resolved.graph), rules.target
    no_rules = RuleBook(RULES_FORMAT, target.provider, [target.device], "measured", "probes alone", {})
    any_rank = target.backend.partitioning.infers_ranks and all(value.shape is not None for value in model.graph.inputs)
    judge = Judge(books.read(rules.book.path) if rules.book else no_rules, model.opset_imports, any_rank)
    patterns = [unit for unit in groups(model) if unit.subject in judge.book.rules or not rules.book]
    partitioner, dynamism = Partitioner(list(model.graph), resolved.twins), Dynamism(model.graph)
    questions: dict[Blob, None] = {}

    def decide(unit: Unit) -> Ruling:
        if ruling := of_context(unit.core, model, target):
            return ruling
        ruling = _of_scales(unit) or _at_edge(unit, judge, target) or _of_floats(unit, target) or judge.rule(unit)
        if ruling.outcome == "takes" and (doubt := _before_quantizer(unit, target)):
            return doubt  # A probe would ask about the node alone.
        if ruling.outcome in FAULT_REASONS and group(unit.core):
            return replace(ruling, symptom="fault")  # In floats it may be right.
        if ruling.outcome != "unknown" or answers is None:
            return ruling
        signature = workspace.blobs.put(excerpt(unit.nodes, model.opset_imports, in_context=True))
        if answer := answers.get(signature.digest):
            return Ruling(answer.outcome, "probe", ruling.current, reason=answer.reason)
        questions[signature] = None
        return ruling

    rulings: Rulings = {}
    for unit in _units(model, judge, target.backend):
        rulings |= dict.fromkeys(unit.nodes, decide(unit))
    for unit in patterns:  # A pattern that is refused says only that its nodes are on their own.
        if (ruling := decide(unit)).outcome in (*COMPILED, "fails"):
            rulings |= dict.fromkeys(unit.nodes, ruling)
    rulings |= _known_faults(model, rulings, target)
    if not target.backend.partitioning.enters_bodies:
        rulings |= _bound_to_bodies(model.graph, rulings)
    rulings |= _given_back(model.graph, rulings, partitioner, target.backend)
    if resolved.error:
        cpu = Judge(books.read(rules.cpu.path), judge.opsets)
        rulings |= dict(blame(resolved.error, resolved.breaks_at_load, rulings, cpu, dynamism))
    elif target.provider == "cpu":  # The real session has just opened it.
        rulings |= dict.fromkeys(rulings.keys() - _taken(rulings), Ruling("takes", "probe"))
    for node in (node for node in rulings if node.name in resolved.misfused):
        rulings[node] = Ruling(
            "miscomputes", "probe", f"A false {node.op_type}", reason=resolved.misfused[str(node.name)]
        )
    predicted, rulings = rulings, overrule(rulings, compiled) if compiled else rulings

    taken = _taken(rulings)
    offenders = {node: ruling for node, ruling in rulings.items() if ruling.outcome != "takes"}
    victims, copies = _victims(offenders, patterns, judge, dynamism), resolved.copies
    found = obstructions(model.graph, offenders, victims, taken, partitioner, copies)
    feared = risks(model, taken, target) if target.is_half_precision else ()
    reasons = {name: f"{cause.summary}. {cause.reason}".strip() for cause in found for name in cause.nodes}
    return Findings(
        source="compiled" if compiled else judge.book.source if rules.book else "probe",
        basis=judge.book.basis,
        verdicts={
            str(n.name): Verdict(LEVELS[r.outcome], r.source, reasons.get(str(n.name), "")) for n, r in rulings.items()
        },
        partitions=compiled.partitions if compiled else len(partitioner.groups(taken)),
        obstructions=(*found, *(replace(each, copies=sum(copies[name] for name in each.nodes)) for each in feared)),
        questions=tuple(questions),
        overruled={str(n.name): LEVELS[r.outcome] for n, r in predicted.items() if r.outcome != rulings[n].outcome},
    )


def _of_scales(unit: Unit) -> Ruling | None:
    """With an infinite scale the CPU gives NaN, and a compiler may fail outright."""
    scales = (parameters(node)[0] for node in unit.nodes if node.op_type in QUANTIZERS)
    if all(scale is None or math.isfinite(scale) for scale in scales):
        return None
    reason = "Its calibration met an infinity, such as a mask's. Quantize the float model again, as `build` does."
    return Ruling("miscomputes", "measured", "A quantizer whose scale is not finite", "a finite range", reason)


def _at_edge(unit: Unit, judge: Judge, target: Target) -> Ruling | None:
    """For the Q of a model's input and the DQ of its output, whose place is a matter of a provider option."""
    node = unit.core
    if node.op_type not in QUANTIZERS or not target.backend.quantizing.edge_options:
        return None
    is_first = node.op_type == "QuantizeLinear"
    if not any(v.is_graph_input() if is_first else v.is_graph_output() for v in (*node.inputs[:1], *node.outputs) if v):
        return None
    inside = judge.rule(unit, **({"in0.kind": "computed"} if is_first else {"out.kind": "inner"}))
    if target.takes_edges or inside.outcome != "takes":
        return inside
    overrides = tuple(f"+ep.options.{name}={value}" for name, value in target.backend.quantizing.edge_options.items())
    summary = "Quantizers at the model's inputs and outputs"
    reason = "The provider leaves these to the CPU unless the application gives it that option."
    return Ruling("refuses", inside.source, summary, " ".join(overrides), reason, "edge", overrides)


def _of_floats(unit: Unit, target: Target) -> Ruling | None:
    if target.takes_floats or any(node.op_type in QUANTIZERS for node in unit.nodes):
        return None
    if not any(v and v.dtype and v.dtype.is_floating_point() for v in (*unit.core.inputs[:1], *unit.core.outputs)):
        return None
    reason = "This chip takes only quantized nodes. Quantize the model, on real samples."
    overrides = ("quantize=auto", "--data", "SAMPLES")
    return Ruling(
        "refuses", "measured", "Nodes that compute in floats", " ".join(overrides), reason, "floats", overrides
    )


def _before_quantizer(unit: Unit, target: Target) -> Ruling | None:
    node = unit.core
    if len(unit.nodes) > 1 or not is_quantized_next(node, *target.backend.quantizing.fails_before_quantizers):
        return None
    reason = (
        "The compiler fails on this at some sizes, and --compile tells. `build` quantizes a float model without it."
    )
    return Ruling("unknown", "measured", f"A float {node.op_type} whose result is quantized", reason=reason)


def _known_faults(model: ir.Model, rulings: Rulings, target: Target) -> Rulings:
    """A fault can show in a float node that the rules pass, and in any QDQ group, whose parts may be taken singly."""
    faults, found = BY_PROVIDER.get(target.provider, ()), Rulings()
    if not faults:
        return found
    taken = _taken(rulings)
    fused = {node for match in fused_norms(model, target.backend.arithmetic.fused_norms) for node in match.nodes}
    for node, ruling in rulings.items():
        if node in fused or ruling.outcome in ("fails", "miscomputes") or ruling.symptom == "floats":
            continue
        fault = first_fault(faults, node, taken.__contains__)
        if fault is None or not all(map(is_static, node.outputs)):
            continue
        if ruling.outcome != "refuses" or ruling.symptom == "edge" or fault.outcome == "fails" or group(node):
            found[node] = Ruling(fault.outcome, "measured", fault.summary, "", FAULT_REASONS[fault.outcome], "fault")
    return found


def _taken(rulings: Rulings) -> set[ir.Node]:
    return {node for node, ruling in rulings.items() if ruling.outcome in COMPILED}


def _units(model: ir.Model, judge: Judge, backend: Backend) -> Iterator[Unit]:
    for unit in units(all_nodes(model)):
        is_known = judge.book.knows_quantized(unit.subject) or unit.subject in backend.partitioning.refused_as_groups
        is_whole = len(unit.nodes) == 1 or not judge.book.rules or is_known
        yield from [unit] if is_whole else map(alone, unit.nodes)


def _given_back(graph: ir.Graph, rulings: Rulings, partitioner: Partitioner, backend: Backend) -> Rulings:
    """What the provider could run, and does not think worth it."""
    taken = _taken(rulings)
    if 0 < len(graph) <= TINY and graph[0].op_type in backend.partitioning.not_first and taken.issuperset(graph):
        current, reason = f"A tiny model that begins with {graph[0].op_type}", "The provider takes it in a larger one."
        return {node: Ruling("refuses", rulings[node].source, current, reason=reason) for node in graph}
    reason = "The provider gives back a partition of this one node."
    return {
        node: Ruling("refuses", rulings[node].source, f"{node.op_type} between CPU nodes", reason=reason)
        for node in partitioner.given_back(taken, backend.partitioning.not_alone)
    }


def _bound_to_bodies(graph: ir.Graph, rulings: Rulings) -> Rulings:
    """The provider takes an If, Loop or Scan with all that is in it, or else nothing that is in it."""
    bound: Rulings = {}
    for owner in graph:
        inner, ruling = [node for body in bodies(owner) for node in body.all_nodes()], rulings[owner]
        blocker = next((rulings[n] for n in inner if rulings[n].outcome != "takes" and n.op_type != "Constant"), None)
        if blocker and ruling.outcome == "takes":
            ruling = replace(blocker, current=f"{owner.op_type} around {blocker.current}")
        bound |= dict.fromkeys([owner, *inner], ruling)
    return bound


def _victims(offenders: Rulings, patterns: list[Unit], judge: Judge, dynamism: Dynamism) -> dict[ir.Node, Root]:
    """The nodes that fall back only for want of known shapes."""
    roots = {node: dynamism.roots[node] for node in offenders if node in dynamism.roots}
    if not roots or not judge.book.rules:
        return roots
    fusible = {n for unit in patterns if judge.rule(unit, shapes="static").outcome == "takes" for n in unit.nodes}

    def is_victim(node: ir.Node) -> bool:
        is_shape_bound = judge.rule(alone(node)) != judge.rule(alone(node), shapes="static")
        is_unsized = roots[node].node is node or (node.op_type in SIZED_BY_DATA and not is_static(node.outputs[0]))
        arithmetic = (node, *(value.producer() for value in node.inputs[1:] if value))
        return is_shape_bound or node in fusible or is_unsized or any(map(dynamism.is_shape_arithmetic, arithmetic))

    return {node: root for node, root in roots.items() if is_victim(node)}
