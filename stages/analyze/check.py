"""A verdict on each resolved node: from the rules, from probes where they are silent, or from the compiler."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import onnx_ir as ir

from onnxfit.cache.blobs import Blob
from onnxfit.conf.backends.backend import Backend

from ..model.qdq import QUANTIZERS, group, is_quantized_next, parameters
from ..model.reading import all_nodes, bodies, is_static
from ..model.traits import SIZED_BY_DATA
from ..patterns.catalog import fused_norms
from ..providers import books
from ..providers.excerpt import excerpt
from ..providers.faults.catalog import faults_of
from ..providers.faults.fault import first_fault
from ..providers.groups import groups
from ..providers.records import COMPILED, RULES_FORMAT, Answer, Placement, RuleBook, Target
from ..providers.units import Unit, units
from ..workspace import Workspace
from .causes import obstructions
from .compile import overrule
from .dynamism import Dynamism, Root
from .half_precision import risks
from .judge import LEVELS, Judge, Ruling, Rulings, alone
from .opened import resolved_graph
from .partitions import Partitioner
from .precompiled import of_context
from .records import CauseKind, Findings, Resolved, Rules, Source, Verdict
from .unloadable import blame

FAULT_REASONS = {
    "miscomputes": "It compiles, and can give other values than the CPU does.",
    "fails": "The provider claims it, and can then fail to compile it.",
    "refuses": "The provider leaves it to the CPU, though it takes the same types with other scales.",
}


def check(
    workspace: Workspace,
    resolved: Resolved,
    rules: Rules,
    answers: Mapping[str, Answer] | None = None,
    compiled: Placement | None = None,
) -> Findings:
    """Judge every node. With `answers`, by signature digest, the findings also list the probes still wanted."""
    model = resolved_graph(workspace, resolved.graph)
    target = rules.target
    no_rules = RuleBook(RULES_FORMAT, target.provider, [target.device], "measured", "probes alone", {})
    infers_shapes = target.backend.partitioning.infers_shapes
    any_rank = infers_shapes and all(value.shape is not None for value in model.graph.inputs)
    judge = Judge(books.read(rules.book.path) if rules.book else no_rules, model.opset_imports, any_rank)
    patterns = [unit for unit in groups(model) if unit.subject in judge.book.rules or not rules.book]
    partitioner = Partitioner(list(model.graph), resolved.twins)
    dynamism = Dynamism(model.graph)
    is_quantized = any(node.op_type == "QuantizeLinear" for node in model.graph)
    questions: dict[Blob, None] = {}

    def decide(unit: Unit) -> Ruling:
        if ruling := of_context(unit.core, model, target):
            return ruling
        ruling = (
            _check_scales(unit)
            or _check_edge_quantizer(unit, judge, target)
            or _check_floats(unit, target, is_quantized)
            or (_with_shapes_inferred(unit, judge, dynamism) if infers_shapes else judge.rule(unit))
        )
        if ruling.outcome == "takes" and (doubt := _check_before_quantizer(unit, target)):
            return doubt  # A probe would ask about the node alone.
        if ruling.outcome in ("miscomputes", "fails") and group(unit.core):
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
    for unit in patterns:  # If a pattern is refused, its nodes keep their own rulings.
        ruling = decide(unit)
        if ruling.outcome in (*COMPILED, "fails"):
            rulings |= dict.fromkeys(unit.nodes, ruling)
    rulings |= _known_faults(model, rulings, target)
    if not target.backend.partitioning.enters_bodies:
        rulings |= _rule_on_control_flow(model.graph, rulings)
    rulings |= _given_back(rulings, partitioner, target.backend)
    if resolved.error:
        cpu = Judge(books.read(rules.cpu.path), judge.opsets)
        rulings |= dict(blame(resolved.error, resolved.breaks_at_load, rulings, cpu, dynamism))
    elif target.provider == "cpu":  # The real session has just opened it.
        rulings |= dict.fromkeys(rulings.keys() - _taken(rulings), Ruling("takes", "probe"))
    for node in rulings:
        if node.name in resolved.misfused:
            reason = resolved.misfused[str(node.name)]
            rulings[node] = Ruling("miscomputes", "probe", f"A false {node.op_type}", reason=reason)
    predicted = rulings
    if compiled:
        rulings = overrule(predicted, compiled)

    taken = _taken(rulings)
    offenders = {node: ruling for node, ruling in rulings.items() if ruling.outcome != "takes"}
    victims = _dynamic_shape_victims(offenders, patterns, judge, dynamism)
    copies = resolved.copies
    causes = obstructions(model.graph, offenders, victims, taken, partitioner, copies)
    range_risks = risks(model, taken, target) if target.is_half_precision else ()
    counted_risks = [replace(risk, copies=sum(copies[name] for name in risk.nodes)) for risk in range_risks]
    reasons = {name: f"{cause.summary}. {cause.reason}".strip() for cause in causes for name in cause.nodes}
    verdicts = {
        str(node.name): Verdict(LEVELS[ruling.outcome], ruling.source, reasons.get(str(node.name), ""))
        for node, ruling in rulings.items()
    }
    overruled = {
        str(node.name): LEVELS[prediction.outcome]
        for node, prediction in predicted.items()
        if prediction.outcome != rulings[node].outcome
    }
    source_of_rules: Source = judge.book.source if rules.book else "probe"
    return Findings(
        source="compiled" if compiled else source_of_rules,
        basis=judge.book.basis,
        verdicts=verdicts,
        partitions=compiled.partitions if compiled else len(partitioner.groups(taken)),
        obstructions=(*causes, *counted_risks),
        questions=tuple(questions),
        overruled=overruled,
    )


def _with_shapes_inferred(unit: Unit, judge: Judge, dynamism: Dynamism) -> Ruling:
    """Judge a unit for a provider that has its own shape inference and folds shape arithmetic."""
    node, supposing = unit.core, {}
    root = dynamism.roots.get(node)
    if root and root.kind == CauseKind.UNINFERRED_SHAPE:
        sources = () if unit.is_pattern else (value.producer() if value else None for value in node.inputs)
        folded = (place for place, source in enumerate(sources) if dynamism.is_shape_arithmetic(source))
        supposing = {"shapes": "static"} | {f"in{place}.kind": "constant" for place in folded}
    ruling = judge.rule(unit, **supposing)
    # A probe of such a node has operands of any size or value, and says nothing of those that a Shape gives.
    is_arithmetic = dynamism.is_shape_arithmetic(node) and node.op_type not in ("Shape", "Size")
    return Ruling("takes", ruling.source) if is_arithmetic and ruling.outcome != "refuses" else ruling


def _check_scales(unit: Unit) -> Ruling | None:
    """Flag a quantizer whose scale is not finite. With it the CPU gives NaN, and a compiler may fail outright."""
    scales = (parameters(node)[0] for node in unit.nodes if node.op_type in QUANTIZERS)
    if all(scale is None or math.isfinite(scale) for scale in scales):
        return None
    reason = "Its calibration met an infinity, such as a mask's. Quantize the float model again, as `build` does."
    return Ruling("miscomputes", "measured", "A quantizer whose scale is not finite", "a finite range", reason)


def _check_edge_quantizer(unit: Unit, judge: Judge, target: Target) -> Ruling | None:
    """Judge the Q of a model's input or the DQ of its output. A provider option decides where these run."""
    node = unit.core
    if node.op_type not in QUANTIZERS or not target.backend.quantizing.edge_options:
        return None
    is_quantize = node.op_type == "QuantizeLinear"
    values = [value for value in (*node.inputs[:1], *node.outputs) if value]
    if not any(value.is_graph_input() if is_quantize else value.is_graph_output() for value in values):
        return None
    as_if_inside = {"in0.kind": "computed"} if is_quantize else {"out.kind": "inner"}
    inside = judge.rule(unit, **as_if_inside)
    if target.takes_edges or inside.outcome != "takes":
        return inside
    overrides = tuple(f"+ep.options.{name}={value}" for name, value in target.backend.quantizing.edge_options.items())
    summary = "Quantizers at the model's inputs and outputs"
    reason = "The provider leaves these to the CPU unless the application gives it that option."
    return Ruling("refuses", inside.source, summary, " ".join(overrides), reason, "edge", overrides)


def _check_floats(unit: Unit, target: Target, is_quantized: bool) -> Ruling | None:
    """Refuse a float node on a chip that takes none. `is_quantized` is about the rest of the model."""
    if target.takes_floats or any(node.op_type in QUANTIZERS for node in unit.nodes):
        return None
    if not any(v and v.dtype and v.dtype.is_floating_point() for v in (*unit.core.inputs[:1], *unit.core.outputs)):
        return None
    if is_quantized:
        reason = "This chip takes only quantized nodes, and this one is not."
        return Ruling("refuses", "measured", f"{unit.core.op_type} in floats", "", reason, "floats")
    reason = "This chip takes only quantized nodes. Quantize the model, on real samples."
    overrides = ("quantize=auto", "--data", "SAMPLES")
    return Ruling(
        "refuses", "measured", "Nodes that compute in floats", " ".join(overrides), reason, "floats", overrides
    )


def _check_before_quantizer(unit: Unit, target: Target) -> Ruling | None:
    node = unit.core
    if len(unit.nodes) > 1 or not is_quantized_next(node, *target.backend.quantizing.fails_before_quantizers):
        return None
    reason = (
        "The compiler fails on this at some sizes, and --compile tells. `build` quantizes a float model without it."
    )
    return Ruling("unknown", "measured", f"A float {node.op_type} whose result is quantized", reason=reason)


def _known_faults(model: ir.Model, rulings: Rulings, target: Target) -> Rulings:
    """The rulings on nodes with a known compiler fault.

    A fault can show in a float node that the rules pass, and in any QDQ group, whose parts may be taken singly.
    """
    faults = faults_of(target.provider, target.device)
    if not faults:
        return {}
    faulty: Rulings = {}
    taken = _taken(rulings)
    fused = {node for match in fused_norms(model, target.backend.arithmetic.fused_norms) for node in match.nodes}
    for node, ruling in rulings.items():
        if node in fused or ruling.outcome in ("fails", "miscomputes") or ruling.symptom == "floats":
            continue
        fault = first_fault(faults, node, taken.__contains__)
        if fault is None or not all(map(is_static, node.outputs)):
            continue
        if ruling.outcome != "refuses" or ruling.symptom == "edge" or fault.outcome == "fails" or group(node):
            faulty[node] = Ruling(fault.outcome, "measured", fault.summary, "", FAULT_REASONS[fault.outcome], "fault")
        if fault.outcome == "refuses" and node in faulty:  # Its quantizers fall back with it.
            faulty |= dict.fromkeys(group(node) or (), faulty[node])
    return faulty


def _taken(rulings: Rulings) -> set[ir.Node]:
    return {node for node, ruling in rulings.items() if ruling.outcome in COMPILED}


def _units(model: ir.Model, judge: Judge, backend: Backend) -> Iterator[Unit]:
    for unit in units(all_nodes(model)):
        is_known = judge.book.knows_quantized(unit.subject) or unit.subject in backend.partitioning.refused_as_groups
        is_whole = len(unit.nodes) == 1 or not judge.book.rules or is_known
        yield from [unit] if is_whole else map(alone, unit.nodes)


def _given_back(rulings: Rulings, partitioner: Partitioner, backend: Backend) -> Rulings:
    """The rulings on nodes that the provider could run, but leaves to the CPU as not worth a partition."""
    reason = "The provider gives back a partition of this one node."
    return {
        node: Ruling("refuses", rulings[node].source, f"{node.op_type} between CPU nodes", reason=reason)
        for node in partitioner.given_back(_taken(rulings), backend.partitioning.not_alone)
    }


def _rule_on_control_flow(graph: ir.Graph, rulings: Rulings) -> Rulings:
    """Give an If, Loop or Scan and the nodes in its bodies one ruling, for a provider that takes all or none."""
    bound: Rulings = {}
    for owner in graph:
        inner = [node for body in bodies(owner) for node in body.all_nodes()]
        ruling = rulings[owner]
        blocker = next((rulings[n] for n in inner if rulings[n].outcome != "takes" and n.op_type != "Constant"), None)
        if blocker and ruling.outcome == "takes":
            ruling = replace(blocker, current=f"{owner.op_type} around {blocker.current}")
        bound |= dict.fromkeys([owner, *inner], ruling)
    return bound


def _dynamic_shape_victims(
    offenders: Rulings, patterns: list[Unit], judge: Judge, dynamism: Dynamism
) -> dict[ir.Node, Root]:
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
